"""The worker's first lines: an import system whose effect on memory depends on the code alone.

Python's counts move with the history of its heap. The usual finder lists folders and the usual
loader compiles or not as `__pycache__` has it, so a stray file or a cold cache would move them.
This file runs as a script, under `python -S -P`; measure/python/launch.py configures it.
"""

import _imp
import marshal
import os
import sys

# The modules behind importlib.machinery, which are loaded already.
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import (
    ExtensionFileLoader,
    FileFinder,
    SourceFileLoader,
    SourcelessFileLoader,
    spec_from_file_location,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, ModuleType
    from typing import Any

    from instrbench.worker import _native

with open(sys.argv[1] + "/config", "rb", buffering=0) as _file:
    config: "dict[str, Any]" = marshal.loads(_file.read())

# The modules that were not in the code cache. A count taken after compiling one is taken again.
compiled: list[str] = []
users_modules: "list[ModuleType]" = []
decorated: list[object] = []  # Replaced by the list in spec.py, once that can be imported.

# The code cache's format, and the options that change what a source compiles to.
_FORMAT = 2 << 8 | sys.flags.optimize << 1 | bool(os.environ.get("PYTHONNODEBUGRANGES"))
_SEEDS = {"random": "seed", "numpy.random": "seed", "torch": "manual_seed"}


class Loader(SourceFileLoader):
    """Loads code from a cache that goes by the source's content, so it is never stale."""

    follows_the_users = False

    def get_code(self, fullname: str) -> "CodeType":
        source = self.get_data(self.path)
        cached = config["code_cache"] + "/" + _imp.source_hash(_FORMAT, source).hex()
        try:
            data = self.get_data(cached)
        except OSError:
            data = b""
        if data[:8] != _imp.source_hash(0, data[8:]):
            compiled.append(fullname)
            data = self._fill(fullname, source, cached)
        names, _, data = data[8:].partition(b"\n")
        _native.place_names(names)
        code: CodeType = marshal.loads(data)
        _imp._fix_co_filename(code, self.path)  # type: ignore[attr-defined]
        return code

    def _fill(self, fullname: str, source: bytes, cached: str) -> bytes:
        # An edit can hide from the times that __pycache__ goes by.
        own = self._is_the_users()
        code = self.source_to_code(source, self.path) if own else super().get_code(fullname)
        _imp._fix_co_filename(code, "")  # type: ignore[attr-defined]
        # What marshal writes depends on reference counts, until it has been through once.
        data = marshal.dumps(marshal.loads(marshal.dumps(code)))
        data = " ".join(sorted(_names(code))).encode() + b"\n" + data
        data = _imp.source_hash(0, data) + data
        self.set_data(cached, data)
        return data

    def _is_the_users(self) -> bool:
        return not self.path.startswith(config["installed"])

    def exec_module(self, module: "ModuleType") -> None:
        # The user's classes must not shift the versions of a library's: see native/type_cache.c.
        if self._is_the_users():
            Loader.follows_the_users = True
            users_modules.append(module)
        elif Loader.follows_the_users:
            Loader.follows_the_users = False
            _native.round_type_versions()
        earlier = len(decorated)
        super().exec_module(module)
        if len(decorated) > earlier:
            vars(module)[DECORATED] = decorated[earlier:]
            del decorated[earlier:]
        Loader.follows_the_users |= self._is_the_users()
        if self.name in _SEEDS and hasattr(module, _SEEDS[self.name]):
            getattr(module, _SEEDS[self.name])(0)


def _names(value: object) -> set[str]:
    """The strings in a code object that could name an attribute."""
    if isinstance(value, str):
        return {value} if value.isascii() and value.isidentifier() else set()
    if isinstance(value, tuple | frozenset):
        return set().union(*map(_names, value))
    fields = ("co_name", "co_names", "co_varnames", "co_cellvars", "co_consts")
    return _names(tuple(getattr(value, f) for f in fields)) if hasattr(value, "co_name") else set()


_LOADERS = (
    *((suffix, ExtensionFileLoader) for suffix in _imp.extension_suffixes()),
    (".py", Loader),
    (".pyc", SourcelessFileLoader),
)


def _exists(path: str) -> bool:
    sys.audit("instrbench.probe", path)
    return os.access(path, os.F_OK)


def locate(name: str, base: str) -> "ModuleSpec | None":
    """The module or package at `base`, a path without a suffix."""
    is_folder = _exists(base + "/")
    for stem in (base + "/__init__", base) if is_folder else (base,):
        for suffix, loader in _LOADERS:
            if _exists(path := stem + suffix):
                inside = None if stem is base else [base]
                return spec_from_file_location(
                    name, path, loader=loader(name, path), submodule_search_locations=inside
                )
    if not is_folder:
        return None
    portion = ModuleSpec(name, None)
    portion.submodule_search_locations = [base]
    return portion


class Finder(FileFinder):
    """Finds modules in a folder without listing it."""

    def find_spec(self, fullname: str, target: object = None) -> "ModuleSpec | None":
        return locate(fullname, self.path + "/" + fullname.rpartition(".")[2])


def _find_in_folder(path: str) -> Finder:
    if not os.access((path or ".") + "/", os.F_OK):
        raise ImportError("not a folder", path=path)
    return Finder(path)


class PlacedPackages:
    """Finds the packages that are not on sys.path: instrbench itself, and editable installs."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        return locate(name, config["packages"][name]) if name in config["packages"] else None


if __name__ == "__main__":
    _spec = locate("instrbench.worker._native", sys.argv[1] + "/instrbench/worker/_native")
    assert _spec is not None
    _native = sys.modules[_spec.name] = _imp.create_dynamic(_spec)

    sys.path_hooks.insert(0, _find_in_folder)
    sys.path_importer_cache.clear()
    sys.path[:] = config["path"]
    sys.meta_path.append(PlacedPackages)

    # A folder named instrbench may well be on the path, and be another version or no package.
    sys.meta_path.insert(0, PlacedPackages)
    from instrbench.worker import session
    from instrbench.worker.spec import DECORATED, decorated

    del sys.meta_path[0]
    session.main(sys.argv[1], config, compiled, users_modules, locate)
