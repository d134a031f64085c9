"""Finding the benchmarks of pytest-benchmark, pytest-codspeed and the `instructions` fixture.

The files' text says where to look (files.py), and pytest's own collection decides which tests are
benchmarks. pytest also runs inside the worker, so that a test has its real fixtures: see
inside/runner.py.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import entry_points
from itertools import groupby, pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any

from instrbench.errors import MeasurementError, SuiteError, UsageError
from instrbench.frameworks.pytest import instructions
from instrbench.frameworks.pytest.files import (
    benchmark_files,
    defining_files,
    is_test_file,
    split_node_id,
)
from instrbench.frameworks.pytest.inside.selection import BENCHMARK_RUN
from instrbench.frameworks.search import (
    Framework,
    NoBenchmarkError,
    Search,
    SuiteImportError,
    ask_runner,
    failing,
)
from instrbench.host.messages import plural, some
from instrbench.host.project import in_real_folder, project_root, real
from instrbench.host.secrets import looks_secret, passed_variables
from instrbench.measure.benchmark import Benchmark, Results, RunOptions, Skipped, skip_lines
from instrbench.measure.choices import from_description
from instrbench.measure.python import count as python
from instrbench.measure.python.jobs import FailedAssertion, Uncounted
from instrbench.measure.python.launch import Launch, PythonCode, Runner
from instrbench.measure.valgrind import fixed_environment
from instrbench.settings import Settings

_FILE = itemgetter("file")
_USAGE_ERROR = 4  # pytest's exit status
_RUNNER = "instrbench.frameworks.pytest.inside.runner"

_SELECTING = ("-m", "-k", "--ignore", "--deselect")

_LACKS_VARIABLES = (
    "It is skipped or left out because it does not get your variables {}. "
    "Name those that it needs in the setting `pass-environ`, or unset them."
)

# config.getoption("--codspeed")      config.option.benchmark_only
_READS_FLAG = re.compile(rb"option\W+(codspeed|benchmark.(only|enable))")

Plugin = tuple[str, str, str, str]  # an entry point's name and value, its distribution and version


def load(paths: Sequence[Path], search: Search) -> list[Benchmark[Any]]:
    paths = [_real_path(search.cwd / path) for path in paths]
    likely = [file for path in paths for file in benchmark_files(path)]
    found = _Found(paths, likely, search)
    found.add()
    if unseen := found.unseen():  # Such files are run by naming them: `pytest benchmarks/*.py`.
        found.add(more_files=unseen)
    if found.is_incomplete():  # A conftest may look for the flags of a run of the benchmarks.
        found.add(BENCHMARK_RUN, more_files=found.unseen())
    if found.is_incomplete():
        found.add_those_that_need_variables()
    for note in found.what_is_left_out():
        search.announce(note)
    return [_benchmark(test, search) for test in _ordered(list(found.tests.values()))]


@dataclass
class _Found:
    """The benchmarks of pytest's collections. Each comes from the first one that would run it."""

    paths: Sequence[Path]
    likely: Sequence[Path]  # the files whose text shows a benchmark
    search: Search
    tests: dict[str, dict[str, Any]] = field(default_factory=dict)
    listings: list[dict[str, Any]] = field(default_factory=list)

    def add(self, flags: tuple[str, ...] = (), **more: object) -> None:
        """Collect with these flags, and add the tests that no earlier collection would run."""
        found, listed_by = self._collect(self.search, flags, **more)
        if flags and "tests" not in found:
            said = found["printed"].strip().rpartition("\n")[2]
            self.search.announce(f"Tests that need {flags[0]} are left out: {said}")
            return
        self._raise_errors(found)
        self.listings.append(found)
        root, inifile = Path(found["root"]), found["inifile"] and Path(found["inifile"])
        args = (*flags, *self.search.settings.framework_args)
        # pytest looks at every file of a folder, also at the tests that it does not collect.
        opened = (f for f in listed_by.opened if f in found["seen"] or not is_test_file(Path(f)))
        common = replace(self.search.launch(root, last=[root]), opened=tuple(opened))
        for file, tests in groupby(found["tests"], _FILE):
            runner = runner_for_file(Path(file), root, inifile, args, plugins())
            launch = replace(common, runner=runner)
            new = [t for t in tests if t["name"] not in self.tests or self._is_gained(t)]
            self.tests |= {test["name"]: test | {"launch": launch} for test in new}

    def add_those_that_need_variables(self) -> None:
        """Fail the tests that would run with the user's variables, and do not without them."""
        settings = self.search.settings
        if not (names := _withheld(self._all("unset"), settings)):
            return
        settings = replace(settings, pass_environ=(*settings.pass_environ, *names))
        search = replace(self.search, settings=settings)
        found, launch = self._collect(search, (), more_files=self.unseen())
        error = _LACKS_VARIABLES.format(some(names))
        # Variables may also choose parameters, which gives other names to a test that does run.
        running = {name.partition("[")[0] for name, test in self.tests.items() if not test["skips"]}
        for test in found.get("tests", ()):
            is_known = test["name"] in self.tests
            if self._is_gained(test) and (is_known or test["name"].split("[")[0] not in running):
                self.tests[test["name"]] = test | {"launch": launch, "fails": error}

    def unseen(self) -> tuple[Path, ...]:
        """The likely files that pytest has neither collected nor imported for another file."""
        seen = set(self._all("seen"))
        return tuple(file for file in self.likely if str(file) not in seen)

    def is_incomplete(self) -> bool:
        """Whether a test that looks like a benchmark may have been skipped or left out."""
        with_tests = {test["file"] for test in self.tests.values()}
        conftests = [Path(f) for f in self.listings[0]["seen"] if f.endswith("/conftest.py")]
        return (
            any(str(file) not in with_tests for file in self.likely)
            or any(test["skips"] for test in self.tests.values())
            or any(self._all("deselected"))
            or any(_READS_FLAG.search(file.read_bytes()) for file in (*conftests, *self.likely))
        )

    def what_is_left_out(self) -> Iterator[str]:
        root = self.listings[0]["root"]
        for file in dict.fromkeys(error[0] for error in self._all("errors")):
            yield f"Left out, since pytest cannot collect it: {file}"
        with_tests = [Path(test["file"]) for test in self.tests.values()]
        skipped = {
            name: why
            for name, why in self._all("skipped")
            if _holds(root, name, self._named()) and not _holds(root, name, with_tests)
        }
        yield from skip_lines(skipped)
        deselected = {*self._all("deselected")} - self.tests.keys()
        if deselected and not self._own_selection():
            files = some(sorted({name.partition("::")[0] for name in deselected}))
            yield (
                f"pytest's settings deselect {plural(len(deselected), 'benchmark')} in {files}. "
                """To count those too, add --framework-args "-m '' -k ''"."""
            )
        if ignored := [os.path.relpath(file, root) for file in self.unseen()]:
            yield f"pytest's settings ignore {some(ignored)}. Name a file to count it."

    def _all(self, key: str) -> list[Any]:
        return [each for found in self.listings for each in found[key]]

    def _is_gained(self, test: dict[str, Any]) -> bool:
        """Whether pytest now runs `test`, which it skipped or did not find with other flags."""
        return not test["skips"] and self.tests.get(test["name"], {}).get("skips", True)

    def _named(self) -> list[Path]:
        return [*self.likely, *(split_node_id(path)[0] for path in self.paths)]

    def _own_selection(self) -> tuple[str, ...]:
        """The flags with which the user selects tests for this very run."""
        args = self.search.settings.framework_args
        return tuple(flag for flag in _SELECTING if any(word.startswith(flag) for word in args))

    def _collect(
        self, search: Search, flags: tuple[str, ...], **more: object
    ) -> tuple[dict[str, Any], Launch]:
        is_told = search.settings.framework is not None
        runner = Runner.of(
            _RUNNER,
            paths=tuple(self.paths),
            args=(*flags, *search.settings.framework_args),
            plugins=plugins(),
            folders=() if is_told else tuple(dict.fromkeys(file.parent for file in self.likely)),
            own_selection=self._own_selection(),
            **more,
        )
        start = split_node_id(self.paths[0])[0]
        home = project_root(start if start.is_dir() else start.parent)
        return search.look(search.launch(home, last=[home], runner=runner), "pytest's collection")

    def _raise_errors(self, found: dict[str, Any]) -> None:
        """Raise where a file with benchmarks could not be collected, or pytest did not start."""
        for name, cause, missing in found["errors"]:
            file = Path(name)
            has_none = not (self.tests or found.get("tests") or self.likely)
            is_above = any(each.is_relative_to(file.parent) for each in self.likely)
            if file in self._named() or (file.name == "conftest.py" and is_above) or has_none:
                raise SuiteImportError(file, self.search.advised(cause), missing)
        if "tests" in found:
            return
        said = self.search.advised(found["printed"].strip())
        if found["status"] == _USAGE_ERROR and found.get("began"):
            raise NoBenchmarkError(f"pytest found no such test. Check the node id.\n{said}")
        raise SuiteError(
            "pytest could not start. Run instrbench in the environment where `pytest` works, with "
            f"the project's plugins installed, and check --framework-args. It said:\n{said}"
        )


@cache
def plugins() -> tuple[Plugin, ...]:
    found = entry_points(group="pytest11")
    return tuple(sorted((p.name, p.value, p.dist.name, p.dist.version) for p in found if p.dist))


def runner_for_file(
    file: Path, root: Path, inifile: Path | None, args: tuple[str, ...], loaded: tuple[Plugin, ...]
) -> Runner:
    """A runner that collects all of `file` and no other, so that no selection moves a count."""
    return Runner.of(
        _RUNNER, paths=(file,), file=file, root=root, inifile=inifile, args=args, plugins=loaded
    )


def _ordered(tests: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Move each file's first test one file earlier, so that its worker starts in good time."""
    files = [list(each) for _, each in groupby(sorted(tests, key=_FILE), _FILE)]
    ordered = [file[0] for file in files[:1]]
    for file, following in pairwise([*files, []]):
        ordered += following[:1] + file[1:]
    return ordered


def _real_path(path: Path) -> Path:
    """Follow the links in a path's folder. A node id keeps its ending."""
    file, ending = split_node_id(path)
    return Path(f"{real(file) if file.is_dir() else in_real_folder(file)}{ending}")


def _holds(root: str, node_id: str, files: Sequence[Path]) -> bool:
    return any(file.is_relative_to(Path(root, node_id.partition("::")[0])) for file in files)


def _benchmark(test: dict[str, Any], search: Search) -> Benchmark[Any]:
    name, home, launch = test["name"], Path(test["file"]).parent, test["launch"]
    try:
        if "error" in test:
            raise UsageError(test["error"])
        description = test["description"] | {"stmt_name": name.rpartition("::")[2]}
        made = from_description(name, description, home, search.cwd, search.settings, launch)
    except UsageError as error:
        raise SuiteError(f"{name}: {error}") from None
    if "fails" in test:
        return failing(made, MeasurementError(test["fails"]))
    if test["kind"] == "instructions":
        return instructions.as_benchmark(made, search.settings)
    code = replace(made.code, request={"test": name})
    return replace(made, target=TARGET, code=code, has_one_setup=True)


def _withheld(names: Iterable[str], settings: Settings) -> list[str]:
    """Those of these variables that the user has set, and that a benchmark does not get."""
    given = fixed_environment(passed_variables(settings.pass_environ))
    return sorted(n for n in (os.environ.keys() & names) - given.keys() if not looks_secret(n))


def count(benchmark: Benchmark[PythonCode], options: RunOptions) -> Results:
    try:
        return python.count(benchmark, options)
    except Uncounted:
        raise Skipped("it asks for the `benchmark` fixture, but never calls it") from None
    except Skipped as skip:
        if names := _withheld(skip.variables, benchmark.settings):
            raise MeasurementError(_LACKS_VARIABLES.format(some(names))) from None
        raise
    except FailedAssertion as error:
        # Outside Valgrind pytest rewrites the assert, so that it shows its values.
        again = ask_runner(benchmark, options, benchmark.name, explain=benchmark.code.name)
        explained = again.get("found", {}).get("outcome", {}).get("error")
        raise MeasurementError(explained or str(error)) from None


TARGET = replace(python.TARGET, count=count)
FRAMEWORK = Framework(
    looks_for="a pytest test with the `benchmark`, `codspeed_benchmark` or `instructions` "
    "fixture, or the `benchmark` marker",
    files=defining_files,
    load=load,
)
