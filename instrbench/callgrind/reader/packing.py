"""A vector of counts as one integer, so that adding two vectors is one addition."""

from collections.abc import Iterable

from instrbench.model.costs import Vector

# Counts have 64 bits. The rest of a lane holds their sum and its sign.
_LANE = 104
_MASK = (1 << _LANE) - 1
_HALF = 1 << _LANE - 1


def pack(counts: Iterable[int]) -> int:
    packed = shift = 0
    for count in counts:
        if count:
            packed += count << shift
        shift += _LANE
    return packed


def unpack(width: int, packed: int) -> Vector:
    if width == 1:
        return (packed,)
    counts = []
    for _ in range(width):
        count = ((packed + _HALF) & _MASK) - _HALF
        counts.append(count)
        packed = (packed - count) >> _LANE
    return tuple(counts)
