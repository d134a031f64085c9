"""The blocks that a Timer's `timeit` and its autorange methods time, in any language."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from instrbench.define.spec import Spec
from instrbench.errors import UsageError
from instrbench.measure.benchmark import RunOptions
from instrbench.measure.choices import from_spec
from instrbench.measure.clock import in_process
from instrbench.measure.clock.blocks import Blocks
from instrbench.measure.program.invocation import Regions, with_regions
from instrbench.measure.python.code import PythonCode

# Each block of compiled code has a process of its own. Reading the clock costs far less than this,
# but taking it for the overhead makes blocks of a millisecond or more, and so few processes.
_OVERHEAD = 100e-9


@contextmanager
def blocks_of(spec: Spec) -> Iterator[Blocks]:
    benchmark = with_regions(from_spec(spec), Regions.IGNORED)
    made = benchmark.definition
    if isinstance(benchmark.code, PythonCode):
        with in_process.open_blocks(spec, benchmark) as run:
            yield Blocks(benchmark.task, run, in_process.renews_input(spec))
        return
    made = replace(made, warmup=min(made.warmup, 1), simulate=())
    benchmark = replace(benchmark, definition=made, native=True)
    if benchmark.target.stopwatch is None:
        raise UsageError("This kind of benchmark cannot be timed. Count it.")
    stopwatch = benchmark.target.stopwatch(benchmark, RunOptions(), {})
    yield Blocks(
        benchmark.task,
        lambda number: stopwatch(number)[benchmark.name].wall,
        made.rerun_setup,
        _OVERHEAD,
    )
