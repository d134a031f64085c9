"""Sending a model to another process, as count_kernels and count_nodes do."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from instrbench.define.timer import Timer, spec_of
from instrbench.errors import MeasurementError, ToolError, UsageError
from instrbench.inductor.replay.toolchain import INSTALL_TORCH
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.choices import from_spec
from instrbench.measure.python import shipping
from instrbench.toolchain.libtorch import torch_folder


def require_torch(caller: str) -> None:
    if torch_folder() is None:
        raise ToolError(f"{caller} needs torch, which is not installed. Run {INSTALL_TORCH}.")


def torch_benchmark(name: str, timer: Timer) -> Benchmark[Any]:
    """All of these share one worker, which has imported torch, whatever layers they refer to."""
    made = from_spec(spec_of(timer), name)
    late = "torch.", "instrbench.", "cloudpickle"
    return replace(made, code=replace(made.code, prologue="import torch", imported_late=late))


def require_picklable(model: Mapping[str, object], inputs: tuple[object, ...], remedy: str) -> None:
    """Raise a UsageError that names what cannot be sent. `model` holds its pieces by name."""
    arguments = {f"Argument {n}, a {type(x).__name__},": x for n, x in enumerate(inputs, 1)}
    for name, value in {**arguments, **model}.items():
        try:
            shipping.find_references({"value": value})
        except MeasurementError:
            raise UsageError(
                f"{name} cannot be pickled, so it cannot be sent to another process. {remedy}"
            ) from None
