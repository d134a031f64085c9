"""JSON text in and out: safe to read whatever it holds, and laid out for a code review."""

import json
import re
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

MAX_DEPTH = 100

T = TypeVar("T")

_AS_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_STRING = re.compile(rb'"[^"]*"?')  # "[a]"
_ESCAPE = re.compile(rb'\\[\\"]')  # \\ or \"
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")  # \udcff


def is_too_deep(data: bytes | bytearray) -> bool:
    """Whether the nesting passes MAX_DEPTH, at a fraction of the cost of parsing."""
    marks = _ESCAPE.sub(b"", data).translate(_AS_SQUARE, _NOT_STRUCTURE)
    brackets = _STRING.sub(b"", marks.replace(b'""', b""))
    for peeled in range(MAX_DEPTH + 1):
        if b"[" * (MAX_DEPTH + 1 - peeled) in brackets:
            return True
        brackets, before = brackets.replace(b"[]", b""), len(brackets)
        if len(brackets) == before:
            break
    return False


def decode(data: bytes | bytearray, kind: type[T]) -> T:
    """Parse `data` as a `kind`. Raises ValueError, or ValidationError for the wrong shape."""
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        # Python holds bytes that are not UTF-8 as lone surrogates, which msgspec refuses.
        if not _SURROGATE.search(data):
            raise
    return msgspec.convert(json.loads(data.decode()), kind, str_keys=True)


@dataclass(frozen=True)
class Spread:
    """A list or a dictionary that gets a line for each item. Any other value takes one line."""

    items: list[Any] | dict[Any, Any]


def lay_out(value: Any, newline: bytes = b"\n") -> bytes:
    """Write `value` as JSON, with a line for each item of every `Spread` in it."""
    if not isinstance(value, Spread):
        return _one_line(value)
    if not (items := value.items):
        return _one_line(items)
    inner = newline + b" "
    if isinstance(items, list):
        return b"[%s%s]" % (b",".join(inner + lay_out(row, inner) for row in items), newline)
    rows = (inner + _one_line(str(key)) + b": " + lay_out(row, inner) for key, row in items.items())
    return b"{%s%s}" % (b",".join(rows), newline)


def _one_line(value: Any) -> bytes:
    try:
        return msgspec.json.format(msgspec.json.encode(value), indent=0)
    except UnicodeEncodeError:
        text = json.dumps(msgspec.to_builtins(value), ensure_ascii=False)
        return text.encode(errors="backslashreplace")
