"""`--format csv`: a row per benchmark, for a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Sequence

from instrbench.gate.history import History
from instrbench.gate.result import Diff
from instrbench.report import cells, clock, listing, overview
from instrbench.report.listing import View
from instrbench.results.artifact import Artifact
from instrbench.results.figures import MEMORY_FIGURES
from instrbench.results.stats import flatten

_SIDES = ("base", "head", "delta")


def show(artifact: Artifact, view: View) -> str:
    """Write a column for each event and scalar fact. A kernel has its graph's facts too."""
    events = {n: listing.events(s) for n, s in artifact.items()}
    facts = {
        name: {k: v for k, v in flatten(stats.facts).items() if not isinstance(v, list | tuple)}
        for name, stats in artifact.items()
    }
    for name, stats in artifact.items():
        if stats.part:
            facts[name] = facts.get(stats.part.whole, {}) | facts[name]
    event_names, fact_names = (
        list(dict.fromkeys(key for row in table.values() for key in row))
        for table in (events, facts)
    )
    if len(event_names) == 1:
        event_names = []
    own = ["name", "number", "total", *event_names, "error", "warnings", "uncounted"]
    figures = MEMORY_FIGURES if any(stats.memory for stats in artifact.values()) else ()
    own += figures
    timed = any(stats.time for stats in artifact.values())
    own += ["time_median", "time_iqr"] if timed else []
    rows = (
        [
            name,
            stats.number_per_run,
            listing.total(stats, view.event),
            *map(events[name].get, event_names),
            stats.error,
            " ".join(stats.warnings),
            ", ".join(stats.uncounted),
            *map(listing.memory_figures(stats).get, figures),
            *(getattr(stats.time, key, None) for key in ("median", "iqr") if timed),
            *map(facts[name].get, fact_names),
        ]
        for name, stats in artifact.items()
    )
    return _document([*own, *(f"fact.{n}" if n in own else n for n in fact_names)], rows)


def diff(result: Diff, view: View) -> str:
    """Write a row for each benchmark. The notes name any other figure that crossed its limit."""
    headers = ["name", "event", "base", "head", "delta", "percent", "limit", "verdict", "gated"]
    rows = []
    timed = any(any(clock.times(row)) for row in result.benchmarks)
    has_memory = any(row.memory for row in result.benchmarks)
    figures = [(name, side) for name in MEMORY_FIGURES for side in _SIDES] if has_memory else []
    for row in result.benchmarks:
        percent = None if row.percent is None else round(row.percent, 4)
        others = (
            f"{c.figure} changed by {overview.amounts(c)[2]}, with a limit of {c.limit}."
            for c in row.changes[1:]
            if c.direction
        )
        notes = " ".join(
            filter(None, (row.error, *row.reasons, *others, *row.warnings, *row.notes))
        )
        values = row.event, row.base, row.head, row.delta, percent, row.limit and str(row.limit)
        rows.append([row.name, *values, row.verdict.value, row.gated, notes])
        rows[-1] += (getattr(row.memory.get(name), side, None) for name, side in figures)
        rows[-1] += (time.median if time else None for time in clock.times(row) if timed)
    headers += ["notes", *map("_".join, figures), *(["time_base", "time_head"] if timed else [])]
    return _document(headers, rows)


def history(result: History, view: View) -> str:
    return _document(list(result.columns), (list(record.values()) for record in result.records()))


def _document(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in (headers, *rows))
    return text.getvalue()


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = cells.printable(value)
    # A spreadsheet would run these as formulas.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
