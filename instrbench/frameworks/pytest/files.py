"""Telling from their text which files may hold pytest's benchmarks, without importing any.

A test is a benchmark through a fixture or a marker. It may get either from a conftest, a wrapper
fixture, a base class or a decorator in another file, so the names of those are followed too.
"""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from instrbench.host.project import project_files

_MARKERS = ("benchmark", "codspeed_benchmark")
_FIXTURES = frozenset({*_MARKERS, "benchmark_weave", "instructions"})
_CONFTEST = "conftest.py"

# What pytest may collect, under the usual `python_functions` or a suite's own.
_TEST_NAME = r"(test|bench|perf_|time_)\w*|\w+_(test|bench|benchmark|perf)"
# Other code uses our fixtures' names too, but has none of these.
_PYTEST_CODE = re.compile(rf"fixture|\bmark\.|def\s+({_TEST_NAME})\b".encode())
_ROOT_MARKS = (".git", "pytest.ini", "pyproject.toml", "instrbench.toml", "setup.py")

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
    """The files under `path` that seem to have a test which counts something."""
    path = split_node_id(path)[0]
    files = list(project_files(path, "*.py")) if path.is_dir() else [path] * (path.suffix == ".py")
    if not files:
        return []
    above = _conftests(path if path.is_dir() else path.parent)
    nearby = project_files(above[0].parent, "*.py") if above else files
    shared = _leading_to(_FIXTURES, [file for file in nearby if file.name != _CONFTEST], True)
    signs = {folder: _inherited(folder, shared) for folder in {file.parent for file in files}}
    found = []
    for file in files:
        names, are_all_marked = signs[file.parent]
        is_marked = are_all_marked and is_test_file(file)
        if file.name != _CONFTEST and (is_marked or _has_benchmark(file, names)):
            found.append(file)
    return found


def is_test_file(file: Path) -> bool:
    return file.match("test_*.py") or file.match("*_test.py")


def _conftests(folder: Path) -> list[Path]:
    """The conftests of this folder and of the project's folders above it, the outermost first."""
    found: list[Path] = []
    for each in (folder.absolute(), *folder.absolute().parents):
        found += [each / _CONFTEST] * (each / _CONFTEST).is_file()
        if any((each / mark).exists() for mark in _ROOT_MARKS):
            break
    return found[::-1]


def _inherited(folder: Path, shared: Set[str]) -> tuple[Set[str], bool]:
    """The names that lead to a count in this folder, and whether all its tests may count."""
    conftests = _conftests(folder)
    names = _leading_to(shared, conftests)
    nodes = (node for file in conftests for node in _nodes(file, names))
    return names, any(_is_marker(node) or _is_autouse(node, names) for node in nodes)


def _has_benchmark(file: Path, names: Set[str]) -> bool:
    try:
        nodes = _nodes(file, names, strict=True)
    except (SyntaxError, ValueError):  # pytest will say what is wrong with it.
        return "test" in file.name
    has_tests = is_test_file(file) or any(isinstance(n, _Function) and _is_test(n) for n in nodes)
    return bool(nodes) and has_tests and _counts(nodes, _leading_to(names, [file]))


def _counts(nodes: Iterable[ast.AST], names: Set[str]) -> bool:
    """Whether this code marks a test, or gives a test one of these names."""
    return any(
        _is_marker(node) or _is_autouse(node, names) or not names.isdisjoint(_asked_for(node))
        for node in nodes
    )


def _asked_for(node: ast.AST) -> Iterator[str]:
    """The fixtures, base classes and decorators that a test, a class or a call names."""
    if isinstance(node, _Function) and _is_test(node):
        yield from _parameters(node)
    if isinstance(node, _Function | ast.ClassDef):
        named = map(_last_name, (*node.decorator_list, *getattr(node, "bases", ())))
        yield from (name for name in named if name not in _FIXTURES)  # as our own @benchmark
    if isinstance(node, ast.Call) and _last_name(node) in ("usefixtures", "getfixturevalue"):
        yield from (str(each.value) for each in node.args if isinstance(each, ast.Constant))


def _leading_to(names: Set[str], files: list[Path], for_others: bool = False) -> Set[str]:
    """Add to `names` the fixtures, classes and markers of these files that lead to one of them.

    With `for_others`, leave out the fixtures of test files, which only their own tests see.
    """
    known, fresh = set(names), names
    while fresh:
        fresh = {
            name
            for file in files
            for node in _nodes(file, fresh)
            if not (for_others and isinstance(node, _Function) and is_test_file(file))
            for name in _defined(node, known)
        } - known
        known |= fresh
    return known


def _defined(node: ast.AST, names: Set[str]) -> Iterator[str]:
    """The name of a fixture, class or variable that leads to one of `names`."""
    if isinstance(node, _Function) and (given := _fixture_keywords(node, names)) is not None:
        yield str(given.get("name", node.name))
    elif isinstance(node, ast.ClassDef) and _counts(_heads(node), names):
        yield node.name
    elif isinstance(node, ast.Assign) and any(map(_is_marker, ast.walk(node.value))):
        yield from {*map(_last_name, node.targets)} - {"pytestmark", ""}


def _heads(node: ast.ClassDef) -> Iterator[ast.AST]:
    """A class, its methods and their decorators, without the methods' bodies."""
    for each in (node, *node.body):
        yield each
        parts = [each] if isinstance(each, ast.Assign) else getattr(each, "decorator_list", ())
        yield from (inner for part in parts for inner in ast.walk(part))


def _fixture_keywords(node: ast.AST, names: Set[str]) -> dict[str | None, object] | None:
    """The keywords of a fixture that asks for one of `names`. None for anything else."""
    if isinstance(node, _Function) and not names.isdisjoint(_parameters(node)):
        for decorator in node.decorator_list:
            if "fixture" in _last_name(decorator):
                given = getattr(decorator, "keywords", ())
                return {each.arg: getattr(each.value, "value", None) for each in given}
    return None


def _is_autouse(node: ast.AST, names: Set[str]) -> bool:
    return bool((_fixture_keywords(node, names) or {}).get("autouse"))


def _is_test(function: _Function) -> bool:
    return bool(re.fullmatch(_TEST_NAME, function.name))


def _is_marker(node: ast.AST) -> bool:
    is_named = isinstance(node, ast.Attribute) and node.attr in _MARKERS
    return is_named and _last_name(getattr(node, "value", node)) == "mark"


def _parameters(function: _Function) -> Iterator[str]:
    return (each.arg for each in (*function.args.args, *function.args.kwonlyargs))


def _last_name(node: ast.AST) -> str:
    """Return the last name in an expression: `c` for each of `c`, `a.b.c` and `a.b.c(1)`."""
    node = node.func if isinstance(node, ast.Call) else node
    return str(getattr(node, "attr", getattr(node, "id", "")))


def _nodes(file: Path, names: Set[str], strict: bool = False) -> list[ast.AST]:
    """The file's syntax. Parsing is slow, so this is empty where the text uses none of `names`."""
    words = "|".join(map(re.escape, names)).encode()
    with suppress(OSError, *(() if strict else (SyntaxError, ValueError))):
        text = file.read_bytes()
        used = {name for name in names if name.encode() in text}
        is_possible = used - _FIXTURES or (used and _PYTEST_CODE.search(text))
        # (self, benchmark)      @timed      mark.benchmark      ("benchmark")      (base.Rows):
        if is_possible and re.search(rb"""(?:[(,@.'"]|\n)\s*(?:%s)\b""" % words, text):
            return _parsed(text)
    return []


@lru_cache(maxsize=256)
def _parsed(text: bytes) -> list[ast.AST]:
    """The nodes that can show a benchmark. A file is looked at several times."""
    kinds = _Function | ast.ClassDef | ast.Assign | ast.Call | ast.Attribute
    with warnings.catch_warnings(action="ignore"):
        return [node for node in ast.walk(ast.parse(text)) if isinstance(node, kinds)]
