"""Compare: Measurements as tables of median times, laid out as PyTorch lays them out.

There is a table for each label, a row for each number of threads, `env` and name, and a column for
each description.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from instrbench.errors import UsageError
from instrbench.results.measurement import Measurement, Unit, unit_for

_BETWEEN = "  |  "
_SPREAD_WIDTH = len("(! 12%)")
_BOLD, _DIM, _RESET = "\033[1m", "\033[2m", "\033[0m"
_GREEN, _BLUE, _LIGHT_RED, _RED = "\033[92m", "\033[34m", "\033[91m", "\033[31m"


class _Row(NamedTuple):
    threads: int
    env: str
    name: str

    @classmethod
    def of(cls, result: Measurement) -> "_Row":
        return cls(result.num_threads, result.env or "", result.as_row_name)


_Column = dict[_Row, Measurement]


class Compare:
    """Tables of Measurements. Measurements of the same task are merged."""

    def __init__(self, results: Iterable[Measurement]) -> None:
        self._results: list[Measurement] = []
        self._trims = self._highlights = False
        self._best_of: Literal["row", "column"] | None = None
        self.extend_results(results)

    def extend_results(self, results: Iterable[Measurement]) -> None:
        results = list(results)
        for result in results:
            # By name, so that PyTorch's Measurement serves as well as ours.
            if "Measurement" not in (kind.__name__ for kind in type(result).__mro__):
                raise UsageError(
                    f"Compare takes Measurements, such as `timer.blocked_autorange()` returns, "
                    f"not {type(result).__name__}. For counts, use `instrbench.diff`."
                )
        self._results += results

    def trim_significant_figures(self) -> None:
        """Show only the digits that would repeat."""
        self._trims = True

    def colorize(self, rowwise: bool = False) -> None:
        """Colour each time by how it compares with the best of its column, or of its row."""
        self._best_of = "row" if rowwise else "column"

    def highlight_warnings(self) -> None:
        """Show the spread beside each unsteady time."""
        self._highlights = True

    def print(self) -> None:
        print(self)

    def __str__(self) -> str:
        tables: dict[str | None, list[Measurement]] = {}
        for result in Measurement.merge(self._results):
            tables.setdefault(result.label, []).append(result)
        return "\n".join(self._table(label or "", each) for label, each in tables.items())

    def _table(self, label: str, results: Sequence[Measurement]) -> str:
        unit = unit_for(min(result.median for result in results))
        rows = sorted(dict.fromkeys(map(_Row.of, results)), key=lambda row: (row.threads, row.env))
        columns: dict[str, _Column] = {}
        for result in results:
            columns.setdefault(result.description or "", {})[_Row.of(result)] = result

        names = _row_names(rows)
        name_width = max(map(len, names))
        header = [" " * name_width]
        body = [[name.ljust(name_width)] for name in names]
        for title, column in columns.items():
            cells = self._cells(column, rows, unit)
            width = max(map(len, [title, *cells]))
            header.append(title.center(width))
            for line, row, cell in zip(body, rows, cells, strict=True):
                line.append(self._coloured(cell.center(width), row, column, columns.values()))

        top = _BETWEEN.join(header)
        lines = ["[" + f" {label} ".center(len(top) - 2, "-") + "]", top]
        for index, row in enumerate(rows):
            if index == 0 or row.threads != rows[index - 1].threads:
                lines.append(f"{row.threads} threads: ".ljust(len(top), "-"))
            lines.append(_BETWEEN.join(body[index]))
        lines += ["", f"Times are in {unit.name} ({unit.symbol})."]
        if self._highlights and any(result.has_warnings for result in results):
            lines.append(
                "(! XX%) Measurement has high variance, where XX is the IQR / median * 100."
            )
        return "\n".join(lines) + "\n"

    def _cells(self, column: _Column, rows: Sequence[_Row], unit: Unit) -> list[str]:
        """A column's text for each row, with the decimal points in line."""
        values = {row: result.median / unit.seconds for row, result in column.items()}
        digits = {row: math.ceil(math.log10(value or 1)) for row, value in values.items()}
        decimals = 1
        if self._trims:
            places = {row: column[row].significant_figures - digits[row] for row in column}
            values = {row: round(value, places[row]) for row, value in values.items()}
            decimals = max(min(places.values()), 0)
        width = max(0, *digits.values()) + (decimals and decimals + 1)
        unsteady = [row for row in column if self._highlights and column[row].has_warnings]
        spreads = {row: f" (! {column[row].spread:.0%})" for row in unsteady}
        spread_width = _SPREAD_WIDTH if spreads else 0
        return [
            f"{values[row]:.{decimals}f}".rjust(width) + spreads.get(row, "").rjust(spread_width)
            if row in column
            else ""
            for row in rows
        ]

    def _coloured(self, cell: str, row: _Row, column: _Column, columns: Iterable[_Column]) -> str:
        if self._best_of is None or row not in column:
            return cell
        if self._best_of == "row":
            rivals = [each[row] for each in columns if row in each]
        else:
            rivals = [result for other, result in column.items() if other.threads == row.threads]
        colour = _colour(column[row].median, min(rival.median for rival in rivals))
        return f"{colour}{cell}{_RESET}{_RESET}" if colour else cell


def _row_names(rows: Sequence[_Row]) -> list[str]:
    """Each row's name. Where there are several `env`s, each is shown at its first row."""
    envs = {row.env for row in rows}
    width = max(map(len, envs)) if len(envs) > 1 else 0
    names, previous = [], None
    for row in rows:
        is_first = (row.threads, row.env) != previous
        env = f"({row.env})" if width and row.env and is_first else ""
        names.append(f"  {env:{width + 2}}  {row.name}")
        previous = row.threads, row.env
    return names


def _colour(seconds: float, best: float) -> str:
    if seconds <= max(best * 1.01, best + 100e-9):
        return _GREEN + _BOLD
    if seconds <= best * 1.1:
        return _BLUE + _BOLD
    if seconds < best * 2:
        return ""
    return _DIM + _LIGHT_RED if seconds < best * 5 else _RED + _BOLD
