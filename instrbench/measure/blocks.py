"""How many runs make a block, and how many blocks make a Measurement, by PyTorch's rules."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from instrbench.errors import UsageError
from instrbench.measure.benchmark import RunOptions, with_number
from instrbench.measure.choices import from_spec
from instrbench.measure.program.invocation import Regions, with_regions
from instrbench.measure.python import timeit
from instrbench.measure.python.launch import PythonCode
from instrbench.results.definition import TaskSpec
from instrbench.results.measurement import Measurement
from instrbench.worker.spec import Spec

Callback = Callable[[int, float], object]

_SHORTEST = 1e-9  # seconds: a block never takes none, so it can be divided by
_NEGLIGIBLE = 1e-4  # of a block's time
_LARGEST_BLOCK = 10**9
_LEAST_FOR_A_SPREAD = 4
# Each block of compiled code has a process of its own. Reading the clock costs far less than this,
# but taking it for the overhead makes blocks of a millisecond or more, and so few processes.
_OVERHEAD = 100e-9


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
        """Time `number` runs. Return their seconds, and how much of the time budget they used."""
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


@contextmanager
def blocks_of(spec: Spec) -> Iterator[Blocks]:
    benchmark = with_regions(with_number(from_spec(spec), 1), Regions.IGNORED)
    made = benchmark.definition
    if isinstance(benchmark.code, PythonCode):
        with timeit.open_blocks(spec, benchmark) as run:
            yield Blocks(benchmark.task, run, timeit.renews_input(spec))
        return
    made = replace(made, warmup=min(made.warmup, 1), simulate=())
    benchmark = replace(benchmark, definition=made, native=True)
    if benchmark.target.time is None:
        raise UsageError("This kind of benchmark cannot be timed. Count it.")
    stopwatch = benchmark.target.time(benchmark, RunOptions(), {})
    yield Blocks(
        benchmark.task,
        lambda number: stopwatch(number)[benchmark.name].wall,
        made.rerun_setup,
        _OVERHEAD,
    )
