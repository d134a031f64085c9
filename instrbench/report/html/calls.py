"""The Calls panel's figures: who called each function, how often, and at what cost.

A result does not store its small calls. A call that one side lacks may therefore have been made
there all the same, and is shown as unknown unless that side's other figures rule it out.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from instrbench.report.stacks import OTHER_CALLERS
from instrbench.results.stats import CallgrindStats
from instrbench.results.symbols import Symbol, standardize

# A function's label, which is its identity on both sides of a diff, and its standard name.
Labelled = tuple[str, Symbol]

UNKNOWN = -1
_OTHERS, _ALL = OTHER_CALLERS.function, "[all callers]"


@dataclass
class _Figures:
    calls: int = 0
    cost: int = 0  # inclusive, in the main event; 0 for calls that lie inside a recursion

    def add(self, calls: int, cost: int) -> None:
        self.calls += calls
        self.cost += cost


@dataclass
class Graph:
    """One side's functions and stored calls, by label."""

    names: dict[str, Symbol] = field(default_factory=dict)
    totals: dict[str, _Figures] = field(default_factory=lambda: defaultdict(_Figures))
    callers: dict[str, dict[str, _Figures]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(_Figures))
    )


def native_graph(stats: CallgrindStats, labels: Mapping[Symbol, Labelled]) -> Graph:
    graph, select = Graph(), stats.costs.selector()
    for symbol, function in stats.costs.functions.items():
        label, name = labels[symbol]
        graph.names[label] = name._replace(object=symbol.object)
        graph.totals[label].add(function.calls, select(function.inclusive))
    for (source, target), call in stats.costs.calls.items():
        caller, callee = labels[source][0], labels[target][0]
        if caller == callee and source != target:
            # A call from `f` to `f.part.0` is inside one function, and must not count twice.
            graph.totals[callee].add(-call.calls, -call.inclusive)
        else:
            graph.callers[callee][caller].add(*call)
    return graph


def python_graph(stats: CallgrindStats, with_recursion: bool) -> Graph:
    """Read a call tree. Without `with_recursion`, recursive calls count as the outermost one's."""
    assert stats.call_tree is not None
    graph, tree = Graph(), stats.call_tree
    names = [python_label(Symbol.from_row(each.function), stats) for each in tree.contexts]
    graph.names.update(names)
    for context, (label, _), cost in zip(tree.contexts, names, tree.inclusive(), strict=True):
        if context.parent >= 0:
            graph.callers[label][names[context.parent][0]].add(context.calls, cost)
            graph.totals[label].add(context.calls, cost)
    for caller, callee, calls in tree.recursive_calls or () if with_recursion else ():
        callers = graph.callers[names[callee][0]]
        callers[names[caller][0]].add(calls, 0)
        if (parent := tree.contexts[callee].parent) >= 0:
            callers[names[parent][0]].add(-calls, 0)
    return graph


def python_label(symbol: Symbol, stats: CallgrindStats) -> Labelled:
    name = standardize(symbol, stats.roots)
    return name.row, name


def called_functions(sides: Sequence[Graph]) -> list[str]:
    """The labels of the functions that were called, the most expensive first."""
    costs: dict[str, int] = {}
    for side in sides:
        for label, total in side.totals.items():
            if total.calls or label in side.callers:
                costs[label] = max(costs.get(label, 0), total.cost)
    return sorted(costs, key=lambda label: -costs[label])


def rows(sides: Sequence[Graph], callee: str) -> Iterator[tuple[Labelled, Labelled, list[int]]]:
    """List the calls into one function: caller, callee, and each side's calls and cost."""

    def named(label: str) -> Labelled:
        known = (side.names[label] for side in sides if label in side.names)
        return label, next(known, Symbol("", label))

    listed = list(dict.fromkeys(name for side in sides for name in side.callers.get(callee, ())))
    columns = [_column(side, callee, listed) for side in sides]
    is_in_doubt = any(column[_OTHERS].calls == UNKNOWN for column in columns)
    for caller in [*listed, _OTHERS, *([_ALL] if is_in_doubt else [])]:
        figures = [n for each in columns for n in (each[caller].calls, each[caller].cost)]
        if any(figures):
            yield named(caller), named(callee), figures


def _column(side: Graph, callee: str, listed: Sequence[str]) -> dict[str, _Figures]:
    """One side's figures for each `listed` caller, for the other callers, and for all of them."""
    total, stored = side.totals.get(callee, _Figures()), side.callers.get(callee, {})
    column = {caller: stored.get(caller, _Figures()) for caller in listed}
    column |= {_ALL: total, _OTHERS: _Figures()}
    if (calls := total.calls - sum(each.calls for each in stored.values())) > 0:
        cost = total.cost - sum(each.cost for name, each in stored.items() if name != callee)
        # Nothing may be left in an older file, which kept only some of a recursion's calls.
        column[_OTHERS] = _Figures(calls, cost if cost > 0 else UNKNOWN)
        # Any listed caller that ran on this side may have made some of those calls.
        if possible := [name for name in listed if name in side.names and name not in stored]:
            column |= dict.fromkeys([*possible, _OTHERS], _Figures(UNKNOWN, UNKNOWN))
    return column
