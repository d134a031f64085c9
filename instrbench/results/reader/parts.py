"""Splitting a profile that Callgrind has just written into its dumps, and joining some again.

A dump uses names that earlier dumps define, so leaving a dump out may lose some names.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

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
