"""Where a delta lies: the change in each function, matched by standardized name."""

from collections.abc import Iterable, Iterator
from itertools import starmap
from typing import NamedTuple

from instrbench.gate.matching import match_unique
from instrbench.results.figures import MEMORY_FIGURES, Memory
from instrbench.results.stats import CallgrindStats
from instrbench.results.symbols import Symbol, standardize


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


_ABSENT = _Side()
_Match = tuple[Symbol, _Side, _Side]


def native_deltas(
    base: CallgrindStats, head: CallgrindStats, event: str
) -> tuple[FunctionDelta, ...]:
    """The functions that Callgrind saw whose own cost changed, largest change first."""
    if base.costs.events == head.costs.events and base.costs.functions == head.costs.functions:
        return ()
    return _changed(_match(_native(base, event), _native(head, event)))


def native_pairs(base: CallgrindStats, head: CallgrindStats, event: str) -> Iterator[FunctionDelta]:
    """Every function that Callgrind saw, changed or not."""
    return starmap(_row, _match(_native(base, event), _native(head, event)))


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


def python_deltas(base: CallgrindStats, head: CallgrindStats) -> tuple[FunctionDelta, ...]:
    """The Python functions whose own cost changed. Empty unless both sides have a call tree."""
    return _changed(_match_python(base, head))


def python_pairs(base: CallgrindStats, head: CallgrindStats) -> Iterator[FunctionDelta]:
    """Every Python function, changed or not."""
    return starmap(_row, _match_python(base, head))


def _match_python(base: CallgrindStats, head: CallgrindStats) -> Iterator[_Match]:
    if base.call_tree is None or head.call_tree is None:
        return iter(())
    old, new = (
        _merge(((Symbol.from_row(c.function), c.self, c.calls) for c in tree.contexts), roots)
        for tree, roots in ((base.call_tree, base.roots), (head.call_tree, head.roots))
    )
    return _match(old, new)


def _native(stats: CallgrindStats, event: str) -> dict[Symbol, _Side]:
    costs, select = stats.costs, stats.costs.selector(event)
    rows = ((name, select(cost.self), cost.calls) for name, cost in costs.functions.items())
    merged = _merge(rows, stats.roots)
    for name, side in merged.items():
        if len(side.symbols) > 1:
            # A call from `f` to `f.part.0` is not another call of `f`.
            inner = (costs.calls.get((a, b)) for a in side.symbols for b in side.symbols if a != b)
            merged[name] = side._replace(
                calls=max(side.calls - sum(c.calls for c in inner if c), 0)
            )
    return merged


def _merge(rows: Iterable[tuple[Symbol, int, int]], roots: tuple[str, ...]) -> dict[Symbol, _Side]:
    merged: dict[Symbol, _Side] = {}
    for symbol, cost, calls in rows:
        name = standardize(symbol, roots)
        if (seen := merged.get(name)) is None:
            merged[name] = _Side(cost, calls, (symbol,))
        else:
            symbols = seen.symbols if symbol in seen.symbols else (*seen.symbols, symbol)
            merged[name] = _Side(seen.cost + cost, seen.calls + calls, symbols)
    return merged


def _match(base: dict[Symbol, _Side], head: dict[Symbol, _Side]) -> Iterator[_Match]:
    moved = match_unique(
        base.keys() - head.keys(),
        head.keys() - base.keys(),
        (lambda name: (name.function, name.file.rpartition("/")[2]), lambda name: name.function),
    )
    for old_name, name in moved.items():
        base[name] = base.pop(old_name)
    for name in base | head:
        yield name, base.get(name, _ABSENT), head.get(name, _ABSENT)


def _row(name: Symbol, old: _Side, new: _Side) -> FunctionDelta:
    library = (new.symbols or old.symbols)[0].object
    sides = old.cost, new.cost, old.calls, new.calls, old.symbols, new.symbols
    return FunctionDelta(name.function, name.file, library, *sides)


def _changed(matches: Iterable[_Match]) -> tuple[FunctionDelta, ...]:
    rows = [_row(name, old, new) for name, old, new in matches if old.cost != new.cost]
    rows.sort(key=lambda row: (-abs(row.head - row.base), row.head < row.base, row[:2]))
    return tuple(rows)


class MemoryDelta(NamedTuple):
    """One function's figures in the head, minus those in the base."""

    function: str
    file: str
    allocations: int
    allocated_bytes: int
    peak_bytes: int
    retained_bytes: int


def memory_deltas(base: Memory, head: Memory, figure: str, sign: int) -> tuple[MemoryDelta, ...]:
    """The functions whose memory figures changed, by how far `figure` moved towards `sign`."""
    deltas: dict[tuple[str, str], list[int]] = {}
    for factor, side in ((-1, base), (1, head)):
        for each in side.functions:
            row = deltas.setdefault((each.function, each.file), [0] * len(MEMORY_FIGURES))
            for index, name in enumerate(MEMORY_FIGURES):
                row[index] += factor * getattr(each, name)
    rows = (MemoryDelta(*name, *row) for name, row in sorted(deltas.items()) if any(row))
    return tuple(sorted(rows, key=lambda r: (-sign * getattr(r, figure), -abs(r.allocated_bytes))))
