"""The run loop. It counts or traces benchmarks side by side. One that fails stops no other."""

import threading
import traceback
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from instrbench.errors import InstrbenchError, MeasurementError
from instrbench.host.git import checked_out
from instrbench.host.processes import available_cores
from instrbench.host.scratch import full_disk_hint, scratch_folder
from instrbench.host.secrets import Secrets
from instrbench.host.tracing import Footprint, Tracer
from instrbench.measure.benchmark import Benchmark, Results, RunOptions, Skipped, skip_lines
from instrbench.measure.choices import from_spec, with_one_result
from instrbench.measure.finishing import (
    add_passes,
    with_advice,
    with_input_warnings,
    without_secrets,
)
from instrbench.measure.forkserver import pool
from instrbench.measure.valgrind import find_valgrind, machine_environment
from instrbench.results.artifact import Artifact, now
from instrbench.results.merge import median, with_spread
from instrbench.results.stats import CallgrindStats
from instrbench.worker.spec import Spec


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended a run. The artifact is partial, and holds what had finished."""

    def __init__(self, artifact: Artifact) -> None:
        self.artifact = artifact


def count_all(benchmarks: Sequence[Benchmark[Any]], options: RunOptions) -> Artifact:
    """Count each benchmark. A failure becomes a result with an `error`."""
    check_tools(benchmarks)
    checkouts = cache(checked_out)
    names = {benchmark.name for benchmark in benchmarks}
    skipped: dict[str, str] = {}

    def count(benchmark: Benchmark[Any], options: RunOptions) -> Results:
        counted = _count(benchmark, options, skipped)
        for name in sorted((counted.keys() & names) - {benchmark.name}):
            problem = f"It gives a result named {name!r}, as another benchmark does. Rename one."
            counted = _failed(benchmark, problem)
        return {name: with_commit(s, *checkouts(benchmark.home)) for name, s in counted.items()}

    results = side_by_side(benchmarks, count, options, "counting")
    for line in skip_lines(skipped):
        options.announce(line)
    return Artifact(results, created=now())


def side_by_side(
    benchmarks: Sequence[Benchmark[Any]],
    work: Callable[[Benchmark[Any], RunOptions], Results],
    options: RunOptions,
    doing: str,
) -> Results:
    """Do `work` for each benchmark, on several threads. Ctrl-C raises Interrupted."""
    options = replace(options, cancelled=threading.Event())
    results: Results = {}
    waiting = dict.fromkeys(benchmark.name for benchmark in benchmarks)

    def show_first_unfinished() -> None:
        place = f"{len(benchmarks) - len(waiting) + 1:,} of {len(benchmarks):,}"
        options.activity(f"{doing} {next(iter(waiting))} ({place})" if waiting else "")

    def finish(benchmark: Benchmark[Any]) -> None:
        done = without_secrets(benchmark, work(benchmark, options))
        # After Ctrl-C, a failure may be no more than the interruption.
        is_late = options.cancelled.is_set()
        results.update({n: s for n, s in done.items() if not (is_late and s.error is not None)})

    try:
        with ThreadPoolExecutor(options.jobs or available_cores()) as threads:
            try:
                futures = {threads.submit(finish, each): each for each in benchmarks}
                show_first_unfinished()
                for future in as_completed(futures):
                    future.result()
                    waiting.pop(futures[future].name, None)
                    show_first_unfinished()
            finally:
                options.cancelled.set()
                threads.shutdown(cancel_futures=True)
    except KeyboardInterrupt:
        raise Interrupted(Artifact(dict(results), partial=True, created=now())) from None
    return results


def collect(
    spec: Spec, number: int, repeats: int, count_empty_loop: bool, keep_profile: bool
) -> tuple[CallgrindStats, ...]:
    """Count a Timer for `collect_callgrind`: a result for each repeat. A failure is raised."""
    benchmark = with_one_result(from_spec(spec), number)
    options = RunOptions(None, repeats, count_empty_loop, keep_profile)
    check_tools([benchmark])
    name, commit = benchmark.name, checked_out(benchmark.home)
    with Secrets().out_of_errors():
        counted = _count_repeats(benchmark, options)[name]
        done = [add_passes(benchmark, options, {name: stats}) for stats in counted]
    return tuple(with_commit(without_secrets(benchmark, each)[name], *commit) for each in done)


def check_tools(benchmarks: Sequence[Benchmark[Any]]) -> None:
    """Raise ToolError if this machine lacks something that one of them needs."""
    find_valgrind()
    for benchmark in benchmarks:
        if benchmark.target.check:
            benchmark.target.check(benchmark)


def _count_repeats(
    benchmark: Benchmark[Any], options: RunOptions
) -> dict[str, tuple[CallgrindStats, ...]]:
    """Every repeat of each of a benchmark's results. Raises the reason if it fails."""
    if not benchmark.cwd.is_dir():
        raise MeasurementError(
            f"The working directory {benchmark.cwd} is not a folder. A relative `cwd` starts at "
            f"{benchmark.home}."
        )
    repeats = defaultdict(list)
    try:
        for _ in range(options.repeats):
            with with_advice(benchmark):
                counted = benchmark.target.count(benchmark, options)
            for name, stats in counted.items():
                repeats[name].append(with_input_warnings(benchmark, stats))
    except OSError as error:
        hint = full_disk_hint(scratch_folder()) or " Check the path and its permissions."
        raise MeasurementError(f"Counting failed: {error}.{hint}") from error
    return {name: with_spread(each) for name, each in repeats.items()}


def with_commit(stats: CallgrindStats, commit: str | None, dirty: bool | None) -> CallgrindStats:
    known = stats.environment
    return replace(stats, environment=known and replace(known, commit=commit, dirty=dirty))


def _count(benchmark: Benchmark[Any], options: RunOptions, skipped: dict[str, str]) -> Results:
    try:
        repeats = _count_repeats(benchmark, options)
        return add_passes(benchmark, options, {name: median(r) for name, r in repeats.items()})
    except Skipped as reason:
        skipped[benchmark.name] = str(reason)
        return {}
    except InstrbenchError as error:
        return _failed(benchmark, str(error))
    except Exception:
        where = traceback.format_exc().rstrip()
        return _failed(benchmark, f"instrbench itself failed. Please report this:\n{where}")


def _failed(benchmark: Benchmark[Any], error: str) -> Results:
    return {benchmark.name: benchmark.result(error=error, environment=machine_environment())}


def trace_all(
    benchmarks: Sequence[Benchmark[Any]], options: RunOptions, watched: Collection[str] = ()
) -> dict[str, Footprint]:
    """The footprint of each benchmark that could be traced. Counting reports why others fail.

    `watched` are the Python files whose functions to note: see worker/entered.py.
    """
    tracer, traced = Tracer(watched), set()

    def trace(benchmark: Benchmark[Any], options: RunOptions) -> Results:
        assert benchmark.target.trace is not None
        # It keeps the count's variables, by which a library may choose what to load.
        made = replace(benchmark.definition, environ=benchmark.process_environment, simulate=())
        with suppress(InstrbenchError, OSError):  # It is then counted.
            benchmark.target.trace(replace(benchmark, definition=made, native=True), options)
            traced.add(benchmark.name)
        return {}

    able = [each for each in benchmarks if each.target.trace]
    pool.close_idle()  # A server is traced from its start, or not at all.
    try:
        side_by_side(able, trace, replace(options, tracer=tracer), "tracing")
    finally:
        pool.close_idle()
    return {name: found for name, found in tracer.footprints().items() if name in traced}
