"""Timer: the description of one thing to count.

Suites import this under Valgrind, where imports are slow, so what measures loads on first use.
"""

from __future__ import annotations

import os
import sys

from instrbench.define import checks
from instrbench.errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from typing import Any, overload

    from instrbench.define.language import Language
    from instrbench.model.stats import CallgrindStats

    Paths = Iterable[str | os.PathLike[str]]


class CopyIfCallgrind:
    """A value for `globals`, as PyTorch wants it wrapped. `setup` runs before it is unpacked."""

    def __init__(self, value: Any, setup: str | None = None) -> None:
        if not isinstance(setup, str | None):
            raise UsageError(f"CopyIfCallgrind's `setup` must be code in a string, not {setup!r}.")
        self.value = value
        self.setup = setup

    @staticmethod
    def unwrap_all(globals: Mapping[str, Any]) -> dict[str, Any]:
        """`globals` with the wrappers, ours or PyTorch's, taken off."""
        return {name: item.value if _is_wrapped(item) else item for name, item in globals.items()}


class Timer:
    """A statement in Python, C, C++ or Rust, with its set-up, which is never counted.

    docs/api.md describes each argument.
    """

    _is_instrbench_timer = True

    def __init__(
        self,
        stmt: str | Callable[..., object] = "pass",
        setup: str | Callable[[], object] = "pass",
        global_setup: str = "",
        timer: object = None,  # PyTorch's clock, which counting does not use.
        globals: Mapping[str, Any] | None = None,
        label: str | None = None,
        sub_label: str | None = None,
        description: str | None = None,
        env: str | None = None,
        num_threads: int = 1,
        language: Language | str = "python",
        *,
        sources: Paths = (),
        flags: Paths = (),
        compiler: str | os.PathLike[str] | None = None,
        number: int | None = None,
        warmup: int = 10,
        rerun_setup: bool | None = None,
        environ: Mapping[str, str] | None = None,
        heap: str = "fresh",
        simulate: str | Iterable[str] = (),
        python_functions: bool | None = None,
        limit: str | int | None = None,
        timeout: float | None = None,
        **unknown: None,
    ) -> None:
        for name in unknown:
            raise checks.unknown(name, Timer.__init__.__code__.co_varnames)
        language = checks.language(language)
        for name, code in (("stmt", stmt), ("setup", setup), ("global_setup", global_setup)):
            may_call = language == "python" and name != "global_setup"
            if not isinstance(code, str) and not (may_call and callable(code)):
                kinds = "a string or a callable" if may_call else "a string"
                raise UsageError(f"`{name}` must be {kinds}, not {type(code).__name__}.")
        if language == "python":
            checks.only_for(
                "C, C++ and Rust",
                global_setup=global_setup,
                sources=sources,
                flags=flags,
                compiler=compiler,
            )
            if isinstance(stmt, str) and callable(setup):
                raise UsageError(
                    "A callable `setup` passes its result to `stmt`, so `stmt` must be a callable "
                    "too. Or write both as strings."
                )
        else:
            checks.only_for(
                "Python", globals=globals, heap=heap != "fresh", python_functions=python_functions
            )
        self._stmt: str | Callable[..., object] | None = stmt
        self._setup = setup
        if globals is not None and not hasattr(globals, "items"):
            raise UsageError(f"`globals` must be a dict of names and values, not {globals!r}.")
        self._globals = dict(globals or {})
        self._arguments: tuple[tuple[Any, ...], dict[str, Any]] = (), {}
        tags = {"label": label, "sub_label": sub_label, "description": description, "env": env}
        self._options: dict[str, Any] = {
            **{name: checks.tag(name, value) for name, value in tags.items()},
            "global_setup": str(global_setup),
            "num_threads": checks.whole_number("num_threads", num_threads, 1),
            "language": language,
            "sources": checks.strings("sources", sources),
            "flags": checks.strings("flags", flags),
            "compiler": compiler and os.fsdecode(compiler),
            "number": None if number is None else checks.whole_number("number", number, 1),
            "warmup": checks.whole_number("warmup", warmup, 0),
            "rerun_setup": callable(stmt) if rerun_setup is None else bool(rerun_setup),
            "environ": checks.variables(environ),
            "heap": checks.one_of("heap", heap, "fresh", "native"),
            "simulate": checks.simulations(simulate),
            # None is off, except in `instructions.check`.
            "python_functions": None if python_functions is None else bool(python_functions),
            "limit": checks.tag("limit", limit),
            "timeout": checks.seconds(timeout),
            "params": {},
            "command": None,
        }

    @classmethod
    def command(
        cls,
        argv: Paths,
        function: str | None = None,
        *,
        stdin: str | os.PathLike[str] | bytes | None = None,
        cwd: str | os.PathLike[str] | None = None,
        inherit_environ: bool = False,
        number: int = 1,
        warmup: int = 0,
        **options: Any,
    ) -> Timer:
        """Count an existing program, or only what it does inside `function`.

        `stdin` is a file's path, or the bytes themselves. `options` are Timer's keywords.
        """
        words = checks.strings("argv", argv)
        if not words:
            raise UsageError("`argv` is empty. Give the program and its arguments.")
        for name, given in (("function", function), ("cwd", cwd)):
            checks.strings(name, [given] if given else [])
        statement_only = ("stmt", "setup", "global_setup", "language", "sources", "flags")
        checks.only_for("statements", **{name: name in options for name in statement_only})
        timer = cls("", "", language="c", number=number, warmup=warmup, **options)
        timer._options["language"] = "command"
        timer._options["command"] = {
            "argv": words,
            "function": checks.tag("function", function),
            "stdin": stdin if stdin is None or isinstance(stdin, bytes) else os.fsdecode(stdin),
            "cwd": cwd and os.fsdecode(cwd),
            "inherit_environ": bool(inherit_environ),
        }
        return timer

    if TYPE_CHECKING:

        @overload
        def collect_callgrind(
            self,
            number: int | None = None,
            *,
            repeats: None = None,
            collect_baseline: bool = True,
            retain_out_file: bool = False,
        ) -> CallgrindStats: ...
        @overload
        def collect_callgrind(
            self,
            number: int | None = None,
            *,
            repeats: int,
            collect_baseline: bool = True,
            retain_out_file: bool = False,
        ) -> tuple[CallgrindStats, ...]: ...

    def collect_callgrind(
        self,
        number: int | None = None,
        *,
        repeats: int | None = None,
        collect_baseline: bool = True,
        retain_out_file: bool = False,
    ) -> CallgrindStats | tuple[CallgrindStats, ...]:
        """Count `number` runs: by default the Timer's own number, else 100.

        With `repeats`, count that many times over and return a tuple.
        """
        if "instrbench.worker.session" in sys.modules:
            raise UsageError(
                "collect_callgrind() was called inside the code that is being counted. A suite "
                'only defines Timers; put the call under `if __name__ == "__main__":`.'
            )
        from instrbench.measure.benchmark import Benchmark
        from instrbench.measure.counting import count_repeatedly

        if number is not None:
            number = checks.whole_number("number", number, 1)
        benchmark = Benchmark.of_timer(
            self,
            number=number or self._options["number"] or 100,
            collect_baseline=collect_baseline,
            retain=retain_out_file,
        )
        if repeats is None:
            return count_repeatedly(benchmark, 1)[0]
        return count_repeatedly(benchmark, checks.whole_number("repeats", repeats, 1))

    @classmethod
    def _of_call(
        cls, function: Callable[..., object], args: Any, kwargs: Any, keywords: Mapping[str, Any]
    ) -> Timer:
        """A Timer of `function(*args, **kwargs)`."""
        timer = cls(function, **keywords)
        timer._arguments = args, kwargs
        return timer

    def _with_defaults(self, keywords: Mapping[str, Any]) -> Timer:
        """A copy that takes `keywords` in place of the arguments that were left as they are."""

        def build(**given: Any) -> Timer:
            if self._options["command"]:
                return Timer.command(self._options["command"]["argv"], **given)
            return Timer(self._stmt or "", **given | {"language": self._options["language"]})

        plain, merged = build(), build(**keywords)
        merged._stmt, merged._arguments = self._stmt, self._arguments
        merged._setup = merged._setup if self._setup == plain._setup else self._setup
        merged._globals |= self._globals
        merged._options |= {k: v for k, v in self._options.items() if v != plain._options[k]}
        return merged

    def _name(self, variable: str, key: object = None) -> str:
        """This Timer's name in a suite that holds it in `variable`, or in `variable[key]`."""
        label, sub_label = self._options["label"], self._options["sub_label"]
        if not label and not sub_label and key is not None:
            sub_label = str(key)
        return f"{label or variable}[{sub_label}]" if sub_label else label or variable

    def _describe(self) -> dict[str, Any]:
        """Everything but the live objects, as plain values. Code that is a callable is None."""
        stmt, setup = self._stmt, self._setup
        return self._options | {
            "stmt": str(stmt) if isinstance(stmt, str) else None,
            "setup": str(setup) if isinstance(setup, str) else None,
            "stmt_name": _callable_name(stmt or setup),
            "setup_name": _callable_name(setup) if stmt else "",
            "globals": list(self._globals),
            "prologue": [x.setup for x in self._globals.values() if _is_wrapped(x) and x.setup],
        }

    def _parts(self) -> dict[str, Any]:
        """The live objects."""
        parts = {
            "stmt": self._stmt if callable(self._stmt) else None,
            "setup": self._setup if callable(self._setup) else None,
            "globals": CopyIfCallgrind.unwrap_all(self._globals),
            "args": self._arguments[0],
            "kwargs": self._arguments[1],
        }
        return {name: part for name, part in parts.items() if callable(part) or part}


def _is_wrapped(value: object) -> bool:
    return type(value).__name__ == "CopyIfCallgrind"


def _callable_name(function: object) -> str:
    function = getattr(function, "func", function)
    return str(getattr(function, "__qualname__", type(function).__qualname__))
