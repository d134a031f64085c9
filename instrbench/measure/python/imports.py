"""Choosing the worker for a Timer of this process, by what its code and its objects import."""

import ast
import sys
from collections.abc import Iterable, Iterator
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

from instrbench.host.project import is_installed, package_root, real
from instrbench.measure.python import search_path, shipping
from instrbench.measure.python.launch import Launch, PythonCode
from instrbench.worker.suite import settings_of

SUITE_AS_MAIN = "__import__('instrbench.worker.suite').worker.suite.stand_in_for_main()"


def choose_worker(code: PythonCode, home: Path) -> tuple[Launch, bytes | None, tuple[str, ...]]:
    """The worker, the Timer's live objects as bytes, and warnings about those."""
    found = shipping.find_references(code.objects, code.test)
    # What the code imports before it does anything else, the worker can import for it.
    leading = (takewhile(_imported, _parsed(each).body) for each in (code.prologue, code.setup))
    imports = _imports(chain(*leading))
    imports += sorted(name for name in found.modules if not name.startswith(code.imported_late))
    files = (search_path.file_of(sys.modules.get(name)) for name in found.modules)
    folders = [file.parent for file in map(search_path.file_of, found.copied) if file]
    needed = {package_root(file.parent) for file in files if file}
    needed |= search_path.providers(_imports(_nodes(code.prologue, code.setup)))
    launch = Launch(
        home=folders[0] if folders else real(home),
        path=tuple(search_path.for_pickled_code(folders, needed, code.test)),
        packages=tuple(search_path.editable_packages().items()),
        # The standard library is imported in the child, so that more Timers share a worker.
        imports=tuple(dict.fromkeys(filter(_is_worth_a_worker, imports))),
    )
    if not code.objects:
        return launch, None, ()
    return launch, shipping.pack(code.objects, found, launch.aliases.to_worker_path), found.warnings


def changed_module_warnings(fresh: dict[str, dict[str, str]]) -> Iterator[str]:
    """Warnings about the user's modules that are not here as the worker's import left them."""
    for name, values in fresh.items():
        file = search_path.file_of(sys.modules.get(name))
        if not file or is_installed(file):
            continue
        here = settings_of(sys.modules[name])
        for key in [key for key in values if here.get(key, values[key]) != values[key]][:3]:
            yield (
                f"`{name}.{key}` is {here[key]} in this process, but was counted as {values[key]}: "
                "the worker imports modules afresh. Make the change in `setup`."
            )


def _is_worth_a_worker(module: str) -> bool:
    return module.partition(".")[0] not in sys.stdlib_module_names


def uses_torch_unbound(code: PythonCode) -> bool:
    """PyTorch's Timer needs no `import torch`. It is slow, so ours does it only if it has to."""
    nodes = _nodes(code.prologue, code.setup, code.stmt, containing="torch")
    uses = [node.ctx for node in nodes if isinstance(node, ast.Name) and node.id == "torch"]
    bound = {(n.asname or n.name).partition(".")[0] for n in nodes if isinstance(n, ast.alias)}
    bound |= {*code.variables, *(node.arg for node in nodes if isinstance(node, ast.arg))}
    return bool(uses) and all(isinstance(use, ast.Load) for use in uses) and "torch" not in bound


# What `from __main__ import f` means in a worker, whose own `__main__` is empty.
# For a script's or a notebook's Timer, the objects that its code takes from there are sent along.
# In a suite it means the suite, as it does when that file is run as a script.
def taken_from_main(*sources: str | None) -> dict[str, Any]:
    """The objects of this process's `__main__` that these pieces of code name."""
    nodes = _nodes(*sources, containing="__main__")
    names, aliases = set(), set()
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module == "__main__":
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.alias) and node.name == "__main__":
            aliases.add(node.asname or node.name)
    if "*" in names:
        names |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
    for node in nodes:
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in aliases:
            names.add(node.attr)
    variables = vars(sys.modules["__main__"])
    return {name: variables[name] for name in sorted(names) if name in variables}


def imports_main(*sources: str | None) -> bool:
    return "__main__" in _imports(_nodes(*sources, containing="__main__"))


def _imports(nodes: Iterable[ast.AST]) -> list[str]:
    return [module for node in nodes for module in _imported(node)]


def _imported(node: ast.AST) -> list[str]:
    if isinstance(node, ast.ImportFrom) and node.module and not node.level:
        return [node.module]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def _nodes(*sources: str | None, containing: str = "") -> list[ast.AST]:
    """The syntax of these pieces of code. Parsing is skipped if none has the word `containing`."""
    is_wanted = any(containing in source for source in sources if source)
    return [node for source in sources if is_wanted for node in ast.walk(_parsed(source))]


def _parsed(source: str | None) -> ast.Module:
    try:
        return ast.parse(source or "")
    except (SyntaxError, ValueError):  # The worker will report it.
        return ast.Module([], [])
