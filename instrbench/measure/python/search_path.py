"""Where the worker looks for modules: where this process would, in a form that does not depend on
how this process was started or which tests it collected."""

import os
import re
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from instrbench.host.project import (
    is_installed,
    is_standard,
    package_root,
    project_root,
    real,
    site_folders,
)

TEST_FILES = ("test_*.py", "*_test.py", "conftest.py")
_CUSTOMISATIONS = ("sitecustomize", "usercustomize")
# acme.hooks:install
_ENTRY_POINT = re.compile(r"([\w.]+):([\w.]+)")


def _is_under_pytest() -> bool:
    return "_pytest.config" in sys.modules


@dataclass(frozen=True)
class RunningTest:
    file: Path
    root: Path  # pytest's root directory
    started_in: Path  # which `python -m pytest` puts on the path
    pythonpath: tuple[Path, ...]  # pytest's setting of that name
    patterns: tuple[str, ...]  # of test files' names


def running_test() -> RunningTest | None:
    """The test that this process is running. Outside pytest, our plugin is not even loaded."""
    if (item := getattr(sys.modules.get("instrbench.pytest_plugin"), "running_item", None)) is None:
        return None
    setting = item.config.getini
    return RunningTest(
        item.path.resolve(),
        item.config.rootpath.resolve(),
        item.config.invocation_params.dir.resolve(),
        tuple(path.resolve() for path in setting("pythonpath")),
        (*setting("python_files"), "conftest.py"),
    )


def is_test_file(file: Path, test: RunningTest | None) -> bool:
    """Whether pytest imports this file in its own way, as tests or as a conftest."""
    if test is None:
        return _is_under_pytest() and any(map(file.match, TEST_FILES))
    return file == test.file or any(map(file.match, test.patterns))


def file_of(module: ModuleType | None) -> Path | None:
    return real(file) if (file := getattr(module, "__file__", None)) else None


def for_suite(first: Iterable[Path], last: Iterable[Path]) -> list[Path]:
    """A suite's import path: `first`, then what a new interpreter has, then `last`."""
    launcher = {real(""), real(os.path.dirname(sys.argv[0]))} - {*configured()}
    inherited = [entry for entry in _current() if entry not in launcher]
    return list(dict.fromkeys([*first, *inherited, *last]))


def for_pickled_code(
    homes: Iterable[Path], needed: Collection[Path], test: RunningTest | None
) -> list[Path]:
    """This process's path, for code that is defined in the folders `homes`.

    Whether the working directory and the tests' folders are on it, and where, varies with the way
    that pytest is run. They always come last, unless they hide another module of the same name.
    """
    current = _current()
    nearby = [folder for home in homes for folder in _test_folders(home)]
    nearby += _near(test) if test else [real("")]
    chosen = {*configured(), *(test.pythonpath if test else ())}
    launcher = test.started_in if test else real(""), real(sysconfig.get_path("scripts"))
    incidental = {e for e in current if e not in chosen and (e in launcher or _holds_tests(e))}
    movable = list(dict.fromkeys([*nearby, *sorted(incidental.intersection(needed))]))
    loose = incidental.union(movable)
    fixed = [
        entry
        for index, entry in enumerate(current)
        if entry not in loose or _hides(entry, [e for e in current[index:] if e not in loose])
    ]
    return list(dict.fromkeys([*fixed, *movable]))


def providers(modules: Iterable[str]) -> set[Path]:
    """The entries of this process's path that have one of these modules."""
    tops = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names
    return {entry for entry in _current() if tops and tops & module_names(entry)}


def is_near_test(name: str, file: Path, test: RunningTest) -> bool:
    """Whether the worker finds `file` as the module `name` in the running test's folders."""
    module = file.parent if file.stem == "__init__" else file.with_suffix("")
    return any(root.joinpath(*name.split(".")) == module for root in _near(test))


def editable_packages() -> dict[str, Path]:
    """The packages that setuptools' editable installs find by table, not by path."""
    return {
        name: real(place)
        for module in _table_finders().values()
        for name, place in module.MAPPING.items()
    }


def pth_lines() -> list[tuple[Path, str]]:
    """The start-up code that `site` would run, each line with its folder."""
    folders = site_folders()
    has_starts = sys.version_info >= (3, 15)
    starts = [f for folder in folders for f in _files(folder, "start")] if has_starts else []
    lines = [
        (folder, line)
        for folder in folders
        for file in _files(folder, "pth")
        if file.with_suffix(".start") not in starts  # which stands in for its imports
        for line in _lines(file)
        if line.startswith(("import ", "import\t"))
    ]
    lines += [
        (file.parent, f"import {found[1]}; {found[1]}.{found[2]}()")
        for file in starts
        for line in _lines(file)
        if (found := _ENTRY_POINT.fullmatch(line.strip()))
    ]
    lines += [(Path("/"), f"import {name}") for name in _CUSTOMISATIONS if name in sys.modules]
    # The worker finds editable packages by a table of its own.
    replaced = tuple(f"import {name};" for name in _table_finders())
    return [(folder, line) for folder, line in lines if not line.startswith(replaced)]


def _table_finders() -> dict[str, ModuleType]:
    return {
        name: module
        for name, module in sorted(sys.modules.copy().items())
        if name.startswith("__editable__")
        and hasattr(module, "MAPPING")
        # Other installs may add to a namespace package, unless it lies inside an ordinary one.
        and all(
            os.path.exists(f"{module.MAPPING.get(space.partition('.')[0])}/__init__.py")
            for space in getattr(module, "NAMESPACES", ())
        )
    }


def _current() -> list[Path]:
    entries = (real(entry) for entry in sys.path if isinstance(entry, str))
    return list(dict.fromkeys(entry for entry in entries if entry.exists()))


def configured() -> Iterator[Path]:
    """The entries that PYTHONPATH and .pth files ask for."""
    if given := os.environ.get("PYTHONPATH"):
        yield from map(real, given.split(os.pathsep))
    for folder in site_folders():
        lines = (line for file in _files(folder, "pth") for line in _lines(file))
        yield from (real(folder / line) for line in lines if line and "\0" not in line)


def _near(test: RunningTest) -> list[Path]:
    return [*_test_folders(test.file.parent), project_root(test.file.parent), test.root]


def _test_folders(home: Path) -> Iterator[Path]:
    yield package_root(home)
    for folder in home.parents:
        if os.path.exists(folder / "conftest.py"):
            yield package_root(folder)


def _holds_tests(entry: Path) -> bool:
    """Whether pytest put `entry` on the path for the sake of other tests."""
    if not _is_under_pytest() or is_installed(entry) or is_standard(entry):
        return False
    names = module_names(entry)
    only_tests = bool(names) and all(name.startswith("test") for name in names)
    return only_tests or any(next(entry.glob(name), None) for name in TEST_FILES)


def _hides(entry: Path, later: Iterable[Path]) -> bool:
    names = module_names(entry) - {"conftest"}
    return any(names & module_names(other) for other in later)


def module_names(folder: Path) -> set[str]:
    """The modules and regular packages in `folder`."""
    with suppress(OSError):
        return {
            entry.name.partition(".")[0]
            for entry in os.scandir(folder)
            if entry.name.endswith((".py", ".so")) or os.path.exists(f"{entry.path}/__init__.py")
        }
    return set()


def _files(folder: Path, suffix: str) -> list[Path]:
    return sorted(folder.glob(f"[!.]*.{suffix}"))


def _lines(file: Path) -> list[str]:
    try:
        return file.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError):
        return []
