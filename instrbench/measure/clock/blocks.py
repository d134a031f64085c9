"""How many runs make a block, and how many blocks make a Measurement, by PyTorch's rules."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

from instrbench.model.definition import TaskSpec
from instrbench.model.measurement import Measurement

Callback = Callable[[int, float], object]

_SHORTEST = 1e-9  # seconds: a block never takes none, so it can be divided by
_NEGLIGIBLE = 1e-4  # of a block's time
_LARGEST_BLOCK = 10**9
_LEAST_FOR_A_SPREAD = 4


@dataclass(frozen=True)
class Blocks:
    task: TaskSpec
    run: Callable[[int], float]  # runs the set-up, and gives the seconds of this many runs
    # With a set-up before every run, a quick statement could take hours to fill `min_run_time`. So
    # then the set-ups count towards it, though not towards the result.
    repeats_setup: bool = False
    overhead: float | None = None  # the seconds that timing a block adds, if they are known

    def timeit(self, number: int) -> Measurement:
        self._time(max(number // 100, 2))
        return Measurement(number, [self._time(number)[0]], self.task)

    def blocked_autorange(self, callback: Callback | None, min_run_time: float) -> Measurement:
        result = Measurement(self._size(min_run_time), [], self.task)
        total = self._add(result, callback)
        while total < min_run_time:
            total += self._add(result, callback)
        return result

    def adaptive_autorange(
        self, threshold: float, min_run_time: float, max_run_time: float, callback: Callback | None
    ) -> Measurement:
        result = Measurement(self._size(0.05), [], self.task)
        total = 0.0
        while not max_run_time or total <= max_run_time:
            total += self._add(result, callback)
            is_enough = total >= min_run_time and len(result.raw_times) >= _LEAST_FOR_A_SPREAD
            if is_enough and result.meets_confidence(threshold):
                break
        return result

    def _time(self, number: int) -> tuple[float, float]:
        """A block's seconds, and how many of the seconds allowed it has used."""
        started = time.monotonic()
        seconds = max(self.run(number), _SHORTEST)
        return seconds, time.monotonic() - started if self.repeats_setup else seconds

    def _add(self, result: Measurement, callback: Callback | None) -> float:
        seconds, used = self._time(result.number_per_run)
        result.raw_times.append(seconds)
        if callback:
            callback(result.number_per_run, seconds)
        return used

    def _size(self, run_time: float) -> int:
        """The first power of ten of runs that hides the clock's cost. This warms up, too."""
        overhead = self.overhead or statistics.median(self._time(0)[0] for _ in range(5))
        enough = max(overhead / _NEGLIGIBLE, run_time / 1000)
        number = 1
        while number < _LARGEST_BLOCK:
            used = self._time(number)[1]
            if used >= enough or used > run_time:
                break
            number *= 10
        return number
