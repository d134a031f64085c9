"""One benchmark's details in the HTML report, as the data that the page's script draws."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict

from instrbench.gate.figures import Change
from instrbench.gate.result import BenchmarkDiff
from instrbench.report import cells, clock, listing, names, overview, remarks
from instrbench.report.cells import Table
from instrbench.report.explanation import allocator_calls, changed_functions
from instrbench.report.html import Data, paragraph
from instrbench.report.html.profile import Page, Profile
from instrbench.results.environment import differences
from instrbench.results.stats import CallgrindStats, fact_text, flatten

_MOST_ROWS = 20
_NO_ROOM = "This page has no room for its functions. Report on it alone, or use --all."
_ORIGIN = ("commit", "dirty", "instrbench")  # These fields of Environment say who counted what.


def of_result(stats: CallgrindStats, event: str, page: Page | None) -> Data:
    """Make the data of one result's panel. `page` is None if its functions do not fit."""
    total = listing.total(stats, event)
    profile = Profile(page, [stats], event, None).data() if page and total is not None else {}
    return {
        "headline": "" if total is None else f"{total:,} {cells.printable(cells.unit(event))}",
        "remarks": _remarks(remarks.of_result(stats)) + ([] if page else [("note", _NO_ROOM)]),
        "tables": [
            *_numbers("Who allocates", listing.allocating(stats, _MOST_ROWS)),
            *_numbers("System calls", clock.caller_table(clock.callers(stats), _MOST_ROWS)),
            *_tables({"count": stats}, {}),
        ],
        **profile,
    }


def of_change(row: BenchmarkDiff, event: str, page: Page | None) -> Data:
    sides = {k: s for k, s in (("base", row.base_stats), ("head", row.head_stats)) if s}
    profile, notes = _explained(row, sides, event, page) if page else ({}, [_NO_ROOM])
    said: dict[str, Iterable[str | None]] = {
        "error": [row.error],
        "incomparable": row.reasons,
        "warning": row.warnings,
        "not counted": [", ".join(row.head_stats.uncounted if row.head_stats else ())],
        "time": clock.finding(row),
        "not timed": [clock.why_untimed(row)],
        "note": [*row.notes, *notes],
    }
    return {
        "headline": row.verdict if row.error or row.reasons else overview.headline(row),
        "remarks": _remarks(said),
        "tables": [
            *_numbers(*listing.memory_changes(row, _MOST_ROWS)),
            *_numbers("System calls", clock.caller_table(clock.changed_callers(row), _MOST_ROWS)),
            *_tables(sides, {change.figure: change for change in row.changes}),
        ],
        **profile,
    }


def _explained(
    row: BenchmarkDiff, sides: Mapping[str, CallgrindStats], event: str, page: Page
) -> tuple[Data, list[str]]:
    """The profile that explains a change, and notes on it."""
    notes = [*(row.hints if event == row.event else ()), *allocator_calls(row)]
    culprit = row.culprit if event == row.deciding.event else None
    if culprit and culprit.delta != culprit.own.delta:
        name, delta = names.function(culprit.own.function, 80), cells.signed(culprit.delta)
        notes.append(f"With what it calls, {name} changed by {delta}.")
    if changed_functions(row, event)[1]:
        return Profile(page, list(sides.values()), event, row).data(), notes
    counted = [k for k, stats in sides.items() if listing.total(stats, event) is not None]
    if not counted:
        return {}, notes
    why = "No function's cost changed" if len(counted) > 1 else "Only one side has counts"
    notes.append(f"{why}, so this shows the {counted[-1]}.")
    return Profile(page, [sides[counted[-1]]], event, None).data(), notes


def _remarks(said: Mapping[str, Iterable[str | None]]) -> list[tuple[str, str]]:
    return [(kind, paragraph(text)) for kind, texts in said.items() for text in texts if text]


def _tables(sides: Mapping[str, CallgrindStats], limits: Mapping[str, Change]) -> Iterator[Data]:
    """The tables of events, facts, definition and environment, for one side or for two."""
    for title, kind, read in (
        ("Events", "event", listing.events),
        ("Memory", "figure", listing.memory_figures),
    ):
        totals = _totals(kind, {side: read(stats) for side, stats in sides.items()}, limits)
        yield from _numbers(title, totals) if totals.rows[1:] else ()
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


def _numbers(title: str, table: Table) -> Iterator[Data]:
    """Make a table's data, unless it is empty. One column joins its texts, before the numbers."""

    def arranged(row: Sequence[str], between: str = "  ") -> list[str]:
        columns = list(zip(table.kinds, row, strict=True))
        texts = (names.function(c, 80) if kind == "f" else c for kind, c in columns if kind != "r")
        numbers = (cell for kind, cell in columns if kind == "r")
        return [cells.printable(between.join(filter(None, texts))), *numbers]

    if rows := list(map(arranged, table.rows)):
        headers = arranged(table.headers, " and ")
        yield {"title": title, "headers": headers, "rows": rows, "numbers": True, "open": True}


def _totals(
    kind: str, sides: Mapping[str, Mapping[str, int]], limits: Mapping[str, Change]
) -> Table:
    headers = [kind, *sides, *(["delta", "change", "limit"] if len(sides) > 1 else [])]
    rows = []
    for name in dict.fromkeys(name for side in sides.values() for name in side):
        counts = [side.get(name) for side in sides.values()]
        change = limits.get(name) or Change(name, name, counts[0], counts[-1], None)
        rows.append(
            [name, *map(cells.count, counts), *overview.change_cells(change)][: len(headers)]
        )
    return Table(rows, "l".ljust(len(headers), "r"), headers)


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
