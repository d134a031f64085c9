"""Finding suite files, and listing their benchmarks."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from instrbench.callgrind.valgrind import fixed_environment
from instrbench.errors import SuiteError, UsageError
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.environment import available_cores, project_root
from instrbench.measure.python import search_path
from instrbench.measure.python.launch import Launch, rehearse

_SKIPPED = ("__pycache__", "node_modules", "site-packages", "build", "dist")
_LEAST_IMPORT_SECONDS = 30

Relocate = Callable[[Path], Path]


def find_suites(paths: Sequence[Path]) -> list[Path]:
    """The files named, and the bench_*.py files under the folders named."""
    found: list[Path] = []
    for path in paths:
        if path.is_dir():
            found += _under(path)
        elif path.is_file() and path.suffix == ".py":
            found.append(path)
        else:
            problem = "is not a Python file" if path.exists() else "does not exist"
            raise SuiteError(
                f"{path} {problem}. Name a bench_*.py file, or a folder that has some."
            )
    if not found:
        raise SuiteError(
            f"No benchmark was found: there is no bench_*.py file in {', '.join(map(str, paths))}. "
            "Write one, with a Timer or a @benchmark function in it, or name another folder."
        )
    return list(dict.fromkeys(search_path.real(file.parent) / file.name for file in found))


def load_suites(
    files: Sequence[Path], timeout: float | None = None, relocate: Relocate = lambda path: path
) -> list[Benchmark]:
    """Every benchmark in these files. Each file is imported in a process of its own.

    `relocate` changes each folder that modules are imported from.
    """
    stopped = False

    def load(file: Path) -> list[Benchmark]:
        started = time.monotonic()

        def patience() -> None:
            seconds = timeout and max(timeout, _LEAST_IMPORT_SECONDS)
            if stopped or (seconds and time.monotonic() - started > seconds):
                raise SuiteError(
                    f"Importing {file} timed out. Move slow work into its benchmarks' set-ups."
                )

        return _load(file, relocate, patience)

    with ThreadPoolExecutor(available_cores()) as threads:
        try:
            benchmarks = [benchmark for each in threads.map(load, files) for benchmark in each]
        finally:
            stopped = True
    if not benchmarks:
        raise SuiteError(
            f"No benchmark was found in {', '.join(map(str, files))}. "
            "Assign a Timer, or a list of them, at module level, or use @benchmark."
        )
    _check_names(benchmarks)
    return benchmarks


def _under(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(
            name
            for name in folders
            if not (name.startswith(".") or name in _SKIPPED)
            and not os.path.exists(os.path.join(parent, name, "pyvenv.cfg"))
        )
        yield from (Path(parent, name) for name in sorted(files) if Path(name).match("bench_*.py"))


def _load(file: Path, relocate: Relocate, patience: Callable[[], None]) -> list[Benchmark]:
    home = file.parent
    packages = search_path.editable_packages()
    report = {}
    # The working directory is only searched if it has to be, since its path can move counts.
    for last in ([project_root(home)], [project_root(home), search_path.real("")]):
        path = search_path.for_suite([search_path.package_root(home), home], last)
        launch = Launch(
            home=home,
            path=tuple(dict.fromkeys(map(relocate, path))),
            packages=tuple((name, relocate(place)) for name, place in packages.items()),
            suite=file,
            run=object(),
        )
        report = rehearse(launch, fixed_environment({}), patience)
        if "missing" not in report:
            break
    if "error" in report:
        raise SuiteError(
            f"{file} could not be imported. Mend this and run again: {report['error']}"
        )
    try:
        return [
            replace(Benchmark.described(name, given, home), suite=launch)
            for name, given in report["benchmarks"]
        ]
    except UsageError as error:
        raise SuiteError(f"{file}: {error}") from None


def _check_names(benchmarks: Iterable[Benchmark]) -> None:
    seen: dict[str, Benchmark] = {}
    for benchmark in benchmarks:
        if (first := seen.setdefault(benchmark.name, benchmark)) is not benchmark:
            files = dict.fromkeys(
                str(each.suite and each.suite.suite) for each in (first, benchmark)
            )
            raise SuiteError(
                f"Two benchmarks are named {benchmark.name!r}, in {' and '.join(files)}. "
                "Give one another `label` or `sub_label`."
            )
