"""The meaning of a single line of a profile, and the packing of its counts into one integer."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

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
T = TypeVar("T")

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
_WITH_TARGET = re.compile(rb"(?:calls|jump|jcnd)=\S")  # calls=3 +12
_REMEMBERED, _LONGEST = 1 << 13, 200  # how many texts a table keeps, and of how many bytes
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


def tokenizer(
    positions: tuple[str, ...], width: int
) -> tuple[Callable[[bytes], Token | None], Callable[[bytes], Token]]:
    """Make two functions for parts with these columns: to look up a known line, and to read one.

    Profiles repeat their lines (`+1 3`, `cfn=(12)`), and the columns of most others. The tables of
    these stop growing when they are full: what is common has come by then.
    """
    known: dict[bytes, Token] = {}
    calls: dict[bytes, Token] = {}
    moves: dict[bytes, tuple[int, int]] = {}
    counts: dict[bytes, int] = {}
    room, columns = _REMEMBERED, len(positions)
    line_column = positions.index("line") if "line" in positions else None
    common_length = min(4 * columns + 2 * width, _LONGEST)  # Longer lines seldom come again.

    def read_cost(text: bytes) -> int:
        if len(counts) >= _REMEMBERED:
            counts.clear()  # Unlike the others, counts change from one function to the next.
        return _remember(counts, text, pack(read_counts(text, width)))

    def read(line: bytes) -> Token:
        nonlocal room
        if not line or line[0] not in _COST_STARTS:
            if _WITH_TARGET.match(line):  # The target is not needed, and would make each line new.
                line = line.partition(b" ")[0]
                return calls.get(line) or _remember(calls, line, _read_keyword(line))
            token = _read_keyword(line)
            return token if token[2] else _remember(known, line, token, 4 * _REMEMBERED)
        fields = line.split(None, columns)
        if len(fields) > columns:
            cost = counts.get(fields[columns]) or read_cost(fields[columns])
        elif len(fields) == columns:
            cost = 0
        else:
            raise Damaged(f"{quoted(line)} has fewer than the {columns} positions declared")
        where = b"0" if line_column is None else fields[line_column]
        kind, move = moves.get(where) or _remember(moves, where, _read_move(where))
        if room and len(line) <= common_length:
            room -= 1
            known[line] = kind, move, cost
        return kind, move, cost

    return known.get, read


def _remember(table: dict[bytes, T], text: bytes, value: T, most: int = _REMEMBERED) -> T:
    if len(text) < _LONGEST and len(table) < most:
        table[text] = value
    return value


def _read_move(text: bytes) -> tuple[int, int]:
    if text == b"*":
        return STEP, 0
    return STEP if text[0] in b"+-" else PLACE, _number(text.removeprefix(b"+"))


def read_outside_body(line: bytes) -> Token:
    """Read a line while the columns are not yet known. A cost line gives only its kind."""
    return (STEP, None, None) if line and line[0] in _COST_STARTS else _read_keyword(line)


def _read_keyword(line: bytes) -> Token:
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
    return list(map(_number, fields))


def _number(text: bytes) -> int:
    if text.isdigit() and len(text) < 20:
        return int(text)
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
