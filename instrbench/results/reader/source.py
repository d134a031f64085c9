"""Splitting a stream into lines quickly, for the parser."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from operator import length_hint

from instrbench.errors import ReadError
from instrbench.results.costs import INSTRUCTIONS
from instrbench.results.reader.tokens import Damaged

MAX_LINE = 16 << 20
MAX_EVENTS = 100

_POSITIONS = {"instr", "bb", "line"}
_OPENING_KEYS = {"format", "version", "creator", "pid", "cmd", "part", "thread"}
_LAYOUT_KEYS = {"positions", "events"}


class Lines:
    """The lines of a stream. It knows the current line's number without counting each one."""

    def __init__(self, name: str, chunks: Iterable[bytes]) -> None:
        self.name = name
        self._through_block = 0
        self._block: Iterator[bytes] = iter(())
        self._lines = chain.from_iterable(self._blocks(chunks))

    def __iter__(self) -> Iterator[bytes]:
        return self._lines

    @property
    def number(self) -> int:
        """The number of the line that was read last."""
        return self._through_block - length_hint(self._block)

    def _blocks(self, chunks: Iterable[bytes]) -> Iterator[Iterator[bytes]]:
        unfinished = bytearray()
        for chunk in chunks:
            block = chunk.split(b"\n")
            unfinished += block[0]
            if len(unfinished) > MAX_LINE:
                raise ReadError(
                    f"{self.name}:{self.number + 1}: this line is longer than the limit of "
                    f"{MAX_LINE >> 20} MiB. Check that the file is a Callgrind profile."
                )
            if len(block) > 1:
                block[0] = bytes(unfinished)
                unfinished = bytearray(block.pop())
                yield self._start(block)
        if unfinished:
            yield self._start([bytes(unfinished)])

    def _start(self, block: list[bytes]) -> Iterator[bytes]:
        self._through_block += len(block)
        self._block = iter(block)
        return self._block


@dataclass
class Header:
    creator: str = ""
    positions: tuple[str, ...] = ("line",)
    events: tuple[str, ...] = ()
    command: str = ""
    pid: str = ""
    trigger: str = ""
    keys: set[str] = field(default_factory=set)
    sums: dict[str, tuple[int, str]] = field(default_factory=dict)  # a line's number and counts
    has_body: bool = False
    from_cachegrind: bool = False

    def following(self) -> "Header":
        """The next part's header, with what holds until it is stated again."""
        return Header(self.creator, self.positions, self.events, self.command, self.pid)

    def is_ended_by(self, key: str) -> bool:
        """Whether a header line with this key belongs to the next part."""
        if self.has_body and key in _OPENING_KEYS | _LAYOUT_KEYS:
            return True
        return "totals" in self.sums and (
            key in _OPENING_KEYS or key in self.keys or (self.has_body and key != "summary")
        )

    def add(self, key: str, value: str, line_number: int) -> None:
        self.keys.add(key)
        if key == "creator":
            self.creator = value
        elif key == "pid":
            self.pid = value
        elif key == "cmd":
            self.command = value
        elif key == "desc" and value.startswith("Trigger:"):
            self.trigger = value.removeprefix("Trigger:").strip()
        elif key in ("summary", "totals"):
            self.sums[key] = line_number, value
        elif key == "events":
            self.events = tuple(value.split(None, MAX_EVENTS))
            if not 0 < len(set(self.events)) == len(self.events) <= MAX_EVENTS:
                raise Damaged(f"`events:` must name from 1 to {MAX_EVENTS} different events")
        elif key == "positions":
            self.positions = tuple(value.split(None, len(_POSITIONS)))
            if not 0 < len(_POSITIONS & set(self.positions)) == len(self.positions):
                raise Damaged("`positions:` must name some of instr, bb and line")

    def begin_body(self) -> None:
        self.has_body = True
        # Cachegrind does not sign its files, but nothing else writes so short a header.
        self.from_cachegrind = self.keys - {"desc"} == {"cmd", "events"} and not self.creator

    @property
    def from_callgrind(self) -> bool:
        return self.creator.startswith("callgrind")

    @property
    def has_levels(self) -> bool:
        """Whether an apostrophe in a name starts Callgrind's suffix."""
        return self.from_callgrind or (not self.creator and INSTRUCTIONS in self.events)
