"""Finishing a count: its passes, warnings on its build, advice on a failure, and no secrets.

A pass is a further run that adds to a result and leaves its total alone.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from instrbench.errors import InstrbenchError, MeasurementError
from instrbench.host.build import DoesNotBuild
from instrbench.host.processes import TimedOut
from instrbench.host.secrets import Secrets, passed_variables
from instrbench.measure.benchmark import Benchmark, Results, RunOptions, Skipped, UncountedWork
from instrbench.measure.builds import stale_warnings, unoptimised_warnings
from instrbench.measure.compiled.code import CompiledCode
from instrbench.measure.memory import Stack, name_stacks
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
from instrbench.results.costs import Symbol
from instrbench.results.definition import TaskSpec
from instrbench.results.stats import CallgrindStats
from instrbench.results.warnings import Coded, code_of

# What Python, libc, C++ and Rust print when they get no memory.
_NO_MEMORY = re.compile(r"MemoryError|Cannot allocate memory|bad_alloc|memory allocation of \d+")
FIXED_ENVIRONMENT = (
    "It ran without your environment variables. If it needs some, name them in the setting "
    "`pass-environ`, or give a Timer `environ=`."
)

_ADDRESS_LIMIT = "Under Valgrind a process cannot reserve more than about 60 GiB of addresses."

_USERS_WORDS = ("sources", "flags", "environ", "params")  # the fields of a Definition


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


@contextmanager
def with_advice(benchmark: Benchmark[Any]) -> Iterator[None]:
    """Add to a failure its likely causes."""
    try:
        yield
    except MeasurementError as error:
        said = error.args[0]
        if isinstance(error, DoesNotBuild):
            if any(" " in flag for flag in benchmark.definition.flags):
                said += '\nEach of `flags` reaches the compiler as one word: `["-O3", "-Wall"]`.'
        elif _NO_MEMORY.search(said):
            said += f"\n{_ADDRESS_LIMIT}"
        elif not (
            isinstance(error, Skipped | TimedOut | UncountedWork)
            or getattr(benchmark.code, "inherit_environ", False)
        ):
            said += f"\n{FIXED_ENVIRONMENT}"
        error.args = (said, *error.args[1:])
        raise


def with_input_warnings(benchmark: Benchmark[Any], stats: CallgrindStats) -> CallgrindStats:
    """Add warnings about the build, and the names of the variables that were passed on."""
    if stats.error is not None:
        return stats
    ran = {symbol.object for symbol in stats.costs.functions}
    binaries = [Path(name) for name in ran if name.startswith("/")]
    if isinstance(benchmark.code, CompiledCode):
        binaries += benchmark.code.prebuilt(benchmark.home)
    build, rebuild = benchmark.settings.build, benchmark.settings.rebuild
    stale = stale_warnings(binaries, bool(rebuild), may_build=bool(build) and rebuild is not False)
    passed = " ".join(passed_variables(benchmark.settings.pass_environ))
    return replace(
        stats,
        warnings=tuple(
            dict.fromkeys([*stats.warnings, *stale, *unoptimised_warnings(stats.costs)])
        ),
        facts={**stats.facts, **({"pass-environ": passed} if passed else {})},
    )


def without_secrets(benchmark: Benchmark[Any], results: Results) -> Results:
    """Take the values of secret variables out of all the text in these results."""
    secrets = Secrets(benchmark.settings.pass_environ)

    def label(value: Any) -> Any:
        if isinstance(value, str):
            return secrets.out_of_label(value)
        if isinstance(value, Mapping):
            return {key: label(each) for key, each in value.items()}
        return type(value)(map(label, value)) if type(value) in (list, tuple) else value

    def clean(stats: CallgrindStats) -> CallgrindStats:
        made = stats.definition
        return replace(
            stats,
            task_spec=TaskSpec(**label(vars(stats.task_spec))),
            definition=made and replace(made, **{n: label(getattr(made, n)) for n in _USERS_WORDS}),
            facts=label(stats.facts),
            source_text=label(stats.source_text),
            stmt_callgrind_out=label(stats.stmt_callgrind_out),
            error=stats.error and secrets.out_of(stats.error),
            warnings=tuple(Coded(code_of(w), secrets.out_of(w)) for w in stats.warnings),
            uncounted=tuple(map(secrets.out_of, stats.uncounted)),
        )

    return {secrets.out_of_name(name): clean(stats) for name, stats in results.items()}


def _add_memory(benchmark: Benchmark[Any], options: RunOptions, results: Results) -> Results:
    """Run natively with the heap tracker. Where that cannot see the allocator, add a warning."""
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
