"""The Calls panel's figures: who called each function, how often, and at what cost.

A result does not store its small calls. A call that one side lacks may therefore have been made
there all the same, and is shown as unknown unless that side's other figures rule it out.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from instrbench.report.stacks import OTHER_CALLERS
from instrbench.results.costs import CallCost, Costs
from instrbench.results.stats import CallgrindStats
from instrbench.results.symbols import Symbol, standardize

_ALL_CALLERS = Symbol("", "[all callers]")
_NONE, _UNKNOWN = CallCost(0, 0), CallCost(-1, -1)

# The caller, the callee, and each side's calls and cost. Calls inside a recursion cost 0.
Call = tuple[Symbol, Symbol, list[int]]


def python_graph(stats: CallgrindStats, with_recursion: bool) -> Costs:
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


def rows(sides: Sequence[Costs], most: int | None) -> tuple[list[Call], int]:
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
        columns = [_column(s, callee, callers[i][callee], listed) for i, s in enumerate(sides)]
        is_in_doubt = any(column[OTHER_CALLERS] == _UNKNOWN for column in columns)
        for caller in [*listed, OTHER_CALLERS, *([_ALL_CALLERS] if is_in_doubt else [])]:
            if any(figures := [n for column in columns for n in column[caller]]):
                found.append((caller, callee, figures))
    return found, len(waiting)


def _column(
    side: Costs, callee: Symbol, stored: Mapping[Symbol, CallCost], listed: Iterable[Symbol]
) -> dict[Symbol, CallCost]:
    """One side's figures for each `listed` caller, for the other callers, and for all of them."""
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
