"""From graphs to an artifact: read, refuse, build, replay."""

import os
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from instrbench.define import checks
from instrbench.errors import MeasurementError, ReadError, UsageError
from instrbench.host.processes import available_cores
from instrbench.inductor.read.graphs import Graph
from instrbench.inductor.read.inputs import read_graphs
from instrbench.inductor.read.module import Kernel, Module, read_module
from instrbench.inductor.replay.results import Counted, Recorder
from instrbench.inductor.replay.run import Job, replay
from instrbench.inductor.replay.toolchain import Built, Toolchain
from instrbench.measure.environment import machine_environment
from instrbench.model.stats import CallgrindStats
from instrbench.store.artifact import Artifact
from instrbench.store.runs import now

DEFAULT_TIMEOUT = 600.0


def count_files(
    *paths: str | os.PathLike[str], jobs: int | None = None, timeout: float | None = None
) -> Artifact:
    """Count the kernels in output_code.py files, TORCH_LOGS logs and TORCH_TRACE files or folders.

    This builds and runs the C++ in them. `jobs` kernels are built at a time, and one that runs for
    `timeout` seconds fails.
    """
    if not paths:
        raise UsageError("No file was given. Name an output_code.py, a log or a trace.")
    graphs = read_graphs(map(Path, checks.strings("paths", paths)))
    return count_graphs(graphs, jobs=jobs, timeout=timeout)


def count_graphs(
    graphs: Mapping[str, Graph], *, jobs: int | None = None, timeout: float | None = None
) -> Artifact:
    """A benchmark for each kernel, and one for each graph's total."""
    workers = available_cores() if jobs is None else checks.whole_number("jobs", jobs, 1)
    seconds = checks.seconds(timeout) or DEFAULT_TIMEOUT
    modules = {name: read_module(graph.code, graph.origin) for name, graph in graphs.items()}
    _require_kernels(modules)
    toolchain = Toolchain.find()
    for name, module in modules.items():
        for kernel in module.kernels:
            toolchain.check_headers(kernel.source, f"{kernel.name} in {graphs[name].origin}")

    kernels = list(dict.fromkeys(k for module in modules.values() for k in module.kernels))
    counted = _count(kernels, toolchain, workers, seconds)
    environment = replace(machine_environment(), compiler=toolchain.compiler.name)
    recorder = Recorder(toolchain, environment)
    results: dict[str, CallgrindStats] = {}
    for name, module in modules.items():
        results |= recorder.results(name, graphs[name], module, counted)
    return Artifact(results, created=now())


def _require_kernels(modules: Mapping[str, Module]) -> None:
    if any(module.kernels for module in modules.values()):
        return
    calls = sorted(
        {re.sub(r"\(.*", "", c) for module in modules.values() for c in module.uncounted}
    )
    found = f", only calls of {', '.join(calls[:8])}" if calls else ""
    raise ReadError(
        f"Inductor generated no CPU kernel here{found}. Compile the model with its tensors on the "
        "CPU; to count library calls such as `mm`, use count_nodes or a Timer."
    )


def _count(
    kernels: list[Kernel], toolchain: Toolchain, workers: int, timeout: float
) -> dict[Kernel, Counted | str]:
    """Each kernel's counts, or its error. A kernel that several graphs share is counted once."""

    def build(source: str) -> Built | str:
        try:
            return _divides_work_by_thread(source) or toolchain.kernel(source)
        except MeasurementError as error:
            return str(error)

    sources = list(dict.fromkeys(kernel.source for kernel in kernels if kernel.error is None))
    threads = ThreadPoolExecutor(workers)
    try:
        builds = dict(zip(sources, threads.map(build, sources), strict=True))
    finally:
        threads.shutdown(cancel_futures=True)
    ready = {kernel: kernel.error or builds[kernel.source] for kernel in kernels}
    jobs = {
        kernel: [Job(built.library, call) for call in kernel.calls]
        for kernel, built in ready.items()
        if isinstance(built, Built)
    }
    distinct = dict.fromkeys(job for each in jobs.values() for job in each)
    replays = replay(list(distinct), toolchain, timeout)

    def outcome(kernel: Kernel) -> Counted | str:
        if isinstance(built := ready[kernel], str):
            return built
        calls = tuple(replays[job] for job in jobs[kernel])
        return next((call.error for call in calls if call.error), None) or Counted(built, calls)

    return {kernel: outcome(kernel) for kernel in kernels}


def _divides_work_by_thread(source: str) -> str | None:
    """Without `omp for`, the one thread of a replay would do its own share and no more."""
    for region in source.split("#pragma omp parallel")[1:]:
        shared_out = region.startswith(" for") or re.search(r"#pragma omp (for|single)\b", region)
        if "omp_get_thread_num" in region and not shared_out:
            return (
                "The kernel divides its work by thread number, so one thread would count only a "
                "share of it. Compile the model again with OMP_NUM_THREADS=1."
            )
    return None
