"""The options of a report, and one result's functions and lines as sorted rows."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from instrbench.results.stats import CallgrindStats, LineCount

T = TypeVar("T")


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
    if total(stats, event) is None:
        return []
    select = stats.costs.selector(event)
    rows = (
        FunctionRow(function, file, object, select(cost.self), select(cost.inclusive), cost.calls)
        for (file, function, object), cost in stats.costs.functions.items()
    )
    return sorted((row for row in rows if row.self or row.inclusive), key=_largest_first)


def python_functions(stats: CallgrindStats, event: str | None) -> list[FunctionRow]:
    """The Python functions of the second run, which counts only instructions."""
    if stats.call_tree is None or event_of(stats, event) != stats.costs.main_event:
        return []
    rows = (
        FunctionRow(function, file, "", own[0], inclusive[0], calls)
        for (file, function, _), (own, inclusive, calls) in stats.call_tree.costs.functions.items()
    )
    return sorted(rows, key=_largest_first)


def python_lines(stats: CallgrindStats, event: str | None) -> tuple[LineCount, ...]:
    return stats.python_lines() if python_functions(stats, event) else ()


def lines_by_file(lines: Iterable[LineCount]) -> dict[str, Counter[int]]:
    """Each file's cost by line, most expensive file first. Line 0 is unknown."""
    files: dict[str, Counter[int]] = {}
    for line in lines:
        files.setdefault(line.file, Counter())[line.line] += line.count
    return dict(sorted(files.items(), key=lambda item: (-item[1].total(), item[0])))


def split(rows: Sequence[T], most: int | None) -> tuple[Sequence[T], Sequence[T]]:
    """Split rows into those to show and those to sum up in one row. One row is just shown."""
    return (rows, ()) if most is None or len(rows) <= most + 1 else (rows[:most], rows[most:])


def _largest_first(row: FunctionRow) -> tuple[int, int, str, str]:
    return -row.self, -row.inclusive, row.function, row.file


@dataclass(frozen=True)
class View:
    """How much a report shows. It never changes a verdict."""

    all: bool = False  # hide no benchmark and no function
    lines: bool = False  # source lines
    event: str | None = None  # in place of instructions; a Diff already knows its own
    brief: bool = False  # totals without functions, as at the end of a run
    colour: bool = False
    strict: bool = False  # A warning has failed this run, which has no Diff to say so.
