"""Importing a suite file and naming its benchmarks."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from instrbench.measure.timer import Timer
    from instrbench.worker.session import Locate

# The module-level name under which `@benchmark` lists its Timers.
DECORATED = "__instrbench_timers__"


def load(locate: Locate, package: str, stem: str, base: str) -> list[tuple[str, Timer]]:
    """Import the file `base`.py as the module `stem` of `package`, and return its benchmarks."""
    name = f"{package}.{stem}" if package else stem
    if package:
        __import__(package)
    spec = locate(name, base)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = type(sys)(name)
    vars(module).update(__spec__=spec, __loader__=spec.loader, __package__=package)
    module.__file__ = spec.origin
    spec.loader.exec_module(module)

    found: dict[int, tuple[str, Timer]] = {}
    for variable, value in vars(module).items():
        if _is_timer(value):
            found.setdefault(id(value), (value._name(variable), value))
        elif type(value) in (list, tuple, dict):
            for key, item in value.items() if type(value) is dict else enumerate(value):
                if _is_timer(item):
                    found.setdefault(id(item), (item._name(variable, key), item))
    return list(found.values())


def describe(timers: list[tuple[str, Timer]]) -> list[tuple[str, dict[str, Any]]]:
    return [(name, timer._describe()) for name, timer in timers]


def _is_timer(value: object) -> bool:
    return getattr(type(value), "_is_instrbench_timer", False) is True
