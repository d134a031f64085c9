"""The pass that counts the heap.

It runs the benchmark once more, without Valgrind, with the tracker of worker/memory/ preloaded.
Where that cannot see the allocator, the result has a warning and no figures.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from instrbench.errors import InstrbenchError
from instrbench.frameworks.native.binary import Binary
from instrbench.frameworks.pytest.instructions import CountingTest
from instrbench.measure.benchmark import Benchmark, Results, RunOptions
from instrbench.measure.compiled.code import CompiledCode
from instrbench.measure.program.invocation import Command
from instrbench.measure.python.code import PythonCode
from instrbench.model.stats import CallgrindStats
from instrbench.model.symbols import Symbol
from instrbench.passes.memory import binaries, programs, statements, unseen
from instrbench.passes.memory.figures import add_up
from instrbench.passes.memory.functions import name_stacks
from instrbench.passes.memory.record import Stack
from instrbench.passes.memory.tracker import Tracked, Unseen, fixed_addresses


def add(benchmark: Benchmark[Any], options: RunOptions, results: Results) -> Results:
    counted = {name: stats for name, stats in results.items() if stats.error is None}
    if not benchmark.memory or not counted or isinstance(benchmark.code, CountingTest):
        return results
    try:
        with fixed_addresses():
            found = _track(benchmark, options, counted)
    except Unseen as reason:
        found = dict.fromkeys(counted, reason)
    except (InstrbenchError, OSError) as error:
        cause = " ".join(str(error).strip().splitlines()[-3:])
        found = dict.fromkeys(counted, Unseen(f"it failed when run again, natively. {cause}"))
    names = _name_functions([each for each in found.values() if isinstance(each, Tracked)])
    return results | {name: _with_memory(counted[name], found[name], names) for name in counted}


def _track(
    benchmark: Benchmark[Any], options: RunOptions, counted: Results
) -> Mapping[str, Tracked | Unseen]:
    match benchmark.code:
        case PythonCode():
            stats = counted[benchmark.name]
            return {benchmark.name: statements.track_python(benchmark, options, stats)}
        case CompiledCode():
            stats = counted[benchmark.name]
            return {benchmark.name: statements.track_compiled(benchmark, options, stats)}
        case Command():
            return programs.track_command(benchmark, options, counted)
        case Binary():
            return binaries.track_binary(benchmark, options, counted)
    raise Unseen("instrbench can run this kind of benchmark only under Valgrind.")


def _name_functions(found: list[Tracked]) -> dict[Stack, Symbol]:
    """For all of a benchmark's results at once, since reading debug information is slow."""
    stacks = (tally.stack for each in found for scope in each.scopes() for tally in scope.tallies)
    return name_stacks(stacks, found[0].rename) if found else {}


def _with_memory(
    stats: CallgrindStats, tracked: Tracked | Unseen, names: Mapping[Stack, Symbol]
) -> CallgrindStats:
    if isinstance(tracked, Unseen):
        return _without_memory(stats, str(tracked))
    if reason := unseen.why_unseen(tracked, stats.costs):
        return _without_memory(stats, reason)
    return replace(
        stats,
        extras=replace(stats.extras, memory=add_up(tracked.scopes(), names, stats.roots)),
        warnings=(*stats.warnings, *unseen.warnings(tracked)),
    )


def _without_memory(stats: CallgrindStats, reason: str) -> CallgrindStats:
    return replace(stats, warnings=(*stats.warnings, f"Memory is not counted: {reason}"))
