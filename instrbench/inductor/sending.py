"""Sending a model to another process, as count_kernels and count_nodes do."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from instrbench.errors import MeasurementError, ToolError, UsageError
from instrbench.host.compilers import torch_folder
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.choices import from_spec
from instrbench.measure.python import shipping
from instrbench.settings import Settings
from instrbench.timer import Timer

INSTALL_TORCH = "`pip install torch`"


def require_torch(caller: str) -> None:
    if torch_folder() is None:
        raise ToolError(f"{caller} needs torch, which is not installed. Run {INSTALL_TORCH}.")


def torch_benchmark(name: str, timer: Timer, settings: Settings | None = None) -> Benchmark[Any]:
    """Make a Timer's benchmark, to run in the one worker that has imported only torch."""
    made = from_spec(timer.spec, name, settings=settings)
    late = "torch.", "instrbench.", "cloudpickle"
    return replace(made, code=replace(made.code, prologue="import torch", imported_late=late))


def require_picklable(named: Mapping[str, object], inputs: tuple[object, ...], remedy: str) -> None:
    """If an object cannot be pickled, raise a UsageError that says where it is, as `fn.lock`."""
    arguments = {f"Argument {number}": value for number, value in enumerate(inputs, 1)}
    for name, value in {**arguments, **named}.items():
        if not _is_picklable(value):
            path, culprit = _culprit(value, set()) or ("", value)
            where = f"{name}{path}" if name in arguments else f"`{name}{path}`"
            raise UsageError(
                f"{where}, a {type(culprit).__name__}, cannot be pickled, so it cannot be sent to "
                f"another process. {remedy}"
            )


def _is_picklable(value: object) -> bool:
    try:
        shipping.find_references({"value": value})
    except MeasurementError:
        return False
    return True


def _culprit(value: object, seen: set[int]) -> tuple[str, object] | None:
    """Find the innermost unpicklable object, and its path. Return None for a mere cycle."""
    seen.add(id(value))
    leads_back = False
    for step, member in _members(value):
        if _is_picklable(member):
            continue
        if id(member) not in seen and (found := _culprit(member, seen)):
            return step + found[0], found[1]
        leads_back = True
    return None if leads_back else ("", value)


def _members(value: Any) -> Iterator[tuple[str, object]]:
    """Yield what an object holds, each with its step of a path, such as `.name` or `[0]`."""
    if isinstance(value, Mapping):
        yield from ((f"[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"[{index}]", item) for index, item in enumerate(value))
    elif isinstance(value, FunctionType):
        used = inspect.getclosurevars(value)
        yield from ((f" -> {name}", x) for name, x in {**used.globals, **used.nonlocals}.items())
        yield ".__defaults__", value.__defaults__
    elif isinstance(value, MethodType):
        yield from ((".__self__", value.__self__), (".__func__", value.__func__))
    elif isinstance(value, partial):
        yield from ((f".{name}", getattr(value, name)) for name in ("func", "args", "keywords"))
    else:
        attributes = dict(getattr(value, "__dict__", {}))
        attributes |= attributes.pop("_modules", {})  # a torch module's layers
        yield from ((f".{name}", item) for name, item in attributes.items())
        methods = vars(type(value)).items()  # A class that cannot be imported is pickled too.
        yield from ((f".{name}", item) for name, item in methods if isinstance(item, FunctionType))
