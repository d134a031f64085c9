"""The set-up of an FX node or a library call, which runs under Valgrind.

`count_files` imports this module and must not import torch, so the functions import it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any


class Result:
    """Stands for the result of the node at `index`."""

    def __init__(self, index: int) -> None:
        self.index = index


class InTorch:
    """Stands for an attribute of torch, such as `ops.aten.mm.default`, which cannot be pickled."""

    def __init__(self, path: str) -> None:
        self.path = path


@dataclass(frozen=True)
class Operand:
    """Stands for a tensor with made-up data."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int  # in elements, from the last aligned address
    span: int
    dtype: str


def prepare(job: dict[str, Any], index: int | None) -> Callable[[], object]:
    """Return the call to count: the step at `index` with its arguments, or the whole module."""
    import torch

    from instrbench.inductor import torch_state

    torch.manual_seed(0)
    torch_state.apply(job["state"])
    if index is None:
        if "module" not in job:
            source, names, attributes = job["pieces"]
            exec(compile(source, "<graph>", "exec"), names)
            module_class = type("GraphModule", (torch.nn.Module,), {"forward": names["forward"]})
            job["module"] = module_class()
            vars(job["module"]).update(attributes)
        return partial(job["module"], *job["inputs"])
    results: list[Any] = []
    for step in job["steps"][:index]:
        results.append(_bind(step, results)())
    return _bind(job["steps"][index], results)


def _bind(step: tuple[Any, ...], results: list[Any]) -> Callable[[], object]:
    """Bind a step's target to its arguments, with real values in place of the stand-ins."""
    import torch

    def resolve(value: Any) -> Any:
        if isinstance(value, InTorch):
            return reduce(getattr, value.path.split("."), torch)
        if isinstance(value, Operand):
            # As in a kernel's replay, floats lie between 0 and 1, and integers are 0.
            data = torch.rand(value.offset + value.span)
            data = data < 0 if value.dtype == "bool" else data.to(getattr(torch, value.dtype))
            return data.as_strided(value.sizes, value.strides, value.offset)
        return results[value.index] if isinstance(value, Result) else value

    opcode, target, *arguments = step
    if not opcode.startswith("call_"):
        return lambda: target
    args, kwargs = torch.fx.node.map_aggregate(tuple(arguments), resolve)
    if opcode == "call_method":
        return partial(getattr(args[0], target), *args[1:], **kwargs)
    return partial(resolve(target), *args, **kwargs)
