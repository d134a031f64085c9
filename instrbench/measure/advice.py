"""What is added to any benchmark's failure or result, whatever its kind."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from instrbench.errors import MeasurementError
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.compiled.code import CompiledCode
from instrbench.measure.program.invocation import Command
from instrbench.measure.stale import stale_warnings
from instrbench.measure.variables import dropped_hint, passed_variables, without_values
from instrbench.model.stats import CallgrindStats
from instrbench.toolchain.build import DoesNotBuild
from instrbench.toolchain.flags import joined_flags_hints

# What Python, libc, C++ and Rust print when they get no memory.
_NO_MEMORY = re.compile(r"MemoryError|Cannot allocate memory|bad_alloc|memory allocation of \d+")
_ADDRESS_LIMIT = "Under Valgrind a process cannot reserve more than about 60 GiB of addresses."


@contextmanager
def with_advice(benchmark: Benchmark[Any]) -> Iterator[None]:
    """Add to a failure its likely causes, and take the values of passed variables out of it."""
    try:
        yield
    except MeasurementError as error:
        said, task = error.args[0], benchmark.task
        if isinstance(error, DoesNotBuild):  # The compiler has all of the caller's variables.
            said = "\n".join([said, *joined_flags_hints(benchmark.definition.flags, failed=True)])
        elif not (isinstance(benchmark.code, Command) and benchmark.code.inherit_environ):
            code = f"{task.global_setup} {task.setup} {task.stmt}"
            said += dropped_hint(said, benchmark.process_environment, code)
        if _NO_MEMORY.search(said) and not isinstance(benchmark.code, Command):
            said += f"\n{_ADDRESS_LIMIT}"  # A program was tried without Valgrind instead.
        said = without_values(said, passed_variables(benchmark.pass_environ))
        error.args = (said, *error.args[1:])
        raise


def with_input_warnings(benchmark: Benchmark[Any], stats: CallgrindStats) -> CallgrindStats:
    """With what is doubtful about the files and flags that it was counted with."""
    if stats.error is not None:
        return stats
    ran = {symbol.object for symbol in stats.costs.functions}
    binaries = [Path(name) for name in ran if name.startswith("/")]
    if isinstance(benchmark.code, CompiledCode):
        binaries += benchmark.code.prebuilt(benchmark.home)
    found = stale_warnings(binaries) + joined_flags_hints(benchmark.definition.flags, failed=False)
    passed = " ".join(passed_variables(benchmark.pass_environ))
    return replace(
        stats,
        warnings=tuple(dict.fromkeys([*stats.warnings, *found])),
        facts={**stats.facts, **({"pass-environ": passed} if passed else {})},
    )
