"""Adding up what the tracker recorded into a result's memory figures."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PurePath

from instrbench.model.memory import Memory, MemoryFunction
from instrbench.model.symbols import UNKNOWN, Symbol, standardize
from instrbench.passes.memory.record import Scope, Stack


def add_up(
    scopes: Sequence[Scope], names: Mapping[Stack, Symbol], roots: tuple[str, ...]
) -> Memory:
    """Processes and runs add up, but for the peak, which is the highest of any one."""
    rows: dict[tuple[str, str], list[int]] = defaultdict(lambda: [0, 0, 0, 0])
    # Of equal peaks the same one must win, whichever process came first.
    highest = max(scopes, key=lambda it: (it.peak_bytes, sorted(t[1:] for t in it.tallies)))
    for scope in scopes:
        for stack, allocations, allocated, at_peak, retained in scope.tallies:
            row = rows[_stored_name(names[stack], roots)]
            row[0] += allocations
            row[1] += allocated
            row[2] += at_peak if scope is highest else 0
            row[3] += retained
    functions = [MemoryFunction(*name, *row) for name, row in sorted(rows.items()) if any(row)]
    return Memory(
        allocations=sum(each.allocations for each in functions),
        allocated_bytes=sum(each.allocated_bytes for each in functions),
        peak_bytes=highest.peak_bytes,
        retained_bytes=max(sum(each.retained_bytes for each in functions), 0),
        functions=tuple(sorted(functions, key=lambda each: -each.allocated_bytes)),
    )


def _stored_name(symbol: Symbol, roots: tuple[str, ...]) -> tuple[str, str]:
    """A function and a file that are the same in every checkout."""
    name = standardize(symbol, roots)
    if name.file == UNKNOWN:
        return name.function, PurePath(symbol.object).name
    return name.function, PurePath(name.file).name if name.file.startswith("/") else name.file
