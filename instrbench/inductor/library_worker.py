"""The set-up of a library call, which runs under Valgrind.

The host imports this module only to name `prepare`, so torch is imported inside the functions.
"""

from __future__ import annotations

from functools import partial, reduce

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def prepare(
    operator: str, args: list[Any], keywords: dict[str, Any], state: dict[str, Any]
) -> Callable[[], object]:
    """The call, with its arguments ready. A dict among them describes a tensor or a type."""
    import torch

    from instrbench.inductor import torch_state

    torch_state.apply(state)
    family, *path = operator.split(".")
    function: Any = reduce(getattr, path, torch.ops.aten if family == "aten" else torch)
    return partial(function, *map(_make, args), **{k: _make(v) for k, v in keywords.items()})


def _make(value: Any) -> Any:
    import torch

    if not isinstance(value, dict):
        return value
    dtype = getattr(torch, value["dtype"])
    if "sizes" not in value:
        return dtype
    # As in a kernel's replay, floats lie between 0 and 1, and integers are 0.
    data = torch.rand(value["offset"] + value["span"])
    data = data.to(dtype) if dtype != torch.bool else data < 0
    return data.as_strided(value["sizes"], value["strides"], value["offset"])
