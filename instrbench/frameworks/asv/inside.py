"""The runner for asv. It finds benchmarks by asv's rules, and each job runs one of them.

asv need not be installed. frameworks/asv/loading.py is the other end.
"""

from __future__ import annotations

import inspect
import itertools
import os
import pickle
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

from instrbench.worker.counting import takes_nothing

if TYPE_CHECKING:
    from instrbench.worker.counting import Call, Counting, Serve
    from instrbench.worker.messages import Report

CACHE_FILE = "cache.pickle"

# time_join      TimeJoin      peakmem_load      PeakMemLoad
_KIND = re.compile(
    r"(time|timeraw|mem|peakmem|track)_.|(Time|Timeraw|Mem|PeakMem|Track)[A-Z_].",
)
# <Graph object at 0x7f3a2c1b4d90>
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class _Skip(Exception):
    pass


class _Benchmark:
    """A function, or a method of a new instance, with one choice of its parameters."""

    def __init__(self, module: ModuleType, holder: str | None, attribute: str) -> None:
        instance = getattr(module, holder)() if holder else None
        self.function = getattr(module if holder is None else instance, attribute)
        self.sources = (
            [self.function, module] if holder is None else [self.function, instance, module]
        )
        self.arguments: tuple[Any, ...] = ()
        self._is_set_up = False

    def setting(self, name: str, default: Any = None) -> Any:
        values = (getattr(source, name, None) for source in self.sources)
        return next((value for value in values if value is not None), default)

    def hooks(self, name: str) -> list[Callable[..., object]]:
        """Each `setup` or `teardown`, in any letter case, from the function's to the module's."""
        keys = ((source, key) for source in self.sources for key in dir(source))
        found = (getattr(source, key) for source, key in keys if key.lower() == name)
        return [hook for hook in found if hook is not None]

    def axes(self) -> list[list[Any]]:
        params = list(self.setting("params", ()))
        if params and not isinstance(params[0], list | tuple):
            return [params]
        return [list(axis) for axis in params]

    def choose(self, index: int, cache_folder: str | None) -> None:
        chosen = next(itertools.islice(itertools.product(*self.axes()), index, None))
        if chosen in self.setting("skip_params", ()):
            raise _Skip("its parameters are in `skip_params`")
        cached = None
        if cache_folder:
            with open(os.path.join(cache_folder, CACHE_FILE), "rb") as file:
                cached = pickle.load(file)
        self.arguments = chosen if cached is None else (cached, *chosen)

    def set_up(self) -> Call:
        self.tear_down()
        self._is_set_up = True
        try:
            for setup in reversed(self.hooks("setup")):
                setup(*self.arguments)
        except NotImplementedError as error:
            self._is_set_up = False
            raise _Skip(str(error) or "its set-up raised NotImplementedError") from None
        return self.function, self.arguments, {}

    def tear_down(self) -> None:
        was_set_up, self._is_set_up = self._is_set_up, False
        for teardown in self.hooks("teardown") if was_set_up else ():
            teardown(*self.arguments)


def look(options: dict[str, Any], folder: str) -> dict[str, Any]:
    """List the benchmarks; or, for one of them, fill its cache or get its `timeraw_` code."""
    os.environ.update(options["variables"])
    if "place" not in options:
        return _list(options["package"], options["files"])
    module, holder, attribute = options["place"]
    benchmark = _Benchmark(import_module(module), holder, attribute)
    os.chdir(options["cache"] or folder)
    try:
        if "index" in options:
            return _raw_code(benchmark, options["index"], options["cache"])
        _fill_cache(benchmark)
    except (_Skip, NotImplementedError) as skip:
        return {"skipped": str(skip) or "it raised NotImplementedError"}
    return {}


def start(options: dict[str, Any], folder: str, serve: Serve) -> None:
    os.environ.update(options["variables"])
    import_module(options["module"])
    serve(_run, [])


def _run(counting: Counting) -> Report:
    module, holder, attribute = counting.request["place"]
    # As under asv, a benchmark may write to its working directory.
    os.chdir(counting.request["cache"] or counting.folder)
    benchmark = _Benchmark(sys.modules[module], holder, attribute)
    try:
        benchmark.choose(counting.request["index"], counting.request["cache"])
        counting.call(benchmark.set_up)
    except _Skip as skip:
        return {"skipped": str(skip)}
    except NotImplementedError as error:
        if type(error).__name__ != "SkipNotImplemented":
            raise
        return {"skipped": str(error) or "it raised SkipNotImplemented"}
    finally:
        benchmark.tear_down()
    return {}


def _fill_cache(benchmark: _Benchmark) -> None:
    for setup in reversed(benchmark.hooks("setup")):
        if not inspect.ismethod(setup) and takes_nothing(setup):
            setup()
    made = benchmark.setting("setup_cache")()
    with open(CACHE_FILE, "wb") as file:
        pickle.dump(made, file)


def _raw_code(benchmark: _Benchmark, index: int, cache_folder: str | None) -> dict[str, Any]:
    benchmark.choose(index, cache_folder)
    function, arguments, _ = benchmark.set_up()
    code = function(*arguments)
    benchmark.tear_down()
    stmt, setup = code if isinstance(code, tuple) else (code, "")
    if not isinstance(stmt, str) or not isinstance(setup, str):
        raise TypeError(f"A timeraw_ benchmark returns code, or (code, setup), not {code!r}.")
    environ = {str(name): str(value) for name, value in benchmark.setting("env", {}).items()}
    return {"stmt": stmt, "setup": setup, "environ": environ}


def _list(package: str, files: Sequence[str]) -> dict[str, Any]:
    """The benchmarks in these files. Importing others could take long, or fail."""
    found: dict[str, Any] = {"benchmarks": [], "errors": []}

    def visit(name: str, file: str) -> None:
        from pkgutil import iter_modules

        from instrbench.worker.tracebacks import describe

        try:
            module = import_module(name)
            found["benchmarks"] += list(_described(module))
        except BaseException as error:
            missing = error.name if isinstance(error, ImportError) else None
            found["errors"].append((file, describe(error, {}), missing))
            return
        for folder in getattr(module, "__path__", ()):
            for _, child, is_package in iter_modules([folder]):
                ending = "/__init__.py" if is_package else ".py"
                start = f"{folder}/{child}" + ("/" if is_package else ending)
                if any(each.startswith(start) for each in files):
                    visit(f"{name}.{child}", f"{folder}/{child}{ending}")

    spec = find_spec(package)
    visit(package, (spec and spec.origin) or package)
    return found


def _described(module: ModuleType) -> Iterator[dict[str, Any]]:
    candidates = list(_candidates(module))
    # What a factory makes has one __name__ each time. The last keeps it, as under asv.
    owners = {_own_names(module, *each): vars(module)[each[0] or each[1]] for each in candidates}
    for holder, attribute, function in candidates:
        own_name = getattr(function, "benchmark_name", None)
        kind = _KIND.match((own_name or attribute).rpartition(".")[2])
        if not kind or getattr(function, "skip_benchmark", False):
            continue
        benchmark = _Benchmark(module, holder, attribute)
        last = _own_names(module, holder, attribute, function)
        if owners[last] is not vars(module)[holder or attribute]:
            last = (holder, attribute) if holder else (attribute,)
        yield {
            "name": own_name or ".".join([*module.__name__.split(".")[1:], *last]),
            "kind": (kind[1] or kind[2]).lower(),
            "file": module.__file__,
            "place": (module.__name__, holder, attribute),
            "labels": _labels(benchmark),
            "number": number if type(number := benchmark.setting("number")) is int else 0,
            "cache": _cache_key(benchmark.setting("setup_cache"), module),
        }


def _own_names(
    module: ModuleType, holder: str | None, attribute: str, function: Any
) -> tuple[str, ...]:
    return (getattr(module, holder).__name__, attribute) if holder else (function.__name__,)


def _cache_key(setup_cache: Any, module: ModuleType) -> str | None:
    """The same for benchmarks that share a result. An inherited method gives each class its own."""
    owner = getattr(setup_cache, "__self__", None)
    function = getattr(setup_cache, "__func__", setup_cache)
    kind = owner if isinstance(owner, type) else type(owner)
    return setup_cache and f"{module.__name__} {id(kind)} {id(function)}"


def _candidates(module: ModuleType) -> Iterator[tuple[str | None, str, Any]]:
    for name, value in list(vars(module).items()):
        if name.startswith("_"):
            continue
        if inspect.isfunction(value):
            yield None, name, value
        elif inspect.isclass(value) and not inspect.isabstract(value):
            for attribute, member in inspect.getmembers(value):
                if inspect.isfunction(member) or inspect.ismethod(member):
                    yield name, attribute, member


def _labels(benchmark: _Benchmark) -> list[str]:
    """`size=10,kind='list'` for each choice of parameters, in the order of their product."""
    axes = benchmark.axes()
    names = [*map(str, benchmark.setting("param_names", ()))]
    names += [f"param{number}" for number in range(len(names) + 1, len(axes) + 1)]
    labelled = []
    for name, axis in zip(names, axes, strict=False):
        shown = [" ".join(_ADDRESS.sub("", repr(value)).split()) for value in axis]
        numbered = (
            f"{text} ({shown[:at].count(text)})" if shown.count(text) > 1 else text
            for at, text in enumerate(shown)
        )
        labelled.append([f"{name}={text}" for text in numbered])
    return [",".join(choice) for choice in itertools.product(*labelled)]
