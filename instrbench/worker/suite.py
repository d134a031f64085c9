"""Importing a suite file and naming its benchmarks."""

from __future__ import annotations

import sys

from instrbench.errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from instrbench.define.timer import Timer
    from instrbench.worker.session import Locate

# The module-level name under which `@benchmark` lists its Timers.
DECORATED = "__instrbench_timers__"
MARK = "__instrbench_suite__"
_DEEPEST = 4
_MOST_UNTIMED = 100
_Function = type(lambda: None)
_Code = type((lambda: None).__code__)
_Generator = type(_ for _ in ())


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
    setattr(module, MARK, True)
    spec.loader.exec_module(module)

    found: dict[int, tuple[str, Timer]] = {}
    for variable, value in vars(module).items():
        if variable == DECORATED or not variable.startswith("__"):
            for keys, timer in _timers_in(value, name, ()):
                key = ",".join(map(str, keys)) if keys else None
                found.setdefault(id(timer), (timer._name(variable, key), timer))
    return list(found.values())


def _timers_in(
    value: Any, module: str, keys: tuple[object, ...]
) -> Iterator[tuple[tuple[object, ...], Timer]]:
    """The Timers in containers and in the suite's classes, each with the keys that lead to it."""
    kind = type(value)
    if _is_timer(value):
        yield keys, value
    elif kind is _Generator and "Timer" in value.gi_code.co_names:
        raise UsageError("A generator of Timers is not collected. Make it a list.")
    elif kind is set and any(map(_is_timer, value)):
        raise UsageError("A set of Timers has no fixed order. Make it a list.")
    elif len(keys) < _DEEPEST:
        items: Any = ()
        if issubclass(kind, type) and value.__module__ == module:
            items = vars(value).items()
        elif issubclass(kind, dict):
            items = value.items() if _may_hold_timers(value.values()) else ()
        elif issubclass(kind, list | tuple) and _may_hold_timers(value):
            items = enumerate(value)
        for key, item in items:
            yield from _timers_in(item, module, (*keys, key))


def _may_hold_timers(values: Any) -> bool:
    """Suites hold large data too, which it is slow to walk under Valgrind."""
    if len(values) > _MOST_UNTIMED:
        return any(hasattr(kind, "_is_instrbench_timer") for kind in set(map(type, values)))
    return True


def describe(timers: list[tuple[str, Timer]]) -> list[tuple[str, dict[str, Any]]]:
    return [(name, timer._describe() | {"code": _digest(timer)}) for name, timer in timers]


def _digest(timer: Timer) -> str | None:
    """Changes with the suite's own code and plain `globals`, which a definition cannot show."""
    from hashlib import sha256

    def essence(value: Any) -> object:
        value = getattr(value, "__wrapped__", value) if type(value) is _Function else value
        if type(value) is _Function:
            return essence(value.__code__) if MARK in value.__globals__ else None
        if type(value) is _Code:
            return value.co_code, value.co_names, [essence(each) for each in value.co_consts]
        if type(value) in (list, tuple, frozenset):
            return [essence(each) for each in value]
        if type(value) is dict:
            return [essence(pair) for pair in value.items()]
        plain = type(value) in (bool, int, float, complex, bytes, slice) or (
            type(value) is str and "/" not in value
        )
        return value if plain else None

    parts = timer._parts()
    try:
        essences = [essence(parts.get(key)) for key in ("stmt", "setup", "globals")]
        return sha256(ascii(essences).encode()).hexdigest()[:12] if any(essences) else None
    except (RecursionError, ValueError):  # Data that holds itself, or an enormous number.
        return None


def _is_timer(value: object) -> bool:
    return getattr(type(value), "_is_instrbench_timer", False) is True
