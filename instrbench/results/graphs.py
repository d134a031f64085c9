"""Walks through call graphs. None recurses, since a call chain can be deeper than Python allows."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def callees_first(
    roots: Iterable[T], callees: Callable[[T], Iterable[T]], seen: set[T]
) -> Iterator[T]:
    """Walk depth first, and list each node after its callees. `seen` ones are skipped."""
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
