"""Counts library calls as Python benchmarks, all in one worker that has imported torch."""

import operator
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from instrbench.inductor.library_worker import prepare
from instrbench.inductor.read.library import LibraryCall, Operand
from instrbench.inductor.read.values import DType
from instrbench.inductor.sending import torch_benchmark
from instrbench.measure.benchmark import Benchmark, RunOptions
from instrbench.results.stats import CallgrindStats
from instrbench.settings import Settings
from instrbench.timer import Timer

DEFAULT_TIMEOUT = 600  # seconds, for one kernel or library call


def count_library_call(
    call: LibraryCall, state: Mapping[str, Any], graph: Benchmark[Any], options: RunOptions
) -> CallgrindStats:
    """One call, after one that lets the library set itself up. `state` is torch_state's."""
    keywords = {name: _plain(value) for name, value in call.keywords}
    setup = partial(prepare, call.operator, list(map(_plain, call.args)), keywords, dict(state))
    timer = Timer(
        operator.call,
        setup,
        warmup=1,
        rerun_setup=False,
        first_run=False,
        simulate=graph.definition.simulate,
        timeout=graph.settings.timeout or DEFAULT_TIMEOUT,
    )
    benchmark = torch_benchmark(
        call.stem, timer, Settings(pass_environ=graph.settings.pass_environ)
    )
    options = replace(options, count_empty_loop=False, full_detail=True)
    return benchmark.target.count(benchmark, options)[benchmark.name]


def _plain(value: Any) -> Any:
    """Without our classes, which the worker would have to import."""
    if isinstance(value, Operand):
        return value._asdict()
    return {"dtype": value.name} if isinstance(value, DType) else value
