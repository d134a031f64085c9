"""The run loop's target for one graph: replay its kernels, and give their results and the total."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from instrbench.errors import MeasurementError
from instrbench.inductor.read.graphs import Graph
from instrbench.inductor.read.module import Kernel, Module
from instrbench.inductor.replay.run import Replayed, Replayer
from instrbench.inductor.replay.toolchain import SOURCE_FILE, Toolchain
from instrbench.measure.benchmark import Benchmark, Results, RunOptions, Target
from instrbench.measure.environment import machine_environment
from instrbench.measure.results import make_result, without_callers
from instrbench.model.costs import Costs
from instrbench.model.definition import Part, TaskSpec
from instrbench.model.stats import CallgrindStats
from instrbench.model.symbols import Symbol

# /cache/builds/0123456789abcdef0123456789abcdef.so
_KERNEL_LIBRARY = re.compile(r".*/[0-9a-f]{32}\.so")
_KERNEL_TASK = TaskSpec("one call of the kernel", "")


@dataclass(frozen=True)
class GraphCode:
    graph: Graph
    module: Module
    replayer: Replayer


def check(benchmark: Benchmark[GraphCode]) -> None:
    code = benchmark.code
    for kernel in code.module.kernels:
        what = f"{kernel.name} in {code.graph.origin}"
        code.replayer.toolchain.check_headers(kernel.source, what)


def count(benchmark: Benchmark[GraphCode], options: RunOptions) -> Results:
    """A kernel that fails costs the others nothing, but leaves the graph without a total."""
    graph, module, replayer = benchmark.code.graph, benchmark.code.module, benchmark.code.replayer
    builds = {k: replayer.start_build(k.source, options) for k in module.kernels if not k.error}
    one_kernel = replace(benchmark, task=_KERNEL_TASK)
    results: Results = {}
    counted: dict[Kernel, list[Replayed]] = {}
    for kernel in module.kernels:
        name, fields = f"{benchmark.name}/{kernel.name}", _describe(benchmark.name, kernel)
        try:
            if kernel.error:
                raise MeasurementError(kernel.error)
            calls = replayer.replay(builds[kernel].result(), kernel.calls, benchmark, options)
        except MeasurementError as error:
            results[name] = _result(one_kernel, options, [], error=str(error), **fields)
            continue
        calls = counted[kernel] = [replace(c, costs=_renamed(kernel, c.costs)) for c in calls]
        fields["warnings"] = _kernel_warnings(graph, kernel, calls, replayer.toolchain)
        fields |= {"generated": {f"{kernel.stem}.cpp": kernel.source}, "profile": calls[0].profile}
        results[name] = _result(one_kernel, options, calls, calls[0].costs, **fields)

    fields = {"facts": dict(graph.facts), "uncounted": module.uncounted}
    if failed := [kernel.name for kernel in module.kernels if kernel not in counted]:
        why = f"The graph has no total, because {', '.join(failed)} could not be counted."
        return {benchmark.name: _result(benchmark, options, [], error=why, **fields), **results}
    calls = [call for each in counted.values() for call in each]
    total = Costs.sum(replace(call.costs, lines={}) for call in calls)
    fields["warnings"] = _graph_warnings(graph, module)
    return {benchmark.name: _result(benchmark, options, calls, total, **fields), **results}


TARGET = Target(count, check)


def _result(
    benchmark: Benchmark[GraphCode],
    options: RunOptions,
    calls: list[Replayed],
    costs: Costs | None = None,
    **fields: Any,
) -> CallgrindStats:
    """Without `costs` it is a failure. It records torch's version if one of `calls` used torch."""
    toolchain = benchmark.code.replayer.toolchain
    environment = replace(machine_environment(), compiler=toolchain.compiler.name)
    if costs is None:
        return benchmark.result(environment=environment, **fields)
    if (torch := toolchain.torch) and any(call.used_torch for call in calls):
        environment = replace(environment, packages={"torch": torch.version})
        fields["roots"] = torch.include, torch.folder.parent
    return make_result(benchmark, options, costs, environment, **fields)


def _describe(graph: str, kernel: Kernel) -> dict[str, Any]:
    """Nothing here holds the kernel's suffix, so that a shifted suffix is no change."""
    shapes = "; ".join(dict.fromkeys(call.shapes for call in kernel.calls))
    source_hash = hashlib.sha256(kernel.source.encode(errors="replace")).hexdigest()[:16]
    calls = len(kernel.calls) or None
    return {
        "part": Part(graph, (source_hash, f"{kernel.stem}({shapes})", kernel.stem)),
        "facts": {"kernel": kernel.stem, "shapes": shapes or None, "calls_per_graph": calls},
    }


def _renamed(kernel: Kernel, costs: Costs) -> Costs:
    """Every kernel is built as `kernel` in kernel.cpp. This gives both the kernel's own name."""
    own_file = f"{kernel.stem}.cpp"

    def file(path: str) -> str:
        return own_file if path.rpartition("/")[2] == SOURCE_FILE else path

    def symbol(old: Symbol) -> Symbol:
        if not _KERNEL_LIBRARY.fullmatch(old.object):
            return old
        # kernel      kernel._omp_fn.0
        function, own = re.subn(r"^kernel\b", kernel.stem, old.function)
        return Symbol(own_file if own else file(old.file), function)

    return without_callers(costs).renamed(symbol, file)


def _graph_warnings(graph: Graph, module: Module) -> Iterator[str]:
    if not graph.code:
        yield "This compile gave no Inductor code, so none of its work is counted."
    if module.has_control_flow:
        yield (
            "Which kernels run, and how often, depends on the data. The total holds each "
            "branch and each loop's body once."
        )


def _kernel_warnings(
    graph: Graph, kernel: Kernel, calls: list[Replayed], toolchain: Toolchain
) -> Iterator[str]:
    totals = [call.costs.total for call in calls]
    if len(set(totals)) > 1:
        yield (
            f"Its {len(totals)} calls count from {min(totals):,} to {max(totals):,}. This is "
            "the first; the graph's total holds each."
        )
    if "#pragma omp parallel" in kernel.source:
        yield (
            "It was generated for several threads and is counted on one. Code for one thread "
            "differs from it: compile with OMP_NUM_THREADS=1 to count the same on any machine."
        )
    if any(call.integers for call in calls):
        yield "It fails on integers of 0, as a division does, so they were ones and not zeros."
    torch = toolchain.torch
    used_torch = any(call.used_torch for call in calls)
    if torch and used_torch and torch.differs_from(graph.torch_version, kernel.source):
        yield (
            f"Another version of torch generated it, and it is built against torch "
            f"{torch.version}, so it may count differently than it did there."
        )
