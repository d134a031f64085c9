"""Reads profiles in Callgrind's format, whoever wrote them, into Costs.

A profile that Callgrind has just written can also be split into its dumps, and some joined again.
A dump uses names that earlier dumps define, so leaving a dump out may lose some names.
"""

import gc
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from instrbench.errors import ReadError, UsageError
from instrbench.host.files import StrPath, read_chunks
from instrbench.results.costs import CallCost, Costs, Symbol
from instrbench.results.reader.parser import Header, Lines, Parser
from instrbench.results.reader.tokens import unpack

END = "Program termination"

_START = b"\npart: "
# desc: Timerange: Basic block 0 - 1234
# desc: Trigger: Client Request: statement
_DESCRIPTION = re.compile(rb"\ndesc: Timerange: Basic block (\d+) - (\d+)\ndesc: Trigger: (.*)")
# totals: 5678
_LAST_LINE = re.compile(rb"\ntotals: [\d ]+\n+\Z")
# Valgrind runs each further turn of a `rep` instruction as a block of its own. With --dump-instr
# that is a second line for one address, and then the instruction 2 or 3 bytes on:
# * * 5000
# +3 * 10
_REP = re.compile(rb"\n\* \S+ (\d+).*(?=\n(?:f[ie]=.*\n)?\+[23] \S+ (\d+))")


def read_profile(*paths: StrPath) -> Costs:
    """The sum of all the parts of all these files."""
    return read_dumps(*paths, group=lambda trigger: "")[""]


def read_dumps(*paths: StrPath, group: Callable[[str], str | None]) -> dict[str, Costs]:
    """The sums of these files' parts, by key.

    `group` gets each part's trigger, such as "Client Request: run" or "Program termination", in
    the order of the files. It returns the key to sum the part under, or None to drop it.
    """
    files = (Lines(str(path), read_chunks(path)) for path in paths)
    return read_parts(files, lambda header: group(header.trigger))


def read_parts(files: Iterable[Lines], group: Callable[[Header], str | None]) -> dict[str, Costs]:
    """Like `read_dumps`, for files that are already open. `group` gets the whole header."""
    parser, names = Parser[str](), []
    parts = 0
    with paused_collector():
        for lines in files:
            names.append(lines.name)
            parts += parser.parse(lines, group)
        tallies = parser.tallies
        del parser  # its remembered lines make room for the results
        if not names:
            raise UsageError("No profile was given. Name at least one file.")
        if not parts:
            others = f", and so are the {len(names) - 1} given with it" if names[1:] else ""
            raise ReadError(
                f"{names[0]} is empty{others}. The program that wrote it may have been stopped "
                "early: run it again."
            )
        return {key: tallies.pop(key).costs() for key in list(tallies)}


@contextmanager
def paused_collector() -> Iterator[None]:
    """Turn off Python's cycle collector, which would scan a growing result and free nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def read_call_sums(
    path: StrPath, wanted: Callable[[str], bool]
) -> tuple[int, dict[Symbol, CallCost]]:
    """Sum the parts whose trigger is wanted: the first event's total, and calls by callee.

    Unlike an inclusive cost, such a sum counts a recursive call once for each level around it.
    """
    parser = Parser[str]()
    parser.parse(Lines(str(path), read_chunks(path)), lambda h: "" if wanted(h.trigger) else None)
    total = 0
    sums: dict[Symbol, CallCost] = {}
    for tally in parser.tallies.values():
        for node in tally.nodes.values():
            total += unpack(len(tally.events), node.own)[0]
            for callee, (count, packed) in node.callees.items():
                before = sums.get(callee.symbol, CallCost(0, 0))
                cost = unpack(len(tally.events), packed)[0]
                sums[callee.symbol] = CallCost(before.calls + count, before.inclusive + cost)
    return total, sums


class Dump(NamedTuple):
    """One part of a profile: the counts since the dump before it."""

    trigger: str
    start: int  # the process's clock, in blocks run
    end: int
    text: bytes

    def rep_turns(self) -> int:
        """How many of its instructions are turns of `rep movs`, `rep stos` and their like."""
        return sum(
            int(found[1])
            for found in _REP.finditer(self.text)
            if int(found[1]) > 4 * int(found[2]) and not self._is_a_call(found.start())
        )

    def _is_a_call(self, line_start: int) -> bool:
        return self.text.startswith(b"\ncalls=", self.text.rfind(b"\n", 0, line_start))


def split_dumps(profile: bytes) -> tuple[bytes, list[Dump]]:
    """Split a profile into its preamble and dumps. A killed process's half dump is dropped."""
    preamble, *texts = profile.split(_START)
    if texts and not _LAST_LINE.search(texts[-1][-1000:]):
        texts.pop()
    described = ((found, text) for text in texts if (found := _DESCRIPTION.search(text)))
    return preamble, [Dump(os.fsdecode(f[3]), int(f[1]), int(f[2]), text) for f, text in described]


def is_whole(profile: Path) -> bool:
    """Whether this file exists, and ends where a dump does."""
    with suppress(FileNotFoundError), open(profile, "rb") as file:
        file.seek(max(os.fstat(file.fileno()).st_size - 1000, 0))
        return bool(_LAST_LINE.search(file.read()))
    return False


def join_dumps(preamble: bytes, dumps: Sequence[Dump]) -> bytes:
    """Make a profile of these dumps alone."""
    texts = [dump.text for dump in dumps]
    if texts:  # Readers take a profile without this trigger for an unfinished one.
        texts[-1] = re.sub(rb"(\ndesc: Trigger: ).*", rb"\1" + END.encode(), texts[-1])
    return _START.join([preamble, *texts])


def dump_label(trigger: str) -> str | None:
    """The label of a client request's dump, or None for the one at the program's end."""
    return None if trigger == END else trigger.removeprefix("Client Request: ")
