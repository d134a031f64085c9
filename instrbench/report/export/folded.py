"""`--format folded`: a line for each call stack, for speedscope, flamegraph.pl and their like."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from instrbench.gate.result import Diff
from instrbench.report import cells, listing, stacks
from instrbench.report.listing import View
from instrbench.results.artifact import Artifact
from instrbench.results.stats import CallgrindStats

# The format has no comments, so a frame says what kind of stacks lie under it.
_PYTHON, _NATIVE = "[Python functions, second run]", "[estimated stacks]"
# flamegraph.pl would take the end of `lambda 12` for the first column of a differential.
_SPACE_BEFORE_NUMBER = re.compile(r"\s(?=\d+\.?\d*$)")


def show(artifact: Artifact, view: View, python: bool = True) -> str:
    return "".join(
        line
        for name, stats in artifact.items()
        for line in _lines(name, [stats], listing.event_of(stats, view.event), python)
    )


def diff(result: Diff, view: View, python: bool = True) -> str:
    """Write stacks with two counts each: the base's and the head's."""
    return "".join(
        line
        for row in result.benchmarks
        for line in _lines(row.name, [row.base_stats, row.head_stats], row.event, python)
    )


show_native, diff_native = partial(show, python=False), partial(diff, python=False)


def _lines(
    name: str, sides: Sequence[CallgrindStats | None], event: str, python: bool
) -> Iterator[str]:
    counted = {
        column: stats
        for column, stats in enumerate(sides)
        if stats is not None and listing.total(stats, event) is not None
    }
    if not counted:
        return
    results = list(counted.values())
    graph = stacks.Graph(results)
    if python and stacks.has_python_stacks(results, event):
        kind, frames = _PYTHON, stacks.python_stacks(results)
    else:
        kind, frames = _NATIVE, stacks.native_stacks(graph, event)
    paths = {-1: f"{_frame(name)};{kind}"}
    columns = [Counter[str]() for _ in sides]
    for index, frame in enumerate(frames):
        paths[index] = f"{paths[frame.parent]};{_frame(graph.label(frame.symbol))}"
        for column, count in zip(counted, frame.self, strict=True):
            columns[column][paths[index]] += count
    for path in sorted(set(paths.values())):
        if any(counts := [column[path] for column in columns]):
            yield f"{path} {' '.join(map(str, counts))}\n"


def _frame(name: str) -> str:
    text = cells.printable(name).replace(";", ",").strip()
    return _SPACE_BEFORE_NUMBER.sub("_", text) or "???"
