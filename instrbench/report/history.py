"""The cells and the summary of a history, for its text and its HTML page."""

from collections import Counter
from collections.abc import Sequence

from instrbench.gate.history import History, Mark, Point
from instrbench.host.words import plural
from instrbench.report import cells, overview

_TALLY = {
    Mark.STEP: "with steps",
    Mark.DRIFT: "with drift",
    Mark.ENVIRONMENT: "with a change of environment",
    Mark.INCOMPARABLE: "with incomparable runs",
    Mark.FAILED: "with failures",
    Mark.NEW: "new",
    Mark.MISSING: "missing",
}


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
    """Its count, delta, change, limit and marks."""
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
