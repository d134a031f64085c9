"""The meaning of a single line of a profile, and the packing of its counts into one integer."""

import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from instrbench.results.costs import Vector

# A token is (kind, first, second). Kinds are plain integers because the parser's loop is hot.
STEP = 0  # a cost line: the change of the line number, the packed counts
PLACE = 1  # a cost line: the line number, the packed counts
CALLS = 2  # the number of calls
JUMP = 3
HEADER = 4  # the key, the value
NOTHING = 5
# Names: the id or None, and the text or None. Each of the three groups shares a table of ids.
FUNCTION, CALLEE, OTHER_FUNCTION = 6, 7, 8
FILE, INLINED_FILE, CALLEE_FILE, OTHER_FILE = 9, 10, 11, 12
OBJECT, CALLEE_OBJECT = 13, 14

Token = tuple[int, Any, Any]

_KEYS = {
    b"fn": FUNCTION,
    b"cfn": CALLEE,
    **dict.fromkeys((b"jfn", b"frfn"), OTHER_FUNCTION),
    b"fl": FILE,
    **dict.fromkeys((b"fi", b"fe"), INLINED_FILE),
    **dict.fromkeys((b"cfi", b"cfl"), CALLEE_FILE),
    b"jfi": OTHER_FILE,
    b"ob": OBJECT,
    b"cob": CALLEE_OBJECT,
    **dict.fromkeys((b"calls", b"rcalls"), CALLS),
    **dict.fromkeys((b"jump", b"jcnd"), JUMP),
    # Basic blocks, recursion depths of --mangle-names=no, and Xdebug's `==== NEW PROFILING FILE`.
    **dict.fromkeys((b"bb", b"ln", b"rec", b""), NOTHING),
}
_COST_STARTS = frozenset(b"0123456789+-*")
_NUMBER = re.compile(rb"-?(?:\d{1,20}|0[xX][0-9a-fA-F]{1,16})")  # -12 or 0x4a0
_ID = re.compile(rb"\s*\((\d{1,20})\)\s*")  # (12)
_HEADER = re.compile(rb"([A-Za-z][\w-]*):(.*)", re.DOTALL)  # events: Ir Dr
_FORMAT_MARK = b"# callgrind format"
_WITH_TARGETS = re.compile(rb"(?:calls|jump|jcnd)=\S+")  # calls=3
_REMEMBERED = 1 << 13
_REMEMBERED_LENGTH = 200
# Counts have 64 bits. The rest of a lane holds their sum and its sign.
_LANE = 104
_MASK = (1 << _LANE) - 1
_HALF = 1 << _LANE - 1
Level = tuple[str, bool]
"""A function's name, and whether it was already running further up the stack."""

_DEPTH = re.compile(r"'\d+(?:'|$)")  # '2
_NESTED_ID = re.compile(r"\((\d{1,20})\)(?='|$)")  # the (12) of (12)'2
# Rust's lifetimes (`for<'a>`, `&'a T`, `dyn T + 'a`) and characters (`f::<'x'>`) are no suffix.
_SUFFIX = re.compile(r"'(?:(?=\d+(?:'|$))|(?<=[^<& ]')(?![>,])|(?<=\) &')|(?<=\) const &'))")


class Damaged(Exception):
    """What is wrong with the current line. The parser adds the file and the line's number."""


class Tokenizer:
    """Reads the lines of parts with one layout of columns.

    Profiles repeat themselves (`+1 3`, `cfn=(12)`), so most lines are found in `known`. It stops
    growing when it is full: a line that is common has come by then.
    """

    def __init__(self, positions: tuple[str, ...], width: int) -> None:
        self.known: dict[bytes, Token] = {}
        self._calls: dict[bytes, Token] = {}
        self._room = _REMEMBERED  # for cost lines
        self._columns = len(positions)
        self._line_column = positions.index("line") if "line" in positions else None
        self._width = width
        # Longer lines hold large numbers, and seldom come again.
        self._common_length = min(4 * len(positions) + 2 * width, _REMEMBERED_LENGTH)
        self._moves: dict[bytes, tuple[int, int]] = {}
        self._counts: dict[bytes, int] = {}

    def read(self, line: bytes) -> Token:
        if not line or line[0] not in _COST_STARTS:
            # A call's target is not needed, and would make every such line a new one.
            first = line.partition(b" ")[0]
            return self._calls.get(first) or self._read_keyword(line, first)
        columns = self._columns
        fields = line.split(None, columns)
        if len(fields) > columns:
            text = fields[columns]
            if text.isdigit() and len(text) < 20:
                cost = int(text)
            else:
                cost = self._counts.get(text) or self._read_counts(text)
        elif len(fields) == columns:
            cost = 0
        else:
            raise Damaged(f"{quoted(line)} has fewer than the {columns} positions declared")
        where = b"0" if self._line_column is None else fields[self._line_column]
        kind, move = self._moves.get(where) or self._read_move(where)
        if self._room and len(line) <= self._common_length:
            self._room -= 1
            self.known[line] = kind, move, cost
        return kind, move, cost

    def _read_keyword(self, line: bytes, first: bytes) -> Token:
        token = read_keyword(line)
        if token[2] is None and len(line) < _REMEMBERED_LENGTH:
            if _WITH_TARGETS.fullmatch(first):
                if len(self._calls) < _REMEMBERED:
                    self._calls[first] = token
            elif len(self.known) < 4 * _REMEMBERED:
                self.known[line] = token
        return token

    def _read_counts(self, text: bytes) -> int:
        packed = pack(read_counts(text, self._width))
        if len(text) < _REMEMBERED_LENGTH:
            if len(self._counts) > _REMEMBERED:
                self._counts.clear()
            self._counts[text] = packed
        return packed

    def _read_move(self, text: bytes) -> tuple[int, int]:
        if text.isdigit() and len(text) < 20:
            move = PLACE, int(text)
        elif text == b"*":
            move = STEP, 0
        else:
            move = STEP if text[0] in b"+-" else PLACE, _number(text.removeprefix(b"+"))
        if len(self._moves) < _REMEMBERED:
            self._moves[text] = move
        return move


def is_cost(line: bytes) -> bool:
    return bool(line) and line[0] in _COST_STARTS


def read_keyword(line: bytes) -> Token:
    """Read any line that is not a cost line."""
    key, equals, value = line.partition(b"=")
    kind = _KEYS.get(key) if equals else None
    if kind is None:
        if header := _HEADER.match(line):
            return HEADER, header[1].decode(), _text(header[2])
        if line.startswith(_FORMAT_MARK):
            return HEADER, "format", ""
        if not line.strip() or line.lstrip().startswith(b"#"):
            return NOTHING, None, None
        raise Damaged(f"{quoted(line)} is not a line of a Callgrind profile")
    if kind >= FUNCTION:
        if match := _ID.match(value):
            return kind, int(match[1]), _text(value[match.end() :]) or None
        return kind, None, _text(value)
    if kind == CALLS:
        count = (value.split(None, 1) or [b""])[0]
        if (calls := _number(count)) < 0:
            raise Damaged(f"{quoted(line)} has a negative number of calls")
        return kind, calls, None
    return kind, None, None


def read_counts(text: bytes, width: int) -> list[int]:
    """The counts of at most `width` events."""
    fields = text.split(None, width)
    if len(fields) > width:
        raise Damaged(f"{quoted(text)} has more counts than the {width} that `events:` names")
    return [
        int(field) if field.isdigit() and len(field) < 20 else _number(field) for field in fields
    ]


def _number(text: bytes) -> int:
    if text == b".":
        return 0
    if not _NUMBER.fullmatch(text):
        raise Damaged(f"{quoted(text)} stands where a number of at most 64 bits belongs")
    return int(text, 16 if b"x" in text.lower() else 10)


def _text(raw: bytes) -> str:
    # Bytes that are not UTF-8 become `\xe9`: names stay apart, and every report can print them.
    return raw.strip().decode(errors="backslashreplace")


def quoted(line: bytes) -> str:
    """The start of a line, safe to print."""
    return repr(line[:60].strip().decode(errors="replace")) + ("..." if len(line) > 60 else "")


def pack(counts: Iterable[int]) -> int:
    """Put counts side by side in one integer, so that one addition adds all the events."""
    packed = shift = 0
    for count in counts:
        if count:
            packed += count << shift
        shift += _LANE
    return packed


def unpack(width: int, packed: int) -> Vector:
    if width == 1:
        return (packed,)
    counts = []
    for _ in range(width):
        count = ((packed + _HALF) & _MASK) - _HALF
        counts.append(count)
        packed = (packed - count) >> _LANE
    return tuple(counts)


def split_level(text: str, defined: Mapping[int, Level]) -> Level:
    """Split `f'2` into a name and whether it is a deeper level. `(12)'2` uses a `defined` id."""
    if (nested := _NESTED_ID.match(text)) and int(nested[1]) in defined:
        name, end = defined[int(nested[1])][0], nested.end()
    elif "'" in text and (suffix := _SUFFIX.search(text, 1)):
        name, end = text[: suffix.start()], suffix.start()
    else:
        return text, False
    return sys.intern(name), _DEPTH.match(text, end) is not None
