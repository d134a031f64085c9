"""Giving every revision the same benchmarks, so that only the code under test differs.

The suite is the files that define benchmarks, and all else in a folder such as benchmarks/ that
holds one: a change to an input or a helper would otherwise hide a change to the code.
"""

import filecmp
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from instrbench.frameworks.find import defining_files, on_disk
from instrbench.host.git import WORKING_TREE, Repository, Revision
from instrbench.host.project import project_root
from instrbench.host.scratch import new_folder
from instrbench.host.words import some
from instrbench.workflows.sides.checkout import (
    Checkout,
    checkout,
    files_under,
    put_file,
    remove_file,
)
from instrbench.workflows.sides.metadata import defines_no_function

# benchmarks      benches      asv_bench      perf      tests
_SUITE_FOLDER = re.compile(r"(?:.*[-_])?bench(?:es|marks?|marking)?|perf(?:ormance)?|tests?", re.I)
# Any other file that defines benchmarks may be the product: a binary, or a crate's src/lib.rs.
_SUITE_SUFFIXES = (".py", ".json", ".jsonc")
_DATA_SUFFIXES = (".txt", ".json", ".csv", ".xml", ".html", ".yaml", ".sql", ".bin", ".dat", ".gz")


@dataclass(frozen=True)
class Suite:
    """A copy of the suite that outlasts its checkout."""

    paths: Sequence[Path]  # where to find the benchmarks, in the user's tree
    framework: str | None
    files: Sequence[Path]  # that define them, from the repository's top
    store: Path  # holds those files and their helpers, as the repository does
    inputs: Mapping[Path, bytes]  # data that they name outside such a folder, which is left alone


def find_suite(
    repository: Repository,
    revision: Revision,
    searches: Sequence[Sequence[Path]],
    framework: str | None,
) -> Suite:
    """The suite of the first search that has one: in the revision, or else in the working tree.

    Paths may hold nothing until they are built, so it is no error here if none has one.
    """
    with checkout(repository, revision) as copy:
        for paths in searches:
            found = [_defining_files(copy, path, framework) for path in paths]
            if any(found):
                break
        files = [file for each in found for file in each]
        folders = {folder for file in files if (folder := _suite_folder(copy, file))}
        if not all(found):
            folders |= _benchmark_folders(copy)
        if files or folders or revision is WORKING_TREE:
            return Suite(paths, framework, *_keep(copy, files, folders), _inputs(copy, files))
    return find_suite(repository, WORKING_TREE, searches, framework)


class Overlay:
    """The suite, laid over one revision's own version of it."""

    def __init__(self, copy: Checkout, suite: Suite) -> None:
        self.copy, self.suite = copy, suite
        self._own = new_folder()
        self._laid: list[Path] = []
        found = (file for p in suite.paths for file in _in_copy(copy, p, suite.framework))
        names = sorted({file.relative_to(copy.tree) for file in found})
        self._removed = [name for name in names if not (suite.store / name).exists()]
        for name in self._removed:
            self._set_aside(name)
        for kept in files_under(suite.store):
            name = kept.relative_to(suite.store)
            if (copy.tree / name).is_file():
                if kept.is_symlink() or filecmp.cmp(kept, copy.tree / name, shallow=False):
                    continue
                self._set_aside(name)
            put_file(kept, copy.tree, name)
            self._laid.append(name)

    def withdraw(self, file: Path | None) -> str | None:
        """Go back to the revision's own `file`, or else to its own suite, and say which.

        Returns None if there is nothing to go back to.
        """
        alone = [name for name in self._laid if self.copy.tree / name == file]
        if not (names := alone or [*self._laid, *self._removed]):
            return None
        for name in names:
            remove_file(self.copy.tree, name)
            if (self._own / name).exists():
                put_file(self._own / name, self.copy.tree, name)
                (self.copy.tree / name).touch()  # A build may have made something of the other.
        self._laid = [name for name in self._laid if name not in names]
        if not alone:
            self._removed = []
            return "that revision's own suite was counted, whose inputs may differ"
        if (self.copy.tree / alone[0]).exists():
            return "that revision's own version of it was counted"
        return "its benchmarks are new"

    def notes(self) -> Iterator[str]:
        """What one suite on both sides cannot see: changes to the suite itself."""
        changed = [
            str(name)
            for name in self._laid
            if (self._own / name).exists()
            and (name in self.suite.files or not name.match("test_*.py"))
            and not name.match("asv.conf.json*")  # It only says where the benchmarks are.
        ]
        if changed:
            yield (
                f"The head changed {some(changed)}, and its version was counted on both sides. "
                "Benchmarks that it removed, and code written there, are not gated."
            )
        own = {name: self.copy.tree / name for name in self.suite.inputs}
        if other := [
            str(name)
            for name, file in own.items()
            if file.is_file() and file.read_bytes() != self.suite.inputs[name]
        ]:
            yield (
                f"The head changed {some(other)}, and each side used its own. If that is the "
                "benchmarks' input, move it and the suite into a folder named benchmarks."
            )
        added = [self.suite.store / name for name in self._laid if name in self.suite.files]
        texts = {file.read_bytes() for file in added}  # A file that was only renamed is among them.
        if gone := some(str(n) for n in self._removed if (self._own / n).read_bytes() not in texts):
            yield f"The head has no {gone}, so those benchmarks are no longer gated."

    def _set_aside(self, name: Path) -> None:
        put_file((self.copy.tree / name).resolve(), self._own, name)
        remove_file(self.copy.tree, name)


def _in_copy(copy: Checkout, path: Path, framework: str | None) -> list[Path]:
    files = defining_files(copy.relocate(path), framework)
    return [file for file in files if file.is_relative_to(copy.tree) and _is_suites(copy, file)]


def _defining_files(copy: Checkout, path: Path, framework: str | None) -> list[Path]:
    if not copy.is_users(path):
        return defining_files(path, framework)
    if copy.revision is WORKING_TREE and not on_disk(copy.relocate(path)).exists():
        # An ignored suite is in the user's tree alone.
        return [file for file in defining_files(path, framework) if file.suffix == ".py"]
    return _in_copy(copy, path, framework)


def _is_suites(copy: Checkout, file: Path) -> bool:
    return file.suffix in _SUITE_SUFFIXES or _suite_folder(copy, file) is not None


def _benchmark_folders(copy: Checkout) -> set[Path]:
    """Where the sources of a binary's benchmarks are taken to be: benchmarks/ at the top."""
    named = (f for f in copy.tree.iterdir() if _SUITE_FOLDER.fullmatch(f.name))
    return {f for f in named if "bench" in f.name.lower() and f.is_dir() and not f.is_symlink()}


def _keep(copy: Checkout, files: Sequence[Path], folders: set[Path]) -> tuple[list[Path], Path]:
    store = new_folder()
    for folder in folders:
        for helper in files_under(folder):
            # A submodule is code that each side has at its own commit.
            inner = (f for f in helper.parents if f.is_relative_to(folder))
            if not any(os.path.exists(f / ".git") for f in inner):
                put_file(helper, store, helper.relative_to(_top_of(copy, helper)))
    inside = [file for file in files if file.is_relative_to(_top_of(copy, file))]
    names = [file.relative_to(_top_of(copy, file)) for file in inside]
    for file, name in zip(inside, names, strict=True):
        put_file(file.resolve(), store, name)
    return names, store


def _inputs(copy: Checkout, files: Sequence[Path]) -> dict[Path, bytes]:
    """Beside a suite that lies among the product's files, only data can be told from those."""
    found = {}
    for file in files:
        if not file.is_relative_to(copy.tree) or _suite_folder(copy, file):
            continue
        words = set(re.findall(r"[\w.-]+", file.read_text(errors="replace")))
        for other in sorted(filter(Path.is_file, file.parent.iterdir())):
            is_constants = (
                other.suffix == ".py" and other.stem in words and defines_no_function(other)
            )
            if is_constants or (other.suffix in _DATA_SUFFIXES and other.name in words):
                found[other.relative_to(copy.tree)] = other.read_bytes()
    return found


def _top_of(copy: Checkout, file: Path) -> Path:
    return copy.tree if file.is_relative_to(copy.tree) else copy.top


def _suite_folder(copy: Checkout, file: Path) -> Path | None:
    """The outermost folder around `file`, in its project, that is there for the benchmarks."""
    top, root = _top_of(copy, file), project_root(file.parent)
    around = [f for f in file.parents if top in f.parents and f.is_relative_to(root)]
    return next((f for f in reversed(around) if _SUITE_FOLDER.fullmatch(f.name)), None)
