"""count_files, and graphs as benchmarks: each gives a total, and a result for each kernel."""

import hashlib
import itertools
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from instrbench.errors import MeasurementError, ReadError, UsageError
from instrbench.host.messages import some
from instrbench.host.processes import available_cores
from instrbench.inductor.read import read_graphs
from instrbench.inductor.read.graphs import Graph
from instrbench.inductor.read.module import Kernel, Module, read_module, tally
from instrbench.inductor.read.values import LibraryCall
from instrbench.inductor.replay import Replays
from instrbench.inductor.sending import require_torch
from instrbench.inductor.toolchain import Toolchain
from instrbench.measure.benchmark import Benchmark, Results, RunOptions, Target, make_result
from instrbench.measure.python.launch import check_extension
from instrbench.measure.run import count_all
from instrbench.results.artifact import Artifact
from instrbench.results.costs import CallCost, Costs, FunctionCost
from instrbench.results.definition import METHOD, Definition, Part, TaskSpec
from instrbench.results.stats import CallgrindStats
from instrbench.results.warnings import Coded
from instrbench.settings import Settings
from instrbench.worker import checks

_DEFAULT_TIMEOUT = 600  # seconds, for one kernel or library call

Calls = list[tuple[CallgrindStats, int]]
"""Counted calls, each with how often it is made."""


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


@dataclass(frozen=True)
class GraphCode:
    graph: Graph
    module: Module
    replays: Replays
    repeats: Iterator[int] = field(default_factory=itertools.count)


@contextmanager
def graph_benchmarks(
    graphs: Mapping[str, Graph],
    settings: Settings,
    library_calls: bool = False,
    torch_state: Mapping[str, Any] | None = None,
) -> Iterator[list[Benchmark[GraphCode]]]:
    """Make a benchmark of each graph. They can be counted until the block ends."""
    modules = {name: read_module(g.code, g.origin, library_calls) for name, g in graphs.items()}
    if not any(module.kernels or module.library_calls for module in modules.values()):
        calls = {call.partition("(")[0] for each in modules.values() for call in each.other_calls}
        found = f", only calls of {some(sorted(calls), 8)}" if calls else ""
        raise ReadError(
            f"Inductor generated no CPU kernel here{found}. Compile the model with its tensors on "
            "the CPU. --library-calls counts calls such as `mm`; for others, use count_nodes or a "
            "Timer."
        )
    toolchain = Toolchain.find()
    for name, module in modules.items():
        for kernel in module.kernels:
            toolchain.check_headers(kernel.source, f"{kernel.name} in {graphs[name].origin}")
        if module.library_calls:
            require_torch("Counting library calls")
            check_extension()
    settings = replace(settings, timeout=settings.timeout or _DEFAULT_TIMEOUT)
    here, flags, task = Path.cwd(), toolchain.flags, TaskSpec("one call of the graph", "")
    definition = Definition("inductor", 1, flags=flags, simulate=settings.simulate, method=METHOD)
    with ThreadPoolExecutor(settings.jobs or available_cores()) as threads:
        replays = Replays(toolchain, torch_state or {}, threads)
        codes = {name: GraphCode(graphs[name], modules[name], replays) for name in graphs}
        yield [
            Benchmark(name, _GRAPH, code, here, here, task, definition, settings)
            for name, code in codes.items()
        ]


_GRAPH: Target[GraphCode] = Target(
    lambda graph, options: _count_graph(graph, options, next(graph.code.repeats))[0]
)


def _start(
    graph: Benchmark[GraphCode], options: RunOptions, repeat: int
) -> dict[str, tuple[Kernel | LibraryCall, Future[list[CallgrindStats]]]]:
    """Start counting each of a graph's parts, unless that has been done."""
    parts, replays = graph.code.module.parts.items(), graph.code.replays
    return {name: (part, replays.start(part, graph, options, repeat)) for name, part in parts}


def _count_graph(
    graph: Benchmark[GraphCode], options: RunOptions, repeat: int
) -> tuple[Results, Calls]:
    """Return a graph's results, and its calls. A part that fails leaves the graph no total."""
    code, results = graph.code, {}
    all_calls: Calls = []
    for name, (part, counting) in _start(graph, options, repeat).items():
        task, fields = _describe(graph, part)
        try:
            counted = counting.result()
        except MeasurementError as error:
            results[name] = _result(replace(graph, task=task), options, error=str(error), **fields)
            continue
        times = 1 if isinstance(part, Kernel) else code.module.library_calls.count(part)
        calls = [(stats, times) for stats in counted]
        if isinstance(part, Kernel):
            fields["generated"] = {f"{part.stem}.cpp": part.source}
        fields["warnings"] = _part_warnings(code, part, counted)
        results[name] = _result(replace(graph, task=task), options, calls, is_part=True, **fields)
        all_calls += calls

    fields = {"facts": dict(code.graph.facts), "uncounted": code.module.uncounted}
    if failed := ", ".join(name for name, stats in results.items() if stats.error):
        fields["error"] = f"The graph has no total, because {failed} could not be counted."
    else:
        fields["warnings"] = [Coded("kernel-replay", text) for text in _graph_warnings(code)]
    results = {f"{graph.name}/{name}": stats for name, stats in results.items()}
    return results | {graph.name: _result(graph, options, all_calls, **fields)}, all_calls


def model_benchmark(
    name: str,
    graphs: Sequence[Benchmark[GraphCode]],
    runs: Mapping[str, Mapping[Module, int]],
    eager: Mapping[str, int],
    facts: Mapping[str, Any],
) -> Benchmark[GraphCode]:
    """Make one benchmark of a model's graphs, whose total holds each as often as it ran.

    Graph breaks move work from graph to graph, but leave that total comparable. `runs` says how
    often each graph ran, with a Module for each of its dynamic sizes. `eager` are the operators
    that ran outside any graph.
    """

    def count(model: Benchmark[GraphCode], options: RunOptions) -> Results:
        repeat = next(model.code.repeats)
        sized = [
            (replace(graph, code=replace(graph.code, module=module)), times)
            for graph in graphs
            for module, times in runs[graph.name].items()
        ]
        for graph in (*graphs, *(graph for graph, _ in sized)):
            _start(graph, options, repeat)

        results: Results = {}
        for graph in graphs:
            results |= _count_graph(graph, options, repeat)[0]
            ran = sum(runs[graph.name].values()) if graph.code.graph.code else None
            own = {**results[graph.name].facts, "calls_per_model": ran}
            results[graph.name] = replace(results[graph.name], part=Part(name), facts=own)

        all_calls: Calls = []
        uncounted, totals = Counter(eager), []
        for graph, times in sized:
            counted, calls = _count_graph(graph, options, repeat)
            totals.append((graph.name, counted[graph.name]))
            all_calls += [(stats, n * times) for stats, n in calls]
            uncounted.update(graph.code.module.other_calls * times)
        fields: dict[str, Any] = {"facts": facts, "uncounted": tally(uncounted)}
        if failed := some({graph: None for graph, total in totals if total.error}):
            fields["error"] = f"The model has no total, because {failed} could not be counted."
        else:
            fields["warnings"] = [warning for _, total in totals for warning in total.warnings]
        return results | {name: _result(model, options, all_calls, **fields)}

    task = TaskSpec("one call of the model", "")
    return replace(graphs[0], name=name, target=Target(count), task=task)


def _result(
    benchmark: Benchmark[GraphCode],
    options: RunOptions,
    calls: Sequence[tuple[CallgrindStats, int]] = (),
    is_part: bool = False,
    **fields: Any,
) -> CallgrindStats:
    """Make the result for the sum of `calls`, or for the first of them if it `is_part`."""
    plain = benchmark.code.replays.toolchain.environment
    if "error" in fields:
        return benchmark.result(environment=plain, **fields)
    # A library call's environment adds Python to a kernel's, which may add torch to the plain one.
    environments = (stats.environment for stats, _ in calls if stats.environment)
    environment = max(environments, key=lambda e: (bool(e.python), bool(e.packages)), default=plain)
    fields["roots"] = [Path(root) for stats, _ in calls for root in stats.roots]
    if is_part:
        first = calls[0][0]
        costs, repeated = first.costs, first.repeated
        fields["profile"] = os.fsencode(first.stmt_callgrind_out or "")
    else:
        costs = Costs.sum(_multiplied(stats.costs, times) for stats, times in calls)
        repeated = sum((stats.repeated or 0) * times for stats, times in calls)
    return make_result(benchmark, options, costs, environment, repeated=repeated or None, **fields)


def _multiplied(costs: Costs, times: int) -> Costs:
    """Multiply costs, and drop their lines: a total leaves those to its parts."""

    def scaled(vector: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(times * count for count in vector)

    functions = {
        name: FunctionCost(scaled(cost.self), scaled(cost.inclusive), times * cost.calls)
        for name, cost in costs.functions.items()
    }
    calls = {pair: CallCost(*scaled(call)) for pair, call in costs.calls.items()}
    return Costs(costs.events, functions, calls)


def _describe(
    graph: Benchmark[GraphCode], part: Kernel | LibraryCall
) -> tuple[TaskSpec, dict[str, Any]]:
    """Return a part's task and fields. None holds its suffix, so a shifted suffix is no change."""
    facts: dict[str, Any] = {"kernel": part.stem, "shapes": part.shapes or None}
    if isinstance(part, Kernel):
        task, identity = "one call of the kernel", part.source
        facts["calls_per_graph"] = len(part.calls) or None
    else:
        task, identity = "one library call", repr(part)
        times = graph.code.module.library_calls.count(part)
        facts |= {"operator": part.operator, "calls_per_graph": times, "strides": part.strides}
    digest = hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:16]
    keys = digest, f"{part.stem}({part.shapes})", part.stem
    return TaskSpec(task, ""), {"facts": facts, "part": Part(graph.name, keys)}


def _graph_warnings(code: GraphCode) -> Iterator[str]:
    if not code.graph.code:
        yield "This compile gave no Inductor code, so none of its work is counted."
    if code.graph.may_repeat:
        yield (
            "A trace or log does not record how often a graph runs. This graph is counted once, "
            "though after a graph break it may run many times. `count_kernels` counts every run."
        )
    if code.module.has_control_flow:
        yield (
            "Which kernels run, and how often, depends on the data. The total holds each "
            "branch and each loop's body once."
        )


def _part_warnings(
    code: GraphCode, part: Kernel | LibraryCall, calls: list[CallgrindStats]
) -> list[str]:
    texts, totals = [], [call.costs.total for call in calls]
    source = part.source if isinstance(part, Kernel) else ""
    if len(set(totals)) > 1:
        texts.append(
            f"The kernel's {len(totals)} calls count from {min(totals):,} to {max(totals):,}. This "
            "is the first; the graph's total holds each."
        )
    if "#pragma omp parallel" in source:
        texts.append(
            "The kernel was generated for several threads and is counted on one. Code for one "
            "thread differs: compile with OMP_NUM_THREADS=1 to count the same on any machine."
        )
    toolchain = code.replays.toolchain
    uses_torch = any(call.environment and call.environment.packages for call in calls)
    if uses_torch and toolchain.is_of_another_torch(source, code.graph.torch_version):
        texts.append(
            f"Another version of torch generated this code. It is counted with torch "
            f"{toolchain.torch_version}, so it may count differently than it did there."
        )
    own = [Coded("kernel-replay", text) for text in texts]
    return own + [warning for call in calls for warning in call.warnings]
