"""Choosing the worker for a Timer of this process, by what its code and its objects import."""

import ast
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from instrbench.measure.python import search_path, shipping
from instrbench.measure.python.launch import Launch, PythonCode
from instrbench.worker.suite import settings_of

SUITE_AS_MAIN = "__import__('instrbench.worker.suite').worker.suite.stand_in_for_main()"


def choose_worker(code: PythonCode, home: Path) -> tuple[Launch, bytes | None, tuple[str, ...]]:
    """The worker, the Timer's live objects as bytes, and warnings about those."""
    found = shipping.find_references(code.objects, code.test)
    imports = [*_leading_imports(code.prologue), *_leading_imports(code.setup or "")]
    imports += sorted(name for name in found.modules if not name.startswith(code.imported_late))
    files = [getattr(sys.modules.get(name), "__file__", None) for name in found.modules]
    homes = [getattr(module, "__file__", None) for module in found.copied]
    folders = [search_path.real(file).parent for file in homes if file]
    needed = {search_path.package_root(search_path.real(file).parent) for file in files if file}
    needed |= search_path.providers(_all_imports(f"{code.prologue}\n{code.setup or ''}"))
    launch = Launch(
        home=folders[0] if folders else search_path.real(home),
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
        file = getattr(sys.modules.get(name), "__file__", None)
        if not file or search_path.is_installed(search_path.real(file)):
            continue
        here = settings_of(sys.modules[name])
        for key in [key for key in values if here.get(key, values[key]) != values[key]][:3]:
            yield (
                f"`{name}.{key}` is {here[key]} in this process, but was counted as {values[key]}: "
                "the worker imports modules afresh. Make the change in `setup`."
            )


def _is_worth_a_worker(module: str) -> bool:
    return module.partition(".")[0] not in sys.stdlib_module_names


def _leading_imports(code: str) -> Iterator[str]:
    """The modules that `code` imports before it does anything else."""
    with suppress(SyntaxError, ValueError):
        for node in ast.parse(code).body:
            if not (modules := _imported(node)):
                return
            yield from modules


def _all_imports(code: str) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(code)):
            yield from _imported(node)


def _imported(node: ast.AST) -> list[str]:
    if isinstance(node, ast.ImportFrom) and node.module and not node.level:
        return [node.module]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def uses_torch_unbound(given: PythonCode) -> bool:
    """PyTorch's Timer needs no `import torch`. It is slow, so ours does it only if it has to."""
    code = f"{given.prologue}\n{given.setup or ''}\n{given.stmt or ''}"
    if "torch" not in code or "torch" in given.variables:
        return False
    try:
        nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError):
        return False
    uses = [node.ctx for node in nodes if isinstance(node, ast.Name) and node.id == "torch"]
    bound = [node.asname or node.name for node in nodes if isinstance(node, ast.alias)]
    bound += [node.arg for node in nodes if isinstance(node, ast.arg)]
    only_read = all(isinstance(use, ast.Load) for use in uses)
    return bool(uses) and only_read and "torch" not in (name.split(".")[0] for name in bound)


# What `from __main__ import f` means in a worker, whose own `__main__` is empty.
# For a script's or a notebook's Timer, the objects that its code takes from there are sent along.
# In a suite it means the suite, as it does when that file is run as a script.
def taken_from_main(*sources: str | None) -> dict[str, Any]:
    """The objects of this process's `__main__` that these pieces of code name."""
    nodes = _nodes(sources)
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
    return any(
        (isinstance(node, ast.ImportFrom) and node.module == "__main__")
        or (isinstance(node, ast.alias) and node.name == "__main__")
        for node in _nodes(sources)
    )


def _nodes(sources: tuple[str | None, ...]) -> list[ast.AST]:
    if not any("__main__" in source for source in sources if source):
        return []
    try:
        return [node for source in sources for node in ast.walk(ast.parse(source or ""))]
    except (SyntaxError, ValueError):  # The worker will report it.
        return []
