"""The running sums of a profile's parts, and how they become Costs."""

from __future__ import annotations

from collections import Counter, UserDict, defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from instrbench.results.costs import (
    UNKNOWN,
    CallCost,
    Costs,
    FunctionCost,
    Line,
    Symbol,
    Vector,
    cycles,
)
from instrbench.results.reader.tokens import Level, pack, unpack

Key = tuple[str, Level, str]  # file, function, object
ByFile = dict[str, dict[int, int]]  # packed costs by file and line number

_HEADER_FILES = (".h", ".hh", ".hpp", ".hxx", ".tcc", ".inc")


class Node:
    """A function's outermost level of recursion, or all its deeper levels. Costs are packed."""

    __slots__ = ("callees", "is_deeper", "lines", "own", "symbol")

    def __init__(self, symbol: Symbol, is_deeper: bool, lines: ByFile) -> None:
        self.symbol = symbol
        self.is_deeper = is_deeper
        self.lines = lines  # shared by the levels
        self.own = 0
        self.callees: dict[Node, list[int]] = {}  # [calls, inclusive cost]


class Tally:
    """The sums of some parts' lines and calls, while they are being parsed."""

    def __init__(self, events: tuple[str, ...]) -> None:
        self.events = events
        self.nodes: dict[Key, Node] = {}
        self.splits_inlined_code = False
        self._lines: dict[Symbol, ByFile] = defaultdict(
            partial(defaultdict, partial(defaultdict, int))
        )
        self._vector = partial(unpack, len(events))

    def add_node(self, key: Key) -> Node:
        file, (function, is_deeper), in_object = key
        symbol = Symbol(file, function, in_object)
        node = self.nodes[key] = Node(symbol, is_deeper, self._lines[symbol])
        return node

    def costs(self) -> Costs:
        lines = {
            symbol: used
            for symbol, by_file in self._lines.items()
            if (used := {file: costs for file, costs in by_file.items() if costs})
        }
        functions = self._functions(lines)
        table = LineTable(lines, self._vector)
        costs = Costs(self.events, functions, self._calls(functions), table)
        return _join_inlined_code(costs) if self.splits_inlined_code else costs

    def _functions(self, with_lines: Iterable[Symbol]) -> dict[Symbol, FunctionCost]:
        # A `fn=` line that only defines an id makes no function.
        own = dict.fromkeys(with_lines, 0)
        calls: Counter[Symbol] = Counter()
        received: Counter[Symbol] = Counter()
        for node in self.nodes.values():
            if node.own or node.callees:
                own[node.symbol] = own.get(node.symbol, 0) + node.own
            for callee, (count, cost) in node.callees.items():
                calls[callee.symbol] += count
                received[callee.symbol] += cost

        inclusive = self._outermost_inclusive()
        for symbol in [symbol for symbol in calls if symbol not in own]:
            own[symbol], inclusive[symbol] = 0, received[symbol]

        selves = {symbol: self._vector(cost) for symbol, cost in own.items()}
        # An event that can fall, such as memory, has no bounds.
        totals = [sum(c) if min(c) >= 0 else None for c in zip(*selves.values(), strict=True)]

        def bounded(symbol: Symbol) -> Vector:
            cost = inclusive.get(symbol, own[symbol])
            if cost == own[symbol]:
                return selves[symbol]
            bounds = zip(selves[symbol], self._vector(cost), totals, strict=True)
            return tuple(n if high is None else max(low, min(n, high)) for low, n, high in bounds)

        return {s: FunctionCost(selves[s], bounded(s), calls.get(s, 0)) for s in own}

    def _outermost_inclusive(self) -> dict[Symbol, int]:
        """The outermost level's own cost and calls, which hold all the deeper levels.

        Where levels are not told apart, that sum counts mutual recursion again and again. The
        cost of the whole cycle bounds it, and is exact for a function that alone enters the cycle.
        """
        inclusive = {
            node.symbol: _with_calls_out_of({node})
            for node in self.nodes.values()
            if node.callees and not node.is_deeper
        }
        callers = (node for node in self.nodes.values() if node.callees)
        for cycle in cycles(callers, lambda node: node.callees):
            bound = self._vector(_with_calls_out_of(cycle))
            for symbol in (node.symbol for node in cycle if not node.is_deeper):
                inclusive[symbol] = pack(map(min, self._vector(inclusive[symbol]), bound))
        return inclusive

    def _calls(
        self, functions: dict[Symbol, FunctionCost]
    ) -> dict[tuple[Symbol, Symbol], CallCost]:
        main = self.events.index(Costs(self.events).main_event)
        calls: dict[tuple[Symbol, Symbol], CallCost] = {}
        for node in self.nodes.values():
            for callee, (count, packed) in node.callees.items():
                # A call between two deeper levels lies within one that has an outermost end.
                cost = 0 if node.is_deeper and callee.is_deeper else self._vector(packed)[main]
                pair = node.symbol, callee.symbol
                if before := calls.get(pair):
                    count, cost = count + before.calls, cost + before.inclusive
                most = min(functions[pair[0]].inclusive[main], functions[pair[1]].inclusive[main])
                calls[pair] = CallCost(count, min(cost, most))
        return calls


def _with_calls_out_of(nodes: set[Node]) -> int:
    return sum(
        node.own + sum(edge[1] for callee, edge in node.callees.items() if callee not in nodes)
        for node in nodes
    )


def _join_inlined_code(costs: Costs) -> Costs:
    """Join Cachegrind's entries of one function, which it lists once for each inlined file."""

    def likelihood(symbol: Symbol) -> tuple[bool, int, str]:
        lines = len(costs.lines.get(symbol, ()))
        return not symbol.file.endswith(_HEADER_FILES), lines, symbol.file

    homes = {symbol.function: symbol for symbol in sorted(costs.functions, key=likelihood)}
    homes.pop(UNKNOWN, None)
    return costs.renamed(lambda symbol: homes.get(symbol.function, symbol))


class LineTable(UserDict[Symbol, Any]):
    """`Costs.lines` over {function: {file: {line number: cost}}}.

    Lines far outnumber functions and few reports read them, so their tuples are made on demand.
    """

    def __init__(self, stored: Mapping[Symbol, object], vector: Callable[[Any], Vector]) -> None:
        self.data, self._vector = dict(stored), vector

    def __getitem__(self, function: Symbol) -> dict[Line, Vector]:
        return {
            Line(file, number): self._vector(cost)
            for file, costs in self.data[function].items()
            for number, cost in costs.items()
        }
