"""Loading the tracker, adding up what it recorded, and noticing what it did not see.

An allocator that the tracker misses must not give a false 0. So its records are checked against
the instruction count, which knows every function that ran and how often it was called.
"""

import ctypes
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath

from instrbench.errors import MeasurementError
from instrbench.host.binaries import functions, is_program_with
from instrbench.host.messages import plural
from instrbench.host.scratch import built_library, preloading, scratch_folder
from instrbench.measure.detail import STATEMENT
from instrbench.measure.memory import (
    WHOLE,
    Flag,
    NativeFrame,
    Record,
    Rename,
    Scope,
    Stack,
    Tally,
)
from instrbench.results.costs import UNKNOWN, Costs, Symbol, standardize
from instrbench.results.figures import Memory, MemoryFunction

_ASK, _ADDR_NO_RANDOMIZE = 0xFFFFFFFF, 0x40000  # for personality(2)
# _rjem_mallocx      mi_malloc_aligned      operator new(unsigned long)      runtime.mallocgc
_ENTRY_POINT = re.compile(
    r"""(?:_rjem_|je_|mi_|tc_|sn_|rp|GC_|scalable_)(?:[mcz]|re)alloc(?:x|_aligned|_atomic)?
      | (?:tc|mi)_new\w* | operator\ new(?:\[\])?\(unsigned\ long\) | runtime\.mallocgc
      | (?:.*::)?__r(?:ust|g)_alloc(?:_zeroed)? | .*GlobalAlloc>::alloc\b.*""",
    re.VERBOSE,
)
# libc.so.6      addon.node      callgrind-amd64-linux
_LIBRARY = re.compile(r"\.(?:so|node)\b|-linux$")
_REMEDY = "Count a build that uses the system's malloc."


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
        mapped_bytes=sum(scope.mapped_bytes for scope in scopes),
    )


def _stored_name(symbol: Symbol, roots: tuple[str, ...]) -> tuple[str, str]:
    """A function and a file that are the same in every checkout."""
    name = standardize(symbol, roots)
    if name.file == UNKNOWN:
        return name.function, PurePath(symbol.object).name
    return name.function, PurePath(name.file).name if name.file.startswith("/") else name.file


def why_unseen(tracked: Tracked, counted: Costs) -> str | None:
    """Say why the figures would be wrong, to end "Memory is not counted: ...". None if right."""
    records, scopes = tracked.records(), tracked.scopes()
    if not scopes:
        return "without Valgrind the counted part did not run."
    for record in records:
        if Flag.OWN_MALLOC in record.flags:
            program = _program_name(record.program)
            return f"{program} has a malloc of its own, which cannot be seen. {_REMEDY}"
        if Flag.FULL in record.flags:
            return "the tracker ran out of room. Count less at once, or fewer regions."
    if missed := _programs(counted) - {os.path.basename(record.program) for record in records}:
        return (
            f"part of it runs in {min(missed)}, which the tracker did not follow. It follows a "
            "dynamic program that gets the whole environment, and not from inside a region."
        )
    seen = sum(tally.allocations for tally in tracked.tallies())
    for name, cost in counted.functions.items():
        # Each call of one that hands on to malloc is seen, though two runs may differ a little.
        if cost.calls > 2 * seen and _ENTRY_POINT.fullmatch(name.function):
            return f"it allocates through {name.function}, which does not call malloc. {_REMEDY}"
    for path in {tracked.library or record.program for record in records} - _callers(tracked):
        if _has_global_allocator(path):
            return f"its #[global_allocator] was never seen to call malloc. {_REMEDY}"
    if not seen and (calls := calls_of_malloc(counted)):
        return f"the count holds {plural(calls, 'call')} of malloc, and the native run made none."
    if not seen and (mapped := sum(scope.mapped_bytes for scope in scopes)):
        return f"it never calls malloc, but takes {mapped:,} bytes with mmap. {_REMEDY}"
    return None


def calls_of_malloc(counted: Costs) -> int:
    ran = counted.functions
    return sum(ran[name].calls for name in ran if name.function in ("malloc", "calloc"))


def memory_warnings(tracked: Tracked) -> list[str]:
    """Warn of figures that are incomplete, or that may vary."""
    found, records, scopes = [], tracked.records(), tracked.scopes()
    allocated = sum(tally.allocated_bytes for tally in tracked.tallies())
    if 10 * sum(scope.mapped_bytes for scope in scopes) > allocated:
        found.append(
            "The memory figures leave out what it takes with mmap, as an allocator of its own "
            f"does, and that is much. {_REMEDY}"
        )
    if any(Flag.RACED in record.flags for record in records):
        found.append(
            "Its peak_bytes may vary: its threads spin or hand over too often to take turns, so "
            "they ran freely. Give that figure a wide limit."
        )
    return found


def _callers(tracked: Tracked) -> set[str]:
    """The objects that called malloc themselves, in any scope."""
    scopes = (scope for record in tracked.processes for scope in record.scopes.values())
    stacks = (tally.stack for scope in scopes for tally in scope.tallies)
    return {
        frame.object for stack in stacks for frame in stack[:1] if isinstance(frame, NativeFrame)
    }


def _has_global_allocator(path: str) -> bool:
    """Whether a Rust binary has its own allocator. It may be inlined, so look for the default."""
    if not is_program_with(Path(path), b"__rust_alloc"):
        return False
    names = {each.name.rpartition("::")[2] for each in functions(path)}
    return "__rust_alloc" in names and "__rdl_alloc" not in names


def _programs(counted: Costs) -> set[str]:
    """The programs whose code ran, apart from our own harness."""
    objects = {PurePath(name.object).name for name in counted.functions}
    ours = {"", UNKNOWN, STATEMENT.object, "instrbench"}
    return {name for name in objects - ours if not _LIBRARY.search(name)}


def _program_name(path: str) -> str:
    return "the benchmark" if path.endswith(".bin") else PurePath(path).name
