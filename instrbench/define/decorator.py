"""`@benchmark`: a function that does the set-up and returns what to count."""

from __future__ import annotations

from instrbench.define import decorated
from instrbench.define.timer import Timer, spec_of
from instrbench.errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any


def benchmark(
    function: Any = None, /, *, params: Mapping[str, Iterable[Any]] | None = None, **options: Any
) -> Any:
    """Make a suite's function a benchmark, or one for each combination of `params`.

    The function is the set-up, and returns the callable to count. `options` are Timer's keywords.
    """
    for name in options.keys() & {"stmt", "setup"}:
        raise UsageError(f"@benchmark takes no `{name}`: the function is the set-up.")

    def register(function: Any) -> Any:
        if not callable(function):
            raise UsageError("@benchmark takes only keywords, such as `@benchmark(label=...)`.")
        for case in _cases(params or {}):
            decorated.append(_timer(function, case, options))
        return function

    return register if function is None else register(function)


def _cases(params: Any) -> list[dict[str, tuple[Any, Any]]]:
    """Every combination: for each name, the value and how a benchmark's name shows it."""
    usage = "`params` must give each name a list of values, such as {'n': [10, 100]}"
    if not hasattr(params, "items"):
        raise UsageError(f"{usage}, not {params!r}.")
    cases: list[dict[str, tuple[Any, Any]]] = [{}]
    for name, given in params.items():
        values = list(given) if hasattr(given, "__iter__") and not isinstance(given, str) else []
        if not values:
            raise UsageError(f"{usage}, but {name!r} has {given!r}.")
        cases = [
            case | {name: (value, _shown(value, index))}
            for case in cases
            for index, value in enumerate(values)
        ]
    return cases


def _shown(value: Any, index: int) -> int | float | str:
    """Names must be short, and the same in every process: no address and no checkout's path."""
    if type(value) is int or (type(value) is float and value - value == 0):
        return value
    text = str(getattr(value, "__name__", None) or getattr(value, "name", None) or value)
    steady = " at 0x" not in text and not text.startswith("/") and "\n" not in text
    return text if steady and len(text) <= 60 else f"#{index}"


def _timer(function: Any, case: dict[str, tuple[Any, Any]], options: dict[str, Any]) -> Timer:
    def setup() -> object:
        return function(**{name: value for name, (value, _) in case.items()})

    setup.__qualname__ = function.__name__
    setup.__wrapped__ = function  # type: ignore[attr-defined]
    shown = {name: text for name, (_, text) in case.items()}
    labels = [options.get("sub_label"), *(f"{name}={text}" for name, text in shown.items())]
    naming = {
        "label": options.get("label") or function.__name__,
        "sub_label": ",".join(filter(None, labels)) or None,
    }
    timer = Timer(setup, setup, **options | naming)
    spec = spec_of(timer)
    spec.stmt, spec.options["params"] = None, shown
    return timer
