"""The header of one part of a profile, and what it says about the program that wrote it."""

from dataclasses import dataclass, field

from instrbench.callgrind.reader.tokens import Damaged
from instrbench.model.costs import INSTRUCTIONS

MAX_EVENTS = 100

_POSITIONS = {"instr", "bb", "line"}
_OPENING_KEYS = {"format", "version", "creator", "pid", "cmd", "part", "thread"}
_LAYOUT_KEYS = {"positions", "events"}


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
