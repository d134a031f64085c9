"""The run loop's target for one graph: a result for each kernel and library call, and the total."""

import hashlib
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from instrbench.errors import MeasurementError
from instrbench.inductor.read.graphs import Graph
from instrbench.inductor.read.library import LibraryCall
from instrbench.inductor.read.module import Kernel, Module
from instrbench.inductor.replay.run import Replayed, Replayer
from instrbench.inductor.replay.toolchain import SOURCE_FILE, Built, Toolchain
from instrbench.inductor.sending import require_torch
from instrbench.measure.benchmark import Benchmark, Results, RunOptions, Target, make_result
from instrbench.measure.detail import without_callers
from instrbench.measure.python.launch import check_extension
from instrbench.measure.valgrind import machine_environment
from instrbench.results.costs import Costs
from instrbench.results.definition import Part, TaskSpec
from instrbench.results.stats import CallgrindStats
from instrbench.results.symbols import Symbol
from instrbench.results.warnings import Coded

# /cache/builds/0123456789abcdef0123456789abcdef.so
_KERNEL_LIBRARY = re.compile(r".*/[0-9a-f]{32}\.so")
_KERNEL_TASK = TaskSpec("one call of the kernel", "")
_LIBRARY_TASK = TaskSpec("one library call", "")


@dataclass(frozen=True)
class GraphCode:
    graph: Graph
    module: Module
    replayer: Replayer
    repeats: Iterator[int] = field(default_factory=itertools.count)


def check(benchmark: Benchmark[GraphCode]) -> None:
    code = benchmark.code
    for kernel in code.module.kernels:
        what = f"{kernel.name} in {code.graph.origin}"
        code.replayer.toolchain.check_headers(kernel.source, what)
    if code.module.library_calls:
        require_torch("Counting library calls")
        check_extension()


def count(benchmark: Benchmark[GraphCode], options: RunOptions) -> Results:
    return GraphCount(benchmark, options, next(benchmark.code.repeats)).finish().results


TARGET = Target(count, check)


class GraphCount:
    """One count of a graph. Making it starts the slow work, and `finish` waits for that.

    A kernel or call that fails costs the others nothing, but leaves the graph without a total.
    """

    def __init__(self, benchmark: Benchmark[GraphCode], options: RunOptions, repeat: int) -> None:
        self._benchmark, self._options, self._code = benchmark, options, benchmark.code
        module, replayer = self._code.module, self._code.replayer
        self._builds: dict[Kernel, Future[Built]] = {
            k: replayer.start_build(k.source, options) for k in module.kernels if not k.error
        }
        self._library_calls = {
            call: replayer.start_library_call(call, repeat, benchmark, options)
            for call in module.library_calls
        }
        self.results: Results = {}
        self.calls: list[Replayed] = []  # all that one call of the graph makes
        self.total: Costs | None = None

    def finish(self) -> "GraphCount":
        name, module = self._benchmark.name, self._code.module
        for kernel in module.kernels:
            self.results[f"{name}/{kernel.name}"] = self._kernel(kernel)
        for number, (call, times) in enumerate(Counter(module.library_calls).items()):
            self.results[f"{name}/{call.stem}_{number}"] = self._library_call(call, times)

        fields: dict[str, Any] = {
            "facts": dict(self._code.graph.facts),
            "uncounted": module.uncounted,
        }
        if failed := [n.removeprefix(f"{name}/") for n, s in self.results.items() if s.error]:
            why = f"The graph has no total, because {', '.join(failed)} could not be counted."
            fields["error"] = why
        else:
            self.total = sum_costs([call.costs for call in self.calls])
            fields["warnings"] = [
                Coded("kernel-replay", w) for w in _graph_warnings(self._code.graph, module)
            ]
        self.results[name] = self._result(self._benchmark.task, self.calls, self.total, **fields)
        return self

    def _kernel(self, kernel: Kernel) -> CallgrindStats:
        fields = _describe(self._benchmark.name, kernel)
        if kernel.error:
            return self._result(_KERNEL_TASK, error=kernel.error, **fields)
        try:
            built = self._builds[kernel].result()
            calls = self._code.replayer.replay(built, kernel.calls, self._benchmark, self._options)
        except MeasurementError as error:
            return self._result(_KERNEL_TASK, error=str(error), **fields)
        calls = [replace(call, costs=_renamed(kernel, call.costs)) for call in calls]
        self.calls += calls
        fields["warnings"] = [
            *(Coded("kernel-replay", w) for w in _kernel_warnings(kernel, calls)),
            *self._other_torch(calls, kernel.source),
        ]
        fields |= {"generated": {f"{kernel.stem}.cpp": kernel.source}, "profile": calls[0].profile}
        return self._result(_KERNEL_TASK, calls, calls[0].costs, **fields)

    def _library_call(self, call: LibraryCall, times: int) -> CallgrindStats:
        whole_call = hashlib.sha256(repr(call).encode()).hexdigest()[:16]
        facts = {"kernel": call.stem, "operator": call.operator, "calls_per_graph": times}
        fields: dict[str, Any] = {
            "part": Part(
                self._benchmark.name, (whole_call, f"{call.stem}({call.shapes})", call.stem)
            ),
            "facts": facts | {"shapes": call.shapes, "strides": call.strides},
        }
        try:
            stats = self._library_calls[call].result()
        except MeasurementError as error:
            return self._result(_LIBRARY_TASK, error=str(error), **fields)
        profile = os.fsencode(stats.stmt_callgrind_out or "")
        counted = Replayed(stats.costs, profile, in_python=stats)
        self.calls += [counted] * times
        fields |= {"warnings": [*stats.warnings, *self._other_torch([counted])], "profile": profile}
        return self._result(_LIBRARY_TASK, [counted], stats.costs, **fields)

    def _other_torch(self, calls: list[Replayed], source: str = "") -> Iterator[str]:
        torch, version = self._code.replayer.toolchain.torch, self._code.graph.torch_version
        if torch and any(call.used_torch for call in calls) and torch.differs_from(version, source):
            yield Coded(
                "kernel-replay",
                f"Another version of torch generated it, and it is built against torch "
                f"{torch.version}, so it may count differently than it did there.",
            )

    def _result(
        self,
        task: TaskSpec,
        calls: Sequence[Replayed] = (),
        costs: Costs | None = None,
        **fields: Any,
    ) -> CallgrindStats:
        benchmark, toolchain = replace(self._benchmark, task=task), self._code.replayer.toolchain
        return result_of(benchmark, self._options, toolchain, calls, costs, **fields)


def result_of(
    benchmark: Benchmark[Any],
    options: RunOptions,
    toolchain: Toolchain,
    calls: Sequence[Replayed],
    costs: Costs | None,
    **fields: Any,
) -> CallgrindStats:
    """Without `costs` it is a failure. Its environment holds what any of `calls` ran on."""
    environment = replace(machine_environment(), compiler=toolchain.compiler.name)
    if costs is None:
        return benchmark.result(environment=environment, **fields)
    roots: list[Path] = []
    if python := next((call.in_python for call in calls if call.in_python), None):
        environment = replace(python.environment or environment, compiler=environment.compiler)
        roots += map(Path, python.roots)
    if (torch := toolchain.torch) and any(call.used_torch for call in calls):
        environment = replace(environment, packages={"torch": torch.version})
        roots[:0] = torch.include, torch.folder.parent
    return make_result(benchmark, options, costs, environment, roots=roots, **fields)


def sum_costs(summands: Sequence[Costs]) -> Costs:
    """A total keeps no lines: they are in its parts."""
    return Costs.sum(replace(costs, lines={}) for costs in summands)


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
    if graph.may_repeat:
        yield (
            "A trace or log does not record how often a graph runs. This one counts once, though "
            "behind a graph break it may run many times. `count_kernels` knows, and gives a total."
        )
    if module.has_control_flow:
        yield (
            "Which kernels run, and how often, depends on the data. The total holds each "
            "branch and each loop's body once."
        )


def _kernel_warnings(kernel: Kernel, calls: list[Replayed]) -> Iterator[str]:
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
