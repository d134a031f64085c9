"""Loading the tracker into a native run, and adding up what it recorded."""

import ctypes
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePath

from instrbench.errors import MeasurementError
from instrbench.host.scratch import built_library, preloading, scratch_folder
from instrbench.measure.memory.functions import Rename
from instrbench.measure.memory.record import WHOLE, Record, Scope, Stack, Tally
from instrbench.results.figures import Memory, MemoryFunction
from instrbench.results.symbols import UNKNOWN, Symbol, standardize

_ASK, _ADDR_NO_RANDOMIZE = 0xFFFFFFFF, 0x40000  # for personality(2)


class Unseen(MeasurementError):
    """The heap cannot be counted. The message ends the sentence "Memory is not counted: ..."."""


@dataclass(frozen=True)
class Tracked:
    """What the tracker recorded for one result."""

    processes: Sequence[Record]  # of all the runs
    scope: str = WHOLE
    rename: Rename = lambda symbol: symbol
    library: str | None = None  # the one that holds the statement

    def records(self) -> list[Record]:
        """The records of the processes that ran inside this result's scope."""
        return [record for record in self.processes if self._scopes_of(record)]

    def scopes(self) -> list[Scope]:
        return [scope for record in self.processes for scope in self._scopes_of(record)]

    def tallies(self) -> list[Tally]:
        return [tally for scope in self.scopes() for tally in scope.tallies]

    def _scopes_of(self, record: Record) -> list[Scope]:
        # A region's name may have spaces around it, which a result's lacks.
        return [scope for name, scope in record.scopes.items() if name.strip() == self.scope]


Tracking = Tracked | Unseen


@contextmanager
def fixed_addresses() -> Iterator[None]:
    """Turn off address randomisation, as Valgrind does, for what this thread starts meanwhile.

    A table that is keyed by addresses then always grows alike. Some containers do not allow this.
    """
    personality = ctypes.CDLL(None).personality
    before = personality(_ASK)
    personality(before | _ADDR_NO_RANDOMIZE)
    try:
        yield
    finally:
        personality(before)


def tracker_variable(environ: Mapping[str, str]) -> dict[str, str]:
    """The variable that puts the tracker before what `environ` preloads."""
    if not (library := built_library("tracker")):
        raise Unseen(
            "instrbench's tracker was not built when it was installed. Install a C compiler, and "
            "then instrbench again with `--force-reinstall --no-cache-dir`."
        )
    return preloading(library, scratch_folder() / "tracker.so", environ)


def add_up(
    scopes: Sequence[Scope], names: Mapping[Stack, Symbol], roots: tuple[str, ...]
) -> Memory:
    """Add up the figures of processes and runs. The peak is the highest of any one."""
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
