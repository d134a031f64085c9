"""Noticing an allocator that the tracker did not see, so that its figures are never a false 0.

The instruction count knows every function that ran, in every process, and how often it was called.
"""

import os
import re
from collections.abc import Sequence
from pathlib import PurePath

from instrbench.measure.results import STATEMENT
from instrbench.model.costs import Costs
from instrbench.model.symbols import UNKNOWN
from instrbench.passes.memory.record import Flag, Record, Scope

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


def why_unseen(records: Sequence[Record], scopes: Sequence[Scope], counted: Costs) -> str | None:
    """Why these scopes' figures would be wrong, as the end of a sentence. None if they hold."""
    for record in records:
        if Flag.OWN_MALLOC in record.flags:
            program = _program_name(record.program)
            return f"{program} has a malloc of its own, which cannot be seen. {_REMEDY}"
        if Flag.FULL in record.flags:
            return "the tracker ran out of room. Count less at once, or fewer regions."
    if missed := _programs(counted) - {os.path.basename(record.program) for record in records}:
        return (
            f"the tracker was not loaded into {min(missed)}, which is static or was started with "
            "other variables. Link it dynamically, and pass it the whole environment."
        )
    seen = sum(tally.allocations for scope in scopes for tally in scope.tallies)
    for name, cost in counted.functions.items():
        # Each call of one that hands on to malloc is seen, though two runs may differ a little.
        if cost.calls > 2 * seen and _ENTRY_POINT.fullmatch(name.function):
            return f"it allocates through {name.function}, which does not call malloc. {_REMEDY}"
    if not seen and (mapped := sum(scope.mapped_bytes for scope in scopes)):
        return f"it never calls malloc, but takes {mapped:,} bytes with mmap. {_REMEDY}"
    return None


def warnings(records: Sequence[Record], scopes: Sequence[Scope]) -> list[str]:
    """For figures that are right as far as they go."""
    found = []
    allocated = sum(tally.allocated_bytes for scope in scopes for tally in scope.tallies)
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


def _programs(counted: Costs) -> set[str]:
    """The programs whose code ran, apart from our own harness."""
    objects = {PurePath(name.object).name for name in counted.functions}
    ours = {"", UNKNOWN, STATEMENT.object, "instrbench"}
    return {name for name in objects - ours if not _LIBRARY.search(name)}


def _program_name(path: str) -> str:
    return "the benchmark" if path.endswith(".bin") else PurePath(path).name
