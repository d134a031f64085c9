"""Sending callables and values to the worker, as bytes that depend on the values alone."""

import dis
import io
import linecache
import marshal
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from instrbench.errors import MeasurementError
from instrbench.host.project import is_installed, package_root, real
from instrbench.measure.python import search_path

_Cached = type(lru_cache(int))
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_UUID = re.compile(r"[0-9a-f]{32}")
_STRIDED = (
    "A strided view of an array arrives in the worker as a contiguous copy, which may count "
    "differently. Make the view in `setup`."
)
_registry_lock = threading.Lock()  # cloudpickle's list of modules to send by value is global.
_REWRITTEN = "@pytest_ar"


@dataclass(frozen=True)
class References:
    """The modules that pickled objects refer to."""

    modules: tuple[str, ...]  # which the worker imports
    copied: tuple[ModuleType, ...]  # whose functions and classes are pickled by value
    warnings: tuple[str, ...]


def find_references(
    objects: Mapping[str, Any], test: search_path.RunningTest | None = None
) -> References:
    """Find what `objects` refer to, or raise an error that names the one that cannot be sent."""
    copied: list[ModuleType] = []
    while True:
        try:
            pickler = _dump(objects, copied, str)
        except Exception as error:
            raise MeasurementError(_why_unpicklable(objects, copied, error)) from None
        modules = [sys.modules[name] for name in pickler.referred if name in sys.modules]
        more = [module for module in modules if module not in copied and _must_copy(module, test)]
        if not more:
            names = [module.__name__ for module in modules if module not in copied]
            return References(tuple(names), tuple(copied), tuple(pickler.warnings))
        copied += more


def pack(
    objects: Mapping[str, Any], references: References, worker_path: Callable[[str], str]
) -> bytes:
    """The bytes that worker/copies.py unpacks."""
    return _dump(objects, list(references.copied), worker_path).buffer.getvalue()


def _must_copy(module: ModuleType, test: search_path.RunningTest | None) -> bool:
    """Whether the worker could not import this module by its name, or should not."""
    name, top = module.__name__, module.__name__.partition(".")[0]
    if name == "__main__":
        return True
    file = search_path.file_of(module)
    if top in sys.stdlib_module_names or (file and is_installed(file)):
        return False
    if file and search_path.is_test_file(file, test):
        return True
    if file and test and search_path.is_near_test(name, file, test):
        return False
    finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
    return not any(finder.find_spec(top, None) for finder in finders)


def _package(file: str) -> str:
    """Where the relative imports inside a copied function start."""
    folder = real(file).parent
    return ".".join(folder.relative_to(package_root(folder)).parts)


def _load_lazy_submodules(code: CodeType, variables: Mapping[str, Any]) -> None:
    """Follow each `np.random.x`. A function is pickled with the submodules that are loaded, and
    that must not depend on what ran before."""
    value = None
    for step in dis.get_instructions(code):
        if step.opname == "LOAD_GLOBAL":
            value = variables.get(step.argval)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(value, ModuleType):
            module, value = value, None
            with suppress(Exception):  # The worker will meet the same error, and report it.
                value = getattr(module, step.argval)
        elif step.opname != "EXTENDED_ARG":
            value = None
        if isinstance(step.argval, CodeType):
            _load_lazy_submodules(step.argval, variables)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, copied: list[ModuleType], worker_path: Callable[[str], str]) -> None:
        self.buffer = io.BytesIO()
        super().__init__(self.buffer)
        self.copied, self.worker_path = copied, worker_path
        self.referred: dict[str, None] = {}
        self.warnings: dict[str, None] = {}
        self.names: dict[str, str] = {}  # of modules
        self.stand_ins: dict[int, tuple[object, object]] = {}
        for module in copied:
            # A test module's name depends on pytest's import mode.
            file = getattr(module, "__file__", None)
            name = Path(file).stem if file and module.__name__ != "__main__" else module.__name__
            self.stand_ins[id(module.__name__)] = module.__name__, name
            self.names[name] = name
            self.globals_ref[id(vars(module))] = {"__name__": name} | (
                {"__file__": self._path(file), "__package__": _package(file)} if file else {}
            )

    def _path(self, file: str) -> str:
        return self.worker_path(str(real(file))) if file.startswith("/") else file

    def persistent_id(self, value: object) -> object:
        """Something to send in `value`'s place, which the worker takes as it is."""
        # The order of a set's items depends on this process's hash seed and addresses.
        if type(value) in (set, frozenset) and id(value) not in self.stand_ins:
            self.stand_ins[id(value)] = value, _OrderedSet(value)
        if found := self.stand_ins.get(id(value)):
            return found[1]
        return self.names.get(value) if type(value) is str else None

    def _refer(self, module: str) -> None:
        self.referred[module] = None
        # Pickle shows which strings are one object, and for this one that depends on the import.
        self.names.setdefault(module, module.encode().decode())

    def _is_pickled_by_value(self, function: Any) -> bool:
        """Whether a function is sent itself, and not by its name."""
        return "<" in function.__qualname__ or sys.modules.get(function.__module__) in self.copied

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            return marshal.loads, (self._code(value),)
        if type(value).__name__ == "ndarray" and not value.flags.forc:
            self.warnings[_STRIDED] = None
        if isinstance(value, ModuleType):
            self._refer(value.__name__)
            # cloudpickle knows only plain modules, and `torch.ops` is of a class of its own.
            is_special = (
                type(value) is not ModuleType and type(value).__reduce__ is object.__reduce__
            )
            if is_special and sys.modules.get(value.__name__) is value:
                return import_module, (value.__name__,)
        elif isinstance(value, type | FunctionType | BuiltinFunctionType | _Cached):
            self._refer(str(value.__module__))
            if isinstance(value, _Cached) and self._is_pickled_by_value(value):
                return _Call(lru_cache, *value.cache_parameters().values()), (value.__wrapped__,)
            if isinstance(value, FunctionType):
                value = _with_plain_asserts(value)
                if self._is_pickled_by_value(value):
                    _load_lazy_submodules(value.__code__, value.__globals__)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented:
            # A copied class has a random id, by which a process would know it the second time.
            make, args, *rest = reduced
            args = tuple(None if type(a) is str and _UUID.fullmatch(a) else a for a in args)
            return make, args, *rest
        return reduced

    def _code(self, code: CodeType) -> bytes:
        def moved(code: CodeType) -> CodeType:
            constants = tuple(moved(c) if isinstance(c, CodeType) else c for c in code.co_consts)
            return code.replace(co_filename=file, co_consts=constants)

        # A notebook names a cell's file after its kernel's process and its text.
        file = "<cell>" if "ipykernel_" in code.co_filename else self._path(code.co_filename)
        # What marshal writes depends on reference counts, until it has been through once.
        return marshal.dumps(marshal.loads(marshal.dumps(moved(code))))


class _Call:
    """Stands for the result of a call that the worker makes."""

    def __init__(self, function: Callable[..., object], *args: object) -> None:
        self.reduced = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self.reduced

    __call__ = __reduce__  # pickle wants a callable here, though it never calls it.


class _OrderedSet:
    def __init__(self, items: Any) -> None:
        self.kind = type(items)
        self.items = sorted(items, key=lambda item: _ADDRESS.sub("", repr(item)))

    def __reduce__(self) -> tuple[Any, ...]:
        if self.kind is frozenset:
            return frozenset, (self.items,)
        return set, (), self.items, None, None, set.update


def _dump(objects: object, copied: list[ModuleType], worker_path: Callable[[str], str]) -> _Pickler:
    with _registry_lock, ExitStack() as registered:
        for module in copied:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                registered.callback(cloudpickle.unregister_pickle_by_value, module)
        pickler = _Pickler(copied, worker_path)
        if isinstance(objects, dict) and "main" in objects:
            # Unpacking puts these in the worker's `__main__`. Its variables become the functions'
            # own too, so that what the set-up assigns there reaches them.
            variables = _Call(vars, _Call(__import__, "__main__"))
            pickler.globals_ref[id(vars(sys.modules["__main__"]))] = variables
            objects = dict(objects)
            objects["__main__"] = _Call(_Call(getattr, variables, "update"), objects.pop("main"))
        pickler.dump(objects)
    return pickler


def _why_unpicklable(objects: Mapping[str, Any], copied: list[ModuleType], error: Exception) -> str:
    named = {
        **{f"Argument {n}": value for n, value in enumerate(objects.get("args", ()), 1)},
        **{f"The argument `{name}`": value for name, value in objects.get("kwargs", {}).items()},
        **{f"The global `{name}`": value for name, value in objects.get("globals", {}).items()},
        **{f"`__main__.{name}`": value for name, value in objects.get("main", {}).items()},
        "Something that `setup` uses": objects.get("setup"),
    }
    culprit = "Something that the callable uses"
    for name, value in named.items():
        try:
            _dump(value, copied, str)
        except Exception:
            culprit = name if callable(value) else f"{name}, a {type(value).__name__},"
            break
    return (
        f"{culprit} cannot be sent to the process that runs under Valgrind ({error}). "
        "Make it there, in a set-up: `Timer(work, setup=make_input)` passes what make_input() "
        "returns to work(), and does not count making it."
    )


def _with_plain_asserts(function: FunctionType) -> FunctionType:
    """`function` as it was written. pytest's asserts cost more, and need pytest in the worker."""
    code = function.__code__
    if not any(_REWRITTEN in each.co_names for each in _nested(code)):
        return function
    written = _compiled(code.co_filename, "".join(linecache.getlines(code.co_filename)))
    plain = written.get((code.co_qualname, code.co_firstlineno))
    if plain is None or plain.co_freevars != code.co_freevars:
        return function
    twin = FunctionType(plain, function.__globals__, None, None, function.__closure__)
    for name in ("name", "qualname", "module", "doc", "defaults", "kwdefaults", "dict"):
        setattr(twin, f"__{name}__", getattr(function, f"__{name}__"))
    with suppress(NameError):  # Newer Pythons evaluate annotations only now.
        twin.__annotations__ = function.__annotations__
    return twin


@lru_cache(maxsize=16)
def _compiled(file: str, source: str) -> dict[tuple[str, int], CodeType]:
    try:
        module = compile(source, file, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return {}
    return {(code.co_qualname, code.co_firstlineno): code for code in _nested(module)}


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
