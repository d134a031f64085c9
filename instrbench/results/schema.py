"""The artifact's layout, from which scripts/artifact_schema.py generates artifact.schema.json.

Readers ignore keys that they do not know, so a new key with a default needs no new version.
"""

import json
import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from instrbench.results.counts import CallTree
from instrbench.results.definition import Definition, Part, TaskSpec
from instrbench.results.environment import Environment
from instrbench.results.stats import Extras

FORMAT = "instrbench"
VERSION = 1

Counts = int | tuple[int, ...]
Natural = Annotated[int, Meta(ge=0)]
MAX_DEPTH = 100

T = TypeVar("T")

_AS_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_STRING = re.compile(rb'"[^"]*"?')  # "[a]"
_ESCAPE = re.compile(rb'\\[\\"]')  # \\ or \"
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")  # \udcff


@dataclass(frozen=True)
class Shard:
    """Shard `index` of `count`, from 1. `suite` is a digest of the names that all of them share."""

    index: int
    count: int
    suite: str


class Callee(Struct, array_like=True, gc=False):
    """The calls to one function. Its file and object follow where its name is not unique."""

    function: str
    calls: Natural
    inclusive: int
    file: str | None = None
    object: str | None = None


class Function(Struct, gc=False):
    """One function. A cost is an integer, or one for each event where there are several."""

    function: str
    self: Counts
    inclusive: Counts
    calls: Natural = 0
    callees: tuple[Callee, ...] = ()
    lines: dict[int, Counts] | None = None
    inlined: dict[str, dict[int, Counts]] | None = None


class Table(Struct):
    """Functions by object and file, and the totals by event that their self costs add up to."""

    events: Annotated[tuple[str, ...], Meta(min_length=1)]
    totals: tuple[int, ...]
    functions: dict[str, dict[str, list[Function]]]


class Benchmark(Struct, kw_only=True):
    """One result. Its environment holds only what is not in the common one; null is unknown."""

    name: str
    total: int | None
    number: Natural | None
    error: str | None = None
    limit: str | None = None
    task: TaskSpec
    definition: Definition | None = None
    environment: Environment | None = msgspec.field(default_factory=Environment)
    debug_symbols: bool = True
    warnings: tuple[str, ...] = ()
    warning_codes: tuple[str, ...] = ()
    uncounted: tuple[str, ...] = ()
    repeats: tuple[int, ...] = ()
    roots: tuple[str, ...] = ()
    part: Part | None = None
    facts: dict[str, Any] = {}
    extras: Extras | None = None
    costs: Table | None = None
    baseline: Table | None = None
    call_tree: CallTree | None = None
    source_text: dict[str, dict[int, str]] = {}
    profile: list[str] | None = None


class Document(Struct, kw_only=True):
    """An instrbench artifact: named results and the environment that they came from."""

    format: Literal["instrbench"]
    version: Literal[1]
    created: str | None = None
    partial: bool = False
    shard: Shard | None = None
    environment: Environment = msgspec.field(default_factory=Environment)
    benchmarks: list[Benchmark]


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
