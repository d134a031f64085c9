"""Parsing a profile in one pass. A profile has parts, and each part has a header and a body."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from operator import length_hint
from typing import Any, Generic, TypeVar

from instrbench.errors import ReadError
from instrbench.results.costs import INSTRUCTIONS, UNKNOWN
from instrbench.results.reader.tally import Node, Tally
from instrbench.results.reader.tokens import (
    CALLEE,
    CALLEE_FILE,
    CALLEE_OBJECT,
    CALLS,
    FILE,
    FUNCTION,
    HEADER,
    INLINED_FILE,
    JUMP,
    NOTHING,
    OBJECT,
    PLACE,
    Damaged,
    Level,
    Token,
    read_counts,
    read_outside_body,
    split_level,
    tokenizer,
    unpack,
)

MAX_LINE = 16 << 20
MAX_EVENTS = 100

Key = TypeVar("Key", bound=Hashable)

_POSITIONS = {"instr", "bb", "line"}
_OPENING_KEYS = {"format", "version", "creator", "pid", "cmd", "part", "thread"}
_LAYOUT_KEYS = {"positions", "events"}
_CUT_SHORT = "Copy the file again, or profile again and let the program finish."
_DAMAGED = "Check that this is the right file, then copy it again or profile again."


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
    """The `key: value` lines of one part."""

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
        """Start the next part's header, with the values that carry over from this one."""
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
        """Whether an apostrophe in a function's name starts its recursion level, as in `f'2`."""
        return self.from_callgrind or (not self.creator and INSTRUCTIONS in self.events)


class Parser(Generic[Key]):
    """Sums the parts of profiles into `tallies`. Reusing a parser for similar files is faster."""

    def __init__(self) -> None:
        self.tallies: dict[Key, Tally] = {}
        self.tokenizer = lru_cache(maxsize=4)(tokenizer)

    def parse(self, lines: Lines, group: Callable[[Header], Key | None]) -> int:
        """Read one file, and return the number of its parts, which is 0 if it is blank.

        `group` gives the key to sum each part under, or None to drop the part.
        """
        self.lines = lines
        # Ids, the object and the file hold from one part of a file to the next.
        self.functions: dict[int, Level] = {}
        self.files: dict[int, str] = {}
        self.objects: dict[int, str] = {}
        self.object = ""
        self.own_file: str | None = None
        try:
            return self._parts(group)
        except Damaged as damage:
            raise ReadError(f"{lines.name}:{lines.number}: {damage}. {_DAMAGED}") from None

    def _parts(self, group: Callable[[Header], Key | None]) -> int:
        parts = 0
        header = Header()
        for line in self.lines:
            kind, key, value = read_outside_body(line)
            if kind == NOTHING:
                continue
            if kind == HEADER and not header.is_ended_by(key):
                header.add(key, value, self.lines.number)
                continue
            kind, key, value = self._part(header, line, group)
            parts += 1
            if kind == NOTHING:
                return parts
            header = header.following()
            header.add(key, value, self.lines.number)
        if header.keys and (not parts or header.from_callgrind or "events" in header.keys):
            self._part(header, b"", group)
            parts += 1
        return parts

    def _part(
        self, header: Header, first_line: bytes, group: Callable[[Header], Key | None]
    ) -> Token:
        """Read one part's body. Return the token of the next header's first line."""
        if not header.events:
            raise Damaged(
                "no `events:` line has come so far, so the file is cut short or not a profile"
            )
        if first_line and read_outside_body(first_line)[0] != HEADER:
            header.begin_body()
        tally = Tally(header.events)
        if (key := group(header)) is not None:
            tally = self.tallies.setdefault(key, tally)
        if tally.events != header.events:
            raise ReadError(
                f"{self.lines.name} has a part with the events {' '.join(header.events)!r}, which "
                f"cannot be added to earlier ones with {' '.join(tally.events)!r}. "
                "Give only the files of one run."
            )
        total, following = self._body(header, tally, first_line)
        self._check(header, total)
        tally.splits_inlined_code |= header.from_cachegrind
        return following

    def _body(self, header: Header, tally: Tally, first_line: bytes) -> tuple[int, Token]:
        """Add up a part's lines. This loop is the reader's whole cost, so its state is local."""
        known, read = self.tokenizer(header.positions, len(header.events))
        functions, files, objects, nodes = self.functions, self.files, self.objects, tally.nodes
        from_callgrind, has_levels = header.from_callgrind, header.has_levels
        following: Token = NOTHING, None, None

        node: Node | None = None
        costs: Any = None  # of the current function and file, by line number
        callee = callee_file = callee_object = None
        file = file_before = self.own_file or ""
        at = total = total_at_function = total_at_file = 0

        lines = chain([first_line], self.lines)
        for line in lines:
            kind, first, second = known(line) or read(line)
            if kind <= PLACE:
                at = first if kind else at + first
                total += second
                try:
                    costs[at] += second
                except TypeError:
                    raise Damaged("this cost comes before any `fn=` line") from None

            elif kind >= FILE:
                names = objects if kind >= OBJECT else files
                name = names.get(first, UNKNOWN) if second is None else second
                if second is not None and first is not None:
                    names[first] = name
                if kind == CALLEE_FILE:
                    callee_file = name
                elif kind <= INLINED_FILE:
                    if total != total_at_file:
                        file_before, total_at_file = file, total
                    file = name
                    if kind == FILE:
                        self.own_file = name
                    if node:
                        costs = node.lines[file]
                elif kind == CALLEE_OBJECT:
                    callee_object = name
                elif kind == OBJECT:
                    self.object = name

            elif kind == CALLS:
                if node is None or callee is None:
                    raise Damaged("this call lacks the `fn=` or the `cfn=` line before it")
                for line in lines:
                    kind, move, cost = known(line) or read(line)
                    if kind != NOTHING:
                        break
                if kind > PLACE:
                    raise Damaged("a call lacks its cost line, as if the file were cut short")
                # Against the specification, only self costs move Callgrind's line and file.
                if not from_callgrind:
                    at = move if kind else at + move
                if callee_file is None:
                    moved = total != total_at_file or not from_callgrind
                    callee_file = file if moved else file_before
                key = callee_file, callee, self.object if callee_object is None else callee_object
                target = nodes.get(key) or tally.add_node(key)
                if edge := node.callees.get(target):
                    edge[0] += first
                    edge[1] += cost
                else:
                    node.callees[target] = [first, cost]
                callee_file = callee_object = None

            elif kind >= FUNCTION:
                if second is None:
                    level = functions.get(first) or (f"({first})", False)
                else:
                    level = split_level(second, functions) if has_levels else (second, False)
                    if first is not None:
                        functions[first] = level
                if kind == CALLEE:
                    callee = level
                elif kind == FUNCTION:
                    if node:
                        node.own += total - total_at_function
                    total_at_function = total_at_file = total
                    file = file_before = file if self.own_file is None else self.own_file
                    key = file, level, self.object
                    node = nodes.get(key) or tally.add_node(key)
                    costs = node.lines[file]

            elif kind == JUMP and from_callgrind:
                line = next(lines, b"")
                kind, _, cost = known(line) or read(line)
                if kind > PLACE or cost:
                    raise Damaged("a jump lacks its position, as if the file were cut short")

            elif kind == HEADER:
                if header.is_ended_by(first):
                    following = kind, first, second
                    break
                header.add(first, second, self.lines.number)

        if node:
            node.own += total - total_at_function
        header.from_cachegrind &= callee is None
        return total, following

    def _check(self, header: Header, total: int) -> None:
        """Check that a part's lines add up to its `totals:`, or to Cachegrind's `summary:`."""
        key = "summary" if header.from_cachegrind and "totals" not in header.sums else "totals"
        if key not in header.sums:
            if header.from_callgrind or header.from_cachegrind:
                raise ReadError(
                    f"{self.lines.name}:{self.lines.number}: the profile is cut short: it stops "
                    f"without its `{key}:` line. {_CUT_SHORT}"
                )
            return
        number, text = header.sums[key]
        width = len(header.events)
        stated = [*read_counts(text.encode(), width), *[0] * width]
        for event, said, found in zip(header.events, stated, unpack(width, total), strict=False):
            if said != found:
                raise ReadError(
                    f"{self.lines.name}:{number}: `{key}:` says {said} for {event!r}, but the "
                    f"lines add up to {found}, so the file was edited or cut short. {_CUT_SHORT}"
                )
