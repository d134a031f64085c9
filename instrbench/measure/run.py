"""Counting many benchmarks side by side. One that fails does not stop the others."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import replace

from instrbench.errors import MeasurementError
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.counting import check_tools, count_repeatedly, median
from instrbench.measure.environment import available_cores, machine_environment
from instrbench.measure.forkserver import pool
from instrbench.model.stats import CallgrindStats
from instrbench.store.artifact import Artifact, Shard
from instrbench.store.runs import now


def count_all(
    benchmarks: Sequence[Benchmark],
    *,
    jobs: int | None = None,
    repeats: int = 1,
    shard: Shard | None = None,
    finished: Callable[[str, CallgrindStats], object] = lambda name, stats: None,
) -> Artifact:
    """Count each benchmark. After Ctrl-C or SIGTERM the artifact is partial, with what finished."""
    for benchmark in benchmarks:
        check_tools(benchmark)
    cancelled = threading.Event()
    results: dict[str, CallgrindStats] = {}
    with terminate_as_interrupt(), ThreadPoolExecutor(jobs or available_cores()) as threads:
        try:
            futures = {
                threads.submit(_count, replace(each, cancelled=cancelled), repeats): each.name
                for each in benchmarks
            }
            for future in as_completed(futures):
                results[futures[future]] = future.result()
                finished(futures[future], future.result())
        except KeyboardInterrupt:
            pass
        finally:
            cancelled.set()
            threads.shutdown(cancel_futures=True)
            pool.close_idle()
    return Artifact(
        {each.name: results[each.name] for each in benchmarks if each.name in results},
        partial=len(results) < len(benchmarks),
        shard=shard,
        created=now(),
    )


@contextmanager
def terminate_as_interrupt() -> Iterator[None]:
    """Let SIGTERM raise KeyboardInterrupt, as Ctrl-C does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _count(benchmark: Benchmark, repeats: int) -> CallgrindStats:
    try:
        results = count_repeatedly(benchmark, repeats)
    except MeasurementError as error:
        return benchmark.result(error=str(error), environment=machine_environment(benchmark.home))
    return median(results)
