"""The history screen: the runs, then each benchmark's counts in them."""

from collections.abc import Mapping, Sequence

from instrbench.gate.history import History, Point
from instrbench.host.words import plural
from instrbench.report import cells, remarks
from instrbench.report.history import point_cells, run_cells, summary
from instrbench.report.listing import View
from instrbench.results.figures import MEMORY_FIGURES

_MOST_ROWS = 100


def history(result: History, view: View) -> str:
    size = sum(map(len, result.benchmarks.values()))
    shown = {
        name: points if view.all or size <= _MOST_ROWS else _marked(points)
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
    heading = cells.table(runs, "rllll", ["run", "file", "created", "commit", "environment"])
    return cells.screen([heading, table, _memory(shown), notes, [": ".join(summary(result))]])


def _memory(shown: Mapping[str, Sequence[Point]]) -> list[str]:
    rows = [
        ["" if index else name, str(run), *map(cells.count, memory.figures().values())]
        for name, points in shown.items()
        for index, (run, memory) in enumerate((p.run, p.memory) for p in points if p.memory)
    ]
    return cells.table(rows, "brrrrr", ["benchmark", "run", *MEMORY_FIGURES])


def _marked(points: Sequence[Point]) -> list[Point]:
    return [point for point in points if point.marks or point is points[0] or point is points[-1]]
