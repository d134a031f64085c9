"""Reading the record that the tracker leaves for each process. worker/memory/ writes it."""

import os
import struct
from collections import defaultdict
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from pathlib import Path
from typing import NamedTuple

WHOLE = ""  # the scope of a statement's runs, or of a whole program

_HEADER = struct.Struct("4I")  # the bytes used, flags, the process, and padding
_ENTRY = struct.Struct("2HI")  # its kind, and the sizes of its value and its key
_FRAME = struct.Struct("2I3Q")
_SCOPE = struct.Struct("5q")
_TALLY = struct.Struct("7q")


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
