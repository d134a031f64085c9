"""The cycles of a call graph."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def cycles(nodes: Iterable[T], successors: Callable[[T], Iterable[T]]) -> Iterator[set[T]]:
    """The strongly connected components of several nodes, by Tarjan's method.

    It keeps a stack of its own, since call chains can be deeper than Python's.
    """
    done = float("inf")
    lowest: dict[T, float] = {}
    open_nodes: list[T] = []
    path: list[tuple[T, int, Iterator[T]]] = []

    def enter(node: T) -> None:
        lowest[node] = len(open_nodes)
        path.append((node, len(open_nodes), iter(successors(node))))
        open_nodes.append(node)

    for root in nodes:
        if root not in lowest:
            enter(root)
        while path:
            node, position, rest = path[-1]
            for successor in rest:
                if successor not in lowest:
                    enter(successor)
                    break
                lowest[node] = min(lowest[node], lowest[successor])
            else:
                path.pop()
                if lowest[node] < position:
                    parent = path[-1][0]
                    lowest[parent] = min(lowest[parent], lowest[node])
                    continue
                component = set(open_nodes[position:])
                del open_nodes[position:]
                lowest.update(dict.fromkeys(component, done))
                if len(component) > 1:
                    yield component
