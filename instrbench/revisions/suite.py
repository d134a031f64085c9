"""Giving every revision the same benchmarks, so that only the code under test differs.

The suite is the files that define benchmarks, and all else in a folder such as benchmarks/ that
holds one: a change to an input or a helper would otherwise hide a change to the code.
"""

import filecmp
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from instrbench.errors import SuiteError
from instrbench.host.git import WORKING_TREE, Repository, Revision
from instrbench.host.project import project_root
from instrbench.host.scratch import new_folder
from instrbench.measure.suites import find_suites
from instrbench.model.words import some
from instrbench.revisions.checkout import Checkout, checkout, put_file

# benchmarks      benches      asv_bench      perf
_SUITE_FOLDER = re.compile(r"(?:.*[-_])?bench(?:es|marks?|marking)?|perf(?:ormance)?", re.I)


@dataclass(frozen=True)
class Suite:
    """A copy of the suite that outlasts its checkout."""

    searched: Sequence[Path]  # in the user's tree
    files: Sequence[Path]  # that define benchmarks: from the repository's top, or outside it
    store: Path  # holds those files and their helpers, as the repository does


def find_suite(
    repository: Repository, revision: Revision, searches: Sequence[Sequence[Path]]
) -> Suite:
    """The suite of the first search that has one: in the revision, or else in the working tree."""
    with checkout(repository, revision) as copy:
        for paths in searches:
            places = [copy.relocate(path) for path in paths]
            if revision is WORKING_TREE:  # An ignored suite is in the user's tree alone.
                places = [p if p.exists() else q for p, q in zip(places, paths, strict=True)]
            try:
                return _keep(copy, paths, find_suites(places))
            except SuiteError as error:
                problem = copy.shorten(error)
    if revision is WORKING_TREE:
        raise SuiteError(problem)
    return find_suite(repository, WORKING_TREE, searches)


class Overlay:
    """The suite, laid over one revision's own version of it."""

    def __init__(self, copy: Checkout, suite: Suite) -> None:
        self.copy, self.suite = copy, suite
        self.files = [copy.tree / name for name in suite.files]
        self._own = new_folder()
        self._laid: list[Path] = []
        for kept in _files_under(suite.store):
            name = kept.relative_to(suite.store)
            if (copy.tree / name).is_file():
                if kept.is_symlink() or filecmp.cmp(kept, copy.tree / name, shallow=False):
                    continue
                put_file((copy.tree / name).resolve(), self._own, name)
            put_file(kept, copy.tree, name)
            self._laid.append(name)

    def withdraw(self, file: Path | None) -> str | None:
        """Go back to the revision's own `file`, or else to its own suite, and say which.

        Returns None if there is nothing to go back to.
        """
        alone = [name for name in self._laid if self.copy.tree / name == file]
        if not (names := alone or self._laid):
            return None
        for name in names:
            (self.copy.tree / name).unlink()
            if (self._own / name).exists():
                put_file(self._own / name, self.copy.tree, name)
                (self.copy.tree / name).touch()  # A build may have made something of the other.
        self._laid = [name for name in self._laid if name not in names]
        self.files = [file for file in self.files if file.exists()]
        if not alone:
            return "that revision's own suite was counted, whose inputs may differ"
        if file in self.files:
            return "that revision's own version of it was counted"
        return "its benchmarks are new"

    def notes(self) -> Iterator[str]:
        """What one suite on both sides cannot see: changes to the suite itself."""
        if changed := [str(name) for name in self._laid if (self._own / name).exists()]:
            yield (
                f"The head changed {some(changed)}, and its version was counted on both sides. "
                "Benchmarks that it removed, and code written there, are not gated."
            )
        for folder in map(self.copy.relocate, self.suite.searched):
            with suppress(SuiteError):
                if gone := sorted({*find_suites([folder])} - {*self.files}):
                    names = some(map(self.copy.shorten, gone))
                    yield f"The head has no {names}, so those benchmarks are no longer gated."


def _keep(copy: Checkout, searched: Sequence[Path], files: Sequence[Path]) -> Suite:
    store, names, folders = new_folder(), [], set()
    for file in files:
        top = copy.top if copy.is_users(file.parent) else copy.tree
        names.append(file.relative_to(top) if file.is_relative_to(top) else file)
        if file.is_relative_to(top) and (folder := _suite_folder(file, top)):
            folders.add((top, folder))
    for top, folder in folders:
        for helper in _files_under(folder):
            put_file(helper, store, helper.relative_to(top))
    for file, name in zip(files, names, strict=True):
        if not name.is_absolute():
            put_file(file.resolve(), store, name)
    return Suite(searched, names, store)


def _suite_folder(file: Path, top: Path) -> Path | None:
    """The outermost folder around `file`, in its project, that is there for the benchmarks."""
    root = project_root(file.parent)
    around = [f for f in file.parents if top in f.parents and f.is_relative_to(root)]
    return next((f for f in reversed(around) if _SUITE_FOLDER.fullmatch(f.name)), None)


def _files_under(folder: Path) -> Iterator[Path]:
    """Files and links, without submodules, which are code that each side has at its own commit."""
    for entry in sorted(folder.iterdir()):
        if entry.is_symlink() or entry.is_file():
            yield entry
        elif entry.name != "__pycache__" and not os.path.exists(entry / ".git"):
            yield from _files_under(entry)
