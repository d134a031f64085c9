"""Tables that fit a screen, however long the names in them are."""

import textwrap
from collections.abc import Callable, Iterator, Sequence

from tabulate import tabulate

from instrbench.report import names

WIDTH = 100

_ROOM = WIDTH - 2  # Most tables are indented.
_BETWEEN = 2  # spaces between columns, and beside a header
_LEAST, _LEAST_LAST = 10, 24
_SHORTEN: dict[str, Callable[[str, int], str]] = {
    "f": names.function,
    "p": names.path,
    "b": names.benchmark,
}
_WEIGHTS = {"f": 2, "p": 0.8}
_SLOT = "\ue000"  # stands in for a cell that is wider than its column; printable text has none


def lay_out(rows: Sequence[Sequence[str]], kinds: str, headers: Sequence[str]) -> list[list[str]]:
    """The lines of the headers, if there are any, and then those of each row.

    `kinds` has a letter for each column: `r` a number, `l` text, `f` a function, `p` a path and
    `b` a benchmark. These three are shortened. A cell that is still too wide for its column ends
    its line, and the rest of its row follows on the next. A last column `s` is source code, which
    keeps its lines.
    """
    columns = [list(column) for column in zip(*rows, strict=True)]
    floors = [len(header) + _BETWEEN for header in headers] or [1] * len(kinds)
    widths = _widths(columns, kinds, floors)
    for index, kind in enumerate(kinds):
        if kind in _SHORTEN:
            # A benchmark is chosen by its name, so that is cut only where no line can hold it.
            short = names.distinct(
                columns[index], _ROOM if kind == "b" else widths[index], _SHORTEN[kind]
            )
            columns[index] = [short[cell] for cell in columns[index]]

    split = [list(_split(row, widths)) for row in zip(*columns, strict=True)]
    text = tabulate(
        [cells for row in split for cells, _ in row],
        headers,
        tablefmt="plain",
        colalign=["right" if kind == "r" else "left" for kind in kinds],
        disable_numparse=True,
    )
    lines = (line.rstrip() for line in text.split("\n"))
    heading = [[next(lines)]] if headers else []
    return heading + [[t for _, wide in row for t in _filled(next(lines), wide)] for row in split]


def _widths(columns: Sequence[Sequence[str]], kinds: str, floors: Sequence[int]) -> list[int]:
    """Takes from the widest text until the table fits. A function's name counts for most."""
    widths = [max(floor, *map(len, column)) for floor, column in zip(floors, columns, strict=True)]
    if kinds.endswith("s"):
        return [*_widths(columns[:-1], kinds[:-1], floors[:-1]), widths[-1]]
    widths = [w if kind == "r" else min(w, _ROOM) for w, kind in zip(widths, kinds, strict=True)]
    least = [max(floor, _LEAST) for floor in floors[:-1]] + [_LEAST_LAST]
    for _ in range(sum(widths) + _BETWEEN * (len(widths) - 1) - _ROOM):
        if free := [i for i, kind in enumerate(kinds) if kind != "r" and widths[i] > least[i]]:
            widths[max(free, key=lambda i: widths[i] / _WEIGHTS.get(kinds[i], 1))] -= 1
    return widths


def _split(row: Sequence[str], widths: Sequence[int]) -> Iterator[tuple[list[str], str]]:
    """The row's cells line by line, each line with the text of its `_SLOT`."""
    line = [""] * len(row)
    for index, cell in enumerate(row):
        if len(cell) <= widths[index]:
            line[index] = cell
            continue
        line[index] = _SLOT
        yield line, cell
        line = [""] * len(row)
    if any(line) or not any(row):
        yield line, ""


def _filled(line: str, wide: str) -> list[str]:
    start = line.find(_SLOT)
    if start < 0:
        return [line]
    first, *more = textwrap.wrap(wide, max(_ROOM - start, _LEAST), break_on_hyphens=False) or [""]
    return [line[:start] + first, *(" " * start + text for text in more)]
