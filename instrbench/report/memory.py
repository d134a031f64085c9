"""The memory figures of a result and of a diff, as the cells and blocks that formats share."""

from collections.abc import Sequence

from instrbench.gate.explain.functions import MemoryDelta
from instrbench.gate.result import BenchmarkDiff
from instrbench.host.words import plural
from instrbench.report import cells, listing
from instrbench.results.artifact import Artifact
from instrbench.results.figures import MEMORY_FIGURES, MemoryFunction
from instrbench.results.stats import CallgrindStats

HEADERS = ("benchmark", *MEMORY_FIGURES)
ALIGN = "lrrrr"
_SHORT_HEADERS = ("allocations", "bytes", "at peak", "retained", "function", "file")


def figures(stats: CallgrindStats | None) -> dict[str, int]:
    """A result's memory figures by name; empty if it has none."""
    return stats.memory.figures() if stats and stats.memory else {}


def rows(artifact: Artifact) -> list[list[str]]:
    """A row under HEADERS for each benchmark that has figures."""
    counted = {name: figures(stats) for name, stats in artifact.items() if stats.memory}
    return [[name, *map(cells.count, each.values())] for name, each in counted.items()]


def function_rows(
    functions: Sequence[MemoryFunction] | Sequence[MemoryDelta], shown: int | None
) -> list[list[str]]:
    """Rows of the figures, function and file. A last row sums the functions not `shown`."""
    listed: list[MemoryFunction | MemoryDelta] = [*functions]
    first, rest = listing.split(listed, shown)
    cell = cells.signed if listed and isinstance(listed[0], MemoryDelta) else cells.count
    table = [
        [*(cell(getattr(f, name)) for name in MEMORY_FIGURES), f.function, f.file] for f in first
    ]
    if rest:
        sums = (sum(getattr(f, name) for f in rest) for name in MEMORY_FIGURES)
        table.append([*map(cell, sums), plural(len(rest), "other function"), ""])
    return table


def of_result(
    name: str, stats: CallgrindStats, shown: int | None, figure: str = "allocated_bytes"
) -> list[list[str]]:
    """A block that lists the functions that allocate, largest `figure` first."""
    functions = stats.memory.functions if stats.memory else ()
    ordered = sorted(functions, key=lambda each: -getattr(each, figure))
    return _block(f"Who allocates in {cells.heading_name(name)}", function_rows(ordered, shown))


def of_change(row: BenchmarkDiff, shown: int | None) -> list[list[str]]:
    """A block that lists the functions whose memory figures changed."""
    title = f"{change_title(row)} in {cells.heading_name(row.name)}"
    return _block(title, function_rows(row.memory_functions, shown))


def change_title(row: BenchmarkDiff) -> str:
    leading = row.leading_memory_figure
    return f"Who allocates {'less' if leading and (leading.delta or 0) < 0 else 'more'}"


def _block(title: str, table: list[list[str]]) -> list[list[str]]:
    return [[title, *cells.indented(cells.table(table, "rrrrfp", _SHORT_HEADERS))]] if table else []
