"""Spec: what a Timer or a `@benchmark` asks for, once its arguments have been checked.

A Timer is the face that users see. The rest of instrbench works on the Spec behind it.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Mapping
    from typing import Any

    from instrbench.worker.messages import Description, LiveObjects, Options


# The Timers that `@benchmark` has made. The worker's loader moves them to the module that it was
# importing, under the name DECORATED: also when a helper of another module made them.
decorated: list[object] = []
DECORATED = "__instrbench_timers__"
_RUNS = ("number", "warmup", "rerun_setup")


class HasSpec:
    """Timer's base class, by which the worker recognises a Timer without importing it."""

    spec: Spec


class Spec:
    """Code and options. `stmt` is None where the set-up returns what to count."""

    clock: Callable[[], float] | None = None  # the Timer's `timer`

    def __init__(
        self,
        stmt: str | Callable[..., object] | None,
        setup: str | Callable[[], object],
        options: Options,
        globals: Mapping[str, Any] | None = None,
    ) -> None:
        self.stmt, self.setup, self.options = stmt, setup, options
        self.globals = dict(globals or {})
        self.args: tuple[Any, ...] = ()
        self.kwargs: dict[str, Any] = {}
        self.given: Collection[str] = ()  # the arguments that the user wrote out

    def over(self, defaults: Spec) -> Spec:
        """A copy that takes from `defaults` whatever the user did not write out."""
        own = {name: value for name, value in self.options.items() if name in self.given}
        options: Any = {**defaults.options, **own}
        setup = self.setup if "setup" in self.given else defaults.setup
        merged = Spec(self.stmt, setup, options, defaults.globals | self.globals)
        merged.given = {*self.given, *defaults.given}
        return merged

    def name(self, variable: str, key: object = None) -> str:
        """Its name in a suite that holds it in `variable`, or in `variable[key]`."""
        label, sub_label = self.options["label"], self.options["sub_label"]
        if not label and not sub_label and key is not None:
            sub_label = str(key)
        return f"{label or variable}[{sub_label}]" if sub_label else label or variable

    def describe(self) -> Description:
        """Everything but the live objects, as plain values that can cross between processes."""
        stmt, setup = self.stmt, self.setup
        own = {name: value for name, value in self.options.items() if name in self.given}
        return {
            **self.options,
            "stmt": str(stmt) if isinstance(stmt, str) else None,
            "setup": str(setup) if isinstance(setup, str) else None,
            "stmt_name": _callable_name(stmt or setup),
            "setup_name": _callable_name(setup) if stmt else "",
            "globals": list(self.globals),
            "prologue": [x.setup for x in self.globals.values() if _is_wrapped(x) and x.setup],
            "digest": None,
            "fixed": [name for name, value in own.items() if name in _RUNS and value is not None],
            "has_input": bool(self.args or self.kwargs or (callable(setup) and stmt)),
        }

    def live_objects(self) -> LiveObjects:
        """The callables and values that the statement needs. Empty ones are left out."""
        found = {
            "stmt": self.stmt if callable(self.stmt) else None,
            "setup": self.setup if callable(self.setup) else None,
            "globals": unwrapped(self.globals),
            "args": self.args,
            "kwargs": self.kwargs,
        }
        return {name: each for name, each in found.items() if callable(each) or each}


def unwrapped(globals: Mapping[str, Any]) -> dict[str, Any]:
    return {name: item.value if _is_wrapped(item) else item for name, item in globals.items()}


def _is_wrapped(value: object) -> bool:
    # By name, so that PyTorch's wrapper serves as well as ours.
    return type(value).__name__ == "CopyIfCallgrind"


def _callable_name(function: object) -> str:
    function = getattr(function, "func", function)
    return str(getattr(function, "__qualname__", type(function).__qualname__))
