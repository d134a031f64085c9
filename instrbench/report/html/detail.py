"""One benchmark's details in the HTML report, as the data that the page's script draws."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict

from instrbench.gate.explain.functions import MemoryDelta
from instrbench.gate.figures import Change
from instrbench.gate.result import BenchmarkDiff
from instrbench.report import cells, clock, listing, memory, names, overview, remarks
from instrbench.report.explanation import allocator_calls
from instrbench.report.html import Data, paragraph
from instrbench.report.html.profile import Profiles
from instrbench.results.environment import differences
from instrbench.results.figures import MEMORY_FIGURES, MemoryFunction
from instrbench.results.stats import CallgrindStats, fact_text, flatten

_MOST_ALLOCATING = 20
_NO_ROOM = "This page has no room for its functions. Report on it alone, or use --all."
_ORIGIN = ("commit", "dirty", "instrbench")  # These fields of Environment say who counted what.


def of_result(stats: CallgrindStats, event: str, profiles: Profiles | None) -> Data:
    """Make the data of one result's panel. `profiles` is None if its functions do not fit."""
    total = listing.total(stats, event)
    profile = profiles.of_result(stats, event) if profiles else {}
    return {
        "headline": "" if total is None else f"{total:,} {cells.printable(cells.unit(event))}",
        "remarks": _remarks(remarks.of_result(stats)) + ([] if profiles else [("note", _NO_ROOM)]),
        "tables": [
            *_allocating("Who allocates", stats.memory.functions if stats.memory else ()),
            *_system_calls(clock.caller_rows(stats, _MOST_ALLOCATING), ["per run"]),
            *_tables({"": stats}),
        ],
        **profile,
    }


def of_change(row: BenchmarkDiff, event: str, profiles: Profiles | None) -> Data:
    sides = {k: s for k, s in (("base", row.base_stats), ("head", row.head_stats)) if s}
    profile, notes = _explained(row, sides, event, profiles) if profiles else ({}, [_NO_ROOM])
    said: dict[str, Iterable[str | None]] = {
        "error": [row.error],
        "incomparable": row.reasons,
        "warning": row.warnings,
        "not counted": [", ".join(row.head_stats.uncounted if row.head_stats else ())],
        "time": clock.finding(row),
        "not timed": [remarks.why_untimed(row)],
        "note": [*row.notes, *notes],
    }
    limits = {change.figure: change for change in row.changes}
    return {
        "headline": row.verdict if row.error or row.reasons else overview.headline(row),
        "remarks": _remarks(said),
        "tables": [
            *_allocating(memory.change_title(row), row.memory_functions),
            *_system_calls(clock.change_rows(row, _MOST_ALLOCATING), ["base", "head"]),
            *_tables(sides, limits),
        ],
        **profile,
    }


def _explained(
    row: BenchmarkDiff, sides: Mapping[str, CallgrindStats], event: str, profiles: Profiles
) -> tuple[Data, list[str]]:
    """The profile that explains a change, and notes on it."""
    notes = [*(row.hints if event == row.event else ()), *allocator_calls(row)]
    culprit = row.culprit if event == row.deciding.event else None
    if culprit and culprit.delta != culprit.own.delta:
        name, delta = names.function(culprit.own.function, 80), cells.signed(culprit.delta)
        notes.append(f"With what it calls, {name} changed by {delta}.")
    if changed := row.functions if event == row.event else row.functions_in(event):
        return profiles.of_change(row, changed, event), notes
    counted = [k for k, stats in sides.items() if listing.total(stats, event) is not None]
    if not counted:
        return {}, notes
    why = "No function's cost changed" if len(counted) > 1 else "Only one side has counts"
    notes.append(f"{why}, so this shows the {counted[-1]}.")
    return profiles.of_result(sides[counted[-1]], event), notes


def _remarks(said: Mapping[str, Iterable[str | None]]) -> list[tuple[str, str]]:
    return [(kind, paragraph(text)) for kind, texts in said.items() for text in texts if text]


def _tables(
    sides: Mapping[str, CallgrindStats], limits: Mapping[str, Change] | None = None
) -> Iterator[Data]:
    """The tables of events, facts, definition and environment, for one side or for two."""
    yield from _totals("Events", "event", {k: listing.events(s) for k, s in sides.items()}, limits)
    yield from _totals("Memory", "figure", {k: memory.figures(s) for k, s in sides.items()}, limits)
    if not (results := list(sides.values())):  # An untouched benchmark has none.
        return
    changes = len([*differences(results[0].environment, results[-1].environment)])
    environments = [flatten(asdict(s.environment)) if s.environment else {} for s in results]
    facts = [flatten(stats.facts) for stats in results]
    columns = {
        "Facts": [{k: fact_text(v) if v is None else v for k, v in f.items()} for f in facts],
        "Definition": [_definition(stats) for stats in results],
        "Environment": [
            {k: v for k, v in e.items() if v and k not in _ORIGIN} for e in environments
        ],
        "Origin": [{k: v for k, v in e.items() if v and k in _ORIGIN} for e in environments],
    }
    for title, values in columns.items():
        if rows := _rows(values):
            differing = sum(len(row) > 2 for row in rows)
            yield {
                "title": title,
                "headers": ["", *sides] if differing else [],
                "rows": rows,
                "changed": {"Environment": changes, "Origin": 0}.get(title, differing),
                "open": title == "Facts",
            }


def _allocating(
    title: str, functions: Sequence[MemoryFunction] | Sequence[MemoryDelta]
) -> Iterator[Data]:
    """The table of the functions behind the memory figures, or behind their change."""
    rows = [
        [cells.printable(f"{names.function(function, 80)}  {file}".strip()), *figures]
        for *figures, function, file in memory.function_rows(functions, _MOST_ALLOCATING)
    ]
    if rows:
        headers = ["function", *MEMORY_FIGURES]
        yield {"title": title, "headers": headers, "rows": rows, "numbers": True, "open": True}


def _system_calls(table: Sequence[Sequence[str]], sides: Sequence[str]) -> Iterator[Data]:
    rows = [
        [cells.printable(f"{name}  {names.function(caller, 80)}  {note}".strip()), *counts]
        for *counts, name, caller, note in table
    ]
    if rows:
        headers = ["call and caller", *sides]
        title = "System calls"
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
    """A row for each key. It has one value where the sides agree."""
    return [
        [cells.printable(name), *dict.fromkeys(_text(each.get(name)) for each in columns)]
        for name in dict.fromkeys(name for each in columns for name in each)
    ]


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
        **(asdict(stats.definition) if stats.definition else {}),
    }
    return {name: value for name, value in values.items() if value}


def _text(value: object) -> str:
    if value is None:
        return cells.NOTHING
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        value = " ".join(value)
    return paragraph(fact_text(value))
