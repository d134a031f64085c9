"""Time: the CPU time that a benchmark's runs took natively. It is shown, and never gates."""

import math
from dataclasses import dataclass

from instrbench.model.measurement import quartiles, unit_for


@dataclass(frozen=True)
class Time:
    samples: tuple[float, ...]  # seconds per run, one for each round
    machine: str = ""  # a digest: times from two machines say nothing about a change
    # Results with the same value were timed in turns, so their samples belong together in pairs.
    session: str = ""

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
        unit = unit_for(self.median)
        value = self.median / unit.seconds
        return f"{value:,.{(value < 100) + (value < 10)}f} {unit.symbol}"

    def __str__(self) -> str:
        return f"{self.amount} (spread {self.spread:.0%})"
