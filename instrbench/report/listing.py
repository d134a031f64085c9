"""The options of a report, and a result's functions, lines and allocations as sorted rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from instrbench.gate.result import BenchmarkDiff
from instrbench.host.messages import plural
from instrbench.report import cells
from instrbench.report.cells import Table
from instrbench.results.costs import Costs
from instrbench.results.figures import MEMORY_FIGURES, MemoryFunction
from instrbench.results.stats import CallgrindStats, LineCount

T = TypeVar("T")
_MEMORY_HEADERS = ("allocations", "bytes", "at peak", "retained", "function", "file")


class FunctionRow(NamedTuple):
    function: str
    file: str
    object: str
    self: int
    inclusive: int
    calls: int


def event_of(stats: CallgrindStats, event: str | None) -> str:
    return event or stats.costs.main_event


def total(stats: CallgrindStats, event: str | None) -> int | None:
    """A result's total; None if it failed, or did not count this event."""
    return None if stats.error is not None else stats.costs.totals.get(event_of(stats, event))


def events(stats: CallgrindStats) -> dict[str, int]:
    """A result's totals by event; empty if it failed."""
    return stats.events if stats.error is None else {}


def native_functions(stats: CallgrindStats, event: str | None) -> list[FunctionRow]:
    rows = [] if total(stats, event) is None else functions(stats.costs, event)
    return [row for row in rows if row.self or row.inclusive]


def python_functions(stats: CallgrindStats, event: str | None) -> list[FunctionRow]:
    """The Python functions of the second run, which counts only instructions."""
    return functions(stats.python_costs) if event in (None, stats.costs.main_event) else []


def functions(costs: Costs, event: str | None = None) -> list[FunctionRow]:
    select = costs.selector(event)
    rows = (
        FunctionRow(function, file, object, select(own), select(inclusive), calls)
        for (file, function, object), (own, inclusive, calls) in costs.functions.items()
    )
    return sorted(rows, key=lambda row: (-row.self, -row.inclusive, row.function, row.file))


def python_lines(stats: CallgrindStats, event: str | None) -> tuple[LineCount, ...]:
    return stats.python_lines() if python_functions(stats, event) else ()


def split(rows: Sequence[T], most: int | None) -> tuple[Sequence[T], Sequence[T]]:
    """Split rows into those to show and those to sum up in one row. One row is just shown."""
    return (rows, ()) if most is None or len(rows) <= most + 1 else (rows[:most], rows[most:])


def summed(
    rows: Sequence[Sequence[Any]], most: int | None, noun: str, write: Callable[[int], str]
) -> list[list[str]]:
    """Write rows of numbers followed by texts. Those after the first `most` become one row."""
    first, rest = split(rows, most)
    if rest:
        sums = [sum(column) for column in zip(*rest, strict=True) if not isinstance(column[0], str)]
        blanks = [""] * (len(rest[0]) - len(sums) - 1)
        first = [*first, [*sums, plural(len(rest), noun), *blanks]]
    return [[cell if isinstance(cell, str) else write(cell) for cell in row] for row in first]


@dataclass(frozen=True)
class View:
    """How much a report shows. It never changes a verdict."""

    all: bool = False  # hide no benchmark and no function
    lines: bool = False  # source lines
    event: str | None = None  # in place of instructions; a Diff already knows its own
    brief: bool = False  # totals without functions, as at the end of a run
    colour: bool = False
    strict: bool = False  # A warning has failed this run, which has no Diff to say so.


def memory_figures(stats: CallgrindStats | None) -> dict[str, int]:
    """A result's memory figures by name; empty if it has none."""
    return stats.memory.figures() if stats and stats.memory else {}


def allocating(stats: CallgrindStats, shown: int | None, figure: str = "allocated_bytes") -> Table:
    """The functions that allocate, largest `figure` first."""
    functions = stats.memory.functions if stats.memory else ()
    return _memory_table(
        sorted(functions, key=lambda each: -getattr(each, figure)), shown, cells.count
    )


def who_allocates(
    name: str, stats: CallgrindStats, shown: int | None, figure: str = "allocated_bytes"
) -> list[list[str]]:
    return allocating(stats, shown, figure).titled(f"Who allocates in {cells.heading_name(name)}")


def memory_changes(row: BenchmarkDiff, shown: int | None) -> tuple[str, Table]:
    """A title, and the functions whose memory figures changed."""
    leading = row.leading_memory_figure
    title = f"Who allocates {'less' if leading and (leading.delta or 0) < 0 else 'more'}"
    return title, _memory_table(row.memory_functions, shown, cells.signed)


def _memory_table(
    functions: Iterable[MemoryFunction], shown: int | None, write: Callable[[int], str]
) -> Table:
    rows = [[*(getattr(f, name) for name in MEMORY_FIGURES), f.function, f.file] for f in functions]
    return Table(summed(rows, shown, "other function", write), "rrrrfp", _MEMORY_HEADERS)
