"""A history as one offline page, with a plot for each benchmark."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from instrbench.gate.figures import Change
from instrbench.gate.history import History, Mark, Point
from instrbench.report import cells, overview
from instrbench.report import history as shared
from instrbench.report.html import Cell, Row, paragraph, render
from instrbench.report.listing import View

_COLUMNS = ("benchmark", "first", "last", "change", "marks", "trend")
_TREND_WIDTH, _TREND_HEIGHT = 100, 16


def history(result: History, view: View) -> str:
    runs = [[cells.printable(cell) for cell in row] for row in shared.run_cells(result)]
    summary, tally = shared.summary(result)
    return render(
        ["history.js"],
        title="History",
        summary=summary,
        tally=tally,
        mood="plain",
        kind="trends",
        origins=[
            ("first", *overview.describe(result.runs[0])),
            ("last", *overview.describe(result.runs[-1])),
        ],
        notes=result.notes,
        columns=list(zip(_COLUMNS, "lrrrll", strict=True)),
        rows=[_row(name, points, len(runs)) for name, points in result.benchmarks.items()],
        data={"runs": runs},
    )


def _row(name: str, points: Sequence[Point], runs: int) -> Row:
    counted = [point for point in points if point.total is not None]
    first, last = (counted[0].total, counted[-1].total) if counted else (None, None)
    comparable = not any(point.starts_anew for point in counted[1:])
    percent = Change("", "", first, last, None).percent if comparable else None
    marks = shared.marks_of(points)
    row = [
        Cell(cells.count(first), first),
        Cell(cells.count(last), last),
        Cell(cells.percent(percent), percent),
        Cell(", ".join(marks), style="badge" if marks else ""),
    ]
    # Totals over different numbers of runs would look like a step.
    per_run = len({point.number for point in counted} - {None}) > 1
    heights = {p.run: (p.total or 0) / ((per_run and p.number) or 1) for p in counted}
    previous = {b.run: a.run for a, b in pairwise(counted) if b.change.delta is not None}
    unit = cells.printable(cells.unit(points[-1].change.event))
    detail = {
        "unit": unit,
        "axis": f"{unit} per run" if per_run else unit,
        "points": [_point(p, heights.get(p.run), previous.get(p.run)) for p in points],
    }
    return Row(name, row, detail, trend=_trend(counted, heights, runs))


def _point(point: Point, height: float | None, previous: int | None) -> dict[str, Any]:
    marked = {
        "marks": point.marks,
        "falls": Mark.STEP in point.marks and (point.change.delta or 0) < 0,
        "previous": previous,  # the run that its delta is from
        "since": point.drift_since,
        "gap": point.starts_anew,
        "notes": paragraph(" ".join(point.notes)),
    }
    data = {"x": point.run, "y": height, "cells": shared.point_cells(point)}
    return data | {key: value for key, value in marked.items() if value}


def _trend(points: Sequence[Point], heights: dict[int, float], runs: int) -> str:
    low, high = min(heights.values(), default=0), max(heights.values(), default=0)
    # A wobble far below the usual limit must not fill the whole height.
    span = max(high - low, high / 50) or 1
    moves = ["M0 0"]
    for point in points:
        x = _TREND_WIDTH * (point.run - 1) / max(runs - 1, 1)
        y = _TREND_HEIGHT * (0.5 - (heights[point.run] - (low + high) / 2) / span)
        moves.append(f"M{x:.0f} {y:.1f}h0" if point.starts_anew else f"L{x:.0f} {y:.1f}")
    return "".join(moves)
