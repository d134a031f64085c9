"""Where a delta lies: the change in each function, matched by standardized name."""

from collections.abc import Iterator
from typing import NamedTuple

from instrbench.gate.matching import match_unique
from instrbench.results.costs import INSTRUCTIONS, Costs, Symbol, standardize
from instrbench.results.figures import MEMORY_FIGURES, Memory, MemoryFunction
from instrbench.results.stats import CallgrindStats


class FunctionDelta(NamedTuple):
    """One function's own cost on both sides. `file` and `object` are the head's, if it is there."""

    function: str
    file: str
    object: str
    base: int
    head: int
    base_calls: int
    head_calls: int
    base_symbols: tuple[Symbol, ...]  # its names before standardizing
    head_symbols: tuple[Symbol, ...]

    @property
    def delta(self) -> int:
        return self.head - self.base

    @property
    def on_both_sides(self) -> bool:
        return bool(self.base_symbols and self.head_symbols)

    @property
    def effects(self) -> tuple[float, float]:
        """Split the delta into the part due to the number of calls and that due to their cost.

        A part that is unknown, or under a tenth of the other, is 0.
        """
        if not self.base_calls or not self.head_calls:
            return 0, 0
        by_calls = (self.head_calls - self.base_calls) * self.base / self.base_calls
        by_cost = self.delta - by_calls
        least = max(abs(by_calls), abs(by_cost)) / 10
        return by_calls * (abs(by_calls) >= least), by_cost * (abs(by_cost) >= least)

    @property
    def cause(self) -> str | None:
        """Why the cost changed, in the fixed words of the JSON report."""
        return self.describe(more_expensive="dearer") or None

    def describe(self, more_expensive: str = "more expensive") -> str:
        """Whether the number of calls or the cost of each changed; empty where that is unknown."""
        if not self.on_both_sides:
            return "new" if self.head_symbols else "gone"
        by_calls, by_cost = self.effects
        calls = f"called {'more' if by_calls > 0 else 'less'} often"
        cost = f"{more_expensive if by_cost > 0 else 'cheaper'} per call"
        return " and ".join(words for words, size in ((calls, by_calls), (cost, by_cost)) if size)


class _Side(NamedTuple):
    cost: int = 0
    calls: int = 0
    symbols: tuple[Symbol, ...] = ()


def native_deltas(
    base: CallgrindStats, head: CallgrindStats, event: str
) -> tuple[FunctionDelta, ...]:
    """The functions that Callgrind saw whose own cost changed, largest change first."""
    if base.costs.events == head.costs.events and base.costs.functions == head.costs.functions:
        return ()
    return _changed(pairs(base, head, event))


def python_deltas(base: CallgrindStats, head: CallgrindStats) -> tuple[FunctionDelta, ...]:
    """The Python functions whose own cost changed. Empty unless both sides have a call tree."""
    has_trees = base.call_tree and head.call_tree
    return _changed(pairs(base, head, INSTRUCTIONS, python=True)) if has_trees else ()


def _changed(functions: Iterator[FunctionDelta]) -> tuple[FunctionDelta, ...]:
    rows = (row for row in functions if row.base != row.head)
    return tuple(sorted(rows, key=lambda r: (-abs(r.head - r.base), r.head < r.base, r[:2])))


def pairs(
    base: CallgrindStats, head: CallgrindStats, event: str, python: bool = False
) -> Iterator[FunctionDelta]:
    """Every native function, or every Python function, changed or not."""
    olds, news = (
        _standardized(side.python_costs if python else side.costs, side.roots, event)
        for side in (base, head)
    )
    keys = (lambda name: (name.function, name.file.rpartition("/")[2]), lambda name: name.function)
    for before, after in match_unique(olds.keys() - news, news.keys() - olds, keys).items():
        olds[after] = olds.pop(before)  # It moved to another file.
    absent = _Side()
    for name in olds | news:
        old, new = olds.get(name, absent), news.get(name, absent)
        library = (new.symbols or old.symbols)[0].object
        sides = old.cost, new.cost, old.calls, new.calls, old.symbols, new.symbols
        yield FunctionDelta(name.function, name.file, library, *sides)


def _standardized(costs: Costs, roots: tuple[str, ...], event: str) -> dict[Symbol, _Side]:
    select = costs.selector(event)
    merged: dict[Symbol, _Side] = {}
    for symbol, (own, _, calls) in costs.functions.items():
        if (seen := merged.get(name := standardize(symbol, roots))) is None:
            merged[name] = _Side(select(own), calls, (symbol,))
            continue
        # A call from `f` to `f.part.0` is not another call of `f`.
        inner = (pair for other in seen.symbols for pair in ((other, symbol), (symbol, other)))
        calls += seen.calls - sum(costs.calls[pair].calls for pair in inner if pair in costs.calls)
        merged[name] = _Side(seen.cost + select(own), max(calls, 0), (*seen.symbols, symbol))
    return merged


def inclusive_costs(
    base: CallgrindStats, head: CallgrindStats, function: FunctionDelta, event: str
) -> tuple[int, int]:
    """A function's cost on each side, with all that it calls."""

    def cost(stats: CallgrindStats, symbols: tuple[Symbol, ...]) -> int:
        if not symbols:
            return 0
        costs = stats.costs_with(symbols[0])
        if len(symbols) > 1:
            # `f` may call `f.part.0`, which must not count twice.
            costs = costs.renamed(lambda name: symbols[0] if name in symbols else name)
        return costs.selector(event)(costs.functions[symbols[0]].inclusive)

    return cost(base, function.base_symbols), cost(head, function.head_symbols)


def memory_deltas(base: Memory, head: Memory, figure: str, sign: int) -> tuple[MemoryFunction, ...]:
    """Each function's change in memory figures, by how far `figure` moved towards `sign`."""
    deltas: dict[tuple[str, str], list[int]] = {}
    for factor, side in ((-1, base), (1, head)):
        for each in side.functions:
            row = deltas.setdefault((each.function, each.file), [0] * len(MEMORY_FIGURES))
            for index, name in enumerate(MEMORY_FIGURES):
                row[index] += factor * getattr(each, name)
    rows = (MemoryFunction(*name, *row) for name, row in sorted(deltas.items()) if any(row))
    return tuple(sorted(rows, key=lambda r: (-sign * getattr(r, figure), -abs(r.allocated_bytes))))
