"""count_nodes: what each node of an FX graph costs when it runs eagerly."""

from __future__ import annotations

import inspect
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, NamedTuple

from instrbench.define.timer import Timer, spec_of
from instrbench.errors import MeasurementError, ToolError, UsageError
from instrbench.inductor.replay.toolchain import INSTALL_TORCH, find_torch
from instrbench.measure.benchmark import RunOptions
from instrbench.measure.choices import from_spec
from instrbench.measure.python import shipping
from instrbench.measure.run import count_all
from instrbench.model.costs import Costs, FunctionCost
from instrbench.model.counts import FunctionCounts
from instrbench.model.definition import TaskSpec
from instrbench.model.stats import CallgrindStats
from instrbench.model.symbols import Symbol

if TYPE_CHECKING:
    import pandas as pd

REMAINDER = "<interpreter>"
_WARMUP = 3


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
        """Sums, differences and filtered counts are no longer one graph's."""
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
    """Count one eager call of a torch.fx.GraphModule, node by node.

    A node's count is its target's alone, called on arguments that are ready. The remainder is what
    the module's own call costs beyond that. A node that takes `timeout` seconds is an error.
    """
    if find_torch() is None:
        raise ToolError(f"count_nodes needs torch, which is not installed. Run {INSTALL_TORCH}.")
    import torch

    from instrbench.inductor.node_worker import prepare

    if not isinstance(graph_module, torch.fx.GraphModule):
        raise UsageError(
            f"count_nodes takes a torch.fx.GraphModule, not a {type(graph_module).__name__}. "
            "Make one with torch.fx.symbolic_trace(model)."
        )
    nodes = list(graph_module.graph.nodes)
    job = {
        "steps": list(_steps(graph_module, inputs)),
        "pieces": _pieces(graph_module),
        "inputs": inputs,
        "grad_enabled": torch.is_grad_enabled(),
    }

    try:
        shipping.find_references(job)
    except MeasurementError:
        raise UsageError(
            "The graph or an input holds something that cannot be pickled, so it cannot be sent to "
            "the process that runs under Valgrind. Use plain tensors and modules; for an exported "
            "program, pass `program.module(check_guards=False)`."
        ) from None
    calls = {node.name: n for n, node in enumerate(nodes) if node.op.startswith("call_")}
    setups = {name: partial(prepare, job, n) for name, n in {**calls, REMAINDER: None}.items()}
    counted = _count(setups, timeout)
    totals = {name: counted[name].counts() for name in calls}
    rows = [NodeCount(n.op, n.name, _target(n.target), totals.get(n.name, 0)) for n in nodes]
    whole = counted[REMAINDER]
    rows.append(NodeCount("", REMAINDER, "", whole.counts() - sum(totals.values())))
    by_name = FunctionCounts.from_rows((row.instructions, row.name) for row in rows)
    return NodeCounts(tuple(by_name), False, nodes=tuple(rows), stats=_stats(whole, by_name))


def _count(
    setups: Mapping[str, Callable[[], object]], timeout: float | None
) -> dict[str, CallgrindStats]:
    """Count the call that each set-up returns. The worker stays, with torch, for the next graph."""
    timers = {
        n: Timer(operator.call, s, warmup=_WARMUP, timeout=timeout) for n, s in setups.items()
    }
    counted = count_all([from_spec(spec_of(t), name) for name, t in timers.items()], RunOptions())
    for name in setups:
        if (error := counted[name].error) is not None:
            what = "The module" if name == REMAINDER else f"The node {name}"
            raise MeasurementError(f"{what} could not be counted. {error}")
    return dict(counted)


def _stats(whole: CallgrindStats, counts: FunctionCounts) -> CallgrindStats:
    functions = {Symbol("", name): FunctionCost((n,), (n,), 1) for n, name in counts}
    return CallgrindStats(
        TaskSpec("one call of the graph module", ""),
        1,
        costs=Costs(functions=functions),
        definition=whole.definition,
        environment=whole.environment,
    )


def _pieces(module: Any) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """The module's code, its globals and its attributes. Unpickling it would trace it anew."""
    code = module.graph.python_code(root_module="self")
    used = {
        "_modules",
        "_parameters",
        "_buffers",
        *re.findall(r"self(?:\.|, ['\"])(\w+)", code.src),
    }
    return code.src, code.globals, {name: x for name, x in vars(module).items() if name in used}


def _steps(module: Any, inputs: tuple[object, ...]) -> Iterator[tuple[Any, ...]]:
    """Each node's opcode, target, args and kwargs. One that calls nothing has a value as target."""
    import torch

    from instrbench.inductor.node_worker import Operator, Result

    def portable(value: Any) -> Any:
        if isinstance(value, torch.fx.Node):
            return Result(places[value])
        if isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            return Operator(str(value))
        if isinstance(value, torch._ops.HigherOrderOperator):
            return Operator(f"higher_order.{value.name()}")
        return value

    try:
        _ = module.code  # A lazy module has no `forward` before this.
        inspect.signature(module.forward).bind(*inputs)
        waiting = list(module.graph.process_inputs(*inputs))
    except (TypeError, AssertionError) as error:
        raise UsageError(
            f"The inputs do not fit the graph: {error}. Pass what you would pass to the module."
        ) from None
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


def _target(target: Any) -> str:
    import torch

    if isinstance(target, str | torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(target)
    module = (getattr(target, "__module__", None) or "").lstrip("_")
    return ".".join(filter(None, (module, getattr(target, "__name__", type(target).__name__))))
