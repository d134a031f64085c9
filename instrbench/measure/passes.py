"""Passes: further runs that add to a result and leave its total alone.

The memory pass runs the benchmark without Valgrind, with the tracker of worker/memory/ preloaded.
Where that cannot see the allocator, the result has a warning and no figures.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from instrbench.errors import InstrbenchError
from instrbench.measure.advice import with_advice
from instrbench.measure.benchmark import Benchmark, Results, RunOptions
from instrbench.measure.memory.functions import name_stacks
from instrbench.measure.memory.record import Stack
from instrbench.measure.memory.tracker import (
    Tracked,
    Tracking,
    Unseen,
    add_up,
    fixed_addresses,
    memory_warnings,
    why_unseen,
)
from instrbench.results import warnings
from instrbench.results.stats import CallgrindStats
from instrbench.results.symbols import Symbol
from instrbench.results.warnings import Coded


def add_passes(benchmark: Benchmark[Any], options: RunOptions, results: Results) -> Results:
    """Add the Python functions and the memory figures that the benchmark's settings ask for."""
    settings, divide = benchmark.settings, benchmark.target.python_functions
    with with_advice(benchmark):
        if settings.python_functions and divide:
            results = divide(benchmark, options, results)
        if settings.memory:
            results = _add_memory(benchmark, options, results)
    return {
        name: replace(stats, warnings=warnings.without(settings.ignore_warnings, stats.warnings))
        for name, stats in results.items()
    }


def _add_memory(benchmark: Benchmark[Any], options: RunOptions, results: Results) -> Results:
    counted = {name: stats for name, stats in results.items() if stats.error is None}
    if not counted or not benchmark.target.memory:
        return results
    try:
        with fixed_addresses():
            found = benchmark.target.memory(benchmark, options, counted)
    except Unseen as reason:
        found = dict.fromkeys(counted, reason)
    except (InstrbenchError, OSError) as error:
        cause = " ".join(str(error).strip().splitlines()[-3:])
        found = dict.fromkeys(counted, Unseen(f"it failed when run again, natively. {cause}"))
    names = _name_functions([each for each in found.values() if isinstance(each, Tracked)])
    return results | {name: _with_memory(counted[name], found[name], names) for name in counted}


def _name_functions(found: list[Tracked]) -> dict[Stack, Symbol]:
    """Name the stacks of all a benchmark's results at once: reading debug information is slow."""
    stacks = (tally.stack for each in found for scope in each.scopes() for tally in scope.tallies)
    return name_stacks(stacks, found[0].rename) if found else {}


def _with_memory(
    stats: CallgrindStats, tracked: Tracking, names: Mapping[Stack, Symbol]
) -> CallgrindStats:
    if isinstance(tracked, Unseen):
        return _without_memory(stats, str(tracked))
    if reason := why_unseen(tracked, stats.costs):
        return _without_memory(stats, reason)
    return replace(
        stats,
        memory=add_up(tracked.scopes(), names, stats.roots),
        warnings=(*stats.warnings, *(Coded("memory-in-part", w) for w in memory_warnings(tracked))),
    )


def _without_memory(stats: CallgrindStats, reason: str) -> CallgrindStats:
    warning = Coded("memory-not-counted", f"Memory is not counted: {reason}")
    return replace(stats, warnings=(*stats.warnings, warning))
