"""Which function calls which, for the page's lists of callers and callees."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from instrbench.report.stacks import OTHER_CALLERS
from instrbench.results.stats import CallgrindStats
from instrbench.results.symbols import Symbol, standardize

Labelled = tuple[str, Symbol]
"""A function's label, which is its identity on both sides of a diff, and its standard name."""


class Call(NamedTuple):
    caller: Labelled
    callee: Labelled
    calls: int
    cost: int  # inclusive, in the main event


def native(stats: CallgrindStats, labels: Mapping[Symbol, Labelled]) -> Iterator[Call]:
    """The stored calls. What they leave of a callee's calls comes from OTHER_CALLERS."""

    def named(symbol: Symbol) -> Labelled:
        label, name = labels[symbol]
        return label, name._replace(object=symbol.object)

    calls, costs = Counter[Symbol](), Counter[Symbol]()
    for (caller, callee), call in stats.costs.calls.items():
        calls[callee] += call.calls
        costs[callee] += call.inclusive * (caller != callee)
        # A call from `f` to `f.part.0` is inside one function.
        if caller == callee or labels[caller][0] != labels[callee][0]:
            yield Call(named(caller), named(callee), *call)
    select = stats.costs.selector()
    for callee, stored in calls.items():
        function = stats.costs.functions[callee]
        if function.calls > stored:
            rest = function.calls - stored, max(select(function.inclusive) - costs[callee], 0)
            yield Call((OTHER_CALLERS.function, OTHER_CALLERS), named(callee), *rest)


def python(stats: CallgrindStats) -> Iterator[Call]:
    assert stats.call_tree is not None
    contexts = stats.call_tree.contexts
    names = [python_label(Symbol.from_row(each.function), stats) for each in contexts]
    for context, name, cost in zip(contexts, names, stats.call_tree.inclusive(), strict=True):
        if context.parent >= 0:
            yield Call(names[context.parent], name, context.calls, cost)


def python_label(symbol: Symbol, stats: CallgrindStats) -> Labelled:
    name = standardize(symbol, stats.roots)
    return name.row, name
