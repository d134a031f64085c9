"""The artifact's layout, from which scripts/artifact_schema.py generates artifact.schema.json.

Readers ignore keys that they do not know, so a new key with a default needs no new version.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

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
