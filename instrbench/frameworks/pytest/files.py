"""Telling from their text which files hold pytest's benchmarks, without importing them.

This only says where to look. Which tests are benchmarks is decided by pytest's own collection.
"""

import ast
import warnings
from collections.abc import Iterator, Set
from contextlib import suppress
from pathlib import Path

from instrbench.host.project import project_root, python_files

_FIXTURES = frozenset({"benchmark", "codspeed_benchmark", "benchmark_weave", "instructions"})
_MARKERS = ("benchmark", "codspeed_benchmark")
_CONFTEST = "conftest.py"

_Function = ast.FunctionDef | ast.AsyncFunctionDef


def defining_files(path: Path) -> list[Path]:
    """The test files under `path` that seem to count something, and the conftests above them."""
    found = benchmark_files(path)
    return list(dict.fromkeys([*found, *(c for file in found for c in _conftests(file.parent))]))


def split_node_id(path: Path) -> tuple[Path, str]:
    """The file or folder, and what follows it: `::test_join[long]`."""
    file, colons, rest = (str(path), "", "") if path.exists() else str(path).partition("::")
    return Path(file), colons + rest


def benchmark_files(path: Path) -> list[Path]:
    path = split_node_id(path)[0]
    files = python_files(path) if path.is_dir() else [path] * (path.suffix == ".py")
    signs: dict[Path, tuple[Set[str], bool]] = {}
    found = []
    for file in files:
        if file.parent not in signs:
            signs[file.parent] = _inherited(file.parent)
        fixtures, are_all_marked = signs[file.parent]
        is_marked = are_all_marked and (file.match("test_*.py") or file.match("*_test.py"))
        if file.name != _CONFTEST and (is_marked or _has_benchmark(file, fixtures)):
            found.append(file)
    return found


def _conftests(folder: Path) -> list[Path]:
    """Those of this folder and of the project's folders above it, the outermost first."""
    root = project_root(folder := folder.absolute())
    folders = [each for each in (folder, *folder.parents) if each.is_relative_to(root)]
    return [each / _CONFTEST for each in reversed(folders) if (each / _CONFTEST).is_file()]


def _inherited(folder: Path) -> tuple[Set[str], bool]:
    """The fixtures that lead to a count in this folder, and whether a conftest marks tests."""
    fixtures, marks = _FIXTURES, False
    for conftest in _conftests(folder):
        nodes = _nodes(conftest, fixtures)
        fixtures = frozenset(_leading_to(fixtures, nodes))
        marks = marks or any(map(_is_marker, nodes))
    return fixtures, marks


def _has_benchmark(file: Path, fixtures: Set[str]) -> bool:
    try:
        nodes = _nodes(file, fixtures, strict=True)
    except (SyntaxError, ValueError):  # pytest will say what is wrong with it.
        return "test" in file.name
    fixtures = _leading_to(fixtures, nodes)
    tests = (n for n in nodes if isinstance(n, _Function) and _may_be_test(n.name))
    return any(map(_is_marker, nodes)) or any(fixtures & {*_parameters(test)} for test in tests)


def _may_be_test(name: str) -> bool:
    return name.startswith(("test", "bench")) or name.endswith(("_test", "_bench", "_benchmark"))


def _nodes(file: Path, words: Set[str], strict: bool = False) -> list[ast.AST]:
    """The file's syntax, unless it has none of these words."""
    with suppress(OSError, *(() if strict else (SyntaxError, ValueError))):
        text = file.read_bytes()
        if any(word.encode() in text for word in words):
            with warnings.catch_warnings(action="ignore"):
                return list(ast.walk(ast.parse(text)))
    return []


def _leading_to(fixtures: Set[str], nodes: list[ast.AST]) -> Set[str]:
    """`fixtures`, and the fixtures among `nodes` that ask for one of them, however indirectly."""
    defined = [n for n in nodes if isinstance(n, _Function) and n.decorator_list]
    while more := {n.name for n in defined if fixtures & {*_parameters(n)}} - fixtures:
        fixtures = fixtures | more
    return fixtures


def _parameters(function: _Function) -> Iterator[str]:
    return (each.arg for each in (*function.args.args, *function.args.kwonlyargs))


def _is_marker(node: ast.AST) -> bool:
    if not isinstance(node, ast.Attribute) or node.attr not in _MARKERS:
        return False
    return ast.unparse(node.value).endswith("mark")
