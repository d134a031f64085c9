"""Importing a suite file, and describing what it and other imported modules define."""

from __future__ import annotations

import sys

from instrbench.errors import UsageError
from instrbench.worker.spec import DECORATED, HasSpec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator
    from typing import Any

    from instrbench.worker.messages import Description
    from instrbench.worker.session import Locate
    from instrbench.worker.spec import Spec

MARK = "__instrbench_suite__"
_Function = type(lambda: None)
_Code = type((lambda: None).__code__)
_Generator = type(_ for _ in ())
_CONTAINERS = (dict, list, tuple, set, type, _Generator)


def load(
    locate: Locate, package: str, stem: str, base: str, timer_variables: Collection[str] | None
) -> tuple[list[tuple[str, Spec]], list[str]]:
    """Import the file `base`.py as the module `stem` of `package`.

    Returns its benchmarks, and the variables that hold them. Suites hold large data too, which is
    slow to search under Valgrind, so the dry run finds these `timer_variables` for the real one.
    """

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

    found: dict[int, tuple[str, Spec]] = {}
    variables = []
    for variable, value in vars(module).items():
        is_plain = variable == DECORATED or not variable.startswith("__")
        if is_plain and (timer_variables is None or variable in timer_variables):
            for keys, timer in _timers_in(value, name):
                key = ",".join(map(str, keys)) if keys else None
                found.setdefault(id(timer), (timer.spec.name(variable, key), timer.spec))
                variables.append(variable)
    return list(found.values()), sorted(set(variables))


def stand_in_for_main() -> None:
    """Let `from __main__ import f` find the suite's `f`."""
    sys.modules["__main__"] = next(
        m for m in sys.modules.values() if MARK in getattr(m, "__dict__", ())
    )


def _timers_in(root: object, module: str) -> Iterator[tuple[tuple[object, ...], HasSpec]]:
    """The Timers in containers and in the suite's classes, each with the keys that lead to it."""
    waiting: list[tuple[Any, Any]] = [(None, root)]  # Keys are a linked list: (earlier, last).
    seen = set()
    while waiting:
        path, value = waiting.pop()
        kind = type(value)
        if issubclass(kind, HasSpec):
            keys: tuple[object, ...] = ()
            while path:
                path, keys = path[0], (path[1], *keys)
            yield keys, value
        elif kind is _Generator and "Timer" in value.gi_code.co_names:
            raise UsageError("A generator of Timers is not collected. Make it a list.")
        elif kind is set and any(issubclass(type(item), HasSpec) for item in value):
            raise UsageError("A set of Timers has no fixed order. Make it a list.")
        elif id(value) not in seen and (items := _containers_in(value, module)):
            seen.add(id(value))
            waiting += [((path, key), item) for key, item in reversed(items)]


def _containers_in(value: Any, module: str) -> list[tuple[object, object]]:
    """Those items of a container, with their keys, that are Timers or may hold some."""
    kind = type(value)
    if issubclass(kind, type) and value.__module__ == module:
        value, kind = dict(vars(value)), dict
    if not issubclass(kind, dict | list | tuple):
        return []
    is_dict = issubclass(kind, dict)
    kinds = set(map(type, value.values() if is_dict else value))
    if not (wanted := {each for each in kinds if issubclass(each, (HasSpec, *_CONTAINERS))}):
        return []
    return [
        pair for pair in (value.items() if is_dict else enumerate(value)) if type(pair[1]) in wanted
    ]


def describe(specs: list[tuple[str, Spec]]) -> list[tuple[str, Description]]:
    return [(name, {**spec.describe(), "digest": _digest(spec)}) for name, spec in specs]


def _digest(spec: Spec) -> str | None:
    """A digest of a Timer's callables and plain `globals`, so that a diff can note a change."""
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

    objects = spec.live_objects()
    try:
        essences = [essence(objects.get(key)) for key in ("stmt", "setup", "globals")]
        return sha256(ascii(essences).encode()).hexdigest()[:12] if any(essences) else None
    except (RecursionError, ValueError):  # Data that holds itself, or an enormous number.
        return None


def settings_of(module: object) -> dict[str, str]:
    """The module's public numbers, words and functions, as two processes can compare them.

    A caller may have changed these in a module that the worker imports afresh.
    """
    public = [item for item in getattr(module, "__dict__", {}).items() if item[0][:1] != "_"]
    return {name: shown for name, value in public if (shown := _shown(value))}


def _shown(value: Any) -> str | None:
    kind = type(value)
    if kind is _Function:
        return f"the function {value.__code__.co_qualname}"
    # Times and paths differ from one import to the next.
    is_number = kind in (bool, int, float) and abs(value) < 1e9
    is_word = kind is str and len(value) < 40 and "/" not in value
    return repr(value) if is_number or is_word else None
