"""From replayed calls to benchmarks: one for each kernel, and one for each graph's total."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from instrbench.inductor.read.graphs import Graph
from instrbench.inductor.read.module import Kernel, Module
from instrbench.inductor.replay.run import Replayed
from instrbench.inductor.replay.toolchain import SOURCE_FILE, Built, Toolchain
from instrbench.measure.detail import trim
from instrbench.model.costs import Costs
from instrbench.model.definition import Definition, Part, TaskSpec
from instrbench.model.environment import Environment
from instrbench.model.stats import CallgrindStats
from instrbench.model.symbols import Symbol

_CACHED_LIBRARY = re.compile(r".*/[0-9a-f]{32}\.so")


@dataclass(frozen=True)
class Counted:
    """A kernel whose every call was counted."""

    built: Built
    calls: tuple[Replayed, ...]

    @property
    def uses_torch(self) -> bool:
        return self.built.uses_torch or any(call.used_libtorch for call in self.calls)


@dataclass(frozen=True)
class Recorder:
    toolchain: Toolchain
    environment: Environment

    def results(
        self, name: str, graph: Graph, module: Module, counted: Mapping[Kernel, Counted | str]
    ) -> dict[str, CallgrindStats]:
        """The benchmarks of the graph `name`. Where a kernel failed, `counted` has its error."""
        outcomes = {kernel: counted[kernel] for kernel in module.kernels}
        pieces = {f"{name}/{k.name}": self._kernel(name, graph, k, outcomes[k]) for k in outcomes}
        return {name: self._graph(graph, module, outcomes), **pieces}

    def _kernel(
        self, whole: str, graph: Graph, kernel: Kernel, outcome: Counted | str
    ) -> CallgrindStats:
        shapes = "; ".join(dict.fromkeys(call.shapes for call in kernel.calls))
        source_hash = hashlib.sha256(kernel.source.encode(errors="replace")).hexdigest()[:16]
        calls = len(kernel.calls) or None
        # Nothing here holds the kernel's suffix, so that a shifted one is no change.
        fields: dict[str, Any] = {
            "part": Part(whole, (source_hash, f"{kernel.stem}({shapes})", kernel.stem)),
            "facts": {"kernel": kernel.stem, "shapes": shapes or None, "calls_per_graph": calls},
        }
        if isinstance(outcome, str):
            return self._stats("kernel", False, error=outcome, **fields)
        costs, text = trim(*self._tidy(kernel, outcome.calls[0]))
        return self._stats(
            "kernel",
            outcome.uses_torch,
            costs=costs,
            source_text=text,
            warnings=tuple(self._warnings(graph, kernel, outcome)),
            **fields,
        )

    def _graph(
        self, graph: Graph, module: Module, outcomes: Mapping[Kernel, Counted | str]
    ) -> CallgrindStats:
        fields: dict[str, Any] = {"facts": dict(graph.facts), "uncounted": module.uncounted}
        counted = {k: outcome for k, outcome in outcomes.items() if isinstance(outcome, Counted)}
        if failed := [kernel.name for kernel in outcomes if kernel not in counted]:
            error = f"The graph has no total, because {', '.join(failed)} could not be counted."
            return self._stats("graph", False, error=error, **fields)
        warnings = []
        if not graph.code:
            warnings.append("This compile gave no Inductor code, so none of its work is counted.")
        if module.has_control_flow:
            warnings.append(
                "Which kernels run, and how often, depends on the data. The total holds each "
                "branch and each loop's body once."
            )
        calls = (self._tidy(k, call)[0] for k, outcome in counted.items() for call in outcome.calls)
        total = Costs.sum(replace(costs, lines={}) for costs in calls)
        uses_torch = any(outcome.uses_torch for outcome in counted.values())
        return self._stats(
            "graph", uses_torch, costs=trim(total, {})[0], warnings=tuple(warnings), **fields
        )

    def _stats(self, what: str, uses_torch: bool, **fields: Any) -> CallgrindStats:
        torch = self.toolchain.torch if uses_torch else None
        return CallgrindStats(
            TaskSpec(f"one call of the {what}", ""),
            1,
            definition=Definition("inductor", warmup=1, flags=self.toolchain.flags),
            environment=replace(
                self.environment, packages={"torch": torch.version} if torch else {}
            ),
            roots=(str(torch.include), str(torch.folder.parent)) if torch else (),
            **fields,
        )

    def _tidy(self, kernel: Kernel, call: Replayed) -> tuple[Costs, dict[str, str]]:
        """A call's costs under the kernel's own name, and its source by the name of its file."""
        own_file = f"{kernel.stem}.cpp"

        def file(path: str) -> str:
            return own_file if path.rpartition("/")[2] == SOURCE_FILE else path

        def symbol(old: Symbol) -> Symbol:
            if not _CACHED_LIBRARY.fullmatch(old.object):
                return old
            function, own = re.subn(r"^kernel\b", kernel.stem, old.function)
            return Symbol(own_file if own else file(old.file), function)

        assert call.costs is not None
        # The harness, which called the kernel, is in the profile with nothing of its own.
        inside = {name: cost for name, cost in call.costs.functions.items() if any(cost.self)}
        costs = Costs(
            call.costs.events,
            inside,
            {pair: cost for pair, cost in call.costs.calls.items() if inside.keys() >= set(pair)},
            {name: lines for name, lines in call.costs.lines.items() if name in inside},
        )
        return costs.renamed(symbol, file), {own_file: kernel.source}

    def _warnings(self, graph: Graph, kernel: Kernel, outcome: Counted) -> Iterator[str]:
        totals = [call.costs.total for call in outcome.calls if call.costs]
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
        if any(call.integers for call in outcome.calls):
            yield "It divides by an integer input, so its integers were ones and not zeros."
        if outcome.uses_torch and (torch := self.toolchain.torch):
            origin = (graph.torch_version or torch.version).partition("+")[0]
            if outcome.built.header_replaced or origin != torch.version.partition("+")[0]:
                yield (
                    f"Another version of torch generated it, and it is built against torch "
                    f"{torch.version}, so it may count differently than it did there."
                )
