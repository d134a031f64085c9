"""Who allocates more: the change in each function's memory figures."""

from typing import NamedTuple

from instrbench.model.memory import FIGURES, Memory


class MemoryDelta(NamedTuple):
    """One function's figures in the head, minus those in the base."""

    function: str
    file: str
    allocations: int
    allocated_bytes: int
    peak_bytes: int
    retained_bytes: int


def memory_deltas(base: Memory, head: Memory, figure: str, sign: int) -> tuple[MemoryDelta, ...]:
    """The functions that changed. Those that moved `figure` most in this direction come first."""
    deltas: dict[tuple[str, str], list[int]] = {}
    for factor, side in ((-1, base), (1, head)):
        for each in side.functions:
            row = deltas.setdefault((each.function, each.file), [0] * len(FIGURES))
            for index, name in enumerate(FIGURES):
                row[index] += factor * getattr(each, name)
    rows = (MemoryDelta(*name, *row) for name, row in sorted(deltas.items()) if any(row))
    return tuple(sorted(rows, key=lambda r: (-sign * getattr(r, figure), -abs(r.allocated_bytes))))
