"""Telling the benchmarks' files from the code under test.

The base is counted with the head's version of the benchmarks and their inputs, since an edit to
those would otherwise hide a change to the code, or look like one. But code under test must never
be treated so: both sides would run the head's. What a file is follows from what the head's
benchmarks did with it, and where that leaves a doubt, the base is counted both ways.
"""

import ast
import filecmp
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from instrbench.frameworks.find import defining_files, on_disk
from instrbench.host.compilers import COMPILED
from instrbench.host.files import is_elf
from instrbench.host.git import WORKING_TREE, Repository, Revision
from instrbench.host.project import package_root, project_root
from instrbench.host.scratch import new_folder
from instrbench.workflows.sides import packages
from instrbench.workflows.sides.checkout import (
    Checkout,
    checkout,
    files_under,
    put_file,
    remove_file,
)
from instrbench.workflows.sides.pins import Pins

# test_url.py      conftest.py      bench_sort.py      parser_benchmark.cc
_NAMED_AS_SUITE = re.compile(r"conftest|(?:.*[-_])?(?:tests?|bench(?:marks?)?)(?:[-_].*)?", re.I)
# BENCHMARK(BM_sort);      BENCHMARK_F(Table, insert)(benchmark::State& state)
_GOOGLE_BENCHMARK = re.compile(rb"^\s*BENCHMARK\w*\(", re.M)

# from instrbench import Timer      def time_join(self):
_PYTHON_BENCHMARK = re.compile(rb"instrbench|def (?:time|timeraw|mem|peakmem)_")
_NOT_CONSTANT = (*packages.FUNCTIONS, ast.Import, ast.ImportFrom, ast.Call)

Ran = Callable[[Collection[Path]], Iterable[Path]]
"""Says which of some files ran in the counted calls. It may need another run to find out."""


@dataclass(frozen=True)
class Overlay:
    """Files to lay over a revision's own. A name that `store` lacks is removed there."""

    store: Path = Path()
    names: tuple[Path, ...] = ()  # from the repository's top

    def lay(self, copy: Checkout) -> dict[Path, Path]:
        """Return the files that this changed, each with the place where its old version is."""
        aside, changed = new_folder(), {}
        for name in self.names:
            new, own = self.store / name, copy.tree / name
            if own.is_file():
                if new.is_file() and filecmp.cmp(new, own, shallow=False):
                    continue
                put_file(own.resolve(), aside, name)
            elif not os.path.lexists(new):
                continue
            replace_file(new, copy, name)
            changed[name] = aside / name
            with suppress(OSError):  # A suite may take even an empty folder for one of its cases.
                os.removedirs(own.parent)
        return changed


@dataclass(frozen=True)
class Suite:
    """Where the head's benchmarks are."""

    paths: Sequence[Path]  # in the user's tree
    framework: str | None
    added: Overlay  # what the head takes from the working tree
    changed: Collection[Path]  # all files in which the revisions differ, from the repository's top
    deleted: Collection[Path]  # those of them that the head lacks
    pins: Sequence[Pins] = ()  # the base's and the head's, where they differ


@dataclass(frozen=True)
class Shared:
    """The changed files of the head that a base is counted with."""

    certain: Overlay = Overlay()
    possible: Overlay = Overlay()  # also those that may be either inputs or code under test


def replace_file(source: Path, copy: Checkout, name: Path) -> None:
    """Put `source` at `name` in the copy, or nothing if there is no such file."""
    if os.path.lexists(source):
        put_file(source, copy.tree, name)
    else:
        remove_file(copy.tree, name)


def find_suite(
    repository: Repository,
    head: Revision,
    searches: Sequence[Sequence[Path]],
    framework: str | None,
    changed: Collection[Path],
    holder: Revision,
) -> Suite:
    """The suite of the first search that has one: in `holder`, or else in the working tree.

    Paths may hold nothing until they are built, so it is no error here if none has one.
    """
    with checkout(repository, holder) as copy:
        for paths in searches:
            if files := [file for path in paths for file in _defining(copy, path, framework)]:
                break
        files += _compiled_benchmarks(copy) if holder != head or not files else []
        if not files and holder is not WORKING_TREE:
            return find_suite(repository, head, searches, framework, changed, WORKING_TREE)
        store, names = new_folder(), []
        for file in dict.fromkeys(files):
            top = copy.tree if file.is_relative_to(copy.tree) else copy.top
            if not file.is_relative_to(top) or (holder == head and top == copy.tree):
                continue
            folder = file.parent.relative_to(top)
            is_new = top == copy.top or not repository.find_file(head, folder)
            taken = list(files_under(file.parent)) if is_new and folder.parts else []
            if file.suffix not in COMPILED:
                taken.append(file)
            for each in filter(Path.is_file, taken):
                names.append(each.relative_to(top))
                put_file(each.resolve(), store, names[-1])
        deleted = {name for name in changed if not (copy.tree / name).exists()}
    return Suite(paths, framework, Overlay(store, tuple(names)), {*changed, *names}, deleted)


def shared_files(
    copy: Checkout, suite: Suite, used: Collection[Path], ran: Ran | None, opened: Collection[Path]
) -> Shared:
    """Sort the changed files, once the head's benchmarks have `used` this code of `copy`.

    `opened` has their data files and the folders that they listed, if they were traced. `ran` is
    None if nothing was counted.
    """
    changed = {copy.tree / name for name in suite.changed}
    found = (file for path in suite.paths for file in _defining(copy, path, suite.framework))
    defining = {f for f in (*found, *_compiled_benchmarks(copy)) if f.is_relative_to(copy.tree)}
    changed |= {file for file in defining if not changed.isdisjoint(file.parents)}  # in submodules
    folders = {folder for file in defining for folder in _folders_around(copy, file)}
    code = {file for file in used if file not in defining and file.stat().st_size}
    helpers = {file for file in code if _is_in(file, folders)}
    words = _words(defining | helpers)

    def is_data(file: Path) -> bool:
        """Whether the suite names these constants or data, or reads them from a known folder."""
        if file.suffix == ".py":
            return file.stem in words and packages.is_python_without(file, _NOT_CONSTANT)
        is_read = (file if file.exists() else file.parent) in opened
        is_found = is_read and (file.parent.name in words or _is_in(file, folders))
        return (is_found or file.name in words) and file not in code and not _is_code(file)

    def may_be_suites(file: Path) -> bool:
        if file.is_file() and file.match("test_*.py") and file not in used:
            return file in defining
        is_benchmarks = file in defining if file.exists() else _is_named(file)
        return not file.is_dir() and (is_benchmarks or _is_in(file, folders) or is_data(file))

    if not (candidates := set(filter(may_be_suites, changed))):
        return Shared()
    product = code - helpers - candidates
    if (
        ran
        and helpers
        and not (product and all(f in defining and _is_named(f) for f in candidates))
    ):
        running = set(ran(code))
        # Where none of the project's code runs, the benchmarks count what its set-up has made.
        product |= helpers & running if running else helpers
    product = _with_sources(copy, product, used) - defining
    # A shard that counts nothing must still know the head's benchmarks, to tell what has moved.
    if not product and (ran or candidates.isdisjoint(defining)):
        return Shared()  # The benchmarks measure their own files.
    while reached := _imported(product, (code | defining) - product):
        product |= reached
    pure = {folder for folder in folders if not any(folder in file.parents for file in product)}
    products_words, names = _words(product), packages.declared_names(copy)
    shipped = set(filter(None, map(packages.top_package, product)))
    shipped |= {folder for folder in folders if canonicalize_name(folder.name) in names}

    def is_certain(file: Path) -> bool:
        if file in defining or not file.exists():
            return _is_named(file) or _is_in(file, pure)
        # A package's module may serve its users, though the benchmarks only set up with it.
        return _is_in(file, pure) and not (file.suffix == ".py" and _is_in(file, shipped))

    claimed = {f for f in candidates if f.suffix != ".py" and f.name in products_words}
    # In the suite's own folder, the likeness may be chance: a parser names its pyproject.toml.
    inputs = candidates - product - {f for f in claimed if not _is_in(f, pure)}
    certain = set(filter(is_certain, inputs - claimed))
    doubtful = {f for f in inputs if f in defining or f in code or is_data(f)} - certain
    store = new_folder()
    for file in filter(Path.is_file, certain | doubtful):
        put_file(file.resolve(), store, file.relative_to(copy.tree))

    def overlay(files: set[Path]) -> Overlay:
        return Overlay(store, tuple(file.relative_to(copy.tree) for file in sorted(files)))

    return Shared(overlay(certain), overlay(certain | doubtful) if doubtful else Overlay())


def _with_sources(copy: Checkout, product: set[Path], used: Collection[Path]) -> set[Path]:
    """Add the files from which the build may have made these, as `pip install .` and Cython do."""
    own = {copy.tree / name for name in copy.files}
    stems = {file.name.partition(".")[0] for file in product - own} - {"__init__"}
    sources = {file for file in own if file.stem in stems and _is_code(file)}
    binaries = {file for file in product - own if is_elf(file)}
    if binaries and not any(file.suffix in COMPILED for file in used):
        # Without debug information, any compiled source may have run.
        return product | sources | {f for f in own if f.suffix in COMPILED and f.is_file()}
    return product - binaries | sources


def _is_in(file: Path, folders: set[Path]) -> bool:
    return not folders.isdisjoint(file.parents)


def _defining(copy: Checkout, path: Path, framework: str | None) -> list[Path]:
    """The sources under `path` that define benchmarks."""
    place = copy.relocate(path)
    if copy.revision is WORKING_TREE and not on_disk(place).exists():
        place = path  # An ignored suite is in the user's tree alone.
    return [file for file in defining_files(place, framework) if _defines(file)]


def _defines(file: Path) -> bool:
    """Whether a file that a framework would load holds benchmarks, and is no library."""
    if file.suffix == ".rs":
        return not file.is_relative_to(project_root(file.parent) / "src")
    if file.suffix != ".py":
        return file.suffix in (".json", ".jsonc")
    is_pytests = file.name == "conftest.py" or file in defining_files(file, "pytest")
    return is_pytests or bool(_PYTHON_BENCHMARK.search(file.read_bytes()))


def _compiled_benchmarks(copy: Checkout) -> list[Path]:
    """The sources of Google Benchmark's binaries. One with a header beside it is a library."""
    sources = (copy.tree / name for name in copy.files if name.suffix in (".cc", ".cpp", ".cxx"))
    return [
        file
        for file in filter(Path.is_file, sources)
        if _GOOGLE_BENCHMARK.search(file.read_bytes())
        if not any(file.with_suffix(suffix).exists() for suffix in (".h", ".hpp"))
    ]


def _folders_around(copy: Checkout, file: Path) -> Iterator[Path]:
    """A suite's folder, and those around it that hold tests or no code. Never a project's top."""
    root = project_root(file.parent)
    for folder in file.parents:
        if copy.tree not in folder.parents or root not in folder.parents:
            return
        code = [each for each in folder.iterdir() if _is_code(each) and each.stem != "__init__"]
        if folder != file.parent and code and not any(map(_is_named, code)):
            return
        yield folder


def _is_named(file: Path) -> bool:
    """Whether the file's own name says that it is a test, a benchmark or asv's settings."""
    return bool(_NAMED_AS_SUITE.fullmatch(file.stem)) or file.match("asv.conf.json*")


def _is_code(file: Path) -> bool:
    return file.suffix in (".py", ".sh", *COMPILED)


def _words(files: Iterable[Path]) -> set[str]:
    """Collect every word in these sources that could name a file or a module."""
    texts = (file.read_text(errors="replace") for file in files if _is_code(file))
    words = {word for text in texts for word in re.findall(r"[\w.-]+", text)}
    return words | {part for word in words for part in word.split(".")}


def _imported(importers: Iterable[Path], modules: Iterable[Path]) -> set[Path]:
    """The `modules` that an import statement in one of the `importers` may mean."""
    endings = set()
    for file in importers:
        for node in ast.walk(tree) if (tree := packages.syntax_of(file)) else ():
            if isinstance(node, ast.Import):
                endings |= {tuple(alias.name.split(".")) for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                above = file.parts[: -node.level] if node.level else ()
                module = (*above, *(node.module.split(".") if node.module else ()))
                endings |= {module, *((*module, alias.name) for alias in node.names)}

    def is_meant(file: Path) -> bool:
        parts = (file.parent if file.stem == "__init__" else file.with_suffix("")).parts
        # A name starts at or above the outermost package: `json` is not benchmarks/json.py.
        starts = range(len(package_root(file.parent).parts) + 1)
        return any(parts[start:] in endings for start in starts)

    return set(filter(is_meant, modules))
