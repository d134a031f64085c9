"""Finding suite files, and listing their benchmarks."""

import filecmp
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from instrbench.callgrind.valgrind import fixed_environment
from instrbench.define import NEWEST
from instrbench.errors import SuiteError, UsageError
from instrbench.host.git import is_ignored
from instrbench.host.processes import Deadline, TimedOut, available_cores
from instrbench.host.project import project_root
from instrbench.host.walking import python_files
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.choices import from_description
from instrbench.measure.python import search_path
from instrbench.measure.python.launch import Launch, dry_run_imports
from instrbench.measure.variables import dropped_hint, passed_variables, without_values
from instrbench.model.words import some
from instrbench.settings import Settings

_OUTPUT_FOLDERS = {"build", "dist"}
_LEAST_IMPORT_SECONDS = 30

Relocate = Callable[[Path], Path]


class NoBenchmarkError(SuiteError):
    """The paths hold no suite, or the suites no benchmark."""


class SuiteImportError(SuiteError):
    """Importing a suite raised. `missing` names the module where one could not be imported."""

    def __init__(self, file: Path, cause: str, missing: str | None) -> None:
        super().__init__(f"{file} could not be imported. Fix this and run again: {cause}")
        self.file, self.cause, self.missing = file, cause, missing


def find_suites(
    paths: Sequence[Path], announce: Callable[[str], object] | None = None
) -> list[Path]:
    """The files named, and the bench_*.py files under the folders named."""
    found: list[Path] = []
    for path in paths:
        if path.is_dir():
            files = list(python_files(path, "bench_*.py"))
            outputs = [file for file in files if _is_build_output(file, path, files)]
            if outputs and announce:
                announce(
                    f"Left out as a build's output: {some(map(str, outputs))}. "
                    "Name a file to count it."
                )
            found += [file for file in files if file not in outputs]
        elif path.is_file() and path.suffix == ".py":
            found.append(path)
        else:
            problem = "is not a Python file" if path.exists() else "does not exist"
            raise SuiteError(
                f"{path} {problem}. Name a bench_*.py file, or a folder that has some."
            )
    if not found:
        raise NoBenchmarkError(
            f"No benchmark was found: there is no bench_*.py file in {', '.join(map(str, paths))}. "
            "Write one, with a Timer or a @benchmark function in it, or name another folder."
        )
    return list(dict.fromkeys(search_path.real(file.parent) / file.name for file in found))


def load_suite_files(
    files: Sequence[Path],
    cwd: Path,
    timeout: float | None = None,
    relocate: Relocate | None = None,
    first: Sequence[Path] = (),
    settings: Settings | None = None,
) -> dict[Path, list[Benchmark[Any]]]:
    """The benchmarks of each file. Each is imported in a process of its own, in `cwd`.

    `relocate` changes each folder that modules are imported from, and `first` holds folders that
    come before the interpreter's own. `settings` give the method, and the variables to pass on.
    """
    stopped = threading.Event()

    def load(file: Path) -> list[Benchmark[Any]]:
        deadline = Deadline(timeout and max(timeout, _LEAST_IMPORT_SECONDS), stopped)
        try:
            return _load(file, cwd, relocate or Path, first, settings or Settings(), deadline)
        except TimedOut:
            raise SuiteError(
                f"Importing {file} timed out. Move slow work into its benchmarks' set-ups."
            ) from None

    with ThreadPoolExecutor(available_cores()) as threads:
        try:
            loaded = dict(zip(files, threads.map(load, files), strict=True))
        finally:
            stopped.set()
    _check_names((file, each.name) for file in files for each in loaded[file])
    return loaded


def _is_build_output(file: Path, searched: Path, files: Iterable[Path]) -> bool:
    """Folders named build or dist may hold real suites, or copies of suites that lie elsewhere."""

    def is_in_output(path: Path) -> bool:
        return not _OUTPUT_FOLDERS.isdisjoint(path.relative_to(searched).parts)

    if not is_in_output(file):
        return False
    originals = [other for other in files if other.name == file.name and not is_in_output(other)]
    # setuptools copies packages to build/lib, where they go stale.
    is_copy = "/build/lib" in f"/{file}" or any(filecmp.cmp(file, o, False) for o in originals)
    return (is_copy and bool(originals)) or is_ignored(file)


def _load(
    file: Path,
    cwd: Path,
    relocate: Relocate,
    first: Sequence[Path],
    settings: Settings,
    deadline: Deadline,
) -> list[Benchmark[Any]]:
    home = file.parent
    passed, method = passed_variables(settings.pass_environ), settings.method or NEWEST
    environment = fixed_environment(passed, method=method)
    packages = search_path.editable_packages()
    # The working directory is only searched if it has to be, since its path can move counts.
    for last in ([project_root(home)], [project_root(home), search_path.real(cwd)]):
        path = search_path.for_suite([search_path.package_root(home), home, *first], last)
        launch = Launch(
            home=home,
            path=tuple(dict.fromkeys(map(relocate, path))),
            packages=tuple((name, relocate(place)) for name, place in packages.items()),
            suite=file,
            run=object(),
            method=method,
        )
        report = dry_run_imports(launch, environment, cwd, deadline)
        if "missing" not in report:
            break
    if "error" in report:
        cause = without_values(report["error"] + dropped_hint(report["error"], environment), passed)
        raise SuiteImportError(file, cause, report.get("missing"))
    opened = tuple(name for name in report["watched"] if name.endswith((".py", ".so")))
    launch = replace(launch, holders=tuple(report["holders"]), opened=opened)
    try:
        return [from_description(*each, home, cwd, launch) for each in report["benchmarks"]]
    except UsageError as error:
        raise SuiteError(f"{file}: {error}") from None


def _check_names(names: Iterable[tuple[Path, str]]) -> None:
    seen: dict[str, Path] = {}
    for file, name in names:
        if name in seen:
            files = " and ".join(map(str, dict.fromkeys((seen[name], file))))
            raise SuiteError(
                f"Two benchmarks are named {name!r}, in {files}. "
                "Give one another `label` or `sub_label`."
            )
        seen[name] = file
