"""count_nodes: what each node of an FX graph costs when it runs eagerly."""

from __future__ import annotations

import copy
import inspect
import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

from instrbench.errors import MeasurementError, UsageError
from instrbench.inductor.sending import require_picklable, require_torch, torch_benchmark
from instrbench.inductor.setups import InTorch, Result, prepare
from instrbench.measure.benchmark import RunOptions, make_result
from instrbench.measure.run import count_all
from instrbench.results.costs import Costs, FunctionCost, Symbol
from instrbench.results.counts import FunctionCounts
from instrbench.results.definition import TaskSpec
from instrbench.results.stats import CallgrindStats
from instrbench.timer import Timer

if TYPE_CHECKING:
    import pandas as pd

REMAINDER = "<interpreter>"
_WARMUP = 3
_GUARDS = "_guards_fn"


class NodeCount(NamedTuple):
    opcode: str
    name: str
    target: str
    instructions: int


@dataclass(frozen=True, repr=False)
class NodeCounts(FunctionCounts):
    """FunctionCounts by node name, which add up to one call of the module.

    `nodes` has every node in the graph's order, and then the interpreter's remainder. `stats` is
    the same as a benchmark, for an Artifact, `diff` and the assertions.
    """

    nodes: tuple[NodeCount, ...] = ()
    stats: CallgrindStats | None = field(default=None, compare=False)

    @classmethod
    def from_rows(cls, *args: Any, **kwargs: Any) -> FunctionCounts:
        """Make plain FunctionCounts: a sum or a difference no longer describes one graph."""
        return FunctionCounts.from_rows(*args, **kwargs)

    def table(self) -> str:
        """Each node's opcode, name, target and instructions, and their total."""
        from tabulate import tabulate

        rows = [*self.nodes, NodeCount("", "total", "", self.sum())]
        return tabulate(
            [(*row[:3], f"{row.instructions:,}") for row in rows],
            NodeCount._fields,
            disable_numparse=True,
            colalign=("left", "left", "left", "right"),
        )

    def to_dataframe(self) -> pd.DataFrame:
        """The table's columns, with a row for each node and one for the remainder."""
        import pandas as pd

        return pd.DataFrame(self.nodes, columns=list(NodeCount._fields))

    def __str__(self) -> str:
        return self.table()


def count_nodes(graph_module: Any, *inputs: object, timeout: float | None = None) -> NodeCounts:
    """Count one eager call of a torch.fx.GraphModule or an ExportedProgram, node by node.

    A node's count is its target's alone, called on arguments that are ready. The remainder is what
    the module's own call costs beyond that. A node that takes `timeout` seconds is an error.
    """
    require_torch("count_nodes")
    import torch

    from instrbench.inductor import torch_state

    state = torch_state.capture("count_nodes")
    if isinstance(graph_module, torch.export.ExportedProgram):
        graph_module = graph_module.module()
    if not isinstance(graph_module, torch.fx.GraphModule):
        raise UsageError(
            "count_nodes takes a torch.fx.GraphModule or an ExportedProgram, not a "
            f"{type(graph_module).__name__}. Make one with torch.fx.symbolic_trace(model) or "
            "torch.export.export(model, inputs)."
        )
    graph_module = _without_guards(graph_module, inputs)
    nodes = list(graph_module.graph.nodes)
    job: dict[str, Any] = {
        "steps": list(_steps(graph_module, inputs)),
        "pieces": _pieces(graph_module),
        "inputs": inputs,
        "state": state,
    }
    _, names, attributes = job["pieces"]
    held = {"module": SimpleNamespace(**attributes), **names, "graph": job["steps"]}
    require_picklable(held, inputs, "Use plain tensors and modules.")
    calls = {node.name: n for n, node in enumerate(nodes) if node.op.startswith("call_")}
    setups = {name: partial(prepare, job, n) for name, n in {**calls, REMAINDER: None}.items()}
    timer = partial(Timer, operator.call, number=1, warmup=_WARMUP, timeout=timeout)
    benchmarks = [torch_benchmark(name, timer(setup)) for name, setup in setups.items()]
    counted = count_all(benchmarks, RunOptions())
    for name in setups:
        if (error := counted[name].error) is not None:
            what = "The module" if name == REMAINDER else f"The node {name}"
            raise MeasurementError(f"{what} could not be counted. {error}")
    totals = {name: counted[name].counts() for name in calls}
    rows = [NodeCount(n.op, n.name, _target_name(n.target), totals.get(n.name, 0)) for n in nodes]
    whole = counted[REMAINDER]
    rows.append(NodeCount("", REMAINDER, "", whole.counts() - sum(totals.values())))
    by_name = FunctionCounts.from_rows((row.instructions, row.name) for row in rows)
    costs = Costs(functions={Symbol("", name): FunctionCost((n,), (n,), 1) for n, name in by_name})
    module_call = replace(benchmarks[-1], task=TaskSpec("one call of the graph module", ""))
    assert whole.environment is not None
    stats = make_result(module_call, RunOptions(), costs, whole.environment)
    return NodeCounts(tuple(by_name), False, nodes=tuple(rows), stats=stats)


def _flat_inputs(module: Any, inputs: tuple[object, ...]) -> list[Any]:
    """Check the inputs, and return the values of the graph's placeholders."""
    try:
        _ = module.code  # A lazy module has no `forward` before this.
        inspect.signature(module.forward).bind(*inputs)
        flat = list(module.graph.process_inputs(*inputs))
        if hasattr(module, _GUARDS):
            getattr(module, _GUARDS)(*flat)
    except (TypeError, AssertionError, RuntimeError) as error:
        raise UsageError(
            f"The inputs do not fit the graph: {error}. Pass what you would pass to the module."
        ) from None
    return flat


def _without_guards(module: Any, inputs: tuple[object, ...]) -> Any:
    """Remove an exported module's checks of its inputs, which cannot be pickled."""
    import torch

    if not hasattr(module, _GUARDS):
        return module
    _flat_inputs(module, inputs)
    graph = copy.deepcopy(module.graph)
    for node in list(graph.nodes):
        if node.op == "call_module" and node.target == _GUARDS:
            graph.erase_node(node)
    return torch.fx.GraphModule(module, graph)


def _pieces(module: Any) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """Return the module's code, globals and attributes. Unpickling a module traces it again."""
    code = module.graph.python_code(root_module="self")
    used = {
        "_modules",
        "_parameters",
        "_buffers",
        *re.findall(r"self(?:\.|, ['\"])(\w+)", code.src),  # self.scale      getattr(self, "0")
    }
    return code.src, code.globals, {name: x for name, x in vars(module).items() if name in used}


def _steps(module: Any, inputs: tuple[object, ...]) -> Iterator[tuple[Any, ...]]:
    """Yield each node's opcode, target (or value, if it calls nothing), args and kwargs."""
    import torch

    def portable(value: Any) -> Any:
        if isinstance(value, torch.fx.Node):
            return Result(places[value])
        if isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            return InTorch(f"ops.{value}")
        if isinstance(value, torch._ops.HigherOrderOperator):
            return InTorch(f"ops.higher_order.{value.name()}")
        return value

    waiting = _flat_inputs(module, inputs)
    places = {node: index for index, node in enumerate(module.graph.nodes)}
    for node in places:
        target = portable(node.target)
        if node.op in ("get_attr", "call_module"):
            target = reduce(getattr, node.target.split("."), module)
        elif node.op == "placeholder" and node.target.startswith("**"):
            target = {}
        elif node.op == "placeholder" and node.target.startswith("*"):
            target, waiting = tuple(waiting), []
        elif node.op == "placeholder":
            target = waiting.pop(0) if waiting else node.args[0]
        yield node.op, target, *torch.fx.node.map_aggregate((node.args, node.kwargs), portable)


def _target_name(target: Any) -> str:
    import torch

    if isinstance(target, str | torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(target)
    module = (getattr(target, "__module__", None) or "").lstrip("_")
    return ".".join(filter(None, (module, getattr(target, "__name__", type(target).__name__))))
