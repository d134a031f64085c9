"""Exact counts for torch.compile: per fused kernel, per graph and per FX node.

Nothing outside this package imports torch, and this package only where it has to run a model.
"""

from importlib import import_module
from typing import TYPE_CHECKING

# count_nodes imports this package under Valgrind, where imports are slow: names load on first use.
if TYPE_CHECKING:
    from instrbench.inductor.compiling import count_kernels
    from instrbench.inductor.counting import count_files
    from instrbench.inductor.nodes import NodeCounts, count_nodes

__all__ = ["NodeCounts", "count_files", "count_kernels", "count_nodes"]

_HOMES = {
    "NodeCounts": "nodes",
    "count_files": "counting",
    "count_kernels": "compiling",
    "count_nodes": "nodes",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
