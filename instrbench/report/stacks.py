"""Call stacks for flame graphs: of one result, or of a base and a head in one tree.

A Python call tree is exact. Callgrind records only which function called which, so native stacks
are estimates: each function's cost is shared among its callers as their calls' costs are. The
total and each function's own cost stay exact.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from heapq import nlargest
from typing import NamedTuple

from instrbench.results.costs import Costs, Symbol, callees_first, standardize
from instrbench.results.stats import CallgrindStats

OTHER_CALLERS = Symbol("", "[other callers]")
OUTSIDE_PYTHON = Symbol("", "[outside Python functions]")

# The stacks through a dense graph are exponentially many. What these bounds cut off is put under
# OTHER_CALLERS, as is what the stored calls do not account for.
_MOST_STACKS = 16  # of one function
_SMALLEST_STACK = 0.0005  # of the total
_DEEPEST = 200


class StackFrame(NamedTuple):
    """One function, as called through one chain of callers."""

    parent: int  # the index of an earlier frame; -1 for a root
    symbol: Symbol
    self: tuple[int, ...]  # one count for each side


def has_python_stacks(sides: Sequence[CallgrindStats], event: str) -> bool:
    """Whether every side has a Python call tree for this event. Only instructions have one."""
    return all(side.call_tree is not None and event == side.costs.main_event for side in sides)


def python_stacks(sides: Sequence[CallgrindStats]) -> list[StackFrame]:
    """Merge the sides' call trees. Each side's frames sum to the total of its second run."""
    found: dict[tuple[int, Symbol], tuple[int, list[int]]] = {}

    def add(parent: int, symbol: Symbol, side: int, cost: int) -> int:
        index, costs = found.setdefault((parent, symbol), (len(found), [0] * len(sides)))
        costs[side] += cost
        return index

    for side, stats in enumerate(sides):
        assert stats.call_tree is not None
        indices, rest = {-1: -1}, stats.call_tree.total
        for own, context in enumerate(stats.call_tree.contexts):
            symbol = standardize(Symbol.from_row(context.function), stats.roots)
            indices[own] = add(indices[context.parent], symbol, side, context.self)
            rest -= context.self
        if rest > 0:
            add(-1, OUTSIDE_PYTHON, side, rest)
    return [StackFrame(*key, tuple(costs)) for key, (_, costs) in found.items()]


class Graph:
    """The native functions and calls of one result, or of a base and a head.

    A function has one symbol on both sides, even if a compiler split it or it changed its file.
    """

    def __init__(self, results: Sequence[CallgrindStats]) -> None:
        standard = [{s: standardize(s, r.roots) for s in r.costs.functions} for r in results]
        uses = (Counter(name.function for name in set(names.values())) for names in standard)
        namesakes = {function for side in uses for function in side if side[function] > 1}

        def label(name: Symbol) -> str:
            return name.row if name.function in namesakes else name.function

        joint = {
            label(name): Symbol(name.file, name.function, symbol.object)
            for names in standard
            for symbol, name in names.items()
        }
        self._labels = {symbol: label for label, symbol in joint.items()}
        # For each side, the joint symbol of each of its own.
        self.symbols = [{s: joint[label(n)] for s, n in names.items()} for names in standard]
        self.sides = [
            replace(result.costs, lines={}).renamed(symbols.__getitem__)
            for result, symbols in zip(results, self.symbols, strict=True)
        ]

    def label(self, symbol: Symbol) -> str:
        """A name that no other function has. That of a native one is bare where it can be."""
        return self._labels.get(symbol) or symbol.row


@dataclass(eq=False, slots=True)
class _Function:
    """A node of the sides' joint call graph. Each list has a value for each side."""

    symbol: Symbol
    self: list[int]  # in the event that is shown
    inclusive: list[int]  # in the main event, as the calls are
    callers: dict["_Function", list[int]] = field(default_factory=dict)
    callees: dict["_Function", int] = field(default_factory=dict)  # the larger side's cost
    # Its frames' indices and depths, and the share of the function that each holds.
    stacks: list[tuple[int, int, list[float]]] = field(default_factory=list)

    def largest_callees(self) -> list["_Function"]:
        return sorted(self.callees, key=self.callees.__getitem__, reverse=True)


def native_stacks(graph: Graph, event: str) -> list[StackFrame]:
    """Estimate the stacks. Each side's frames sum to its total of `event`."""
    sides = graph.sides
    functions = _functions(sides, event)
    functions.sort(key=lambda f: (bool(f.callers), -max(f.inclusive), graph.label(f.symbol)))
    # In the reverse of this order, only a call that closes a cycle points back.
    ordered = callees_first(functions, _Function.largest_callees, set())
    totals = [side.total or 1 for side in sides]
    frames = [StackFrame(-1, OTHER_CALLERS, (0,) * len(sides))]
    flat = not any(function.callers for function in functions)
    for function in reversed(list(ordered)):
        weights = [cost / total for cost, total in zip(function.inclusive, totals, strict=True)]
        if function.callers:
            places = _places(function, weights)
        else:
            # A leaf without callers most likely has many, each call too small to be stored.
            is_root = flat or function.callees or max(weights) > 0.5
            places = [(-1 if is_root else 0, 0, [1.0] * len(sides))]
        if len(places) == 1:
            costs = [tuple(function.self)]
        else:
            shares = zip(*(share for _, _, share in places), strict=True)
            costs = list(zip(*map(_apportion, function.self, shares), strict=True))
        for (parent, depth, share), own in zip(places, costs, strict=True):
            function.stacks.append((len(frames), depth + 1, share))
            frames.append(StackFrame(parent, function.symbol, own))
    return frames


def _functions(sides: Sequence[Costs], event: str) -> list[_Function]:
    size = len(sides)
    functions = {s: _Function(s, [0] * size, [0] * size) for side in sides for s in side.functions}
    for side, costs in enumerate(sides):
        select, main = costs.selector(event), costs.selector()
        for symbol, cost in costs.functions.items():
            functions[symbol].self[side] = select(cost.self)
            functions[symbol].inclusive[side] = max(main(cost.inclusive), main(cost.self))
        for (source, target), call in costs.calls.items():
            caller, callee = functions[source], functions[target]
            if caller is not callee and call.inclusive > 0:
                callee.callers.setdefault(caller, [0] * size)[side] = call.inclusive
                caller.callees[callee] = max(callee.callers[caller])
    return list(functions.values())


def _places(function: _Function, weights: list[float]) -> list[tuple[int, int, list[float]]]:
    """Choose the frames that a function gets: each one's parent, depth and share of the cost."""
    callers = [caller for caller in function.callers if caller.stacks]
    if not callers:
        return [(-1, 0, [1.0] * len(weights))]
    by_side = [_caller_shares(function, callers, side) for side in range(len(weights))]
    candidates = [
        (index, depth, [a * b for a, b in zip(of_caller, of_stack, strict=True)])
        for caller, of_caller in zip(callers, zip(*by_side, strict=True), strict=True)
        for index, depth, of_stack in caller.stacks
        if depth < _DEEPEST
    ]

    def size(place: tuple[int, int, list[float]]) -> float:
        return max(share * weight for share, weight in zip(place[2], weights, strict=True))

    if len(candidates) > 1:
        first, *others = nlargest(_MOST_STACKS, candidates, key=size)
        candidates = [first, *(place for place in others if size(place) >= _SMALLEST_STACK)]
    rest = [
        max(1 - sum(shares[side] for _, _, shares in candidates), 0) for side in range(len(weights))
    ]
    if not candidates or any(
        share > 1e-9 and (weight or own)
        for share, weight, own in zip(rest, weights, function.self, strict=True)
    ):
        candidates.append((0, 1, rest))
    return candidates


def _caller_shares(function: _Function, callers: list[_Function], side: int) -> list[float]:
    unexplained = max(function.inclusive[side] - sum(c[side] for c in function.callers.values()), 0)
    costs = []
    for caller in callers:
        calls = function.callers[caller]
        cost = calls[side]
        if not cost and caller.inclusive[side]:
            # Small calls are not stored. One that only the other side kept must not look new.
            cost = min(max(calls), unexplained)
            unexplained -= cost
        costs.append(cost)
    whole = sum(costs) + unexplained
    return [cost / whole if whole else 0.0 for cost in costs]


def _apportion(count: int, shares: Sequence[float]) -> list[int]:
    """Split `count` into whole numbers in these proportions."""
    weights = [round(share * 2**40) for share in shares]
    whole = sum(weights) or 1
    counts = [(2 * count * each + whole) // (2 * whole) for each in weights]
    missing = count - sum(counts)
    for index in sorted(range(len(weights)), key=lambda index: -weights[index]):
        change = max(missing, -abs(counts[index]))
        counts[index] += change
        missing -= change
    counts[0] += missing
    return counts
