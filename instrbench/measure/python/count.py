"""Counting and timing a Python statement or callable, from the jobs that a worker has run."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

from instrbench.errors import MeasurementError
from instrbench.host.project import site_folders
from instrbench.measure.benchmark import (
    Benchmark,
    Results,
    RunOptions,
    Stopwatch,
    Target,
    UncountedWork,
)
from instrbench.measure.calls import Job, count_calls
from instrbench.measure.forkserver.results import (
    job_result,
    job_stopwatch,
    make_all_calls,
    tracked_processes,
    with_tracker,
)
from instrbench.measure.forkserver.server import Outcome
from instrbench.measure.memory.tracker import Tracked
from instrbench.measure.python.functions import add_python_functions
from instrbench.measure.python.imports import changed_module_warnings
from instrbench.measure.python.jobs import Finished, Jobs, borrow_worker, run_job
from instrbench.measure.python.launch import PythonCode, check_extension, read_report
from instrbench.measure.valgrind import machine_environment, python_build, python_name
from instrbench.results.warnings import Coded

_PROBE_SECONDS = 10
_UNCONSUMED = (
    "The call returns a generator or another lazy iterator and does not run it, so that work "
    "cannot be counted. Consume it: `list(generate())`."
)
_NOT_AWAITED = (
    "The call returns a coroutine, which `benchmark` does not await, so its work cannot be "
    "counted. Run it inside the call: `benchmark(lambda: asyncio.run(work()))`."
)
# What the worker and .pth files import by themselves.
_NOT_THE_USERS = {"instrbench", "cloudpickle", "_distutils_hack", "_virtualenv", "__main__"}


def count(benchmark: Benchmark[PythonCode], options: RunOptions) -> Results:
    jobs = Jobs(benchmark, options)

    def count_once(each: Benchmark[PythonCode]) -> Job:
        with jobs.run(each) as finished:
            return _found(finished, jobs)

    return {benchmark.name: count_calls(benchmark, options, count_once)}


def _found(finished: Finished, jobs: Jobs) -> Job:
    (launch, outcome, report, at_start, benchmark), options = finished, jobs.options
    if benchmark.purpose == "survey":
        return Job(outcome.events)
    options.record(benchmark, [*at_start["files"], *report.get("files", ()), *launch.opened])
    after_first = read_report(outcome.folder / "first")
    if benchmark.purpose.startswith("count") and "iterator" not in benchmark.leave_out:
        if report.get("gave_coroutine"):
            raise UncountedWork.of(benchmark, "iterator", _NOT_AWAITED)
        if after_first.get("iterator") and _leaves_an_iterator(finished, jobs):
            raise UncountedWork.of(benchmark, "iterator", _UNCONSUMED)
    environment = replace(
        machine_environment(),
        python=python_name(),
        python_build=python_build(),
        heap=report["heap"],
        extension_compiler=at_start["compiler"],
        packages=package_versions(_users_modules(finished), launch.path),
    )
    roots = [*launch.projects, *site_folders()]
    warnings = [Coded(*each) for each in report["warnings"]]
    warnings += (Coded("changed-module", w) for w in changed_module_warnings(at_start["values"]))
    events, stats = job_result(benchmark, options, outcome, environment, roots, warnings)
    if "rounds" in report:
        events = {**events, "rounds": [report["rounds"]]}
    if stats and benchmark.purpose == "first run" and after_first.get("modules"):
        stats = replace(stats, includes=(*stats.includes, "imports"))
    return Job(events, stats)


def stopwatch(benchmark: Benchmark[PythonCode], options: RunOptions, _: Results) -> Stopwatch:
    jobs = Jobs(benchmark, options, heap="native")
    with suppress(MeasurementError), borrow_worker(jobs.launch, benchmark, options):
        pass  # It is started now, beside the other side's. A run reports any failure.
    return job_stopwatch(benchmark, partial(_outcome, jobs))


@contextmanager
def _outcome(jobs: Jobs, benchmark: Benchmark[PythonCode]) -> Iterator[Outcome]:
    with jobs.run(benchmark) as finished:
        yield finished.outcome


def track(
    benchmark: Benchmark[PythonCode], options: RunOptions, counted: Results
) -> dict[str, Tracked]:
    stats = counted[benchmark.name]
    with run_job(with_tracker(benchmark, stats), options, tracked=True) as finished:
        records, real = tracked_processes(finished.outcome), finished.launch.aliases.to_real_paths
    return {benchmark.name: Tracked(records, rename=lambda s: s._replace(file=real(s.file)))}


def trace(benchmark: Benchmark[PythonCode], options: RunOptions) -> None:
    jobs = Jobs(benchmark, options)
    if options.tracer and options.tracer.watched:
        jobs.job["watches"] = list(options.tracer.watched)
    make_all_calls(benchmark, partial(_outcome, jobs))
    if jobs.job["once"]:
        raise MeasurementError("It fails when repeated, so a count may get further.")


TARGET = Target(
    count, lambda _: check_extension(), stopwatch, track, add_python_functions, trace=trace
)


def _users_modules(finished: Finished) -> set[str]:
    """The top-level modules, but for pytest and what its plugins import for themselves."""
    imported = finished.report["modules"] + finished.at_start["modules"]
    return {name.partition(".")[0] for name in imported} - {*finished.at_start.get("tools", ())}


def _leaves_an_iterator(first: Finished, jobs: Jobs) -> bool:
    # Asking for an item may wait for ever, and then there is work left too.
    settings = replace(first.benchmark.settings, timeout=2 * first.outcome.seconds + _PROBE_SECONDS)
    limited = replace(first.benchmark, settings=settings, purpose="extra")
    try:
        with jobs.run(limited, probe=True) as probe:
            return probe.report["unconsumed"]
    except MeasurementError:
        return True


def package_versions(modules: Iterable[str], path: Iterable[Path]) -> dict[str, str]:
    """The version of each distribution on `path` that provides one of `modules`."""
    wanted = {name.partition(".")[0] for name in modules}
    wanted -= sys.stdlib_module_names | _NOT_THE_USERS
    versions = {}
    for folder in path:
        with suppress(OSError):
            providers = _providers(folder, folder.stat().st_mtime_ns)
            for name in wanted & providers.keys():
                versions.update(providers[name])
            wanted -= providers.keys()
    return dict(sorted(versions.items()))


@lru_cache(maxsize=64)
def _providers(folder: Path, _modified: int) -> dict[str, dict[str, str]]:
    """For each top-level module in `folder`, the distributions that it comes from."""
    # importlib.metadata.packages_distributions() takes half a second where torch is installed.
    providers: dict[str, dict[str, str]] = {}
    for info in folder.glob("*.dist-info"):
        name, _, version = info.stem.partition("-")
        for listing in ("top_level.txt", "RECORD"):
            with suppress(OSError):
                lines = (info / listing).read_text(errors="replace").splitlines()
                for top in {line.partition("/")[0] for line in lines}:
                    providers.setdefault(top.partition(".")[0], {})[name.lower()] = version
                break
    return providers
