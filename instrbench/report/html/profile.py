"""A benchmark's functions, frames, calls and source lines, as the data that the page explores."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from instrbench.gate.explain.functions import FunctionDelta, python_deltas
from instrbench.gate.explain.lines import FileCosts, LineDelta, costs_by_file
from instrbench.gate.result import BenchmarkDiff
from instrbench.report import cells, listing, names, stacks
from instrbench.report.explanation import cause, changed_functions, second_run
from instrbench.report.html import Data, Numbered, calls, packed
from instrbench.results.costs import Costs
from instrbench.results.stats import CallgrindStats
from instrbench.results.symbols import Symbol, standardize

_ESTIMATE = (
    "Estimated stacks, rebuilt from caller edges. The total and each function's own cost are exact."
)
_LONGEST_NAME = 48
_LONGEST_GAP = 25  # lines; a longer one lies between a function and another that was inlined

# One function's source in one file: the function's number, the file, whether it has text, and rows
# of the line's number, text and cost; in a diff, of its number, text, edit, base and head.
_Source = tuple[int, str, bool, Sequence[Sequence[int]]]


@dataclass(frozen=True)
class Page:
    """What a page's profiles share. Each has at most `most` functions, frames, calls and lines."""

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


class Profile:
    """Makes the data of one result, or of the two sides of the `row` of a diff."""

    def __init__(
        self, page: Page, sides: Sequence[CallgrindStats], event: str, row: BenchmarkDiff | None
    ) -> None:
        self.page, self.sides, self.event, self.row = page, sides, event, row
        self.graph = stacks.Graph(sides)
        self.has_python = stacks.has_python_stacks(sides, event)
        self.changed = changed_functions(row, event)[1] if row else ()
        self.changed_python = python_deltas(*sides) if row and self.has_python else ()

    def data(self) -> Data:
        native = {
            "title": "Native functions",
            "note": _ESTIMATE,
            "trimmed": any(side.definition for side in self.sides),  # A profile has every call.
            **self._flame(stacks.native_stacks(self.graph, self.event)),
            **self._tables(self.graph.sides, self.changed),
        }
        return {
            "diff": self.row is not None,
            "unit": cells.printable(cells.unit(self.event)),
            "callUnit": cells.printable(cells.unit(self.sides[-1].costs.main_event)),
            "views": [self._python_view(), native] if self.has_python else [native],
            **self._sources(),
        }

    def _python_view(self) -> Data:
        sides = self.sides
        is_old = any(side.call_tree and side.call_tree.recursive_calls is None for side in sides)
        return {
            "title": "Python functions",
            "note": f"The exact call tree{'s' * (len(sides) > 1)} of {second_run(sides)}.",
            "foldsRecursion": is_old,
            **self._flame(stacks.python_stacks(sides)),
            **self._tables([calls.python_graph(s, not is_old) for s in sides], self.changed_python),
        }

    def _number(self, symbol: Symbol, side: int | None = None) -> int:
        """The page's number for a symbol of the joint graph, or for one side's own symbol."""
        if side is not None:
            joint = self.graph.symbols[side].get(symbol)
            symbol = joint or standardize(symbol, self.sides[side].roots)
        place = cells.place(symbol.file, symbol.object)
        return self.page.functions[symbol.function, place, self.graph.label(symbol)]

    def _changed_number(self, function: FunctionDelta) -> int:
        symbols = function.head_symbols or function.base_symbols
        return self._number(symbols[0], side=1 if function.head_symbols else 0)

    def _tables(self, graphs: Sequence[Costs], changed: Sequence[FunctionDelta]) -> Data:
        """The table of functions, the sum of those that do not fit in it, and the calls."""
        if self.row:
            shown, others = listing.split(changed, self.page.most)
            rest = [f.delta for f in others]
            why = {f: self.page.texts[cause(f).replace("->", "→")] for f in shown}
            rows = [(self._changed_number(f), f.base, f.head, why[f]) for f in shown]
        else:
            listed = [f for f in listing.functions(graphs[0], self.event) if f.self or f.inclusive]
            first, last = listing.split(listed, self.page.most)
            rest = [f.self for f in last]
            rows = [(self._number(Symbol(f.file, f.function, f.object)), *f[3:]) for f in first]
        found, left_out = calls.rows(graphs, self.page.most)
        return {
            "functions": packed(rows),
            "rest": packed([(len(rest), sum(rest))]),
            "calls": packed((self._number(a), self._number(b), *n) for a, b, n in found),
            "calleesLeftOut": left_out,
        }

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
        kept = sorted([0, *sorted(visible[1:], key=importance, reverse=True)[: self.page.most]])
        position = {old: new for new, old in enumerate(kept)}
        symbols = [Symbol("", "all"), *(frame.symbol for frame in frames)]
        rows = (
            (
                position.get(parents[index], 0),
                self._number(symbols[index]),
                widths[index],
                *(column[index] for column in inclusive),
                *own[index],
            )
            for index in kept
        )
        return {"frames": packed(rows), "framesLeftOut": len(visible) - len(kept)}

    def _sources(self) -> Data:
        kept: list[tuple[int, str, bool, str]] = []
        lines = 0
        for number, file, has_text, rows in self._changes(self.row) if self.row else self._lines():
            if self.page.most is not None and lines >= self.page.most:
                return {"sources": kept, "moreSources": True}
            kept.append((number, cells.printable(file), has_text, packed(rows)))
            lines += len(rows)
        return {"sources": kept}

    def _text(self, code: str | None) -> int:
        return self.page.texts[(code or "").expandtabs(4).rstrip()]

    def _lines(self) -> Iterator[_Source]:
        """One result's source: functions with text first, and then the most expensive."""
        (stats,) = self.sides

        def order(symbol: Symbol) -> tuple[bool, int]:
            costs = stats.costs_with(symbol)
            own = costs.selector(self.event)(costs.functions[symbol].self)
            return symbol.file not in stats.source_text, -own

        python = stats.python_costs.lines if self.has_python else ()
        for symbol in sorted([*stats.costs.lines, *python], key=order):
            files = costs_by_file(stats, [symbol], self.event)
            for name, file in sorted(files.items(), key=lambda item: -item[1].costs.total()):
                if any(file.costs.keys()) and file.costs.total():
                    numbers = sorted(_numbers(file))
                    rows = [(n, self._text(file.text.get(n)), file.costs[n]) for n in numbers]
                    yield self._number(symbol, side=0), name, bool(file.text), rows

    def _changes(self, row: BenchmarkDiff) -> Iterator[_Source]:
        """The changed lines, shown among the head's lines whose cost did not change."""
        first = [row.culprit.own] if self.event == row.deciding.event and row.culprit else []
        for function in dict.fromkeys([*first, *self.changed_python, *self.changed]):
            sides = zip(self.sides, (function.base_symbols, function.head_symbols), strict=True)
            if not any(s in side.costs_with(s).lines for side, symbols in sides for s in symbols):
                continue
            changes: dict[str, list[LineDelta]] = defaultdict(list)
            for line in row.lines(function, self.event):
                changes[line.file].append(line)
            files = costs_by_file(self.sides[1], function.head_symbols, self.event)
            for name, changed in changes.items():
                if any(line.line for line in changed):
                    rows = [
                        (n.line, self._text(n.text), self._text(n.edit), n.base, n.head)
                        for n in _in_context(changed, files.get(name, FileCosts()))
                    ]
                    yield self._changed_number(function), name, any(n.text for n in changed), rows


def _numbers(file: FileCosts) -> set[int]:
    """The numbers of the lines that have a cost, and of the stored lines between them."""
    gaps = (range(a, b) for a, b in pairwise(sorted(file.costs)) if a and b - a < _LONGEST_GAP)
    return {*file.costs, *(number for gap in gaps for number in gap if number in file.text)}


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
