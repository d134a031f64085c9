"""Running benchmarks without Valgrind, to see which files each of them uses."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from instrbench.errors import InstrbenchError
from instrbench.host.tracing import Footprint, Tracer
from instrbench.measure.benchmark import Benchmark, Results, RunOptions
from instrbench.measure.forkserver import pool
from instrbench.measure.run import side_by_side


def trace_all(
    benchmarks: Sequence[Benchmark[Any]], options: RunOptions, watched: Collection[str] = ()
) -> dict[str, Footprint]:
    """The footprint of each benchmark that could be traced. Counting reports why others fail.

    `watched` are the Python files whose functions to note: see worker/entered.py.
    """
    tracer, traced = Tracer(watched), set()

    def trace(benchmark: Benchmark[Any], options: RunOptions) -> Results:
        assert benchmark.target.trace is not None
        # It keeps the count's variables, by which a library may choose what to load.
        made = replace(benchmark.definition, environ=benchmark.process_environment, simulate=())
        with suppress(InstrbenchError, OSError):  # It is then counted.
            benchmark.target.trace(replace(benchmark, definition=made, native=True), options)
            traced.add(benchmark.name)
        return {}

    able = [each for each in benchmarks if each.target.trace]
    pool.close_idle()  # A server is traced from its start, or not at all.
    try:
        side_by_side(able, trace, replace(options, tracer=tracer), "tracing")
    finally:
        pool.close_idle()
    return {name: found for name, found in tracer.footprints().items() if name in traced}
