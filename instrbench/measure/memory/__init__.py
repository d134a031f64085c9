"""Reading the record that the tracker leaves for each process, and naming the stacks in it.

worker/memory/ writes the record. Nobody edits `malloc` or `std::vector`, so what they allocate
belongs to the innermost function that is not a library's.
"""

import os
import re
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from pathlib import Path, PurePath
from typing import NamedTuple

from instrbench.host.binaries import has_section, places_at
from instrbench.measure.detail import STATEMENT, plain_symbol
from instrbench.results.costs import UNKNOWN, Symbol

WHOLE = ""  # the scope of a statement's runs, or of a whole program

_HEADER = struct.Struct("4I")  # the bytes used, flags, the process, and padding
_ENTRY = struct.Struct("2HI")  # its kind, and the sizes of its value and its key
_FRAME = struct.Struct("2I3Q")
_SCOPE = struct.Struct("5q")
_TALLY = struct.Struct("7q")
# /usr/lib/x86_64-linux-gnu/libc.so.6      /venv/lib/python3.12/site-packages/numpy/_core/x.so
_INSTALLED_OBJECT = re.compile(
    r"(?:/usr(?:/local)?)?/lib(?:64|exec)?/|.*/(?:(?:site|dist)-packages|lib-dynload)/"
    r"|.*/lib(?:stdc\+\+|c\+\+|gcc_s|gomp|std-\w+)\.so"
)
# /usr/include/c++/12/bits/stl_vector.h      /rustc/0123abcd/library/alloc/src/vec/mod.rs
_LIBRARY_SOURCE = re.compile(
    r"/usr/(?:local/)?(?:include|lib)/|/rustc?/|instrbench/\w+\.(?:c|h|rs)$"
    r"|.*/(?:include/c\+\+|site-packages|_deps|rustlib|registry/src|git/checkouts)/"
    r"|(?:.*/)?instrbench/worker/"  # A tail-calling CPython's stacks go on into the worker.
)
# void std::vector<int>::_M_realloc_insert<int>(...)      <alloc::string::String as Clone>::clone
_LIBRARY_FUNCTION = re.compile(
    r"(?:[^(<]* |<(?:\w+ as )?)?(?:std|__gnu_cxx|alloc|core|hashbrown)::"
)
# xmalloc      operator new[](unsigned long)      <Counting as core::alloc::GlobalAlloc>::alloc
_ALLOCATOR = re.compile(
    r"(?:\w+_|x)?(?:[mc]|re)alloc$|(?:.*::)?(?:operator new|__(?:rust|rdl|rg)_\w*alloc)"
    r"|.*\bGlobalAlloc\b|instrbench_(?:empty_)?loop$|_start$"
)

Rename = Callable[[Symbol], Symbol]
_Located = dict[tuple[str, int], list[Symbol]]
"""The functions at an address of an object: the innermost, and then those it is inlined into."""


class Flag(IntFlag):
    OWN_MALLOC = 1  # The program's malloc comes before the tracker's.
    RACED = 2  # Threads stopped taking turns.
    FULL = 4


class _Kind(IntEnum):
    PROGRAM = 1
    OBJECT = 2
    FRAME = 3
    PYTHON_FRAME = 4
    STACK = 5
    SCOPE = 6
    TALLY = 7


class NativeFrame(NamedTuple):
    object: str
    returns_to: int
    callee: int  # the function that it called, or 0


class PythonFrame(NamedTuple):
    file: str
    function: str


Stack = tuple[NativeFrame | PythonFrame, ...]
"""The innermost frame comes first. It is empty where the tracker had no room for more stacks."""


class Tally(NamedTuple):
    """What one stack allocated in one scope."""

    stack: Stack
    allocations: int
    allocated_bytes: int
    peak_bytes: int
    retained_bytes: int


class Scope(NamedTuple):
    """What gets figures of its own: a program, a region or a statement's runs."""

    entries: int
    mapped_bytes: int  # that the program took from the kernel itself
    peak_bytes: int
    tallies: list[Tally]


@dataclass(frozen=True)
class Record:
    pid: int
    program: str
    flags: Flag
    scopes: dict[str, Scope]


def read_records(folder: Path) -> list[Record]:
    """Read the records of all the processes of one run."""
    return [record for path in sorted(folder.glob("memory.*")) if (record := _read(path))]


def _read(path: Path) -> Record | None:
    with path.open("rb") as file:
        header = file.read(_HEADER.size).ljust(_HEADER.size, b"\0")
        used, flags, pid, _ = _HEADER.unpack(header)
        if not used:  # Its process was killed as it began.
            return None
        entries = _entries(header + file.read(used - len(header)))
    stacks = _stacks(entries)
    counters = {at: _SCOPE.unpack(value) for at, (value, _) in entries[_Kind.SCOPE].items()}
    tallies = defaultdict(list)
    for value, key in entries[_Kind.TALLY].values():
        scope, stack = struct.unpack("2I", key)
        allocations, allocated, held, live, entry, at_peak, peak_number = _TALLY.unpack(value)
        last_peak, peak_entry = counters[scope][3:]
        if peak_number != last_peak:  # It has not changed since the peak.
            at_peak = live if entry == peak_entry else 0
        tallies[scope].append(Tally(stacks.get(stack, ()), allocations, allocated, at_peak, held))
    scopes = {
        os.fsdecode(name): Scope(counters[at][0], counters[at][1], counters[at][2], tallies[at])
        for at, (_, name) in entries[_Kind.SCOPE].items()
    }
    program = b"".join(key for _, key in entries[_Kind.PROGRAM].values())
    return Record(pid, os.fsdecode(program), Flag(flags), scopes)


_Entries = defaultdict[int, dict[int, tuple[bytes, bytes]]]
"""The value and the key of each entry, by its kind and its id."""


def _entries(data: bytes) -> _Entries:
    entries: _Entries = defaultdict(dict)
    at = _HEADER.size
    while at < len(data):
        kind, value_size, key_size = _ENTRY.unpack_from(data, at)
        value = at + _ENTRY.size
        key, end = value + value_size, value + value_size + key_size
        entries[kind][value] = data[value:key], data[key:end]
        at = end + -end % 8
    return entries


def _stacks(entries: _Entries) -> dict[int, Stack]:
    objects = {at: os.fsdecode(path) for at, (_, path) in entries[_Kind.OBJECT].items()}
    frames: dict[int, NativeFrame | PythonFrame] = {}
    for at, (value, _) in entries[_Kind.FRAME].items():
        where, _, returns_to, callee, _ = _FRAME.unpack(value)
        frames[at] = NativeFrame(objects.get(where, ""), returns_to, callee)
    for at, (_, names) in entries[_Kind.PYTHON_FRAME].items():
        file, function, *_ = names.decode("utf-32-le", "surrogatepass").split("\0")
        frames[at] = PythonFrame(file, function)
    return {
        at: tuple(frames[frame] for frame in memoryview(ids).cast("I") if frame in frames)
        for at, (_, ids) in entries[_Kind.STACK].items()
    }


def name_stacks(stacks: Iterable[Stack], rename: Rename) -> dict[Stack, Symbol]:
    """Find each stack's function. `rename` turns names into those of the instruction count."""
    distinct = set(stacks)
    frames = {frame for stack in distinct for frame in stack}
    located = _locate(frame for frame in frames if isinstance(frame, NativeFrame))
    theirs = {
        frame: next(filter(_is_the_users, map(rename, _functions_of(frame, located))), None)
        if isinstance(frame, NativeFrame)
        else rename(Symbol(*frame))
        for frame in frames
    }
    return {
        stack: next(filter(None, map(theirs.get, stack)), None) or _nameless(stack)
        for stack in distinct
    }


def _functions_of(frame: NativeFrame, located: _Located) -> Iterator[Symbol]:
    # A function that ends in `return malloc(n)` jumps there, and is no longer on the stack.
    called = located.get((frame.object, frame.callee), [])[-1:]
    for symbol in map(plain_symbol, [*called, *located.get(_call_of(frame), [])]):
        yield STATEMENT if symbol.file.startswith(STATEMENT.file) else symbol


def _call_of(frame: NativeFrame) -> tuple[str, int]:
    return frame.object, frame.returns_to - 1


def _is_the_users(symbol: Symbol) -> bool:
    if symbol.function == UNKNOWN or _ALLOCATOR.match(symbol.function):
        return False
    if symbol.file == UNKNOWN:
        return not _LIBRARY_FUNCTION.match(symbol.function)
    return not _LIBRARY_SOURCE.match(symbol.file)


def _nameless(stack: Stack) -> Symbol:
    """Name a stack without a function of the user's after its stripped program, or library."""
    objects = [frame.object for frame in stack if not isinstance(frame, PythonFrame)]
    own = (name for name in objects if not _INSTALLED_OBJECT.match(name))
    beyond_libc = (name for name in objects if not PurePath(name).name.startswith(("libc.", "ld-")))
    return plain_symbol(Symbol(UNKNOWN, UNKNOWN, next(own, next(beyond_libc, "libc"))))


def _locate(frames: Iterable[NativeFrame]) -> _Located:
    wanted: dict[str, set[int]] = defaultdict(set)
    for frame in frames:
        if not _INSTALLED_OBJECT.match(frame.object):
            wanted[frame.object] |= {_call_of(frame)[1], frame.callee} - {0}
    return {
        (path, address): [Symbol(at.file or UNKNOWN, at.function or UNKNOWN, path) for at in places]
        for path, addresses in wanted.items()
        # In a stripped file, addr2line takes the last exported function before an address for it.
        if has_section(path, ".symtab")
        for address, places in places_at(path, addresses).items()
    }
