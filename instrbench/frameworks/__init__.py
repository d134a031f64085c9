"""Finding benchmarks under the paths that a user names: our own suites, or another tool's.

A framework is a module or folder here that makes a `search.Framework`, listed in FRAMEWORKS.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from instrbench.errors import SuiteError
from instrbench.frameworks import asv, cargo, google_benchmark, pytest
from instrbench.frameworks.pytest.files import split_node_id
from instrbench.frameworks.search import Framework, Search
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.suites import (
    NoBenchmarkError,
    SuiteImportError,
    find_suites,
    load_suite_files,
)
from instrbench.model.words import some

FRAMEWORKS: dict[str, Framework] = {
    "pytest": pytest.FRAMEWORK,
    "asv": asv.FRAMEWORK,
    "google-benchmark": google_benchmark.FRAMEWORK,
    "cargo": cargo.FRAMEWORK,
}


def find_benchmarks(paths: Sequence[Path], search: Search) -> list[Benchmark[Any]]:
    """A path that holds our own benchmarks gives those alone. Any other is recognised."""
    for path in paths:
        if not on_disk(path).exists():
            raise SuiteError(f"{path} does not exist. Name a file or a folder with benchmarks.")
    found: list[Benchmark[Any]] = []
    theirs: dict[str, list[Path]] = defaultdict(list)
    idle: list[Path] = []
    if name := search.settings.framework:
        theirs[name] = list(paths)
    else:
        found, others = _load_our_own(paths, search)
        for path in others:
            for name in _recognised(path):
                theirs[name].append(path)
        idle = [path for path in others if not any(path in each for each in theirs.values())]
    for name, own in theirs.items():
        found += FRAMEWORKS[name].load(own, search)
    if not found:
        raise NoBenchmarkError(_nothing_found(paths, search.settings.framework))
    _report_unused(idle, theirs, search)
    counted = Counter(name for benchmark in found for name in benchmark.names)
    if twice := [repr(name) for name in counted if counted[name] > 1]:
        raise SuiteError(
            f"Two benchmarks are named {some(twice)}. Rename one, or count them apart."
        )
    return found


def defining_files(path: Path, framework: str | None = None) -> list[Path]:
    """The files under `path` that may define benchmarks, found without building or importing."""
    if not on_disk(path).exists():
        return []
    if framework:
        return list(FRAMEWORKS[framework].files(path))
    ours = _suite_files(path)
    if any(b"instrbench" in file.read_bytes() for file in ours):
        return ours
    theirs = (file for each in FRAMEWORKS.values() for file in each.files(path))
    return list(dict.fromkeys([*ours, *theirs]))


def on_disk(path: Path) -> Path:
    """The file or folder of a path, which may be a node id: `tests/test_url.py::test_join`."""
    return split_node_id(path)[0]


def _report_unused(idle: Sequence[Path], frameworks: Collection[str], search: Search) -> None:
    """Where other paths gave benchmarks, these `idle` ones or the arguments could go unnoticed."""
    for path in idle:
        if not path.is_dir() and path.suffix != ".py":
            raise SuiteError(_nothing_found([path], None))
    if idle:
        search.announce(f"No benchmark was found in {some(map(str, idle))}.")
    if search.settings.framework_args and not set(frameworks) - {"asv"}:
        search.announce(
            "`framework-args` is not used: only pytest, cargo and binaries take arguments."
        )


def _recognised(path: Path) -> list[str]:
    return [name for name, framework in FRAMEWORKS.items() if framework.files(path)]


def _suite_files(path: Path, search: Search | None = None) -> list[Path]:
    with suppress(SuiteError):
        return find_suites([path], search.announce if search else None)
    return []


def _load_our_own(paths: Sequence[Path], search: Search) -> tuple[list[Benchmark[Any]], list[Path]]:
    """Our own benchmarks, and the paths that hold none."""
    files = {path: _suite_files(path, search) for path in paths}
    loaded: dict[Path, list[Benchmark[Any]]] = {}
    unclaimed: list[tuple[Path, SuiteImportError]] = []
    while wanted := list(dict.fromkeys(file for each in files.values() for file in each)):
        try:
            loaded = load_suite_files(
                wanted,
                search.cwd,
                search.settings.timeout,
                search.relocate,
                search.first,
                search.settings,
            )
            break
        except SuiteImportError as error:
            # Another framework's file need not be importable by itself.
            holders = [path for path in paths if error.file in files[path]]
            is_ours = b"instrbench" in error.file.read_bytes() and not _recognised(error.file)
            if is_ours or not all(map(_recognised, holders)):
                raise
            for path in holders:
                files[path].remove(error.file)
                if not _is_a_frameworks(error.file, path):
                    unclaimed.append((path, error))
    empty = [path for path in paths if not any(loaded[file] for file in files[path])]
    for path, failure in unclaimed:
        if path not in empty:  # Among suites of ours, it is one of them.
            raise failure
        search.announce(f"Left out, since it cannot be imported: {failure.file}")
    return [benchmark for each in loaded.values() for benchmark in each], empty


def _is_a_frameworks(file: Path, path: Path) -> bool:
    theirs = (other for framework in FRAMEWORKS.values() for other in framework.files(path))
    return any(map(file.samefile, theirs))


def _nothing_found(paths: Sequence[Path], framework: str | None) -> str:
    ours = "a Timer or a @benchmark function at the top level of a bench_*.py file"
    kinds = [ours, *(each.looks_for for each in FRAMEWORKS.values())]
    listed = [FRAMEWORKS[framework].looks_for] if framework else kinds
    start = f"No benchmark was found in {some(map(str, paths))}. instrbench looked for:"
    return "\n".join([start, *(f"  {kind}" for kind in listed), "Write one, or name another path."])
