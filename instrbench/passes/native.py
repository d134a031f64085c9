"""From a benchmark that was counted to the one that makes the same runs without Valgrind."""

from dataclasses import replace
from typing import Any

from instrbench.measure.benchmark import Benchmark, Results

_LONG_RUN = 50_000_000  # instructions: as in counting, such a run has warmed itself up


def as_native(benchmark: Benchmark[Any], counted: Results) -> Benchmark[Any]:
    if not benchmark.members:  # A test may have chosen its own number.
        number = next(iter(counted.values())).number_per_run
        benchmark = replace(benchmark, number=number or benchmark.number)
    made = replace(benchmark.definition, simulate=())
    is_long = all(s.costs.total > _LONG_RUN * (s.number_per_run or 1) for s in counted.values())
    if is_long and not benchmark.exact_warmup:
        made = replace(made, warmup=min(made.warmup, 2))
    return replace(benchmark, definition=made, native=True, first_run=False)
