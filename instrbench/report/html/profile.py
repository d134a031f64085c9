"""A benchmark's functions, frames, calls and source lines, as the data that the page explores."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from instrbench.gate.explain.edits import FileCosts, LineDelta, costs_by_file
from instrbench.gate.explain.functions import FunctionDelta, python_deltas
from instrbench.gate.result import BenchmarkDiff
from instrbench.report import cells, listing, names, stacks
from instrbench.report.explanation import cause, changed_functions, second_run
from instrbench.report.html import Data, Numbered, packed
from instrbench.report.stacks import OTHER_CALLERS
from instrbench.results.costs import CallCost, Costs, Symbol, standardize
from instrbench.results.stats import CallgrindStats

_ESTIMATE = (
    "Estimated stacks, rebuilt from caller edges. The total and each function's own cost are exact."
)
_LONGEST_NAME = 48
_LONGEST_GAP = 25  # lines; a longer one lies between a function and another that was inlined

# One function's source in one file: the function's number, the file, whether it has text, and rows
# of the line's number, text and cost; in a diff, of its number, text, edit, base and head.
_Source = tuple[int, str, bool, Sequence[Sequence[int]]]
_ALL_CALLERS = Symbol("", "[all callers]")
_NONE, _UNKNOWN = CallCost(0, 0), CallCost(-1, -1)

# The caller, the callee, and each side's calls and cost. Calls inside a recursion cost 0.
Call = tuple[Symbol, Symbol, list[int]]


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
            **self._tables([_python_graph(s, not is_old) for s in sides], self.changed_python),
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
        found, left_out = _call_rows(graphs, self.page.most)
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


def _python_graph(stats: CallgrindStats, with_recursion: bool) -> Costs:
    """Read a call tree. Without `with_recursion`, recursive calls count as the outermost one's."""
    assert stats.call_tree is not None
    tree = stats.call_tree
    names = [standardize(Symbol.from_row(each.function), stats.roots) for each in tree.contexts]
    calls: Counter[tuple[Symbol, Symbol]] = Counter()
    costs: Counter[tuple[Symbol, Symbol]] = Counter()
    for context, name, cost in zip(tree.contexts, names, tree.inclusive(), strict=True):
        if context.parent >= 0:
            calls[names[context.parent], name] += context.calls
            costs[names[context.parent], name] += cost
    for caller, callee, count in tree.recursive_calls or () if with_recursion else ():
        calls[names[caller], names[callee]] += count
        if (parent := tree.contexts[callee].parent) >= 0:
            calls[names[parent], names[callee]] -= count
    functions = tree.costs.renamed(lambda name: standardize(name, stats.roots)).functions
    return Costs(functions=functions, calls={p: CallCost(calls[p], costs[p]) for p in calls})


def _call_rows(sides: Sequence[Costs], most: int | None) -> tuple[list[Call], int]:
    """List about `most` calls, all those of one callee at a time, the most expensive callee first.

    Also return how many callees were left out.
    """
    callers: list[dict[Symbol, dict[Symbol, CallCost]]] = [defaultdict(dict) for _ in sides]
    called: dict[Symbol, int] = {}
    for side, stored in zip(sides, callers, strict=True):
        select = side.selector()
        for (caller, callee), call in side.calls.items():
            stored[callee][caller] = call
        for name, cost in side.functions.items():
            if cost.calls or name in stored:
                called[name] = max(called.get(name, 0), select(cost.inclusive))

    found: list[Call] = []
    waiting = sorted(called, key=lambda name: -called[name])[::-1]
    while waiting and (most is None or len(found) < most):
        callee = waiting.pop()
        listed = dict.fromkeys(name for stored in callers for name in stored[callee])
        columns = [_call_column(s, callee, callers[i][callee], listed) for i, s in enumerate(sides)]
        is_in_doubt = any(column[OTHER_CALLERS] == _UNKNOWN for column in columns)
        for caller in [*listed, OTHER_CALLERS, *([_ALL_CALLERS] if is_in_doubt else [])]:
            if any(figures := [n for column in columns for n in column[caller]]):
                found.append((caller, callee, figures))
    return found, len(waiting)


def _call_column(
    side: Costs, callee: Symbol, stored: Mapping[Symbol, CallCost], listed: Iterable[Symbol]
) -> dict[Symbol, CallCost]:
    """One side's figures for each `listed` caller, for the other callers, and for all of them.

    A result does not store its small calls. A call that one side lacks may therefore have been made
    there all the same, and is shown as unknown unless that side's other figures rule it out.
    """
    function = side.functions.get(callee)
    total = CallCost(function.calls, side.selector()(function.inclusive)) if function else _NONE
    column = {caller: stored.get(caller, _NONE) for caller in listed}
    column |= {_ALL_CALLERS: total, OTHER_CALLERS: _NONE}
    if (calls := total.calls - sum(each.calls for each in stored.values())) > 0:
        cost = total.inclusive - sum(c.inclusive for name, c in stored.items() if name != callee)
        # Nothing may be left in an older file, which kept only some of a recursion's calls.
        column[OTHER_CALLERS] = CallCost(calls, cost if cost > 0 else _UNKNOWN.inclusive)
        # Any listed caller that ran on this side may have made some of those calls.
        if possible := [name for name in listed if name in side.functions and name not in stored]:
            column |= dict.fromkeys([*possible, OTHER_CALLERS], _UNKNOWN)
    return column
