"""The set-ups of `count_nodes`, which run under Valgrind. Each returns the call to count."""

from __future__ import annotations

from functools import partial, reduce

import torch

from instrbench.inductor import torch_state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Result:
    """Stands for the result of the node at `index`."""

    def __init__(self, index: int) -> None:
        self.index = index


class Operator:
    """Stands for one of `torch.ops`, which cannot be pickled."""

    def __init__(self, name: str) -> None:
        self.name = name


def prepare(job: dict[str, Any], index: int | None) -> Callable[[], object]:
    """The call of the node at `index` with its arguments ready, or else of the whole module."""
    torch.manual_seed(0)
    torch_state.apply(job["state"])
    if index is None:
        if "module" not in job:
            job["module"] = _assemble(*job["pieces"])
        return partial(job["module"], *job["inputs"])
    results: list[Any] = []
    for step in job["steps"][:index]:
        results.append(_call(step, results)())
    return _call(job["steps"][index], results)


def _assemble(source: str, names: dict[str, Any], attributes: dict[str, Any]) -> Any:
    """A module that runs the graph's own `forward`."""
    exec(compile(source, "<graph>", "exec"), names)
    module = type("GraphModule", (torch.nn.Module,), {"forward": names["forward"]})()
    vars(module).update(attributes)
    return module


def _call(step: tuple[Any, ...], results: list[Any]) -> Callable[[], object]:
    def resolve(value: Any) -> Any:
        if isinstance(value, Operator):
            return reduce(getattr, value.name.split("."), torch.ops)
        return results[value.index] if isinstance(value, Result) else value

    opcode, target, *arguments = step
    if not opcode.startswith("call_"):
        return lambda: target
    args, kwargs = torch.fx.node.map_aggregate(tuple(arguments), resolve)
    if opcode == "call_method":
        return partial(getattr(args[0], target), *args[1:], **kwargs)
    return partial(resolve(target), *args, **kwargs)
