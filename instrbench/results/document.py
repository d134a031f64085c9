"""Results to and from the artifact's JSON."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import MISSING, fields, replace
from itertools import chain, repeat
from typing import Any

import msgspec

from instrbench.errors import ReadError
from instrbench.host.secrets import without_home
from instrbench.results import schema
from instrbench.results.costs import CallCost, Costs, FunctionCost, Symbol, Vector
from instrbench.results.counts import CallTree
from instrbench.results.environment import Environment
from instrbench.results.reader.tally import LineTable
from instrbench.results.schema import (
    FORMAT,
    VERSION,
    Benchmark,
    Counts,
    Document,
    Shard,
    Spread,
    Table,
    decode,
    lay_out,
)
from instrbench.results.stats import CallgrindStats, Extras
from instrbench.results.warnings import UNCODED, Coded, code_of

RESTORE = "Restore the file, or count again."

# These are stored for the writer's home folder, and read as the reader's.
_HOME, _REAL_HOME = "<home folder>", "<real home folder>"

_Symbols = dict[tuple[str, str, str], Symbol]  # shared by an artifact's tables, to save memory


def write_document(
    results: Mapping[str, CallgrindStats], created: str | None, partial: bool, shard: Shard | None
) -> bytes:
    first, *others = [_stated(s.environment) for s in results.values() if s.environment] or [{}]
    common = {key: first[key] for key in first if all(o.get(key) == first[key] for o in others)}
    shared = common and Spread(common)
    run = {"created": created, "partial": partial, "shard": shard, "environment": shared}
    entries = Spread([_entry(name, stats, common) for name, stats in results.items()])
    body = lay_out(Spread(_without_empty(run) | {"benchmarks": entries})).decode()
    text = f'{{"format": "{FORMAT}", "version": {VERSION},{body.removeprefix("{")}\n'
    return without_home(text, _HOME, _REAL_HOME).encode()


def _without_empty(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value}


def _stated(record: Any, kind: Any = None) -> dict[str, Any]:
    """Those of a dataclass's fields, or of its base `kind`'s, that differ from their defaults."""
    stated = {}
    for field in fields(kind or record):
        value = getattr(record, field.name)
        default = field.default if field.default_factory is MISSING else field.default_factory()
        if value != default:
            # The order of parameters is that of the benchmark's name.
            unordered = isinstance(value, Mapping) and field.name != "params"
            stated[field.name] = dict(sorted(value.items())) if unordered else value
    return stated


def _entry(name: str, stats: CallgrindStats, common: dict[str, Any]) -> Spread:
    total = stats.costs.total if stats.error is None else None
    entry: dict[str, Any] = {"name": name, "total": total, "number": stats.number_per_run}
    optional = {
        "error": stats.error,
        "limit": stats.limit,
        "task": _stated(stats.task_spec),
        "definition": stats.definition and _stated(stats.definition),
        "part": stats.part and _stated(stats.part),
    }
    entry |= {key: value for key, value in optional.items() if value is not None}
    if stats.environment is None:
        entry["environment"] = None
    elif own := {k: v for k, v in _stated(stats.environment).items() if k not in common}:
        entry["environment"] = own
    if not stats.built_with_debug_symbols:
        entry["debug_symbols"] = False

    tree, profile = stats.call_tree, stats.stmt_callgrind_out
    source_text = {
        file: Spread(dict(sorted(text.items()))) for file, text in sorted(stats.source_text.items())
    }
    unless_empty = {
        "warnings": stats.warnings and Spread(list(map(str, stats.warnings))),
        "warning_codes": tuple(map(code_of, stats.warnings)),
        "uncounted": stats.uncounted,
        "repeats": stats.repeats,
        "roots": stats.roots,
        "facts": stats.facts and Spread(dict(sorted(stats.facts.items()))),
        "extras": _stated(stats, Extras),
        "costs": stats.costs != Costs() and _write_table(stats.costs),
        "baseline": stats.baseline != Costs() and _write_table(stats.baseline),
        "call_tree": tree and _write_tree(tree),
        "source_text": source_text and Spread(source_text),
        "profile": profile is not None and Spread(profile.split("\n")),
    }
    return Spread(entry | _without_empty(unless_empty))


def read_document(
    name: str, data: bytes | bytearray, version: object
) -> tuple[Document, dict[str, CallgrindStats]]:
    """The results in an artifact of this `version`, and the document for its other fields."""
    # When there is a version 2, this is where an older document is brought up to it.
    if type(version) is int and version > VERSION:
        raise ReadError(
            f"{name} is an artifact of version {version}, which is newer than this instrbench "
            f"can read ({VERSION}). Upgrade instrbench."
        )
    try:
        document = decode(_with_home(data), Document)
    except (msgspec.DecodeError, ValueError) as error:
        raise ReadError(f"{name} is not a valid artifact: {error}. {RESTORE}") from None
    if (shard := document.shard) and not 1 <= shard.index <= shard.count:
        raise ReadError(f"{name} claims to be shard {shard.index}/{shard.count}. {RESTORE}")

    results: dict[str, CallgrindStats] = {}
    symbols: _Symbols = {}
    # Each entry is let go as soon as it is read, so that both forms are never whole at once.
    document.benchmarks.reverse()
    while document.benchmarks:
        entry = document.benchmarks.pop()
        try:
            if entry.name in results:
                raise _Inconsistent("is there twice")
            results[entry.name] = _stats(entry, document.environment, symbols)
        except _Inconsistent as problem:
            raise ReadError(
                f"{name} is damaged: the benchmark {entry.name!r} {problem}. {RESTORE}"
            ) from None
    return document, results


def _with_home(data: bytes | bytearray) -> bytes | bytearray:
    home = os.path.expanduser("~").rstrip("/")
    home = home if home.startswith("/") else "/home/user"
    # The two must stay apart, since each may be a key of one table.
    real = f"{home}/." if os.path.realpath(home) == home else os.path.realpath(home)
    for word, folder in ((_HOME.encode(), home), (_REAL_HOME.encode(), real)):
        if word in data:
            data = data.replace(word, json.dumps(folder)[1:-1].encode())
    return data


def _stats(entry: Benchmark, common: Environment, symbols: _Symbols) -> CallgrindStats:
    costs = _read_table(entry.costs, symbols) if entry.costs else Costs()
    found = entry.costs.totals[costs.events.index(costs.main_event)] if entry.costs else 0
    if entry.error is None and entry.total != found:
        raise _Inconsistent(f"has a total of {entry.total}, but its functions add up to {found}")
    if entry.call_tree:
        _check_tree(entry.call_tree)
    return CallgrindStats(
        entry.task,
        entry.number,
        entry.debug_symbols,
        stmt_callgrind_out=None if entry.profile is None else "\n".join(entry.profile),
        costs=costs,
        baseline=_read_table(entry.baseline, symbols) if entry.baseline else None,
        definition=entry.definition,
        environment=entry.environment and replace(common, **_stated(entry.environment)),
        limit=entry.limit,
        warnings=tuple(map(Coded, chain(entry.warning_codes, repeat(UNCODED)), entry.warnings)),
        error=entry.error,
        roots=entry.roots,
        source_text=entry.source_text,
        call_tree=entry.call_tree,
        repeats=entry.repeats,
        part=entry.part,
        uncounted=entry.uncounted,
        facts=dict(sorted(entry.facts.items())),
        **vars(entry.extras or Extras()),
    )


def _write_tree(tree: CallTree) -> Spread:
    entry = {"total": tree.total, **_stated(tree), "contexts": Spread([*tree.contexts])}
    return Spread(entry | ({"lines": Spread(dict(tree.lines))} if tree.lines else {}))


def _check_tree(tree: CallTree) -> None:
    if not all(-1 <= context.parent < index for index, context in enumerate(tree.contexts)):
        raise _Inconsistent("has a call tree in which a function comes before its caller")
    if not all(0 <= b <= a < len(tree.contexts) for a, b, _ in tree.recursive_calls or ()):
        raise _Inconsistent("has a recursive call that does not lead back up its call tree")
    own = {name: cost for cost, name in tree.counts()} if tree.lines else {}
    for name, lines in (tree.lines or {}).items():
        if sum(lines.values()) != own.get(name):
            raise _Inconsistent(f"has lines that do not add up to the cost of {name!r}")


class _Inconsistent(Exception):
    """A benchmark's entry has the right shape, but contradicts itself."""


def _write_table(costs: Costs) -> Spread:
    """Write costs so that an edit changes few lines: calls refer to names, not to indices."""
    namesakes = Counter(symbol.function for symbol in costs.functions)
    callees = defaultdict(list)
    for (caller, callee), call in sorted(costs.calls.items()):
        place = (callee.file, callee.object) if namesakes[callee.function] > 1 else ()
        callees[caller].append((callee.function, call.calls, call.inclusive, *place))

    objects: dict[str, dict[str, list[object]]] = defaultdict(lambda: defaultdict(list))
    for symbol in sorted(costs.functions, key=lambda s: (s.object, s.file, s.function)):
        own, inclusive, calls = costs.functions[symbol]
        row: dict[str, object] = {
            "function": symbol.function,
            "self": _counts(own),
            "inclusive": _counts(inclusive),
            "calls": calls,
        }
        if symbol in callees:
            row["callees"] = callees[symbol]
        if symbol in costs.lines:
            files: dict[str, dict[int, Counts]] = defaultdict(dict)
            for (file, number), vector in sorted(costs.lines[symbol].items()):
                files[file][number] = _counts(vector)
            row["lines"] = files.pop(symbol.file, {})
            if files:
                row["inlined"] = files
        objects[symbol.object][symbol.file].append(row)

    functions = {
        name: Spread({file: Spread(rows) for file, rows in in_object.items()})
        for name, in_object in objects.items()
    }
    totals = [costs.totals[event] for event in costs.events]
    return Spread({"events": costs.events, "totals": totals, "functions": Spread(functions)})


def _read_table(table: Table, symbols: _Symbols) -> Costs:
    """Read a table, and check that its lines, functions and totals agree."""
    functions: dict[Symbol, FunctionCost] = {}
    lines: dict[Symbol, Mapping[str, Mapping[int, Counts]]] = {}
    callers: list[tuple[Symbol, schema.Function]] = []
    width = len(table.events)
    for in_object, files in table.functions.items():
        for file, rows in files.items():
            for row in rows:
                key = file, row.function, in_object
                symbol = symbols.get(key) or symbols.setdefault(key, Symbol(*key))
                own = _vector(row.self)
                inclusive = own if row.inclusive == row.self else _vector(row.inclusive)
                if symbol in functions:
                    raise _Inconsistent(f"lists the function {symbol.row!r} twice")
                if not len(own) == len(inclusive) == width:
                    raise _Inconsistent(f"does not give {symbol.row!r} one count for each event")
                functions[symbol] = FunctionCost(own, inclusive, row.calls)
                if row.callees:
                    callers.append((symbol, row))
                if row.lines is not None:
                    lines[symbol] = {**(row.inlined or {}), symbol.file: row.lines}

    if not len(set(table.events)) == len(table.totals) == width:
        raise _Inconsistent("does not have one total for each event")
    sums = _sum((cost.self for cost in functions.values()), width)
    for event, stated, found in zip(table.events, table.totals, sums, strict=True):
        if stated != found:
            raise _Inconsistent(
                f"has a total of {stated} for {event!r}, but its functions add up to {found}"
            )
    for symbol, by_file in lines.items():
        if not _adds_up(by_file, functions[symbol].self):
            raise _Inconsistent(f"has lines that do not add up to the cost of {symbol.row!r}")
    return Costs(table.events, functions, _calls(callers, functions), LineTable(lines, _vector))


def _calls(
    callers: list[tuple[Symbol, schema.Function]], functions: Mapping[Symbol, FunctionCost]
) -> dict[tuple[Symbol, Symbol], CallCost]:
    named: dict[str, Symbol | None] = {}
    for symbol in functions if callers else ():
        named[symbol.function] = None if symbol.function in named else symbol
    calls = {}
    for caller, row in callers:
        for call in row.callees:
            if call.file is None:
                callee = named.get(call.function)
            else:
                callee = Symbol(call.file, call.function, call.object or "")
            if callee is None or callee not in functions:
                raise _Inconsistent(f"calls {call.function!r}, which is not one of its functions")
            calls[caller, callee] = CallCost(call.calls, call.inclusive)
    return calls


def _adds_up(by_file: Mapping[str, Mapping[int, Counts]], own: Vector) -> bool:
    counts = [count for costs in by_file.values() for count in costs.values()]
    try:
        found = (sum(counts),) if len(own) == 1 else _sum(counts, len(own))  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return False
    return not counts or found == own


def _sum(vectors: Iterable[Vector], width: int) -> Vector:
    return tuple(map(sum, zip((0,) * width, *vectors, strict=True)))


def _counts(vector: Vector) -> Counts:
    return vector[0] if len(vector) == 1 else vector


def _vector(counts: Counts) -> Vector:
    return (counts,) if isinstance(counts, int) else counts
