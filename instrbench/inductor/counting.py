"""Turns graphs into benchmarks for the run loop. Each gives its total, and a result per kernel."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from instrbench.errors import ReadError, UsageError
from instrbench.host.words import some
from instrbench.inductor.read.graphs import Graph
from instrbench.inductor.read.inputs import read_graphs
from instrbench.inductor.read.module import Module, read_module
from instrbench.inductor.replay.graph import TARGET, GraphCode
from instrbench.inductor.replay.run import Replayer
from instrbench.inductor.replay.toolchain import Toolchain
from instrbench.measure.benchmark import Benchmark, RunOptions
from instrbench.measure.run import count_all
from instrbench.results.artifact import Artifact
from instrbench.results.definition import METHOD, Definition, TaskSpec
from instrbench.settings import Settings
from instrbench.worker import checks

_TASK = TaskSpec("one call of the graph", "")


def count_files(
    *paths: str | os.PathLike[str],
    jobs: int | None = None,
    timeout: float | None = None,
    repeats: int = 1,
    library_calls: bool = False,
) -> Artifact:
    """Count the kernels in output_code.py files, TORCH_LOGS logs and TORCH_TRACE files or folders.

    This builds and runs the C++ in them. `jobs` kernels are built at a time, and one that runs for
    `timeout` seconds fails. Each result is the median of `repeats` counts.
    `library_calls` also counts matrix products, convolutions and attention.
    """
    if not paths:
        raise UsageError("No file was given. Name an output_code.py, a log or a trace.")
    graphs = read_graphs(map(Path, checks.strings("paths", paths)))
    settings, options = run_choices(jobs, timeout, repeats)
    with graph_benchmarks(graphs, settings, library_calls) as benchmarks:
        return count_all(benchmarks, options)


def run_choices(
    jobs: int | None, timeout: float | None, repeats: int
) -> tuple[Settings, RunOptions]:
    """Check the keywords that stand for the command's flags."""
    jobs = None if jobs is None else checks.whole_number("jobs", jobs, 1)
    settings = Settings(jobs=jobs, timeout=checks.seconds(timeout))
    return settings, RunOptions(jobs, checks.whole_number("repeats", repeats, 1))


@contextmanager
def graph_benchmarks(
    graphs: Mapping[str, Graph],
    settings: Settings,
    library_calls: bool = False,
    torch_state: Mapping[str, object] | None = None,
) -> Iterator[list[Benchmark[GraphCode]]]:
    """A benchmark for each graph. They share builds and processes until the block ends."""
    modules = {name: read_module(g.code, g.origin, library_calls) for name, g in graphs.items()}
    _require_kernels(modules)
    toolchain = Toolchain.find()
    here, flags = Path.cwd(), toolchain.flags
    definition = Definition("inductor", 1, flags=flags, simulate=settings.simulate, method=METHOD)
    with closing(Replayer(toolchain, settings.jobs, torch_state or {})) as replayer:
        codes = {name: GraphCode(graphs[name], modules[name], replayer) for name in graphs}
        yield [
            Benchmark(name, TARGET, code, here, here, _TASK, definition, settings)
            for name, code in codes.items()
        ]


def _require_kernels(modules: Mapping[str, Module]) -> None:
    if any(module.kernels or module.library_calls for module in modules.values()):
        return
    calls = {call.partition("(")[0] for module in modules.values() for call in module.uncounted}
    found = f", only calls of {some(sorted(calls), 8)}" if calls else ""
    raise ReadError(
        f"Inductor generated no CPU kernel here{found}. Compile the model with its tensors on the "
        "CPU. --library-calls counts calls such as `mm`; for others, use count_nodes or a Timer."
    )
