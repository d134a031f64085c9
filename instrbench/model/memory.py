"""What the counted runs did to the heap: in all, and function by function."""

import re
from dataclasses import dataclass, field
from decimal import Decimal

from instrbench.errors import UsageError

FIGURES = ("allocations", "allocated_bytes", "peak_bytes", "retained_bytes")

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([KMG])i?)?B\s*", re.IGNORECASE)  # 1.5 MB


@dataclass(frozen=True)
class MemoryFunction:
    """What one of the user's functions allocated, itself or through libraries.

    Its `retained_bytes` are negative where it freed more of its earlier blocks than it left.
    """

    function: str
    file: str  # standardized; the object's name where the source is unknown
    allocations: int
    allocated_bytes: int
    peak_bytes: int  # what it held at the moment of the whole's peak
    retained_bytes: int


@dataclass(frozen=True)
class Memory:
    """The heap over all the counted runs. Bytes are those asked for, without any rounding."""

    allocations: int
    allocated_bytes: int
    peak_bytes: int  # the most that was live at once, above what was at the start
    retained_bytes: int  # what the runs still hold when their result has been dropped
    functions: tuple[MemoryFunction, ...] = field(default=(), repr=False)  # most bytes first

    def figures(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in FIGURES}


def parse_size(text: str) -> int:
    """The bytes in `"24 MB"`. Units are powers of 1,024."""
    if not (found := _SIZE.fullmatch(text)):
        raise UsageError(f"{text!r} is not a size. Write one as '512 B', '64 KB' or '1.5 MB'.")
    return int(Decimal(found[1]) * 1024 ** "BKMG".index((found[2] or "B").upper()))
