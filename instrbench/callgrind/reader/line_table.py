"""Costs by source line, held compactly until somebody looks."""

from collections.abc import Callable, Iterator, Mapping
from typing import Generic, TypeVar

from instrbench.model.costs import Line, Vector
from instrbench.model.symbols import Symbol

Stored = TypeVar("Stored")


class LineTable(Mapping[Symbol, Mapping[Line, Vector]], Generic[Stored]):
    """`Costs.lines` over {function: {file: {line number: cost}}}.

    Lines far outnumber functions and few reports read them, so their tuples are made on demand.
    """

    def __init__(
        self,
        stored: Mapping[Symbol, Mapping[str, Mapping[int, Stored]]],
        vector: Callable[[Stored], Vector],
    ) -> None:
        self._stored = stored
        self._vector = vector

    def __getitem__(self, function: Symbol) -> dict[Line, Vector]:
        return {
            Line(file, number): self._vector(cost)
            for file, costs in self._stored[function].items()
            for number, cost in costs.items()
        }

    def __contains__(self, function: object) -> bool:
        return function in self._stored

    def __iter__(self) -> Iterator[Symbol]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)

    def __repr__(self) -> str:
        return repr(dict(self))
