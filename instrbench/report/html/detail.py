"""What an HTML report says about one benchmark, as the data that its script draws."""

from collections.abc import Iterable, Mapping

from instrbench.gate.result import BenchmarkDiff
from instrbench.report import cells, listing, memory, names, overview, remarks, timing
from instrbench.report.explanation import allocator_calls
from instrbench.report.html.page import Data, paragraph
from instrbench.report.html.profile import Profiles
from instrbench.report.html.tables import allocating, tables
from instrbench.results.stats import CallgrindStats


def of_result(stats: CallgrindStats, event: str, profiles: Profiles) -> Data:
    total = listing.total(stats, event)
    return {
        "headline": "" if total is None else f"{total:,} {cells.printable(cells.unit(event))}",
        "remarks": _remarks(remarks.of_result(stats)),
        "tables": [
            *allocating("Who allocates", stats.memory.functions if stats.memory else ()),
            *tables({"": stats}),
        ],
        **profiles.of_result(stats, event),
    }


def of_change(row: BenchmarkDiff, event: str, profiles: Profiles) -> Data:
    notes = [*row.notes, *(row.hints if event == row.event else ()), *allocator_calls(row)]
    culprit = row.culprit if event == row.deciding.event else None
    if culprit and culprit.delta != culprit.own.delta:
        name, delta = names.function(culprit.own.function, 80), cells.signed(culprit.delta)
        notes.append(f"With what it calls, {name} changed by {delta}.")
    sides = {k: s for k, s in (("base", row.base_stats), ("head", row.head_stats)) if s}
    counted = {k: s for k, s in sides.items() if listing.total(s, event) is not None}
    profile = {}
    if changed := row.functions if event == row.event else row.functions_in(event):
        profile = profiles.of_change(row, changed, event)
    elif counted:
        side, stats = list(counted.items())[-1]
        why = "No function's cost changed" if len(counted) > 1 else "Only one side has counts"
        notes.append(f"{why}, so this shows the {side}.")
        profile = profiles.of_result(stats, event)
    said: dict[str, Iterable[str | None]] = {
        "error": [row.error],
        "incomparable": row.reasons,
        "warning": row.warnings,
        "not counted": [", ".join(row.head_stats.uncounted if row.head_stats else ())],
        "time": [timing.of_row(row)],
        "not timed": [timing.untimed(row)],
        "note": notes,
    }
    limits = {change.figure: change for change in row.changes}
    return {
        "headline": row.verdict if row.error or row.reasons else overview.headline(row),
        "remarks": _remarks(said),
        "tables": [*allocating(memory.question(row), row.memory_functions), *tables(sides, limits)],
        **profile,
    }


def _remarks(said: Mapping[str, Iterable[str | None]]) -> list[tuple[str, str]]:
    return [(kind, paragraph(text)) for kind, texts in said.items() for text in texts if text]
