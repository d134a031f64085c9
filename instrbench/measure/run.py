"""The run loop. It counts benchmarks side by side, and one that fails costs no other its result."""

import threading
import traceback
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from functools import cache
from typing import Any

from instrbench.callgrind.valgrind import find_valgrind
from instrbench.errors import InstrbenchError, MeasurementError
from instrbench.host.git import checked_out
from instrbench.host.processes import available_cores
from instrbench.host.scratch import full_disk_hint, scratch_folder
from instrbench.measure.advice import with_advice, with_input_warnings
from instrbench.measure.benchmark import Benchmark, Results, RunOptions
from instrbench.measure.environment import machine_environment
from instrbench.measure.repeats import median, with_spread
from instrbench.measure.skips import Skipped, skip_lines
from instrbench.measure.variables import passed_variables, without_values
from instrbench.model.stats import CallgrindStats
from instrbench.store.artifact import Artifact
from instrbench.store.runs import now


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended a run. The artifact is partial, and holds what had finished."""

    def __init__(self, artifact: Artifact) -> None:
        self.artifact = artifact


def count_all(
    benchmarks: Sequence[Benchmark[Any]],
    options: RunOptions,
    finished: Callable[[str], object] | None = None,
) -> Artifact:
    """Count each benchmark, and tell `finished` its name. A failure is a result with an `error`."""
    check_tools(benchmarks)
    options = replace(options, cancelled=threading.Event())
    checkouts = cache(checked_out)
    names = {name for benchmark in benchmarks for name in benchmark.names}
    results: Results = {}
    skipped: dict[str, str] = {}
    with ThreadPoolExecutor(options.jobs or available_cores()) as threads:
        try:
            futures = {threads.submit(_count, b, options, skipped): b for b in benchmarks}
            for future in as_completed(futures):
                benchmark = futures[future]
                counted = _without_clashes(benchmark, future.result(), names)
                for name, stats in counted.items():
                    results[name] = with_commit(stats, *checkouts(benchmark.home))
                if finished:
                    finished(benchmark.name)
        except KeyboardInterrupt:
            raise Interrupted(Artifact(results, partial=True, created=now())) from None
        finally:
            options.cancelled.set()
            threads.shutdown(cancel_futures=True)
    if options.announce:
        for line in skip_lines(skipped):
            options.announce(line)
    return Artifact(results, created=now())


def check_tools(benchmarks: Sequence[Benchmark[Any]]) -> None:
    """Raise ToolError if this machine lacks something that one of them needs."""
    find_valgrind()
    for benchmark in benchmarks:
        if benchmark.target.check:
            benchmark.target.check(benchmark)


def count_repeats(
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


def add_passes(benchmark: Benchmark[Any], options: RunOptions, results: Results) -> Results:
    for add in options.passes:
        with with_advice(benchmark):
            results = add(benchmark, options, results)
    passed = passed_variables(benchmark.pass_environ)
    return {
        name: replace(stats, warnings=tuple(without_values(w, passed) for w in stats.warnings))
        for name, stats in results.items()
    }


def with_commit(stats: CallgrindStats, commit: str | None, dirty: bool | None) -> CallgrindStats:
    known = stats.environment
    return replace(stats, environment=known and replace(known, commit=commit, dirty=dirty))


def _count(benchmark: Benchmark[Any], options: RunOptions, skipped: dict[str, str]) -> Results:
    try:
        repeats = count_repeats(benchmark, options)
        return add_passes(benchmark, options, {name: median(r) for name, r in repeats.items()})
    except Skipped as reason:
        skipped[benchmark.name] = str(reason)
        return {}
    except InstrbenchError as error:
        return _failed(benchmark, str(error))
    except Exception:
        where = traceback.format_exc().rstrip()
        return _failed(benchmark, f"instrbench itself failed. Please report this:\n{where}")


def _without_clashes(benchmark: Benchmark[Any], results: Results, names: set[str]) -> Results:
    """A result whose name was not known beforehand must not replace another benchmark's."""
    for name in results.keys() - set(benchmark.names):
        if name in names:
            problem = f"It gives a result named {name!r}, as another benchmark does. Rename one."
            return _failed(benchmark, problem)
    return results


def _failed(benchmark: Benchmark[Any], error: str) -> Results:
    failure = benchmark.result(error=error, environment=machine_environment())
    return dict.fromkeys(benchmark.names, failure)
