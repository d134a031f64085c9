"""Counting one benchmark, whatever its language."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from types import ModuleType

from instrbench.callgrind.valgrind import find_valgrind
from instrbench.errors import MeasurementError
from instrbench.host.cache import full_disk_hint, scratch_folder
from instrbench.measure.benchmark import Benchmark
from instrbench.model.stats import CallgrindStats

# Each module has `count(benchmark) -> CallgrindStats`, and `check(benchmark)`, which raises
# ToolError if this machine lacks something for it.
_TARGETS = {
    "python": "python.count",
    "c": "compiled.c",
    "c++": "compiled.c",
    "rust": "compiled.rust",
    "command": "program.count",
}


def _target(benchmark: Benchmark) -> ModuleType:
    return import_module(f"instrbench.measure.{_TARGETS[benchmark.definition.language]}")


def check_tools(benchmark: Benchmark) -> None:
    find_valgrind()
    _target(benchmark).check(benchmark)


def count_repeatedly(benchmark: Benchmark, repeats: int) -> tuple[CallgrindStats, ...]:
    """Count `repeats` times. Each result holds all the totals, and a warning if they differ."""
    check_tools(benchmark)
    target = _target(benchmark)
    try:
        results: list[CallgrindStats] = [target.count(benchmark) for _ in range(repeats)]
    except OSError as error:
        hint = full_disk_hint(scratch_folder()) or " Check the path and its permissions."
        raise MeasurementError(f"Counting failed: {error}.{hint}") from error
    return with_spread(results)


def median(results: Sequence[CallgrindStats]) -> CallgrindStats:
    return sorted(results, key=CallgrindStats.counts)[(len(results) - 1) // 2]


def with_spread(results: Sequence[CallgrindStats]) -> tuple[CallgrindStats, ...]:
    """Repeats of one benchmark, each with all their totals."""
    if len(results) == 1:
        return tuple(results)
    totals = tuple(result.counts() for result in results)
    spread = (_spread(results),) if len(set(totals)) > 1 else ()
    return tuple(replace(r, repeats=totals, warnings=r.warnings + spread) for r in results)


def _spread(results: Sequence[CallgrindStats]) -> str:
    totals = [result.counts() for result in results]
    low, high = min(totals), max(totals)
    ranges = {}
    for name in {name for result in results for name in result.costs.functions}:
        costs = [result.costs.functions.get(name) for result in results]
        counts = [cost.self[0] if cost else 0 for cost in costs]
        ranges[name] = max(counts) - min(counts)
    varied = sorted((name for name in ranges if ranges[name]), key=lambda n: (-ranges[n], n))
    names = ", ".join(f"{name.function} (by {ranges[name]:,})" for name in varied[:5])
    return (
        f"The count varied over {len(totals)} repeats, from {low:,} to {high:,} "
        f"(a spread of {(high - low) / max(low, 1):.2%}). These functions varied most: {names}. "
        "Look for a clock, an unseeded random number or a thread that waits."
    )
