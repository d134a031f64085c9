"""A history as a text table, as JSON and as CSV."""

from collections import Counter
from collections.abc import Sequence

from instrbench.gate.history import COLUMNS, History, Mark, Point
from instrbench.report import cells, origin, remarks
from instrbench.report.export.csv import document
from instrbench.report.export.json import dumps
from instrbench.report.view import View

_MOST_ROWS = 100
_TALLY = {
    Mark.STEP: "with steps",
    Mark.DRIFT: "with drift",
    Mark.ENVIRONMENT: "with a change of environment",
    Mark.INCOMPARABLE: "with incomparable runs",
    Mark.FAILED: "with failures",
    Mark.NEW: "new",
    Mark.MISSING: "missing",
}


def text(history: History, view: View) -> str:
    size = sum(map(len, history.benchmarks.values()))
    rows = [
        ["" if index else name, str(point.run), *point_cells(point)]
        for name, points in history.benchmarks.items()
        for index, point in enumerate(points if view.all or size <= _MOST_ROWS else _marked(points))
    ]
    headers = ["benchmark", "run", unit(history), "delta", "change", "limit", "marks"]
    table = cells.table(rows, "lrrrrrl", headers)
    if hidden := size - len(rows):
        table.append(f"{cells.plural(hidden, 'row')} without a mark left out (--all lists them)")
    runs = [[str(index), *row] for index, row in enumerate(run_cells(history), start=1)]
    notes = [*remarks.flat(remark_groups(history)), *(f"note: {note}" for note in history.notes)]
    heading = cells.table(runs, "rllll", ["run", "file", "created", "commit", "environment"])
    return cells.screen([heading, table, notes, [summary(history)]])


def json(history: History, view: View) -> str:
    return dumps({"notes": history.notes, "points": history.records()})


def csv(history: History, view: View) -> str:
    return document(list(COLUMNS), (list(record.values()) for record in history.records()))


def unit(history: History) -> str:
    events = {point.change.event for points in history.benchmarks.values() for point in points}
    return " or ".join(sorted(map(cells.unit, events))) or "instructions"


def summary(history: History) -> str:
    """The last line: how many benchmarks have each mark."""
    tally = Counter(mark for points in history.benchmarks.values() for mark in marks_of(points))
    found = ", ".join(f"{tally[mark]:,} {words}" for mark, words in _TALLY.items() if tally[mark])
    benchmarks = cells.plural(len(history.benchmarks), "benchmark")
    return f"{benchmarks} in {cells.plural(len(history.runs), 'run')}: {found or 'nothing marked'}"


def marks_of(points: Sequence[Point]) -> list[Mark]:
    found = {mark for point in points for mark in point.marks}
    return [mark for mark in Mark if mark in found]


def run_cells(history: History) -> list[list[str]]:
    """Each run's file, time, commit and environment."""
    return [
        [
            origin.file_name(run),
            run.created or cells.NOTHING,
            origin.commit(run) or cells.NOTHING,
            origin.environment(run),
        ]
        for run in history.runs
    ]


def point_cells(point: Point) -> list[str]:
    """Its count, delta, change, limit and marks."""
    change = point.change
    return [
        cells.count(point.total),
        cells.signed(change.delta),
        cells.percent(change.percent),
        str(change.limit or cells.NOTHING),
        ", ".join(_words(point, mark) for mark in point.marks),
    ]


def remark_groups(history: History) -> list[list[str]]:
    def notes(failed: bool) -> list[tuple[str, str]]:
        return [
            (name, f"run {point.run}: {note}")
            for name, points in history.benchmarks.items()
            for point in points
            if (Mark.FAILED in point.marks) == failed
            for note in point.notes
        ]

    size = len(history.benchmarks)
    return remarks.grouped("error", notes(True), size) + remarks.grouped("note", notes(False), size)


def _words(point: Point, mark: Mark) -> str:
    if mark is Mark.STEP and point.change.delta:
        return "step up" if point.change.delta > 0 else "step down"
    if mark is Mark.DRIFT and point.drift is not None:
        by_share = (
            point.drift.percent is not None and point.drift.limit and point.drift.limit.percent
        )
        amount = cells.percent(point.drift.percent) if by_share else cells.signed(point.drift.delta)
        return f"drift: {amount} since run {point.drift_since}"
    return "environment changed" if mark is Mark.ENVIRONMENT else mark.value


def _marked(points: Sequence[Point]) -> list[Point]:
    return [point for point in points if point.marks or point is points[0] or point is points[-1]]
