"""Annotated source for the HTML report: a block for each function and file, by cost."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from instrbench.gate.explain.functions import FunctionDelta
from instrbench.gate.explain.lines import FileCosts, LineDelta, costs_by_file
from instrbench.gate.result import BenchmarkDiff
from instrbench.report import cells
from instrbench.report.html.page import Numbered, packed
from instrbench.results.stats import CallgrindStats
from instrbench.results.symbols import Symbol

_LONGEST_GAP = 25  # lines; a longer one lies between a function and another that was inlined


class Block(NamedTuple):
    function: Symbol | FunctionDelta
    file: str
    has_text: bool
    size: int
    lines: str  # packed rows of number, text and cost; in a diff: number, text, edit, base, head


def _numbers(file: FileCosts) -> set[int]:
    """The numbers of the lines that have a cost, and of the stored lines between them."""
    gaps = (range(a, b) for a, b in pairwise(sorted(file.costs)) if a and b - a < _LONGEST_GAP)
    return {*file.costs, *(number for gap in gaps for number in gap if number in file.text)}


def of_result(stats: CallgrindStats, event: str, names: Numbered[str]) -> Iterator[Block]:
    select, functions = stats.costs.selector(event), stats.costs.functions

    def order(symbol: Symbol) -> tuple[bool, int]:
        return symbol.file not in stats.source_text, -select(functions[symbol].self)

    for symbol in sorted(stats.costs.lines, key=order):
        files = costs_by_file(stats, [symbol], event)
        for name, file in sorted(files.items(), key=lambda item: -item[1].costs.total()):
            if any(file.costs.keys()) and file.costs.total():
                rows = [
                    (number, names[_code(file.text.get(number))], file.costs[number])
                    for number in sorted(_numbers(file))
                ]
                yield _block(symbol, name, bool(file.text), rows)


def of_change(
    row: BenchmarkDiff, functions: Sequence[FunctionDelta], event: str, names: Numbered[str]
) -> Iterator[Block]:
    """Blocks of the changed lines, shown among the head's lines whose cost did not change."""
    assert row.base_stats is not None and row.head_stats is not None
    with_lines = {*row.base_stats.costs.lines, *row.head_stats.costs.lines}
    for function in functions:
        if with_lines.isdisjoint(function.base_symbols + function.head_symbols):
            continue
        changes: dict[str, list[LineDelta]] = defaultdict(list)
        for line in row.lines(function, event):
            changes[line.file].append(line)
        files = costs_by_file(row.head_stats, function.head_symbols, event)
        for name, changed in changes.items():
            if any(line.line for line in changed):
                rows = [
                    (n.line, names[_code(n.text)], names[n.edit or ""], n.base, n.head)
                    for n in _in_context(changed, files.get(name, FileCosts()))
                ]
                yield _block(function, name, any(n.text for n in changed), rows)


def _in_context(changed: Sequence[LineDelta], head: FileCosts) -> list[LineDelta]:
    steady = [
        LineDelta("", None, n, head.costs[n], head.costs[n], head.text.get(n), None)
        for n in _numbers(head) - {line.head_line for line in changed}
    ]
    shifts = {
        n.base_line: n.head_line - n.base_line for n in changed if n.base_line and n.head_line
    }
    gone = sorted(line.line for line in changed if line.head_line is None)

    def position(line: LineDelta) -> tuple[float, int]:
        if line.head_line is not None:
            return line.head_line, 0
        # A line that is gone goes where it was, going by the nearest line that both sides have.
        near = min(shifts, key=lambda number: abs(number - line.line), default=0)
        between = sum(near < n < line.line for n in gone) - sum(line.line <= n < near for n in gone)
        return line.line + shifts.get(near, 0) - between - 0.5, line.line

    return sorted([*changed, *steady], key=position)


def _block(
    function: Symbol | FunctionDelta, file: str, has_text: bool, rows: Sequence[Sequence[int]]
) -> Block:
    return Block(function, cells.printable(file), has_text, len(rows), packed(rows))


def _code(text: str | None) -> str:
    return (text or "").expandtabs(4).rstrip()
