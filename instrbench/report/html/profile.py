"""A benchmark's functions, frames, calls and source lines, as the data that the page explores."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from instrbench.gate.explain.functions import FunctionDelta, python_deltas
from instrbench.gate.explain.lines import FileCosts, LineDelta, costs_by_file
from instrbench.gate.result import BenchmarkDiff
from instrbench.report import cells, listing, names, stacks
from instrbench.report.explanation import cause, second_run
from instrbench.report.html import Data, Numbered, calls, packed
from instrbench.report.html.calls import Labelled, python_label
from instrbench.report.listing import FunctionRow
from instrbench.results.stats import CallgrindStats
from instrbench.results.symbols import Symbol

_PYTHON, _NATIVE = "Python functions", "Native functions"
_ESTIMATE = (
    "Estimated stacks, rebuilt from caller edges. The total and each function's own cost are exact."
)
_LONGEST_NAME = 48
_LONGEST_GAP = 25  # lines; a longer one lies between a function and another that was inlined

_Labeller = Callable[[int, Symbol], Labelled]  # from a side's index and its symbol


class _SourceBlock(NamedTuple):
    """The annotated source of one function in one file."""

    function: Symbol | FunctionDelta
    file: str
    has_text: bool
    size: int
    lines: str  # packed rows of number, text and cost; in a diff: number, text, edit, base, head


@dataclass(frozen=True)
class Profiles:
    """Builds one page's profiles, each with at most `most` functions, frames, calls and lines."""

    most: int | None
    texts: Numbered[str] = field(default_factory=Numbered)
    functions: Numbered[tuple[str, str, str]] = field(default_factory=Numbered)

    def shared(self) -> Data:
        """The texts and functions that profiles refer to by number."""
        short = names.distinct(
            (name for name, _, _ in self.functions), _LONGEST_NAME, names.function
        )
        functions = (
            (name, place, *("" if each == name else each for each in (short[name], label)))
            for name, place, label in self.functions
        )
        return {
            "texts": [cells.printable(text) for text in self.texts],
            "functions": [[cells.printable(text) for text in each] for each in functions],
        }

    def of_result(self, stats: CallgrindStats, event: str) -> Data:
        if listing.total(stats, event) is None:
            return {}

        def table(python: bool, label: _Labeller) -> Data:
            def values(row: FunctionRow) -> tuple[int, ...]:
                key, name = label(0, Symbol(row.file, row.function, row.object))
                number = self._number(key, Symbol(name.file, row.function, row.object))
                return number, row.self, row.inclusive, row.calls

            rows = (listing.python_functions if python else listing.native_functions)(stats, event)
            shown, rest = listing.split(rows, self.most)
            return _table(map(values, shown), [row.self for row in rest])

        return self._profile([stats], event, table, _result_blocks(stats, event, self.texts))

    def of_change(self, row: BenchmarkDiff, changed: Sequence[FunctionDelta], event: str) -> Data:
        assert row.base_stats is not None and row.head_stats is not None

        def table(python: bool, label: _Labeller) -> Data:
            def values(each: FunctionDelta) -> tuple[int, ...]:
                why = self.texts[cause(each).replace("->", "→")]
                return self._listed(each, label), each.base, each.head, why

            shown, rest = listing.split(python_deltas(*sides) if python else changed, self.most)
            return _table(map(values, shown), [each.delta for each in rest])

        sides = row.base_stats, row.head_stats
        culprit = row.culprit if event == row.deciding.event else None
        first = [culprit.own] if culprit else []
        if stacks.has_python_stacks(sides, event):
            first += python_deltas(*sides)
        blocks = _change_blocks(row, list(dict.fromkeys([*first, *changed])), event, self.texts)
        return {"diff": True, **self._profile(sides, event, table, blocks)}

    def _profile(
        self,
        sides: Sequence[CallgrindStats],
        event: str,
        table: Callable[[bool, _Labeller], Data],
        blocks: Iterator[_SourceBlock],
    ) -> Data:
        labels = stacks.labels(sides)

        def native(side: int, symbol: Symbol) -> Labelled:
            return labels[side][symbol]

        def either(side: int, symbol: Symbol) -> Labelled:
            return labels[side].get(symbol) or python_label(symbol, sides[side])

        views = []
        if stacks.has_python_stacks(sides, event):
            is_old = any(s.call_tree and s.call_tree.recursive_calls is None for s in sides)
            views.append(
                {
                    "title": _PYTHON,
                    "note": f"The exact call tree{'s' * (len(sides) > 1)} of {second_run(sides)}.",
                    **self._flame(stacks.python_stacks(sides)),
                    "foldsRecursion": is_old,
                    **self._calls([calls.python_graph(side, not is_old) for side in sides]),
                    **table(True, lambda side, symbol: python_label(symbol, sides[side])),
                }
            )
        views.append(
            {
                "title": _NATIVE,
                "note": _ESTIMATE,
                "trimmed": any(side.definition for side in sides),  # A profile has every call.
                **self._flame(stacks.native_stacks(sides, event)),
                **self._calls(list(map(calls.native_graph, sides, labels))),
                **table(False, native),
            }
        )
        units = {"unit": event, "callUnit": sides[-1].costs.main_event}
        return {
            **{key: cells.printable(cells.unit(name)) for key, name in units.items()},
            "views": views,
            **self._sources(blocks, either),
        }

    def _number(self, label: str, name: Symbol) -> int:
        return self.functions[name.function, cells.place(name.file, name.object), label]

    def _listed(self, function: Symbol | FunctionDelta, label: _Labeller) -> int:
        """The number of a function, which comes from one result or from a diff."""
        if isinstance(function, Symbol):
            key, name = label(0, function)
        else:
            symbols = function.head_symbols or function.base_symbols
            key, name = label(bool(function.head_symbols), symbols[0])
        return self._number(key, name._replace(object=function.object))

    def _calls(self, sides: Sequence[calls.Graph]) -> Data:
        """Rows of caller, callee, then each side's calls and cost. A callee has all its rows."""
        rows: list[tuple[int, ...]] = []
        waiting = calls.called_functions(sides)[::-1]
        while waiting and (self.most is None or len(rows) < self.most):
            rows += (
                (self._number(*caller), self._number(*callee), *figures)
                for caller, callee, figures in calls.rows(sides, waiting.pop())
            )
        return {"calls": packed(rows), "calleesLeftOut": len(waiting)}

    def _flame(self, frames: Sequence[stacks.StackFrame]) -> Data:
        """Rows of parent, function, width, then each side's inclusive and own cost.

        Row 0 is the whole. A frame is as wide as its larger side, so that what is gone still shows.
        """
        own = [(0,) * (len(frames[0].self) if frames else 1), *(frame.self for frame in frames)]
        parents = [-1, *(frame.parent + 1 for frame in frames)]
        widths = [max(costs) for costs in own]
        moved = [abs(costs[-1] - costs[0]) for costs in own]
        inclusive = [list(column) for column in zip(*own, strict=True)]
        for column in (widths, moved, *inclusive):
            for index in range(len(frames), 0, -1):
                column[parents[index]] += column[index]

        # Both measures only shrink down a stack, so a frame that is kept has its parent kept.
        def importance(index: int) -> float:
            return max(widths[index] / (widths[0] or 1), moved[index] / (moved[0] or 1))

        visible = [index for index, width in enumerate(widths) if width > 0 or not index]
        kept = sorted([0, *sorted(visible[1:], key=importance, reverse=True)[: self.most]])
        position = {old: new for new, old in enumerate(kept)}
        named = [("", Symbol("", "all")), *((frame.label, frame.symbol) for frame in frames)]
        rows = (
            (
                position.get(parents[index], 0),
                self._number(*named[index]),
                widths[index],
                *(column[index] for column in inclusive),
                *own[index],
            )
            for index in kept
        )
        return {"frames": packed(rows), "framesLeftOut": len(visible) - len(kept)}

    def _sources(self, blocks: Iterator[_SourceBlock], label: _Labeller) -> Data:
        kept: list[tuple[int, str, bool, str]] = []
        lines = 0
        for function, file, has_text, size, rows in blocks:
            if self.most is not None and lines >= self.most:
                return {"sources": kept, "moreSources": True}
            kept.append((self._listed(function, label), file, has_text, rows))
            lines += size
        return {"sources": kept}


def _table(rows: Iterable[Sequence[int]], rest: Sequence[int]) -> Data:
    return {"functions": packed(rows), "rest": packed([(len(rest), sum(rest))])}


def _numbers(file: FileCosts) -> set[int]:
    """The numbers of the lines that have a cost, and of the stored lines between them."""
    gaps = (range(a, b) for a, b in pairwise(sorted(file.costs)) if a and b - a < _LONGEST_GAP)
    return {*file.costs, *(number for gap in gaps for number in gap if number in file.text)}


def _result_blocks(
    stats: CallgrindStats, event: str, texts: Numbered[str]
) -> Iterator[_SourceBlock]:
    def order(symbol: Symbol) -> tuple[bool, int]:
        costs = stats.costs_with(symbol)
        own = costs.selector(event)(costs.functions[symbol].self)
        return symbol.file not in stats.source_text, -own

    tree = stats.call_tree if stacks.has_python_stacks([stats], event) else None
    for symbol in sorted([*stats.costs.lines, *(tree.costs.lines if tree else ())], key=order):
        files = costs_by_file(stats, [symbol], event)
        for name, file in sorted(files.items(), key=lambda item: -item[1].costs.total()):
            if any(file.costs.keys()) and file.costs.total():
                rows = [
                    (number, texts[_code(file.text.get(number))], file.costs[number])
                    for number in sorted(_numbers(file))
                ]
                yield _block(symbol, name, bool(file.text), rows)


def _change_blocks(
    row: BenchmarkDiff, functions: Sequence[FunctionDelta], event: str, texts: Numbered[str]
) -> Iterator[_SourceBlock]:
    """Blocks of the changed lines, shown among the head's lines whose cost did not change."""
    assert row.base_stats is not None and row.head_stats is not None
    for function in functions:
        sides = (row.base_stats, function.base_symbols), (row.head_stats, function.head_symbols)
        if not any(name in side.costs_with(name).lines for side, names in sides for name in names):
            continue
        changes: dict[str, list[LineDelta]] = defaultdict(list)
        for line in row.lines(function, event):
            changes[line.file].append(line)
        files = costs_by_file(row.head_stats, function.head_symbols, event)
        for name, changed in changes.items():
            if any(line.line for line in changed):
                rows = [
                    (n.line, texts[_code(n.text)], texts[n.edit or ""], n.base, n.head)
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
) -> _SourceBlock:
    return _SourceBlock(function, cells.printable(file), has_text, len(rows), packed(rows))


def _code(text: str | None) -> str:
    return (text or "").expandtabs(4).rstrip()
