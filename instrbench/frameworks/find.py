"""Finding all the benchmarks under the paths that a user names.

Our own suites, the Timers and `@benchmark` functions of bench_*.py files, are loaded here. Each
other framework has its own loader.
"""

import filecmp
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from instrbench.errors import SuiteError, UsageError
from instrbench.frameworks.asv import loading as asv
from instrbench.frameworks.compiled import cargo, catch2, finding, google_benchmark
from instrbench.frameworks.pytest import collection
from instrbench.frameworks.pytest.files import split_node_id
from instrbench.frameworks.search import Framework, NoBenchmarkError, Search, SuiteImportError
from instrbench.host.git import is_ignored
from instrbench.host.messages import some
from instrbench.host.processes import available_cores
from instrbench.host.project import in_real_folder, package_root, project_files, real
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.choices import from_description

FRAMEWORKS: dict[str, Framework] = {
    "pytest": collection.FRAMEWORK,
    "asv": asv.FRAMEWORK,
    "google-benchmark": google_benchmark.FRAMEWORK,
    "catch2": catch2.FRAMEWORK,
    "cargo": cargo.FRAMEWORK,
}
_OUR_OWN = "a Timer or a @benchmark function at the top level of a bench_*.py file"
_OUTPUT_FOLDERS = {"build", "dist"}

# sort = Timer("sorted(xs)")      @instrbench.benchmark(n=[10, 100])
_DEFINES_OURS = re.compile(rb"^(\w+ *= *(instrbench\.)?Timer\b|@(instrbench\.)?benchmark\b)", re.M)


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
    return list(dict.fromkeys([*suite_files(path), *theirs]))


def on_disk(path: Path) -> Path:
    """The file or folder of a path, which may be a node id: `tests/test_url.py::test_join`."""
    return split_node_id(path)[0]


def _load_all(paths: Sequence[Path], search: Search) -> list[Benchmark[Any]]:
    files = {(name, path): each.files(path) for name, each in FRAMEWORKS.items() for path in paths}
    theirs = {in_real_folder(file) for each in files.values() for file in each}
    found = load_suites(paths, search, theirs)
    for name, framework in FRAMEWORKS.items():
        if own := [path for path in dict.fromkeys(paths) if files[name, path]]:
            found += framework.load(own, search)
    if found:
        _warn_of_unused(paths, [each for each in files if files[each]], search)
    return found


def _warn_of_unused(paths: Sequence[Path], used: list[tuple[str, Path]], search: Search) -> None:
    """Warn of idle paths and arguments. `used` has each framework with a path that it loaded."""
    idle = [p for p in paths if all(p != path for _, path in used) and not suite_files(p)]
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


def suite_files(path: Path) -> list[Path]:
    """The Python file that `path` is, or the bench_*.py files under it."""
    return _sort_out(path)[0]


def load_suites(
    paths: Sequence[Path], search: Search, theirs: Collection[Path] = ()
) -> list[Benchmark[Any]]:
    """Import each suite in a process of its own. `theirs` are other frameworks' files."""
    if outputs := [file for path in paths for file in _sort_out(path)[1]]:
        search.announce(
            f"Left out as a build's output: {some(map(str, outputs))}. Name a file to count it."
        )
    found = (in_real_folder(file) for path in paths for file in suite_files(path))
    wanted = [f for f in dict.fromkeys(found) if f not in theirs or b"instrbench" in f.read_bytes()]
    failures: dict[Path, SuiteImportError] = {}

    def load_file(file: Path) -> list[Benchmark[Any]]:
        try:
            return _load_suite(file, search)
        except SuiteImportError as error:
            # Another framework's file need not be importable without that framework.
            if file not in theirs or _DEFINES_OURS.search(file.read_bytes()):
                failures[file] = error
            return []

    with ThreadPoolExecutor(search.settings.jobs or available_cores()) as threads:
        benchmarks = [each for loaded in threads.map(load_file, wanted) for each in loaded]
    for file in sorted(failures):
        # Among another framework's benchmarks alone, it may be a plain script of that name.
        if benchmarks or not theirs or b"instrbench" in file.read_bytes():
            raise failures[file]
        search.announce(f"Left out, since it cannot be imported: {file}")
    return benchmarks


def _sort_out(path: Path) -> tuple[list[Path], list[Path]]:
    """The suites under `path`, and those that are only a build's output."""
    if not path.is_dir():
        return [path] if path.is_file() and path.suffix == ".py" else [], []
    found = list(project_files(path, "bench_*.py"))
    outputs = [file for file in found if _is_build_output(file, path, found)]
    return [file for file in found if file not in outputs], outputs


def _is_build_output(file: Path, searched: Path, files: Iterable[Path]) -> bool:
    """Whether `file` lies in a folder named build or dist, and is a copy or is ignored by git."""

    def is_in_output(path: Path) -> bool:
        return not _OUTPUT_FOLDERS.isdisjoint(path.relative_to(searched).parts)

    if not is_in_output(file):
        return False
    originals = [other for other in files if other.name == file.name and not is_in_output(other)]
    # setuptools copies packages to build/lib, where they go stale.
    is_copy = "/build/lib" in f"/{file}" or any(filecmp.cmp(file, o, False) for o in originals)
    return (is_copy and bool(originals)) or is_ignored(file)


def _load_suite(file: Path, search: Search) -> list[Benchmark[Any]]:
    home = file.parent
    # The working directory is only searched if it has to be, since its path can move counts.
    for last in ([], [real(search.cwd)]):
        launch = search.launch(home, [package_root(home), home], last, suite=file)
        report, launch = search.dry_run(launch, f"Importing {file}")
        if "missing" not in report:
            break
    if "error" in report:
        raise SuiteImportError(file, search.advised(report["error"]), report.get("missing"))
    launch = replace(launch, timer_variables=tuple(report["timer_variables"]))
    try:
        return [
            from_description(*each, home, search.cwd, search.settings, launch)
            for each in report["benchmarks"]
        ]
    except UsageError as error:
        raise SuiteError(f"{file}: {error}") from None
