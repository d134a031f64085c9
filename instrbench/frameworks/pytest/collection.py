"""From the paths that a user names to benchmarks, by pytest's own collection."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any

from instrbench.errors import SuiteError, UsageError
from instrbench.frameworks.pytest import instructions, tests
from instrbench.frameworks.pytest.files import benchmark_files, split_node_id
from instrbench.frameworks.pytest.launching import RUNNER, plugins, runner_for_file
from instrbench.frameworks.runners import advised, launch_for, look
from instrbench.frameworks.search import Search
from instrbench.host.project import project_root
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.choices import from_description
from instrbench.measure.python import search_path
from instrbench.measure.python.launch import Launch, Runner
from instrbench.measure.skips import skip_lines
from instrbench.measure.suites import NoBenchmarkError, SuiteImportError
from instrbench.model.words import some

_FILE = itemgetter("file")
_USAGE_ERROR = 4  # pytest's exit status


def load(paths: Sequence[Path], search: Search) -> list[Benchmark[Any]]:
    paths = [_real(search.cwd / path) for path in paths]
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
        launches[file] = replace(launch_for(search, root, runner), opened=listed_by.opened)
    return [_benchmark(test, launches[test["file"]], search) for test in _ordered(found["tests"])]


def _ordered(tests: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each file's first test comes a file early, so that its worker starts while others count."""
    files = [list(each) for _, each in groupby(sorted(tests, key=_FILE), _FILE)]
    ordered = [file[0] for file in files[:1]]
    for file, following in pairwise([*files, []]):
        ordered += following[:1] + file[1:]
    return ordered


def _real(path: Path) -> Path:
    """With the links in its folder followed. A node id keeps its ending."""
    file, ending = split_node_id(path)
    real = search_path.real(file) if file.is_dir() else search_path.real(file.parent) / file.name
    return Path(f"{real}{ending}")


def _collect(
    paths: Sequence[Path], likely: Sequence[Path], search: Search, **more: object
) -> tuple[dict[str, Any], Launch]:
    is_told = search.settings.framework is not None
    runner = Runner.of(
        RUNNER,
        paths=tuple(paths),
        args=search.settings.framework_args,
        plugins=plugins(),
        folders=() if is_told else tuple(dict.fromkeys(file.parent for file in likely)),
        keeps_selection=any(word.startswith("-m") for word in search.settings.framework_args),
        **more,
    )
    start = split_node_id(paths[0])[0]
    home = project_root(start if start.is_dir() else start.parent)
    return look(launch_for(search, home, runner), search, "pytest's collection")


def _check(
    found: dict[str, Any], paths: Sequence[Path], likely: Sequence[Path], search: Search
) -> None:
    """Raise where benchmarks could not be collected, and say what else is left out."""
    named = [*likely, *(split_node_id(path)[0] for path in paths)]
    notes = []
    for name, cause, missing in found["errors"]:
        file = Path(name)
        if file in named or not found.get("tests") or _is_above(file, likely):
            raise SuiteImportError(file, advised(cause, search), missing)
        notes.append(f"Left out, since pytest cannot collect it: {file}")
    skipped = {name: why for name, why in found["skipped"] if _holds(found["root"], name, named)}
    for note in (*notes, *skip_lines(skipped)):
        search.announce(note)
    said = advised(found["printed"].strip(), search)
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
        made = from_description(name, description, home, search.cwd, launch)
    except UsageError as error:
        raise SuiteError(f"{name}: {error}") from None
    if test["kind"] == "instructions":
        return instructions.as_benchmark(made, search.settings)
    return replace(made, target=tests.TARGET, code=replace(made.code, request={"test": name}))
