"""instrbench's own suites: the Timers and `@benchmark` functions of bench_*.py files."""

import filecmp
import re
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from instrbench.errors import SuiteError, UsageError
from instrbench.frameworks.search import Search, SuiteImportError
from instrbench.host.git import is_ignored
from instrbench.host.processes import available_cores
from instrbench.host.project import python_files
from instrbench.host.words import some
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.choices import from_description
from instrbench.measure.python import search_path

_OUTPUT_FOLDERS = {"build", "dist"}

# sort = Timer("sorted(xs)")      @instrbench.benchmark(n=[10, 100])
_DEFINES_OURS = re.compile(rb"^(\w+ *= *(instrbench\.)?Timer\b|@(instrbench\.)?benchmark\b)", re.M)


def files(path: Path) -> list[Path]:
    """The Python file that `path` is, or the bench_*.py files under it."""
    return _sort_out(path)[0]


def load(
    paths: Sequence[Path], search: Search, theirs: Collection[Path] = ()
) -> list[Benchmark[Any]]:
    """Import each suite in a process of its own. `theirs` are other frameworks' files."""
    if outputs := [file for path in paths for file in _sort_out(path)[1]]:
        search.announce(
            f"Left out as a build's output: {some(map(str, outputs))}. Name a file to count it."
        )
    found = (search_path.in_real_folder(file) for path in paths for file in files(path))
    wanted = [f for f in dict.fromkeys(found) if f not in theirs or b"instrbench" in f.read_bytes()]
    failures: dict[Path, SuiteImportError] = {}

    def load_file(file: Path) -> list[Benchmark[Any]]:
        try:
            return _load(file, search)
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
    found = list(python_files(path, "bench_*.py"))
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


def _load(file: Path, search: Search) -> list[Benchmark[Any]]:
    home = file.parent
    # The working directory is only searched if it has to be, since its path can move counts.
    for last in ([], [search_path.real(search.cwd)]):
        launch = search.launch(home, [search_path.package_root(home), home], last, suite=file)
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
