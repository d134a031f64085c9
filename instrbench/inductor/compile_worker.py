"""The process in which `count_kernels` compiles. It leaves a trace, and what no trace records."""

import logging
import pickle
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any, TypedDict

import torch
import torch._dynamo.compiled_autograd
import torch._functorch.config
import torch._inductor.config
from torch._dynamo.callback import on_compile_end, on_compile_start
from torch._dynamo.utils import counters
from torch._guards import CompileContext
from torch._inductor.output_code import CompiledFxGraph
from torch.utils._pytree import tree_leaves

from instrbench.errors import MeasurementError, UsageError
from instrbench.inductor import torch_state
from instrbench.inductor.read.logs import digest, steady_text
from instrbench.inductor.read.values import listed
from instrbench.worker.copies import unpack

_record_operators: Any = torch.autograd._enable_record_function
# These operators only allocate or relabel a tensor, as do those that torch marks as views.
_NO_WORK = ("empty", "empty_like", "empty_strided", "item", "lift_fresh", "detach_")
_LONGEST_REASON = 200

GraphKey = tuple[Any, ...]  # Dynamo's frame, the number of the recompile, and the code's hash


class Watched(TypedDict):
    """What was seen of one call of the model."""

    counters: dict[GraphKey, dict[str, Any]]  # Inductor's
    # How often a graph ran on which inputs: integers, tensors' (sizes, strides, dtype), or None.
    runs: dict[GraphKey, Counter[tuple[Any, ...]]]
    eager: Counter[str]  # the operators that ran outside any graph
    graph_breaks: list[str]  # their reasons


def main(folder: str) -> None:
    report: object
    try:
        job = unpack(Path(folder, "job").read_bytes())
        _configure(job)
        report = _watch(job)
    except UsageError as error:
        report = error
    except (Exception, SystemExit) as error:
        report = MeasurementError(
            f"The compiled function raised {''.join(traceback.format_exception_only(error))}"
            "Check that torch.compile(fn)(*inputs) works without instrbench."
        )
    Path(folder, "report").write_bytes(pickle.dumps(report))


def _configure(job: dict[str, Any]) -> None:
    for module, (saved, unsaved) in job["configs"].items():
        import_module(module).load_config(saved)
        import_module(module).load_config(unsaved)
    torch._inductor.config.load_config(job["pinned"])
    # On a hit, this cache logs the backward graph too, though it may never be run.
    torch._functorch.config.enable_autograd_cache = False
    torch.set_num_threads(1)
    torch.manual_seed(0)
    torch_state.apply(job["state"])
    # Inductor adds up the bytes accessed only while this log is on.
    log = logging.getLogger("torch._inductor.compile_fx.__inductor_metrics")
    log.setLevel(logging.INFO)
    log.propagate = False
    log.handlers = [logging.NullHandler()]


def _watch(job: dict[str, Any]) -> Watched:
    watched = Watched(counters={}, runs={}, eager=Counter(), graph_breaks=[])
    _watch_graphs(watched)
    # A compile runs thousands of operators on fake tensors.
    on_compile_start(lambda _: _record_operators(False))
    on_compile_end(lambda _: _record_operators(True))
    with torch.autograd.profiler.profile(record_shapes=True) as profile:
        _run(job)
    watched["eager"].update(_outermost_operators(profile.function_events))
    # The first line of a reason is its kind, and the second says what Dynamo met.
    reasons = (steady_text("\n".join(text.splitlines()[:2])) for text in counters["graph_break"])
    watched["graph_breaks"] = sorted({reason[:_LONGEST_REASON] for reason in reasons})
    return watched


def _run(job: dict[str, Any]) -> None:
    compiler = torch.compile(dynamic=job["dynamic"], options=job["options"])
    autograd = job["compiled_autograd"] or torch._dynamo.config.compiled_autograd
    with torch._dynamo.compiled_autograd._enable(compiler) if autograd else nullcontext():
        result = compiler(job["fn"])(*job["args"])
        if not job["backward"]:
            return
        outputs = [x for x in tree_leaves(result) if torch.is_tensor(x) and x.requires_grad]
        if not outputs:
            raise UsageError(
                "backward=True, but no output needs a gradient. Give an input or a parameter "
                "`requires_grad=True`, and do not call count_kernels under torch.no_grad()."
            )
        with _unrecorded():
            gradients = [torch.ones_like(x) for x in outputs]
        torch_state.apply({"autocast": False})  # Autocast is meant for the forward pass alone.
        torch.autograd.backward(outputs, gradients)


@contextmanager
def _unrecorded() -> Iterator[None]:
    """Keep the operators in this block out of the list of those that ran eagerly."""
    _record_operators(False)
    try:
        yield
    finally:
        _record_operators(True)


def _watch_graphs(watched: Watched) -> None:
    """Patch Inductor to record each graph that it compiles, and each run of a graph."""
    post_compile, call = CompiledFxGraph.post_compile, CompiledFxGraph.__call__

    def compiled(graph: Any, *args: Any, **kwargs: Any) -> Any:
        ids: Any = CompileContext.current_compile_id()
        key = ids and ids.frame_id, ids and ids.frame_compile_id, digest(graph.source_code)
        # Inductor's totals are the process's, but a graph keeps its own share, in the cache too.
        deltas = getattr(graph, "metrics_deltas", None)
        watched["counters"].setdefault(key, vars(deltas) if deltas else {})
        graph.runs = watched["runs"].setdefault(key, Counter())
        return post_compile(graph, *args, **kwargs)

    def called(graph: Any, inputs: Sequence[Any]) -> Any:
        graph.runs[_describe(inputs)] += 1
        with _unrecorded():
            return call(graph, inputs)

    CompiledFxGraph.post_compile = compiled
    CompiledFxGraph.__call__ = called


def _describe(inputs: Sequence[Any]) -> tuple[Any, ...]:
    """Describe the inputs of a graph with dynamic sizes: no other graph takes integers."""
    if not any(type(value) is int for value in inputs):
        return ()
    return tuple(
        (tuple(x.shape), x.stride(), str(x.dtype).removeprefix("torch."))
        if torch.is_tensor(x)
        else (x if type(x) is int else None)
        for x in inputs
    )


def _outermost_operators(events: Sequence[Any]) -> Iterator[str]:
    for event in events:
        family, _, name = event.name.partition("::")
        parent = event.cpu_parent
        while parent and not parent.name.startswith("aten::"):
            parent = parent.cpu_parent
        if family == "aten" and not parent and _does_work(name, event):
            shapes = (listed(each) for each in event.input_shapes if each)
            yield f"eager aten.{name}({', '.join(shapes)})"


def _does_work(name: str, event: Any) -> bool:
    """Whether an operator computes or copies. `reshape` and `to` are views that may copy."""
    packet = getattr(torch.ops.aten, name, None)
    is_view = packet and any(getattr(packet, each).is_view for each in packet.overloads())
    if not is_view:
        return name not in _NO_WORK
    children = ((child.name.removeprefix("aten::"), child) for child in event.cpu_children)
    return any(_does_work(*child) for child in children)
