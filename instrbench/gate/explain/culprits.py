"""The one function behind a delta, whose cost may lie in what it calls."""

from collections.abc import Iterator
from typing import NamedTuple

from instrbench.gate.explain.functions import FunctionDelta, inclusive_costs, pairs
from instrbench.gate.explain.lines import line_deltas
from instrbench.results.costs import INSTRUCTIONS
from instrbench.results.stats import CallgrindStats


class Culprit(NamedTuple):
    """A function that holds most of a delta. `base` and `head` include all that it calls."""

    own: FunctionDelta
    base: int
    head: int
    python: bool = False

    @property
    def delta(self) -> int:
        return self.head - self.base


def edited_function(
    base: CallgrindStats, head: CallgrindStats, event: str, python: bool = False
) -> Culprit | None:
    """The innermost function that holds most of the delta and whose source changed."""
    if not base.source_text or base.source_text == head.source_text:
        return None
    candidates = (
        Culprit(function, *inclusive_costs(base, head, function, event), python)
        for function in pairs(base, head, event, python)
        if function.base_symbols
        and any(name in head.costs_with(name).lines for name in function.head_symbols)
    )
    for found in _innermost(candidates, head.costs.totals[event] - base.costs.totals[event]):
        if any(line.edit for line in line_deltas(base, head, found.own, event)):
            return found
    return None


def python_caller(
    base: CallgrindStats, head: CallgrindStats, first: FunctionDelta
) -> Culprit | None:
    """Find the Python function behind the delta, if `first`, the largest row, is only a callee.

    This needs no edit to be seen: that function is called as often as before, while what it calls
    is new or called more often.
    """
    if first.base_calls and first.head_calls:
        by_cost = _by_cost_per_call(Culprit(first, first.base, first.head))
        if 2 * by_cost * first.delta > first.delta**2:
            return None
    candidates = (
        Culprit(function, *inclusive_costs(base, head, function, INSTRUCTIONS), python=True)
        for function in pairs(base, head, INSTRUCTIONS, python=True)
        if function.base_calls and function.head_calls
    )
    delta = head.costs.total - base.costs.total
    return next(
        (c for c in _innermost(candidates, delta) if _is_most(_by_cost_per_call(c), delta)), None
    )


def _by_cost_per_call(found: Culprit) -> int:
    """The part of a function's delta that the number of its calls does not explain."""
    return found.head - found.base * found.own.head_calls // found.own.base_calls


def _innermost(candidates: Iterator[Culprit], delta: int) -> list[Culprit]:
    large = (found for found in candidates if _is_most(found.delta, delta))
    return sorted(large, key=lambda found: (found.base + found.head, found.own))


def _is_most(part: int, delta: int) -> bool:
    return part * delta > 0 and 4 * abs(part) >= 3 * abs(delta)
