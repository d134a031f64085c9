"""One pass over one profile, adding each of its parts to a Tally."""

from collections.abc import Callable
from functools import lru_cache
from itertools import chain
from typing import Any

from instrbench.errors import ReadError
from instrbench.results.reader.source import Header, Lines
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
    OTHER_FILE,
    OTHER_FUNCTION,
    PLACE,
    STEP,
    Damaged,
    Level,
    Token,
    Tokenizer,
    is_cost,
    read_counts,
    read_keyword,
    split_level,
    unpack,
)
from instrbench.results.symbols import UNKNOWN

_CUT_SHORT = "Copy the file again, or profile again and let the program finish."
_DAMAGED = "Check that this is the right file, then copy it again or profile again."


class Parser:
    """Adds files' parts to the tallies that `choose` gives for their headers."""

    def __init__(self, choose: Callable[[Header], Tally]) -> None:
        self._choose = choose
        self._tokenizer = lru_cache(maxsize=4)(Tokenizer)

    def parse(self, lines: Lines) -> int:
        """Read one file, and return the number of its parts: none if it is blank."""
        try:
            return _File(lines, self._choose, self._tokenizer).parse()
        except Damaged as damage:
            raise ReadError(f"{lines.name}:{lines.number}: {damage}. {_DAMAGED}") from None


class _File:
    def __init__(
        self,
        lines: Lines,
        choose: Callable[[Header], Tally],
        tokenizer: Callable[[tuple[str, ...], int], Tokenizer],
    ) -> None:
        self.lines = lines
        self.choose = choose
        self.tokenizer = tokenizer
        # Ids, the object and the file hold from one part to the next.
        self.functions: dict[int, Level] = {}
        self.files: dict[int, str] = {}
        self.objects: dict[int, str] = {}
        self.object = ""
        self.own_file: str | None = None

    def parse(self) -> int:
        parts = 0
        header = Header()
        for line in self.lines:
            kind, key, value = (STEP, "", "") if is_cost(line) else read_keyword(line)
            if kind == NOTHING:
                continue
            if kind == HEADER and not header.is_ended_by(key):
                header.add(key, value, self.lines.number)
                continue
            kind, key, value = self.part(header, line)
            parts += 1
            if kind == NOTHING:
                return parts
            header = header.following()
            header.add(key, value, self.lines.number)
        if header.keys and (not parts or header.from_callgrind or "events" in header.keys):
            self.part(header, b"")
            parts += 1
        return parts

    def part(self, header: Header, first_line: bytes) -> Token:
        """Read from the end of a header to the first line of the next one, which is returned."""
        if not header.events:
            raise Damaged(
                "no `events:` line has come so far, so the file is cut short or not a profile"
            )
        if first_line and (is_cost(first_line) or read_keyword(first_line)[0] != HEADER):
            header.begin_body()
        tally = self.choose(header)
        total, following = self.body(header, tally, first_line)
        self.check(header, total)
        tally.splits_inlined_code |= header.from_cachegrind
        return following

    def body(self, header: Header, tally: Tally, first_line: bytes) -> tuple[int, Token]:
        """Add up a part's lines. This loop is the reader's whole cost, so its state is local."""
        tokenizer = self.tokenizer(header.positions, len(header.events))
        known, read = tokenizer.known.get, tokenizer.read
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

            elif kind == CALLS:
                if node is None or callee is None:
                    raise Damaged("this call lacks the `fn=` or the `cfn=` line before it")
                line = next(lines, b"")
                kind, move, cost = known(line) or read(line)
                while kind > PLACE:
                    if kind != NOTHING or (skipped := next(lines, None)) is None:
                        raise Damaged("a call lacks its cost line, as if the file were cut short")
                    kind, move, cost = read(skipped)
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

            elif FUNCTION <= kind <= OTHER_FUNCTION:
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

            elif FILE <= kind <= OTHER_FILE:
                name = files.get(first, UNKNOWN) if second is None else second
                if second is not None and first is not None:
                    files[first] = name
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

            elif kind >= OBJECT:
                name = objects.get(first, UNKNOWN) if second is None else second
                if second is not None and first is not None:
                    objects[first] = name
                if kind == CALLEE_OBJECT:
                    callee_object = name
                else:
                    self.object = name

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

    def check(self, header: Header, total: int) -> None:
        """Hold a part's lines against the sum that it states. Only Cachegrind's summary is one."""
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
