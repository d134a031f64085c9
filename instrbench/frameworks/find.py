"""Finding all the benchmarks under the paths that a user names, of every framework."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from instrbench.errors import SuiteError
from instrbench.frameworks import suites
from instrbench.frameworks.asv import loading as asv
from instrbench.frameworks.compiled import cargo, catch2, finding, google_benchmark
from instrbench.frameworks.pytest import collection
from instrbench.frameworks.pytest.files import split_node_id
from instrbench.frameworks.search import Framework, NoBenchmarkError, Search
from instrbench.host.words import some
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.python import search_path

FRAMEWORKS: dict[str, Framework] = {
    "pytest": collection.FRAMEWORK,
    "asv": asv.FRAMEWORK,
    "google-benchmark": google_benchmark.FRAMEWORK,
    "catch2": catch2.FRAMEWORK,
    "cargo": cargo.FRAMEWORK,
}
_OUR_OWN = "a Timer or a @benchmark function at the top level of a bench_*.py file"


def find_benchmarks(paths: Sequence[Path], search: Search) -> list[Benchmark[Any]]:
    """Load our own suites and every other framework's, or only those of the chosen framework."""
    for path in paths:
        if not on_disk(path).exists():
            raise SuiteError(f"{path} does not exist. Name a file or a folder with benchmarks.")
    chosen = search.settings.framework
    found = FRAMEWORKS[chosen].load(paths, search) if chosen else _load_all(paths, search)
    if not found:
        raise NoBenchmarkError(_nothing_found(paths, chosen))
    for name, times in Counter(benchmark.name for benchmark in found).items():
        if times > 1:
            homes = " and ".join({str(each.home): None for each in found if each.name == name})
            raise SuiteError(
                f"Two benchmarks are named {name!r}, in {homes}. Give one another name, `label` "
                "or `sub_label`, or count them apart."
            )
    return found


def defining_files(path: Path, framework: str | None = None) -> list[Path]:
    """The files under `path` that may define benchmarks, found without building or importing."""
    if not on_disk(path).exists():
        return []
    if framework:
        return list(FRAMEWORKS[framework].files(path))
    theirs = (file for each in FRAMEWORKS.values() for file in each.files(path))
    return list(dict.fromkeys([*suites.files(path), *theirs]))


def on_disk(path: Path) -> Path:
    """The file or folder of a path, which may be a node id: `tests/test_url.py::test_join`."""
    return split_node_id(path)[0]


def _load_all(paths: Sequence[Path], search: Search) -> list[Benchmark[Any]]:
    files = {(name, path): each.files(path) for name, each in FRAMEWORKS.items() for path in paths}
    theirs = {search_path.in_real_folder(file) for each in files.values() for file in each}
    found = suites.load(paths, search, theirs)
    for name, framework in FRAMEWORKS.items():
        if own := [path for path in dict.fromkeys(paths) if files[name, path]]:
            found += framework.load(own, search)
    if found:
        _warn_of_unused(paths, [each for each in files if files[each]], search)
    return found


def _warn_of_unused(paths: Sequence[Path], used: list[tuple[str, Path]], search: Search) -> None:
    """Warn of idle paths and arguments. `used` has each framework with a path that it loaded."""
    idle = [p for p in paths if all(p != path for _, path in used) and not suites.files(p)]
    if files := [path for path in idle if not path.is_dir()]:
        raise SuiteError(_nothing_found(files, None))
    if idle:
        search.announce(f"No benchmark was found in {some(map(str, idle))}.")
    if search.settings.framework_args and all(name == "asv" for name, _ in used):
        search.announce(
            "`framework-args` is not used: only pytest, cargo and binaries take arguments."
        )


def _nothing_found(paths: Sequence[Path], framework: str | None) -> str:
    kinds = [_OUR_OWN, *(each.looks_for for each in FRAMEWORKS.values())]
    listed = [FRAMEWORKS[framework].looks_for] if framework else kinds
    start = f"No benchmark was found in {some(map(str, paths))}. instrbench looked for:"
    advice = [line for path in paths for line in finding.uncounted(on_disk(path))]
    looked_for = (f"  {kind}" for kind in listed)
    return "\n".join([start, *looked_for, *(advice or ["Write one, or name another path."])])
