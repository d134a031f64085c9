"""What `from __main__ import f` means in a worker, whose own `__main__` is empty.

For a script's or a notebook's Timer, the objects that its code takes from there are sent along. In
a suite it means the suite, as it does when that file is run as a script.
"""

import ast
import sys
from typing import Any

SUITE_AS_MAIN = "__import__('instrbench.worker.suite').worker.suite.stand_in_for_main()"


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
