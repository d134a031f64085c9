"""Making one revision ready to count: checked out, given the suite, built and loaded."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from instrbench.errors import SuiteError
from instrbench.frameworks.find import find_benchmarks, on_disk
from instrbench.frameworks.search import NoBenchmarkError, Search, SuiteImportError
from instrbench.host.git import Repository, Revision
from instrbench.host.project import project_root
from instrbench.host.words import some
from instrbench.measure.benchmark import Benchmark, say_nothing
from instrbench.workflows.sides import generated, metadata, packages
from instrbench.workflows.sides.build import BuildError, build
from instrbench.workflows.sides.checkout import Checkout, checkout, make_folder
from instrbench.workflows.sides.suite import Overlay, Suite


@dataclass(frozen=True)
class Built:
    """A revision whose benchmarks can be counted, for as long as its checkout exists."""

    copy: Checkout
    benchmarks: Sequence[Benchmark[Any]]
    installed: packages.Installed
    lacking: Mapping[Path, Path]  # generated files that a head lacks, and where the user's are
    needed: Mapping[Path, Path]  # those whose absence is an error if a benchmark uses them
    copied: Sequence[Path]  # generated files that it was given
    pins: Mapping[str, bytes] | None  # None where the build has installed its dependencies
    notes: Sequence[str]


@dataclass(frozen=True)
class Project:
    repository: Repository
    search: Search  # in the user's tree

    @property
    def build(self) -> str | None:
        return self.search.settings.build

    @property
    def build_folder(self) -> Path:
        """Where the build runs, as a folder of the user's tree."""
        file, top = self.search.settings.file, self.repository.top
        folder = file.parent if file else project_root(self.search.cwd)
        return folder if folder.is_relative_to(top) else top

    @contextmanager
    def built(self, revision: Revision, suite: Suite, *, is_head: bool) -> Iterator[Built]:
        """Check out and build a revision.

        If the head's suite fails there, use the revision's own.
        """
        with checkout(self.repository, revision) as copy:
            overlay, pins = Overlay(copy, suite), metadata.pins(copy)
            notes: list[str] = []
            self._build(overlay, None if is_head else notes)
            environment = list(packages.built_environment(copy, copy.relocate(self.build_folder)))
            installed = packages.find_installed(copy, self.search.cwd)
            lacking = generated.find_lacking(copy, installed)
            copied = generated.copy_constants(copy, lacking)
            lacking = {name: lacking[name] for name in lacking if name not in copied}
            search = replace(
                self.search,
                cwd=make_folder(copy.tree, self.search.cwd.relative_to(copy.top)),
                relocate=copy.relocate,
                first=packages.own_folders(copy, installed, environment),
                announce=self.search.announce if is_head else say_nothing,
            )
            if is_head:
                benchmarks = _load_head(overlay, search, lacking)
            else:
                benchmarks = _load_base(overlay, search, notes)
                notes += overlay.notes()
            benchmarks = [packages.with_own_folders(copy, search.first, b) for b in benchmarks]
            # What a build does not make may be left over, and an older revision may not need it.
            from_wheels = {n: file for n, file in lacking.items() if not copy.is_users(file)}
            needed = (from_wheels if self.build else lacking) if is_head else {}
            shared = None if environment else pins
            lacking = lacking if is_head else {}
            yield Built(copy, benchmarks, installed, lacking, needed, copied, shared, notes)

    def _build(self, overlay: Overlay, notes: list[str] | None) -> None:
        if not self.build:
            return
        try:
            build(overlay.copy, self.build, self.build_folder)
        except BuildError:
            if notes is None or not (instead := overlay.withdraw(None)):
                raise
            build(overlay.copy, self.build, self.build_folder)
            name = overlay.copy.revision.name
            notes.append(f"{name} does not build with the head's suite, so {instead}.")


def lacking_hint(copy: Checkout, lacking: Mapping[Path, Path]) -> Iterator[str]:
    """What a revision does not have, that a benchmark which fails there may have needed."""
    if code := [str(name) for name in lacking if name.suffix in (".py", ".so", ".a", ".h", ".c")]:
        yield (
            f"The copies lack {some(code, 3)}, which git ignores. If the benchmarks need such "
            "files, give the command that makes them: --build, or the `build` setting."
        )
    if empty := some(map(str, copy.empty_submodules())):
        yield (
            f"The submodule {empty} is not checked out. If the benchmarks need it, run "
            "`git submodule update --init --recursive`."
        )


def _load_head(
    overlay: Overlay, search: Search, lacking: Mapping[Path, Path]
) -> list[Benchmark[Any]]:
    copy = overlay.copy
    try:
        return find_benchmarks([copy.relocate(path) for path in overlay.suite.paths], search)
    except SuiteError as error:
        lines = [f"In {copy.revision.name}: {copy.shorten(error)}", *lacking_hint(copy, lacking)]
        is_absent = isinstance(error, SuiteImportError) and error.missing
        if is_absent or not all(on_disk(copy.relocate(p)).exists() for p in overlay.suite.paths):
            lines.append("Ignored files are not copied: if it needs any, make them with --build.")
        raise SuiteError("\n".join(lines)) from None


def _load_base(overlay: Overlay, search: Search, notes: list[str]) -> list[Benchmark[Any]]:
    copy = overlay.copy
    while paths := [p for p in map(copy.relocate, overlay.suite.paths) if on_disk(p).exists()]:
        try:
            return find_benchmarks(paths, search)
        except NoBenchmarkError:
            break
        except SuiteImportError as error:
            file, cause = error.file, error.cause
        except SuiteError as error:
            file, cause = None, str(error)
        problem = f"{file or 'The suite'} cannot be loaded in {copy.revision.name}"
        problem = copy.shorten(f"{problem} ({cause.splitlines()[0]})")
        if not (instead := overlay.withdraw(file)):
            raise BuildError(f"{problem}. Name another revision, or other suites with --suite.")
        notes.append(f"{problem}, so {instead}.")
    return []
