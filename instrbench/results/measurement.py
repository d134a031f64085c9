"""Measurement: what a Timer's clock gives, with PyTorch's interface."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from instrbench.errors import UsageError
from instrbench.results.definition import TaskSpec

_TASK_FIELDS = frozenset(field.name for field in fields(TaskSpec))
# The spread, as the interquartile range over the median, at which each warning begins.
_UNSTEADY, _VERY_UNSTEADY = 0.1, 0.25
_Z_90_PERCENT = 1.645
_FINEST_INTERVAL = 25e-9  # No clock is trusted beyond this.
_MOST_FIGURES = 4


class Unit(NamedTuple):
    symbol: str
    name: str
    seconds: float


_UNITS = (
    Unit("s", "seconds", 1),
    Unit("ms", "milliseconds", 1e-3),
    Unit("us", "microseconds", 1e-6),
    Unit("ns", "nanoseconds", 1e-9),
)


def unit_for(seconds: float) -> Unit:
    """The largest unit of time in which `seconds` is 1 or more."""
    return next((unit for unit in _UNITS if seconds >= unit.seconds), _UNITS[-1])


def quartiles(values: Sequence[float]) -> tuple[float, float, float]:
    """The first quartile, the median and the third quartile, interpolated."""
    if len(values) == 1:
        return values[0], values[0], values[0]
    low, median, high = statistics.quantiles(values, method="inclusive")
    return low, median, high


@dataclass(repr=False)
class Measurement:
    """The seconds that blocks of `number_per_run` runs took. It has its TaskSpec's fields too."""

    number_per_run: int
    raw_times: list[float]
    task_spec: TaskSpec
    metadata: dict[Any, Any] | None = None  # the user's own

    def __getattr__(self, name: str) -> Any:
        return (
            getattr(self.task_spec, name) if name in _TASK_FIELDS else self.__getattribute__(name)
        )

    @property
    def times(self) -> list[float]:
        """Seconds per run, for each block."""
        return [seconds / self.number_per_run for seconds in self.raw_times]

    @property
    def _sorted_times(self) -> list[float]:
        if not self.raw_times:
            raise UsageError("This Measurement has no times. Give `raw_times` at least one.")
        return sorted(self.times)

    @property
    def median(self) -> float:
        return quartiles(self._sorted_times)[1]

    @property
    def mean(self) -> float:
        return statistics.fmean(self._sorted_times)

    @property
    def iqr(self) -> float:
        """The interquartile range."""
        low, _, high = quartiles(self._sorted_times)
        return high - low

    @property
    def spread(self) -> float:
        """The interquartile range as a share of the median."""
        low, median, high = quartiles(self._sorted_times)
        return (high - low) / median if median else math.inf

    @property
    def significant_figures(self) -> int:
        """A rough guess, from 1 to 4, at how many of the median's digits would repeat."""
        times = self._sorted_times
        quarter = len(times) // 4
        middle = times[quarter : len(times) - quarter]
        interval = _Z_90_PERCENT * statistics.pstdev(middle) / math.sqrt(len(middle))
        precision = self.median / max(interval, _FINEST_INTERVAL)
        return min(int(math.log10(max(precision, 10))), _MOST_FIGURES)

    def meets_confidence(self, threshold: float = _UNSTEADY) -> bool:
        return self.spread < threshold

    @property
    def has_warnings(self) -> bool:
        return not self.meets_confidence()

    @property
    def title(self) -> str:
        return self.task_spec.title

    @property
    def as_row_name(self) -> str:
        return self.task_spec.sub_label or self.task_spec.stmt or "[Unknown]"

    @staticmethod
    def merge(measurements: Iterable[Measurement]) -> list[Measurement]:
        """One Measurement for each task, with all its times per run and no metadata."""
        times: dict[TaskSpec, list[float]] = {}
        for each in measurements:
            times.setdefault(each.task_spec, []).extend(each.times)
        return [Measurement(1, per_run, task) for task, per_run in times.items()]

    def __repr__(self) -> str:
        lines = [object.__repr__(self), self.task_spec.summarize()]
        return "\n".join(lines + self._figures() + self._warning() if self.raw_times else lines)

    def _figures(self) -> list[str]:
        unit, blocks = unit_for(self.median), len(self.raw_times)
        low, median, high = (each / unit.seconds for each in quartiles(self._sorted_times))
        number = self.task_spec.num_threads
        runs, threads = f"{self.number_per_run} runs", f"{number} thread{'s' * (number > 1)}"
        if blocks == 1:
            return [f"  {median:.2f} {unit.symbol}", f"  1 measurement, {runs} , {threads}"]
        lines = [f"  Median: {median:.2f} {unit.symbol}"]
        if blocks >= 4:
            lines.append(f"  IQR:    {high - low:.2f} {unit.symbol} ({low:.2f} to {high:.2f})")
        return [*lines, f"  {blocks} measurements, {runs} per measurement, {threads}"]

    def _warning(self) -> list[str]:
        if not self.has_warnings:
            return []
        return [
            f"  WARNING: Interquartile range is {self.spread:.1%} of the median measurement.",
            "           This could indicate system fluctuation."
            if self.meets_confidence(_VERY_UNSTEADY)
            else "           This suggests significant environmental influence.",
        ]
