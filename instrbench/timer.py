"""Timer: the description of one thing to count, with PyTorch's interface.

Suites import this under Valgrind, where imports are slow, so what measures loads on first use.
"""

from __future__ import annotations

import os
import sys

from instrbench.errors import UsageError
from instrbench.worker import checks
from instrbench.worker.spec import HasSpec, Spec, decorated, unwrapped

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from contextlib import AbstractContextManager
    from typing import Any, TypeVar, overload

    from instrbench.measure.blocks import Blocks, Callback
    from instrbench.results.measurement import Measurement
    from instrbench.results.stats import CallgrindStats
    from instrbench.worker.language import Language

    Paths = Iterable[str | os.PathLike[str]]
    Maker = TypeVar("Maker", bound=Callable[..., Any])


def _noting_arguments(make: Maker) -> Maker:
    """Record which arguments a call wrote out: those come before a pytest marker's keywords."""

    def noting(first: Any, /, *args: Any, **kwargs: Any) -> Any:
        made = make(first, *args, **kwargs)
        (made or first).spec.given = {*make.__code__.co_varnames[1 : len(args) + 1], *kwargs}
        return made

    # As functools.wraps would, which is slow to import.
    for name in ("__name__", "__qualname__", "__doc__"):
        setattr(noting, name, getattr(make, name))
    vars(noting)["__wrapped__"] = make
    return noting  # type: ignore[return-value]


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
        return unwrapped(globals)


class Timer(HasSpec):
    """A statement in Python, C, C++ or Rust, with its set-up, which is never counted.

    docs/api.md describes each argument.
    """

    @_noting_arguments
    def __init__(
        self,
        stmt: str | Callable[..., object] = "pass",
        setup: str | Callable[[], object] = "pass",
        global_setup: str = "",
        timer: Callable[[], float] | None = None,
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
        first_run: bool = True,
        cwd: str | os.PathLike[str] | None = None,
        compile_commands: str | os.PathLike[str] | None = None,
        memory: bool = False,
        leave_out: str | Iterable[str] = (),
        **unknown: None,
    ) -> None:
        keywords = {**locals(), **unknown}
        for name in ("self", "stmt", "setup", "timer", "globals", "language", "unknown"):
            del keywords[name]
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
        if language not in ("c", "c++"):
            checks.only_for("C and C++", compile_commands=compile_commands)
        if globals is not None and not hasattr(globals, "items"):
            raise UsageError(f"`globals` must be a dict of names and values, not {globals!r}.")
        if rerun_setup is None:
            keywords["rerun_setup"] = callable(stmt)
        self.spec = Spec(stmt, setup, checks.options(language, keywords), globals)
        if timer is not None:
            self.spec.clock = timer

    @classmethod
    @_noting_arguments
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
        checks.strings("function", [function] if function else [])
        statement_only = ("stmt", "setup", "global_setup", "language", "sources", "flags")
        checks.only_for("statements", **{name: name in options for name in statement_only})
        checks.only_for("C and C++", compile_commands=options.get("compile_commands"))
        checks.only_for(
            "Python",
            globals=options.pop("globals", None),
            heap=options.get("heap", "fresh") != "fresh",
            python_functions=options.get("python_functions"),
        )
        options.pop("timer", None)
        checked = checks.options(
            "command", {**options, "number": number, "warmup": warmup, "cwd": cwd}
        )
        checked["argv"] = words
        checked["function"] = checks.tag("function", function)
        checked["stdin"] = stdin if isinstance(stdin, bytes | None) else os.fsdecode(stdin)
        checked["inherit_environ"] = bool(inherit_environ)
        timer = cls.__new__(cls)
        timer.spec = Spec("", "", checked)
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
        _refuse_in_worker("collect_callgrind")
        from instrbench.measure.run import collect

        if number is not None:
            number = checks.whole_number("number", number, 1)
        results = collect(
            self.spec,
            number or self.spec.options["number"] or 100,
            1 if repeats is None else checks.whole_number("repeats", repeats, 1),
            collect_baseline,
            retain_out_file,
        )
        return results[0] if repeats is None else results

    def timeit(self, number: int = 1_000_000) -> Measurement:
        """Time `number` runs as one block, after a hundredth as many to warm up."""
        number = checks.whole_number("number", number, 1)
        if self.spec.options["argv"] and number == 1_000_000:
            raise UsageError("That would start the program a million times. Try `timeit(10)`.")
        with self._blocks("timeit") as blocks:
            return blocks.timeit(number)

    def blocked_autorange(
        self, callback: Callback | None = None, min_run_time: float = 0.2
    ) -> Measurement:
        """Time blocks of runs for `min_run_time` seconds. `callback` gets (number, seconds)."""
        checks.timing(callback, min_run_time=min_run_time)
        with self._blocks("blocked_autorange") as blocks:
            return blocks.blocked_autorange(callback, min_run_time)

    def adaptive_autorange(
        self,
        threshold: float = 0.1,
        *,
        min_run_time: float = 0.01,
        max_run_time: float = 10.0,
        callback: Callback | None = None,
    ) -> Measurement:
        """Time blocks until their interquartile range is under `threshold` times their median."""
        checks.timing(
            callback, threshold=threshold, min_run_time=min_run_time, max_run_time=max_run_time or 0
        )
        with self._blocks("adaptive_autorange") as blocks:
            return blocks.adaptive_autorange(threshold, min_run_time, max_run_time, callback)

    def _blocks(self, method: str) -> AbstractContextManager[Blocks]:
        _refuse_in_worker(method)
        from instrbench.measure.blocks import blocks_of

        return blocks_of(self.spec)


def _refuse_in_worker(method: str) -> None:
    if "instrbench.worker.session" in sys.modules:
        raise UsageError(
            f"{method}() was called inside the code that is being counted. A suite "
            'only defines Timers; put the call under `if __name__ == "__main__":`.'
        )


def spec_of(timer: Timer, defaults: Mapping[str, Any]) -> Spec:
    """What `timer` asks for, with the keywords `defaults` for the arguments that it left out."""
    spec = timer.spec
    if not defaults:
        return spec
    if argv := spec.options["argv"]:
        return spec.over(Timer.command(argv, **defaults).spec)
    keywords = {**defaults, "language": spec.options["language"]}
    return spec.over(Timer(spec.stmt or "", **keywords).spec)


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
    timer.spec.stmt, timer.spec.options["params"] = None, shown
    return timer
