"""Finding the benchmarks of pytest-benchmark, pytest-codspeed and the `instructions` fixture.

The files' text says where to look, and pytest's own collection decides which tests are benchmarks.
pytest also runs inside the worker, so that a test has its real fixtures: see inside/runner.py.
"""

import ast
import warnings
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import entry_points
from itertools import groupby, pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any

from instrbench.errors import MeasurementError, SuiteError, UsageError
from instrbench.frameworks.pytest import instructions
from instrbench.frameworks.search import (
    Framework,
    NoBenchmarkError,
    Search,
    SuiteImportError,
)
from instrbench.host.project import project_root, python_files
from instrbench.host.words import some
from instrbench.measure.benchmark import Benchmark, Results, RunOptions, Skipped, skip_lines
from instrbench.measure.choices import from_description
from instrbench.measure.python import count as python
from instrbench.measure.python import search_path
from instrbench.measure.python.jobs import FailedAssertion, Uncounted
from instrbench.measure.python.launch import Launch, PythonCode, Runner, dry_run_imports

_FILE = itemgetter("file")
_USAGE_ERROR = 4  # pytest's exit status
_RUNNER = "instrbench.frameworks.pytest.inside.runner"
_FIXTURES = frozenset({"benchmark", "codspeed_benchmark", "benchmark_weave", "instructions"})
_MARKERS = ("benchmark", "codspeed_benchmark")
_CONFTEST = "conftest.py"

_Function = ast.FunctionDef | ast.AsyncFunctionDef
Plugin = tuple[str, str, str, str]  # an entry point's name and value, its distribution and version


def load(paths: Sequence[Path], search: Search) -> list[Benchmark[Any]]:
    paths = [real_path(search.cwd / path) for path in paths]
    likely = [file for path in paths for file in benchmark_files(path)]
    found, listed_by = _collect(paths, likely, search)
    if not found.get("tests") and not found["errors"] and likely:
        # Such files are run by naming them: `pytest benchmarks/*.py`.
        names = tuple(file.name for file in likely)
        found, listed_by = _collect(paths, likely, search, more_files=names)
    _check(found, paths, likely, search)
    root, inifile = Path(found["root"]), found["inifile"] and Path(found["inifile"])
    launches: dict[str, Launch] = {}
    for file in dict.fromkeys(test["file"] for test in found["tests"]):
        args = search.settings.framework_args
        runner = runner_for_file(Path(file), root, inifile, args, plugins())
        launches[file] = replace(
            search.launch(root, last=[root], runner=runner), opened=listed_by.opened
        )
    return [_benchmark(test, launches[test["file"]], search) for test in _ordered(found["tests"])]


@cache
def _installed() -> list[Plugin]:
    return sorted(
        (each.name, each.value, each.dist.name, each.dist.version)
        for each in entry_points(group="pytest11")
        if each.dist
    )


def plugins(is_wanted: Callable[[str], bool] = bool) -> tuple[Plugin, ...]:
    return tuple(plugin for plugin in _installed() if is_wanted(plugin[0]))


def runner_for_file(
    file: Path, root: Path, inifile: Path | None, args: tuple[str, ...], loaded: tuple[Plugin, ...]
) -> Runner:
    """A runner that collects all of `file` and no other, so that no selection moves a count."""
    return Runner.of(
        _RUNNER, paths=(file,), file=file, root=root, inifile=inifile, args=args, plugins=loaded
    )


def _ordered(tests: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Move each file's first test one file earlier, so that its worker starts while
    others count.
    """
    files = [list(each) for _, each in groupby(sorted(tests, key=_FILE), _FILE)]
    ordered = [file[0] for file in files[:1]]
    for file, following in pairwise([*files, []]):
        ordered += following[:1] + file[1:]
    return ordered


def real_path(path: Path) -> Path:
    """Follow the links in a path's folder. A node id keeps its ending."""
    file, ending = split_node_id(path)
    real = search_path.real(file) if file.is_dir() else search_path.real(file.parent) / file.name
    return Path(f"{real}{ending}")


def _collect(
    paths: Sequence[Path], likely: Sequence[Path], search: Search, **more: object
) -> tuple[dict[str, Any], Launch]:
    is_told = search.settings.framework is not None
    runner = Runner.of(
        _RUNNER,
        paths=tuple(paths),
        args=search.settings.framework_args,
        plugins=plugins(),
        folders=() if is_told else tuple(dict.fromkeys(file.parent for file in likely)),
        keeps_selection=any(word.startswith("-m") for word in search.settings.framework_args),
        **more,
    )
    start = split_node_id(paths[0])[0]
    home = project_root(start if start.is_dir() else start.parent)
    return search.look(search.launch(home, last=[home], runner=runner), "pytest's collection")


def _check(
    found: dict[str, Any], paths: Sequence[Path], likely: Sequence[Path], search: Search
) -> None:
    """Raise where benchmarks could not be collected, and say what else is left out."""
    named = [*likely, *(split_node_id(path)[0] for path in paths)]
    notes = []
    for name, cause, missing in found["errors"]:
        file = Path(name)
        if file in named or not found.get("tests") or _is_above(file, likely):
            raise SuiteImportError(file, search.advised(cause), missing)
        notes.append(f"Left out, since pytest cannot collect it: {file}")
    skipped = {name: why for name, why in found["skipped"] if _holds(found["root"], name, named)}
    for note in (*notes, *skip_lines(skipped)):
        search.announce(note)
    said = search.advised(found["printed"].strip())
    if "tests" not in found:
        if found["status"] == _USAGE_ERROR and found.get("began"):
            raise NoBenchmarkError(f"pytest found no such test. Check the node id.\n{said}")
        raise SuiteError(
            "pytest could not start. Run instrbench in the environment where `pytest` works, with "
            f"the project's plugins installed, and check --framework-args. It said:\n{said}"
        )
    if found["deselected"] and not search.settings.framework_args:
        note = (
            f"pytest's settings deselect {some(found['deselected'])}. "
            """To count those too, add --framework-args "-m '' -k ''"."""
        )
        if not found["tests"]:
            raise NoBenchmarkError(note)
        search.announce(note)


def _is_above(file: Path, files: Sequence[Path]) -> bool:
    return file.name == "conftest.py" and any(each.is_relative_to(file.parent) for each in files)


def _holds(root: str, node_id: str, files: Sequence[Path]) -> bool:
    return any(file.is_relative_to(Path(root, node_id.partition("::")[0])) for file in files)


def _benchmark(test: dict[str, Any], launch: Launch, search: Search) -> Benchmark[Any]:
    name, home = test["name"], Path(test["file"]).parent
    try:
        if "error" in test:
            raise UsageError(test["error"])
        description = test["description"] | {"stmt_name": name.rpartition("::")[2]}
        made = from_description(name, description, home, search.cwd, search.settings, launch)
    except UsageError as error:
        raise SuiteError(f"{name}: {error}") from None
    if test["kind"] == "instructions":
        return instructions.as_benchmark(made, search.settings)
    return replace(made, target=TARGET, code=replace(made.code, request={"test": name}))


def count(benchmark: Benchmark[PythonCode], options: RunOptions) -> Results:
    try:
        return python.count(benchmark, options)
    except Uncounted:
        raise Skipped("it asks for the `benchmark` fixture, but never calls it") from None
    except FailedAssertion as error:
        raise MeasurementError(_with_values(benchmark, options) or str(error)) from None


def _with_values(benchmark: Benchmark[PythonCode], options: RunOptions) -> str | None:
    """pytest's own account of a failed assert, from a run outside Valgrind that rewrites it."""
    launch = benchmark.code.suite
    assert launch is not None and launch.runner is not None
    launch = replace(launch, runner=launch.runner.adding(explain=benchmark.name))
    deadline = options.deadline(benchmark.settings.timeout)
    report = dry_run_imports(launch, benchmark.process_environment, benchmark.cwd, deadline)
    error: str | None = report.get("found", {}).get("outcome", {}).get("error")
    return error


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


TARGET = replace(python.TARGET, count=count)
FRAMEWORK = Framework(
    looks_for="a pytest test with the `benchmark`, `codspeed_benchmark` or `instructions` "
    "fixture, or the `benchmark` marker",
    files=defining_files,
    load=load,
)
