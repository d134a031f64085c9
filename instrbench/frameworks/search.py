"""What every framework is given, what it has to provide, and the dry run that lists Python's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from instrbench.errors import MeasurementError, SuiteError
from instrbench.host.processes import Deadline, TimedOut
from instrbench.host.project import project_root
from instrbench.host.secrets import Secrets, passed_variables
from instrbench.measure.benchmark import Benchmark, Results, RunOptions, say_nothing
from instrbench.measure.finishing import FIXED_ENVIRONMENT
from instrbench.measure.python import search_path
from instrbench.measure.python.launch import Launch, PythonCode, dry_run_imports
from instrbench.measure.valgrind import fixed_environment
from instrbench.settings import Settings

if TYPE_CHECKING:
    from instrbench.worker.messages import Report

_LEAST_LISTING_SECONDS = 30


class NoBenchmarkError(SuiteError):
    """The paths hold no suite, or the suites no benchmark."""


class SuiteImportError(SuiteError):
    """Importing a suite raised. `missing` names the module where one could not be imported."""

    def __init__(self, file: Path, cause: str, missing: str | None) -> None:
        super().__init__(f"{file} could not be imported. Fix this and run again: {cause}")
        self.file, self.cause, self.missing = file, cause, missing


@dataclass(frozen=True)
class Search:
    """The circumstances in which benchmarks are looked for."""

    cwd: Path  # the working directory of the benchmarks
    settings: Settings  # with the flags in place of theirs
    relocate: Callable[[Path], Path] | None = None  # leads a folder of imports into a checkout
    announce: Callable[[str], object] = say_nothing  # is told what was left out
    first: tuple[Path, ...] = ()  # folders to import from before anything that is installed
    children: tuple[Path, ...] = ()  # the PYTHONPATH of the programs that benchmarks start

    def deadline(self) -> Deadline:
        """When to give up listing benchmarks. A short `timeout` is meant for counting one."""
        timeout = self.settings.timeout
        return Deadline(timeout and max(timeout, _LEAST_LISTING_SECONDS))

    def launch(
        self, home: Path, first: Sequence[Path] = (), last: Sequence[Path] = (), **what: Any
    ) -> Launch:
        """A worker for one run. It imports from `first`, what is installed, the project, `last`."""
        relocate = self.relocate or Path
        path = search_path.for_suite([*first, *self.first], [project_root(home), *last])
        packages = search_path.editable_packages()
        return Launch(
            home=home,
            path=tuple(dict.fromkeys(map(relocate, path))),
            packages=tuple((name, relocate(place)) for name, place in packages.items()),
            children=self.children,
            run=object(),
            **what,
        )

    def dry_run(self, launch: Launch, subject: str) -> tuple["Report", Launch]:
        """Start the worker without Valgrind.

        Return its report, and `launch` with what it opened.
        """
        environment = fixed_environment(passed_variables(self.settings.pass_environ))
        try:
            report = dry_run_imports(launch, environment, self.cwd, self.deadline())
        except TimedOut:
            raise SuiteError(
                f"{subject} timed out. Move slow work into the benchmarks' set-ups, or raise "
                "`timeout`."
            ) from None
        opened = tuple(name for name in report.get("watched", ()) if name.endswith((".py", ".so")))
        return report, replace(launch, opened=opened)

    def look(self, launch: Launch, subject: str) -> tuple[dict[str, Any], Launch]:
        """Make a dry run of a runner, and return what it found."""
        report, launch = self.dry_run(launch, subject)
        if "error" in report:
            said = self.advised(report["error"])
            raise SuiteError(f"{subject} failed. Fix this and run again: {said}")
        return report["found"], launch

    def advised(self, failure: str) -> str:
        """The error of a dry run, with advice, and without the values of passed variables."""
        return f"{Secrets(self.settings.pass_environ).out_of(failure)}\n{FIXED_ENVIRONMENT}"


@dataclass(frozen=True)
class Framework:
    """A way to write benchmarks. A path is a file or a folder, or `file::name`."""

    looks_for: str  # for the error when nothing is found: "an asv.conf.json"
    # The files that define its benchmarks under a path, found without building or importing.
    files: Callable[[Path], Sequence[Path]]
    load: Callable[[Sequence[Path], Search], list[Benchmark[Any]]]


def ask_runner(
    benchmark: Benchmark[PythonCode], options: RunOptions, traced_as: object, **question: object
) -> "Report":
    """Start a benchmark's runner without Valgrind, with these further options."""
    launch, environment = benchmark.code.suite, benchmark.process_environment
    assert launch is not None and launch.runner is not None
    launch = replace(launch, runner=launch.runner.adding(**question))
    under = options.tracer.prefix(traced_as, environment) if options.tracer else ()
    deadline = options.deadline(benchmark.settings.timeout)
    return dry_run_imports(launch, environment, benchmark.cwd, deadline, under)


def failing(benchmark: Benchmark[Any], error: MeasurementError) -> Benchmark[Any]:
    """The benchmark with a failure that is already known, and that costs no other its result."""

    def count(benchmark: Benchmark[Any], options: RunOptions) -> Results:
        raise error

    return replace(benchmark, target=replace(benchmark.target, count=count, trace=None))
