"""Costs, the one model that every input converts into, and the names of the functions in it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from operator import add
from typing import NamedTuple, TypeVar

from instrbench.errors import NotFoundError, UsageError

UNKNOWN = "???"

# src/a.c:parse [/usr/lib/liba.so]
_ROW = re.compile(
    r"(?:(?P<file>[^:]+):(?!:))?(?P<function>.*?)"
    r"(?: \[(?!clone |abi:|\d+\])(?P<object>[^\[\]]+)\])?",
    re.DOTALL,
)
# The ends of `f.isra.0`, `f(int) [clone .cold]` and `lib::f::h0123456789abcdef`
_CLONE = r"\.(?:constprop|isra|part|cold|llvm|lto_priv|localalias|specialized|__uniq)(?:\.\d+)*"
_COMPILER_SUFFIXES = re.compile(
    rf"(?: \[clone (?:{_CLONE})+\]| \((?:{_CLONE})+\)|{_CLONE}|::h[0-9a-f]{{16}})+$"
)
# The brackets of `core[0123456789abcdef]::fmt`
_RUST_CRATE_HASH = re.compile(r"(?<=\w)\[[0-9a-f]{12,16}\](?=::)")
# What comes before `Objects/` in /tmp/python-build/Objects/dictobject.c, and its like
_BUILD_FOLDERS = re.compile(
    r"^.+(?=build/\.\./)|^.+/(?=build/aten/|Python/|Objects/)|^/rustc/[0-9a-f]{40}/"
    r"|^/.+/[Pp]ython-3\.\d+\.\d+\w*/(?=Include/|Modules/|Parser/|Programs/)"
)
# dictobject.c:_Py_dict_lookup [python3]
_HASH_LOOKUP = re.compile(
    r"lookdict_unicode|unicodekeys_lookup_unicode|compare_unicode_unicode"
    r"|(?:^|:)_Py_dict_lookup(?:_threadsafe)?(?:$|[ .])"
)
INSTRUCTIONS = "Ir"
ESTIMATED_CYCLES = "EstimatedCycles"

# A first-level hit costs 1 cycle, a last-level hit 5 and a trip to memory 35.
CYCLE_WEIGHTS = {
    **dict.fromkeys(("Ir", "Dr", "Dw"), 1),
    **dict.fromkeys(("I1mr", "D1mr", "D1mw"), 4),
    **dict.fromkeys(("ILmr", "DLmr", "DLmw"), 30),
}

Vector = tuple[int, ...]
"""One count per event, in the order of `Costs.events`."""
T = TypeVar("T", bound=Hashable)


class Symbol(NamedTuple):
    """A function's identity. `file` and `object` are empty where the input has none."""

    file: str
    function: str
    object: str = ""

    @property
    def row(self) -> str:
        """The name in a FunctionCounts: `file:function [object]`."""
        name = f"{self.file}:{self.function}" if self.file else self.function
        return f"{name} [{self.object}]" if self.object else name

    @classmethod
    def from_row(cls, row: str) -> Symbol:
        """Split a row's name. `Symbol.from_row(name).row == name` for every name."""
        match = _ROW.fullmatch(row)
        assert match is not None
        return cls(match["file"] or "", match["function"], match["object"] or "")


def standard_file(file: str, roots: tuple[str, ...]) -> str:
    """Remove from `file` the folder that it was checked out or built in."""
    for root in sorted(roots, key=len, reverse=True):
        if file.startswith(prefix := root.rstrip("/") + "/") and prefix != "/":
            return file.removeprefix(prefix)
    return _BUILD_FOLDERS.sub("", file)


@lru_cache(maxsize=1 << 16)
def standardize(symbol: Symbol, roots: tuple[str, ...] = ()) -> Symbol:
    """Remove a symbol's object, build folders, compiler suffixes and Rust hashes."""
    function = _RUST_CRATE_HASH.sub("", _COMPILER_SUFFIXES.sub("", symbol.function))
    return Symbol(standard_file(symbol.file, roots), function or symbol.function)


def is_noisy(row: str) -> bool:
    """Whether this is CPython's string-keyed dictionary lookup, which varies with hashes."""
    return _HASH_LOOKUP.search(row) is not None


class FunctionCost(NamedTuple):
    self: Vector
    inclusive: Vector
    calls: int


class CallCost(NamedTuple):
    """All the calls from one function to another. `inclusive` is in the main event."""

    calls: int
    inclusive: int


class Line(NamedTuple):
    file: str
    number: int


@dataclass(frozen=True)
class Costs:
    """What one benchmark cost.

    - A function has one entry: its recursion levels and the code inlined into it are folded in.
    - Self costs add up to the total. An inclusive cost counts no instruction twice.
    - `calls` and `lines` may be incomplete, and name only functions that are in `functions`.
    - The lines of a function, where it has any, add up to its self cost. Line 0 is unknown.
    """

    events: tuple[str, ...] = (INSTRUCTIONS,)
    functions: Mapping[Symbol, FunctionCost] = field(default_factory=dict)
    calls: Mapping[tuple[Symbol, Symbol], CallCost] = field(default_factory=dict)
    lines: Mapping[Symbol, Mapping[Line, Vector]] = field(default_factory=dict)

    @property
    def main_event(self) -> str:
        """Instructions, or the first event of a profile without them."""
        return INSTRUCTIONS if INSTRUCTIONS in self.events else self.events[0]

    @cached_property
    def totals(self) -> dict[str, int]:
        """Totals by event, with the estimated cycles where caches were simulated."""
        names = list(self.events)
        if self._estimates_cycles:
            names.append(ESTIMATED_CYCLES)
        selves = [cost.self for cost in self.functions.values()]
        return {name: sum(map(self.selector(name), selves)) for name in names}

    @property
    def total(self) -> int:
        return self.totals[self.main_event]

    @property
    def _estimates_cycles(self) -> bool:
        return ESTIMATED_CYCLES not in self.events and CYCLE_WEIGHTS.keys() <= set(self.events)

    def selector(self, event: str | None = None) -> Callable[[Vector], int]:
        """A function that reads `event`, by default the main one, from a vector."""
        event = event or self.main_event
        if event in self.events:
            index = self.events.index(event)
            return lambda vector: vector[index]
        if event == ESTIMATED_CYCLES and self._estimates_cycles:
            weights = [CYCLE_WEIGHTS.get(name, 0) for name in self.events]
            return lambda vector: sum(w * n for w, n in zip(weights, vector, strict=True))
        raise NotFoundError(
            f"This result has no event {event!r}, only {', '.join(self.totals)}. "
            "Cache and branch events need `--simulate cache,branch` when counting."
        )

    def renamed(
        self, symbol: Callable[[Symbol], Symbol], file: Callable[[str], str] = str
    ) -> Costs:
        """Rename functions and the files of lines, adding up what comes to share a name."""
        names = {old: symbol(old) for old in self.functions}
        # A call from `f` to `f.part.0` is now inside one function, and must not count twice.
        inner = {(a, b): c for (a, b), c in self.calls.items() if a != b and names[a] == names[b]}
        calls = {pair: call for pair, call in self.calls.items() if pair not in inner}
        total = _sum([replace(self, calls=calls)], names.__getitem__, file)
        functions, main = dict(total.functions), self.selector()
        for (_, callee), call in inner.items():
            merged, below = functions[names[callee]], self.functions[callee].inclusive
            part, whole = min(call.inclusive, main(below)), main(below) or 1
            inclusive = tuple(
                max(own, both - nested * part // whole)
                for own, both, nested in zip(merged.self, merged.inclusive, below, strict=True)
            )
            entered = max(merged.calls - call.calls, 0)
            functions[names[callee]] = FunctionCost(merged.self, inclusive, entered)
        return replace(total, functions=functions)

    @classmethod
    def sum(cls, summands: Iterable[Costs]) -> Costs:
        """Add up costs of the same events: several processes of one run, say."""
        listed = list(summands)
        return _sum(listed, lambda name: name, str) if listed else cls()


def _add(first: Vector, second: Vector) -> Vector:
    return tuple(map(add, first, second))


def _sum(
    summands: Sequence[Costs], rename: Callable[[Symbol], Symbol], file: Callable[[str], str]
) -> Costs:
    events = summands[0].events
    functions: dict[Symbol, FunctionCost] = {}
    calls: dict[tuple[Symbol, Symbol], CallCost] = {}
    lines: dict[Symbol, dict[Line, Vector]] = {}
    for costs in summands:
        if costs.events != events:
            raise UsageError(
                f"Costs of the events {' '.join(costs.events)} cannot be added to those of "
                f"{' '.join(events)}. Count both with the same options."
            )
        for old, cost in costs.functions.items():
            if seen := functions.get(name := rename(old)):
                own, inclusive = _add(seen.self, cost.self), _add(seen.inclusive, cost.inclusive)
                cost = FunctionCost(own, inclusive, seen.calls + cost.calls)
            functions[name] = cost
        for (caller, callee), call in costs.calls.items():
            pair = rename(caller), rename(callee)
            calls[pair] = CallCost(*_add(calls[pair], call)) if pair in calls else call
        for old, added in costs.lines.items():
            merged = lines.setdefault(rename(old), {})
            if not merged and all(file(each) == each for each in {line.file for line in added}):
                merged.update(added)  # This is the usual case, and lines far outnumber all else.
                continue
            for line, vector in added.items():
                line = Line(file(line.file), line.number)
                merged[line] = _add(merged[line], vector) if line in merged else vector
    for name, merged in lines.items():
        # A function can be merged from one symbol that has lines and one that has none.
        placed = map(sum, zip(*merged.values(), strict=True))
        rest = tuple(a - b for a, b in zip(functions[name].self, placed, strict=False))
        if any(rest):
            unknown = Line(name.file, 0)
            merged[unknown] = _add(merged[unknown], rest) if unknown in merged else rest
    return Costs(events, functions, calls, lines)


def callees_first(
    roots: Iterable[T], callees: Callable[[T], Iterable[T]], seen: set[T]
) -> Iterator[T]:
    """Walk depth first, and list each node after its callees. `seen` ones are skipped.

    It does not recurse, since a chain of calls can be deeper than Python allows.
    """
    path: list[T] = []
    waiting = [iter(roots)]
    while waiting:
        for node in waiting[-1]:
            if node not in seen:
                seen.add(node)
                path.append(node)
                waiting.append(iter(callees(node)))
                break
        else:
            waiting.pop()
            if path:
                yield path.pop()


def cycles(nodes: Iterable[T], callees: Callable[[T], Iterable[T]]) -> Iterator[set[T]]:
    """Find the groups of nodes that all lead to each other, by Kosaraju's algorithm."""
    ordered = list(callees_first(nodes, callees, set()))
    callers = defaultdict(list)
    for node in ordered:
        for callee in callees(node):
            callers[callee].append(node)
    seen: set[T] = set()
    for node in reversed(ordered):
        if len(group := set(callees_first([node], callers.__getitem__, seen))) > 1:
            yield group
