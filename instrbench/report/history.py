"""The terminal's screen for a history, and the cells that its HTML page shares."""

from collections import Counter
from collections.abc import Mapping, Sequence

from instrbench.gate.history import History, Mark, Point
from instrbench.host.messages import plural
from instrbench.report import cells, overview, remarks
from instrbench.report.listing import View
from instrbench.results.figures import MEMORY_FIGURES

_MOST_ROWS = 100
_TALLY = {
    Mark.STEP: "with steps",
    Mark.ACCEPTED: "with accepted steps",
    Mark.DRIFT: "with drift",
    Mark.ENVIRONMENT: "with a change of environment",
    Mark.INCOMPARABLE: "with incomparable runs",
    Mark.FAILED: "with failures",
    Mark.NEW: "new",
    Mark.MISSING: "missing",
}


def history(result: History, view: View) -> str:
    size = sum(map(len, result.benchmarks.values()))
    lists_all = view.all or size <= _MOST_ROWS
    shown = {
        name: [p for p in points if lists_all or p.marks or p is points[0] or p is points[-1]]
        for name, points in result.benchmarks.items()
    }
    rows = [
        ["" if index else name, str(point.run), *point_cells(point)]
        for name, points in shown.items()
        for index, point in enumerate(points)
    ]
    unit = cells.units(p.change.event for points in result.benchmarks.values() for p in points)
    headers = ["benchmark", "run", unit, "delta", "change", "limit", "marks"]
    table = cells.table(rows, "brrrrrl", headers)
    if hidden := size - len(rows):
        table.append(f"{plural(hidden, 'row')} without a mark left out (--all lists them)")
    runs = [[str(index), *row] for index, row in enumerate(run_cells(result), start=1)]
    notes = remarks.flat(remarks.of_history(result))
    columns = ["run", "file", "created", "commit", "environment"]
    if all(file == commit for _, file, _, commit, _ in runs):  # Counted commits have no files.
        columns, *runs = ([row[0], *row[3:]] for row in (columns, *runs))
    heading = cells.table(runs, "r".ljust(len(columns), "l"), columns)
    return cells.screen([heading, table, _memory(shown), notes, [": ".join(summary(result))]])


def _memory(shown: Mapping[str, Sequence[Point]]) -> list[str]:
    rows = [
        ["" if index else name, str(run), *map(cells.count, memory.figures().values())]
        for name, points in shown.items()
        for index, (run, memory) in enumerate((p.run, p.memory) for p in points if p.memory)
    ]
    return cells.table(rows, "brrrrr", ["benchmark", "run", *MEMORY_FIGURES])


def summary(history: History) -> tuple[str, str]:
    """How many benchmarks and runs there are, and how many benchmarks have each mark."""
    tally = Counter(mark for points in history.benchmarks.values() for mark in marks_of(points))
    found = ", ".join(f"{tally[mark]:,} {words}" for mark, words in _TALLY.items() if tally[mark])
    benchmarks = plural(len(history.benchmarks), "benchmark")
    return f"{benchmarks} in {plural(len(history.runs), 'run')}", found or "nothing marked"


def marks_of(points: Sequence[Point]) -> list[Mark]:
    found = {mark for point in points for mark in point.marks}
    return [mark for mark in Mark if mark in found]


def run_cells(history: History) -> list[list[str]]:
    """Each run's file, time, commit and environment."""
    return [
        [
            overview.file_name(run),
            run.created or cells.NOTHING,
            overview.commit(run) or cells.NOTHING,
            overview.environment(run),
        ]
        for run in history.runs
    ]


def point_cells(point: Point) -> list[str]:
    """A point's count, delta, change, limit and marks."""
    marks = ", ".join(_words(point, mark) for mark in point.marks)
    return [cells.count(point.total), *overview.change_cells(point.change), marks]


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
