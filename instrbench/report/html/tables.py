"""The small tables below a benchmark's profile: its events, facts, definition and environment."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

from instrbench.gate.explain.functions import MemoryDelta
from instrbench.gate.figures import Change
from instrbench.report import cells, listing, memory, names, overview
from instrbench.report.html.page import Data, paragraph
from instrbench.results.environment import differences
from instrbench.results.figures import MEMORY_FIGURES, MemoryFunction
from instrbench.results.stats import CallgrindStats, fact_text, flatten

_MOST_ALLOCATING = 20
_ORIGIN = ("commit", "dirty", "instrbench")  # These fields of Environment say who counted what.


def tables(
    sides: Mapping[str, CallgrindStats], limits: Mapping[str, Change] | None = None
) -> Iterator[Data]:
    """Of one result, or of a base and a head. A row has one value where the sides agree."""
    yield from _totals("Events", "event", {k: listing.events(s) for k, s in sides.items()}, limits)
    yield from _totals("Memory", "figure", {k: memory.figures(s) for k, s in sides.items()}, limits)
    results = list(sides.values())
    environments = [flatten(_fields(stats.environment)) for stats in results]
    columns = {
        "Facts": [_facts(stats) for stats in results],
        "Definition": [_definition(stats) for stats in results],
        "Environment": [
            {k: v for k, v in e.items() if v and k not in _ORIGIN} for e in environments
        ],
        "Origin": [{k: v for k, v in e.items() if v and k in _ORIGIN} for e in environments],
    }
    for title, values in columns.items():
        if rows := _rows(values):
            differing = sum(len(row) > 2 for row in rows)
            changed = {
                "Environment": len([*differences(results[0].environment, results[-1].environment)]),
                "Origin": 0,
            }
            yield {
                "title": title,
                "headers": ["", *sides] if differing else [],
                "rows": rows,
                "changed": changed.get(title, differing),
                "open": values is columns["Facts"],
            }


def allocating(
    title: str, functions: Sequence[MemoryFunction] | Sequence[MemoryDelta]
) -> Iterator[Data]:
    """The functions behind the memory figures, or behind their change."""
    rows = [
        [cells.printable(f"{names.function(function, 80)}  {file}".strip()), *figures]
        for *figures, function, file in memory.function_rows(functions, _MOST_ALLOCATING)
    ]
    if rows:
        headers = ["function", *MEMORY_FIGURES]
        yield {"title": title, "headers": headers, "rows": rows, "numbers": True, "open": True}


def _totals(
    title: str,
    kind: str,
    sides: Mapping[str, Mapping[str, int]],
    limits: Mapping[str, Change] | None,
) -> Iterator[Data]:
    events = list(sides.values())
    headers = [kind, *(side or "count" for side in sides)]
    rows = []
    for name in dict.fromkeys(name for each in events for name in each):
        counts = [each.get(name) for each in events]
        rows.append([cells.printable(name), *map(cells.count, counts)])
        if len(sides) > 1:
            rows[-1] += overview.change_cells(
                (limits or {}).get(name) or Change(name, name, counts[0], counts[1], None)
            )
    if len(rows) > 1:
        headers += ["delta", "change", "limit"] if len(sides) > 1 else []
        yield {"title": title, "headers": headers, "rows": rows, "numbers": True, "open": True}


def _rows(columns: Sequence[Data]) -> list[list[str]]:
    return [
        [cells.printable(name), *dict.fromkeys(_text(each.get(name)) for each in columns)]
        for name in dict.fromkeys(name for each in columns for name in each)
    ]


def _facts(stats: CallgrindStats) -> Data:
    return {k: fact_text(v) if v is None else v for k, v in flatten(stats.facts).items()}


def _definition(stats: CallgrindStats) -> Data:
    spec = stats.task_spec
    values = {
        "stmt": spec.stmt,
        "setup": "" if spec.setup == "pass" else spec.setup,
        "global_setup": spec.global_setup,
        "description": spec.description,
        "number": stats.number_per_run,
        "repeats": stats.repeats,
        "part of": stats.part and stats.part.whole,
        **_fields(stats.definition),
    }
    return {name: value for name, value in values.items() if value}


def _fields(record: Any) -> Data:
    return {} if record is None else {f.name: getattr(record, f.name) for f in fields(record)}


def _text(value: object) -> str:
    if value is None:
        return cells.NOTHING
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        value = " ".join(value)
    return paragraph(fact_text(value))
