"""Noticing an allocator that the tracker did not see, so that its figures are never a false 0.

The instruction count knows every function that ran, in every process, and how often it was called.
"""

import os
import re
from pathlib import Path, PurePath

from instrbench.host.binaries import functions, is_program_with
from instrbench.host.words import plural
from instrbench.measure.detail import STATEMENT
from instrbench.measure.memory.record import Flag, NativeFrame
from instrbench.measure.memory.tracker import Tracked
from instrbench.results.costs import Costs
from instrbench.results.symbols import UNKNOWN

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


def warnings(tracked: Tracked) -> list[str]:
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
