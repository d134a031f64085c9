"""Counting and timing a Python statement or callable, from the jobs that a worker has run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from instrbench.errors import MeasurementError
from instrbench.measure.benchmark import Benchmark, Results, RunOptions, Stopwatch, Target
from instrbench.measure.environment import machine_environment, python_name
from instrbench.measure.forkserver.results import job_result
from instrbench.measure.forkserver.server import Outcome
from instrbench.measure.forkserver.stopwatch import job_stopwatch
from instrbench.measure.python import search_path
from instrbench.measure.python.code import PythonCode
from instrbench.measure.python.imports import changed_module_warnings
from instrbench.measure.python.jobs import Finished, make_job, run_job, run_to_end
from instrbench.measure.python.launch import check_extension, read_report
from instrbench.measure.python.packages import package_versions

if TYPE_CHECKING:
    from instrbench.worker.messages import Job

_PROBE_SECONDS = 10
_UNCONSUMED = (
    "The statement made a generator or another lazy iterator and did not run it, so that work is "
    "left out. Consume it: `list(generate())`."
)


def count(benchmark: Benchmark[PythonCode], options: RunOptions) -> Results:
    with run_job(benchmark, options) as finished:
        launch, outcome, report, at_start, job, benchmark = finished
        options.record(benchmark, [*at_start["files"], *report.get("files", ()), *launch.opened])
        after_first = read_report(outcome.folder / "first")
        environment = replace(
            machine_environment(),
            python=python_name(),
            heap=report["heap"],
            extension_compiler=at_start["compiler"],
            packages=package_versions(_users_modules(finished), launch.path),
        )
        roots = [*launch.projects, *search_path.site_folders()]
        warnings = [*report["warnings"], *changed_module_warnings(at_start["values"])]
        if after_first.get("iterator") and _leaves_an_iterator(benchmark, options, finished):
            warnings.append(_UNCONSUMED)
        imports = after_first.get("modules", [])

        @contextmanager
        def run_again(other: Benchmark[PythonCode]) -> Iterator[Outcome]:
            extra: Job = {**job, "imports": imports, "is_extra": True}
            with run_to_end(other, options, launch, extra) as again:
                yield again.outcome

        result = job_result(
            benchmark,
            options,
            outcome,
            environment,
            roots,
            warnings,
            run_again=run_again,
            first_run_imported=bool(imports),
        )
    return {benchmark.name: result}


def stopwatch(benchmark: Benchmark[PythonCode], options: RunOptions, _: Results) -> Stopwatch:
    launch, job = make_job(benchmark, hooked=False)
    job["heap"] = "native"

    @contextmanager
    def run(timed: Benchmark[PythonCode]) -> Iterator[Outcome]:
        with run_to_end(timed, options, launch, job) as finished:
            job.update(finished.job)
            yield finished.outcome

    return job_stopwatch(benchmark, run)


TARGET = Target(count, lambda benchmark: check_extension(), stopwatch)


def _users_modules(finished: Finished) -> set[str]:
    """The top-level modules, but for pytest and what its plugins import for themselves."""
    imported = finished.report["modules"] + finished.at_start["modules"]
    return {name.partition(".")[0] for name in imported} - {*finished.at_start.get("tools", ())}


def _leaves_an_iterator(
    benchmark: Benchmark[PythonCode], options: RunOptions, first: Finished
) -> bool:
    # Asking for an item may wait for ever, and then there is work left too.
    limited = replace(benchmark, timeout=2 * first.outcome.seconds + _PROBE_SECONDS)
    try:
        job: Job = {**first.job, "probe": True, "is_extra": True}
        with run_to_end(limited, options, first.launch, job) as probe:
            return probe.report["unconsumed"]
    except MeasurementError:
        return True
