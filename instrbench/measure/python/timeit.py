"""Timing a Python statement in the calling process, as `timeit` and PyTorch's Timer do."""

import ast
import copy
import gc
import inspect
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager
from functools import partial
from importlib import import_module
from types import FunctionType
from typing import Any

from instrbench.errors import UsageError
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.python.imports import uses_torch_unbound
from instrbench.measure.python.launch import PythonCode
from instrbench.worker.spec import Spec, unwrapped

Clock = Callable[[], float]


@contextmanager
def open_blocks(spec: Spec, benchmark: Benchmark[PythonCode]) -> Iterator[Callable[[int], float]]:
    """A function that runs the set-up, and then gives the seconds of so many runs."""
    code, clock = benchmark.code, spec.clock
    if not callable(clock) and clock is not None:
        raise UsageError(f"`timer` must be a function that returns seconds, not {clock!r}.")
    namespace = unwrapped(spec.globals)
    if uses_torch_unbound(PythonCode(code.stmt, code.setup, variables=code.variables)):
        namespace["torch"] = import_module("torch")
    with ExitStack() as cleanup:
        if spec.options["cwd"]:
            cleanup.enter_context(chdir(benchmark.cwd))
        torch = _Torch(benchmark.task.num_threads, cleanup)
        run = _as_timeit(benchmark, namespace) or _Calls(spec, code, namespace, cleanup).run

        def block(number: int) -> float:
            torch.notice()
            return run(number, clock or torch.clock)

        yield block


def renews_input(spec: Spec) -> bool:
    """Whether each run needs a set-up, or a copy of its values, before it."""
    has_input = spec.setup not in ("", "pass") or spec.globals or spec.args or spec.kwargs
    return spec.options["rerun_setup"] and bool(has_input)


class _Torch:
    """Sets torch's threads and waits for its accelerator, from when the code has imported it."""

    def __init__(self, threads: int, cleanup: ExitStack) -> None:
        self.clock: Clock = time.perf_counter
        self._threads, self._cleanup, self._noticed = threads, cleanup, False

    def notice(self) -> None:
        if self._noticed or (torch := sys.modules.get("torch")) is None:
            return
        self._noticed = True
        self._cleanup.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(self._threads)
        device = torch.accelerator if hasattr(torch, "accelerator") else torch.cuda  # before 2.6

        def when_idle() -> float:
            device.synchronize()
            return time.perf_counter()

        if device.is_available():
            self.clock = when_idle


def _as_timeit(
    benchmark: Benchmark[PythonCode], namespace: dict[str, Any]
) -> Callable[[int, Clock], float] | None:
    """The standard library's loop, which has the statement inline, for the code that it can run."""
    stmt, setup = benchmark.code.stmt, benchmark.code.setup
    if stmt is None or setup is None or benchmark.definition.rerun_setup:
        return None
    try:
        timer = timeit.Timer(stmt or "pass", setup or "pass", globals=namespace)
    except SyntaxError:  # `await` and `import *` are valid only outside its function.
        return None

    def run(number: int, clock: Clock) -> float:
        vars(timer)["timer"] = clock
        return timer.timeit(number)

    return run


class _Calls:
    """Times a statement as a call: a callable, code that awaits, or code that needs fresh input."""

    def __init__(
        self, spec: Spec, code: PythonCode, namespace: dict[str, Any], cleanup: ExitStack
    ) -> None:
        self._namespace = namespace
        self._stmt: Any = spec.stmt if code.stmt is None else self._compile(code.stmt, "<stmt>")
        self._setup: Any = (
            spec.setup if code.setup is None else self._compile(code.setup, "<setup>")
        )
        self._passes_input = code.setup is None
        self._inputs = unwrapped(spec.globals), spec.args, spec.kwargs
        self._renews = renews_input(spec)
        import asyncio  # It is slow to import, and this module loads for counting too.

        self._runner = asyncio.Runner()
        cleanup.callback(self._runner.close)
        self._awaits: bool | None = None

    def run(self, number: int, clock: Clock) -> float:
        if self._awaits is None:  # Only a run can tell.
            result = self._prepare()()
            self._awaits = inspect.isawaitable(result)
            self._finish(result)
        if not self._renews or number == 0:
            return timeit.timeit(self._prepare(), timer=clock, number=number)
        collects = gc.isenabled()
        gc.disable()
        try:
            return sum(_time_once(self._prepare(), clock) for _ in range(number))
        finally:
            if collects:
                gc.enable()

    def _compile(self, source: str, file: str) -> Callable[[], object]:
        code = compile(source, file, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        return FunctionType(code, self._namespace)

    def _finish(self, result: Any) -> Any:
        if not inspect.isawaitable(result):
            return result
        return self._runner.get_loop().run_until_complete(result)

    def _prepare(self) -> Callable[[], object]:
        """Run the set-up, and return one run."""
        variables, args, kwargs = self._inputs
        if self._renews:
            variables, args, kwargs = _copied(self._inputs)
        self._namespace.update(variables)
        made = self._finish(self._setup())
        if self._passes_input and (made is not None or _needs_argument(self._stmt)):
            args = made, *args
        call = partial(self._stmt, *args, **kwargs) if args or kwargs else self._stmt
        return (lambda: self._finish(call())) if self._awaits else call


def _time_once(call: Callable[[], object], clock: Clock) -> float:
    """Time one call, less the cost of reading the clock."""
    before = clock()
    start = clock()
    call()
    return clock() - start - (start - before)


def _copied(inputs: tuple[dict[str, Any], Any, Any]) -> tuple[dict[str, Any], Any, Any]:
    modules = {id(value): value for value in inputs[0].values() if inspect.ismodule(value)}
    try:
        return copy.deepcopy(inputs, modules)
    except Exception as error:
        raise UsageError(
            f"`globals` cannot be copied for each run ({error}). Build the input in `setup`, or "
            "pass `rerun_setup=False`."
        ) from None


def _needs_argument(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError) as error:  # ValueError is from a built-in without a signature.
        return isinstance(error, TypeError)
    return False
