"""What a result measures beside instructions: the heap, and native time."""

import math
import re
from dataclasses import dataclass, field
from decimal import Decimal

from instrbench.errors import UsageError
from instrbench.results.measurement import quartiles, unit_for

MEMORY_FIGURES = ("allocations", "allocated_bytes", "peak_bytes", "retained_bytes")
# No table of instructions explains these, so each has a block of its own in a report.
SIDE_FIGURES = ("syscalls", *MEMORY_FIGURES, "time")
PAIRS = 4  # The fewest pairs of fresh processes that have to agree before the clock decides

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
    mapped_bytes: int | None = None  # taken with mmap, so in no figure above. None in older files

    def figures(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in MEMORY_FIGURES}


def parse_size(text: str) -> int:
    """The bytes in `"24 MB"`. Units are powers of 1,024."""
    if not (found := _SIZE.fullmatch(text)):
        raise UsageError(f"{text!r} is not a size. Write one as '512 B', '64 KB' or '1.5 MB'.")
    return int(Decimal(found[1]) * 1024 ** "BKMG".index((found[2] or "B").upper()))


def duration(seconds: float) -> str:
    """Such as `12.3 us`."""
    unit = unit_for(abs(seconds))
    value = seconds / unit.seconds
    return f"{value:,.{(abs(value) < 100) + (abs(value) < 10)}f} {unit.symbol}"


@dataclass(frozen=True)
class Time:
    """Wall time without Valgrind, in seconds per run."""

    samples: tuple[float, ...]
    # Results with the same value were timed in turns. Each of their samples is the least time of
    # one fresh process, and makes a pair with the other side's.
    session: str = ""
    waiting: float = 0  # the part of a run that it spent off the CPU, as in a sleep
    first_run: "Time | None" = None  # of the very first call, where that is counted too
    cause: str | None = None  # of the difference from the base, where that is large
    is_unexplained: bool = False  # A cause was looked for, and none was found.

    def __post_init__(self) -> None:
        if not self.samples or not all(0 < each < math.inf for each in self.samples):
            raise ValueError("A time needs samples, each of more than 0 seconds")

    @property
    def median(self) -> float:
        return quartiles(self.samples)[1]

    @property
    def iqr(self) -> float:
        """The interquartile range."""
        low, _, high = quartiles(self.samples)
        return high - low

    @property
    def spread(self) -> float:
        """The interquartile range as a share of the median."""
        return self.iqr / self.median

    @property
    def amount(self) -> str:
        """The median, such as `12.3 us`."""
        return duration(self.median)

    def __str__(self) -> str:
        return f"{self.amount} (spread {self.spread:.0%})"
