"""What the process that compiles sees of one call of a model, and no trace records.

That is Inductor's counters for each graph, the inputs of each run of it, the reasons for graph
breaks, and the operators that ran outside any graph.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch._dynamo.callback import on_compile_end, on_compile_start
from torch._dynamo.utils import counters
from torch._guards import CompileContext
from torch._inductor.output_code import CompiledFxGraph

from instrbench.inductor.read.trace import digest, steady
from instrbench.inductor.watched import Watched, WatchedGraph

_record_operators: Any = torch.autograd._enable_record_function
# They only allocate or relabel a tensor. Any other that is marked as a view is left out too.
_NO_WORK = ("empty", "empty_like", "empty_strided", "item", "lift_fresh", "detach_")
_LONGEST_REASON = 200


@contextmanager
def watching() -> Iterator[Watched]:
    """The result is whole when the block ends."""
    watched = Watched()
    _watch_graphs(watched)
    # A compile runs thousands of operators on fake tensors.
    on_compile_start(lambda _: _record_operators(False))
    on_compile_end(lambda _: _record_operators(True))
    with torch.autograd.profiler.profile(record_shapes=True) as profile:
        yield watched
    watched.eager.update(_outermost_operators(profile.function_events))
    # The first line of a reason is its kind, and the second says what Dynamo met.
    reasons = (steady("\n".join(text.splitlines()[:2])) for text in counters["graph_break"])
    watched.graph_breaks += sorted({reason[:_LONGEST_REASON] for reason in reasons})


@contextmanager
def unwatched() -> Iterator[None]:
    """Operators in this block are not the model's eager ones."""
    _record_operators(False)
    try:
        yield
    finally:
        _record_operators(True)


def _watch_graphs(watched: Watched) -> None:
    post_compile, call = CompiledFxGraph.post_compile, CompiledFxGraph.__call__

    def compiled(graph: Any, *args: Any, **kwargs: Any) -> Any:
        ids: Any = CompileContext.current_compile_id()
        key = ids and ids.frame_id, ids and ids.frame_compile_id, digest(graph.source_code)
        # Inductor's totals are the process's, but a graph keeps its own share, in the cache too.
        deltas = getattr(graph, "metrics_deltas", None)
        graph.watched = watched.graphs.setdefault(key, WatchedGraph(vars(deltas) if deltas else {}))
        return post_compile(graph, *args, **kwargs)

    def called(graph: Any, inputs: Sequence[Any]) -> Any:
        graph.watched.runs[_describe(inputs)] += 1
        with unwatched():
            return call(graph, inputs)

    CompiledFxGraph.post_compile = compiled
    CompiledFxGraph.__call__ = called


def _describe(inputs: Sequence[Any]) -> tuple[Any, ...]:
    """Only a graph with dynamic sizes takes integers. Any other always runs as its example does."""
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
            shapes = (f"[{','.join(map(str, each))}]" for each in event.input_shapes if each)
            yield f"eager aten.{name}({', '.join(shapes)})"


def _does_work(name: str, event: Any) -> bool:
    """`reshape`, `contiguous` and `to` are marked as views, but may copy."""
    packet = getattr(torch.ops.aten, name, None)
    is_view = packet and any(getattr(packet, each).is_view for each in packet.overloads())
    if not is_view:
        return name not in _NO_WORK
    children = ((child.name.removeprefix("aten::"), child) for child in event.cpu_children)
    return any(_does_work(*child) for child in children)
