"""The memory figures of a result and of a diff, as the tables that formats share."""

from collections.abc import Callable, Iterable

from instrbench.gate.result import BenchmarkDiff
from instrbench.report import cells, listing
from instrbench.report.cells import Table
from instrbench.results.artifact import Artifact
from instrbench.results.figures import MEMORY_FIGURES, MemoryFunction
from instrbench.results.stats import CallgrindStats

_HEADERS = ("allocations", "bytes", "at peak", "retained", "function", "file")


def figures(stats: CallgrindStats | None) -> dict[str, int]:
    """A result's memory figures by name; empty if it has none."""
    return stats.memory.figures() if stats and stats.memory else {}


def totals(artifact: Artifact) -> Table:
    rows = [[n, *map(cells.count, figures(s).values())] for n, s in artifact.items() if s.memory]
    return Table(rows, "brrrr", ["benchmark", *MEMORY_FIGURES])


def allocating(stats: CallgrindStats, shown: int | None, figure: str = "allocated_bytes") -> Table:
    """The functions that allocate, largest `figure` first."""
    functions = stats.memory.functions if stats.memory else ()
    return _table(sorted(functions, key=lambda each: -getattr(each, figure)), shown, cells.count)


def of_result(
    name: str, stats: CallgrindStats, shown: int | None, figure: str = "allocated_bytes"
) -> list[list[str]]:
    return allocating(stats, shown, figure).titled(f"Who allocates in {cells.heading_name(name)}")


def changes(row: BenchmarkDiff, shown: int | None) -> tuple[str, Table]:
    """A title, and the functions whose memory figures changed."""
    leading = row.leading_memory_figure
    title = f"Who allocates {'less' if leading and (leading.delta or 0) < 0 else 'more'}"
    return title, _table(row.memory_functions, shown, cells.signed)


def _table(
    functions: Iterable[MemoryFunction], shown: int | None, write: Callable[[int], str]
) -> Table:
    rows = [[*(getattr(f, name) for name in MEMORY_FIGURES), f.function, f.file] for f in functions]
    return Table(listing.summed(rows, shown, "other function", write), "rrrrfp", _HEADERS)
