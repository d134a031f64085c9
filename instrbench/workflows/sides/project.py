"""Making one revision ready to count: checked out, given the suite, built and loaded."""

import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from instrbench.errors import ReadError, SuiteError, UsageError
from instrbench.frameworks.find import find_benchmarks, on_disk
from instrbench.frameworks.search import NoBenchmarkError, Search, SuiteImportError
from instrbench.host.git import Repository, Revision, git, is_ignored, neutral_environment
from instrbench.host.messages import some
from instrbench.host.processes import BuildFailed, run_build
from instrbench.host.project import project_root
from instrbench.host.scratch import new_folder
from instrbench.measure.benchmark import Benchmark, say_nothing
from instrbench.measure.program.invocation import Command
from instrbench.settings import Settings, load_settings
from instrbench.workflows.sides import packages, pins
from instrbench.workflows.sides.cache import Cache, Entry, keep_crates, restore_crates
from instrbench.workflows.sides.checkout import (
    BuildError,
    Checkout,
    checkout,
    make_folder,
    remove_file,
)
from instrbench.workflows.sides.suite import Overlay, Suite, replace_file


@dataclass(frozen=True)
class Built:
    """A revision whose benchmarks can be counted, for as long as its checkout exists."""

    copy: Checkout
    settings: Settings | None  # the revision's own, without flags. None if they cannot be read.
    benchmarks: Sequence[Benchmark[Any]]
    installed: packages.Installed
    lacking: Mapping[Path, Path]  # generated files that a head lacks, and where the user's are
    needed: Mapping[Path, Path]  # those whose absence is an error if a benchmark uses them
    copied: Sequence[Path]  # generated files that it was given
    unmet: Mapping[str, pins.Unmet]  # by package
    notes: Sequence[str]
    # The changed files that were left out, since they cannot be loaded, and why.
    dropped: Mapping[Path, str] = field(default_factory=dict)
    entry: Entry | None = None  # where a base's counts are kept

    @property
    def failed_installs(self) -> list[str]:
        return [each.message for each in self.unmet.values() if each.was_tried]


@dataclass(frozen=True)
class Project:
    repository: Repository
    search: Search  # in the user's tree
    flags: Collection[str]  # the settings that the command line has set for all revisions
    cache: Cache | None = None

    @contextmanager
    def head(self, revision: Revision, suite: Suite) -> Iterator[Built]:
        """Check out, build and load the revision whose suite is counted."""
        with self._checkout(revision, "head") as copy:
            own = self.own_settings(copy)
            asked = pins.read_pins(copy) if suite.pins else {}
            suite.added.lay(copy)
            built, search = self._prepare(copy, own, suite, asked, is_head=True)
            built = _load_head(built, suite, search)
            if self.cache:
                self.cache.head = copy
                keep_crates(copy)
            yield built

    @contextmanager
    def base(
        self, revision: Revision, suite: Suite, overlay: Overlay, heads: Settings | None
    ) -> Iterator[Built]:
        """Do the same for another revision, with `overlay` laid over it.

        Given the settings of the head, it also loads the benchmarks that only its own select.
        """
        with self._checkout(revision, "base with the suite" if overlay.names else "base") as copy:
            own, settings, paths = self.own_settings(copy), self.search.settings, suite.paths
            if own and heads:
                settings, paths = self._own_scope(own, heads, paths)
            asked = pins.read_pins(copy) if suite.pins else {}
            laid = overlay.lay(copy)
            command = self._builder(own).build or ""
            scope = self.search.cwd, paths, settings.framework, settings.framework_args, suite.pins
            choices = self._folder(copy, self._builder(own)), scope
            entry = self.cache and self.cache.entry(copy, laid, command, choices)
            is_built = bool(entry and entry.restore_build())
            built, search = self._prepare(copy, own, suite, asked, is_head=False, is_built=is_built)
            search = replace(search, settings=settings, announce=say_nothing)
            # Without an overlay, a file that the head has fixed or deleted may be broken.
            instead = laid if overlay.names else dict.fromkeys(suite.changed)
            built = _load_base(built, paths, search, dict(instead))
            # Where something failed and gave way, the copy is no longer what the entry stands for.
            if entry and not (built.notes or built.dropped or built.failed_installs):
                built = replace(built, entry=entry)
                if not is_built and (command or any(n.name == "Cargo.toml" for n in copy.files)):
                    keep_crates(copy)
                    entry.keep_build(without=(*built.copied, pins.FOLDER))
            yield built

    @contextmanager
    def _checkout(self, revision: Revision, role: str) -> Iterator[Checkout]:
        with checkout(self.repository, revision, role if self.cache else "") as copy:
            if self.cache:
                restore_crates(copy)
            yield copy

    def own_settings(self, copy: Checkout) -> Settings | None:
        """A revision's settings, with their paths in the user's tree."""
        users = load_settings(self.search.cwd)
        is_shared = users.file and (not copy.is_users(users.file) or is_ignored(users.file))
        if copy.revision.commit is None or is_shared:
            return users
        try:
            own = load_settings(copy.relocate(self.search.cwd))
        except (UsageError, ReadError):
            return None
        if not own.file or not own.file.is_relative_to(copy.tree):
            return Settings()
        file, *paths = (copy.top / os.path.relpath(p, copy.tree) for p in (own.file, *own.paths))
        return replace(own, file=file, paths=tuple(map(Path, map(os.path.normpath, paths))))

    def _own_scope(
        self, own: Settings, heads: Settings, paths: Sequence[Path]
    ) -> tuple[Settings, Sequence[Path]]:
        """Where to look for a base's benchmarks, so that the head's settings cannot hide any."""
        settings = self.search.settings
        if own.framework != heads.framework and "framework" not in self.flags:
            settings = replace(settings, framework=None)
        if own.framework_args != heads.framework_args and "framework_args" not in self.flags:
            settings = replace(settings, framework_args=own.framework_args)
        if own.paths != heads.paths and "paths" not in self.flags:
            both = dict.fromkeys([*paths, *(own.paths or [self.search.cwd])])
            paths = [path for path in both if both.keys().isdisjoint(path.parents)]
        return settings, paths

    def _prepare(
        self,
        copy: Checkout,
        own: Settings | None,
        suite: Suite,
        asked: pins.Pins,
        *,
        is_head: bool,
        is_built: bool = False,
    ) -> tuple[Built, Search]:
        """Build a checkout, install the pins that it `asked` for, and say how to search it."""
        builder, notes = self._builder(own), []
        if not is_built and self._build(copy, builder, may_repair=not is_head):
            builder = self.search.settings
            notes.append(f"The `build` setting of {copy.revision.name} fails, so yours was run.")
        environment = list(packages.built_environment(copy, self._folder(copy, builder)))
        installed = packages.find_installed(copy, self.search.cwd)
        lacking = packages.find_lacking(copy, installed)
        copied = packages.copy_constants(copy, lacking)
        lacking = {name: lacking[name] for name in lacking if name not in copied and is_head}
        # What a build does not make may be left over from an older one.
        needed = {n: f for n, f in lacking.items() if not (builder.build and copy.is_users(f))}
        first, unmet = packages.own_folders(copy, installed, environment), {}
        if suite.pins:  # Each side gets the folder, even if it stays empty, so that it costs both.
            folder = make_folder(copy.tree, Path(pins.FOLDER))
            first, unmet = (*first, folder), pins.install(copy, asked, suite.pins, first)
        cwd = make_folder(copy.tree, self.search.cwd.relative_to(copy.top))
        path = packages.python_path(copy, first)
        search = replace(self.search, cwd=cwd, relocate=copy.relocate, first=first, children=path)
        return Built(copy, own, (), installed, lacking, needed, copied, unmet, notes), search

    def _builder(self, own: Settings | None) -> Settings:
        """The settings by which a revision is built: its own, else the user's."""
        return own if own and own.build and "build" not in self.flags else self.search.settings

    def _build(self, copy: Checkout, builder: Settings, *, may_repair: bool) -> bool:
        """Run the build. Return whether it failed, and the user's own command built it instead.

        That is tried if it `may_repair`, since the change may be what repairs a base's command.
        """
        users = self.search.settings
        try:
            if builder.build:
                _run(copy, builder.build, self._folder(copy, builder))
        except BuildError:
            if not may_repair or not users.build or users.build == builder.build:
                raise
            git(copy.tree, "clean", "-qffdX")
            _run(copy, users.build, self._folder(copy, users))
            return True
        return False

    def _folder(self, copy: Checkout, settings: Settings) -> Path:
        """The folder of the copy in which the build of these settings runs."""
        folder = settings.file.parent if settings.file else project_root(self.search.cwd)
        return copy.tree / (folder.relative_to(copy.top) if copy.top in folder.parents else "")


def lacking_hint(copy: Checkout, lacking: Mapping[Path, Path]) -> Iterator[str]:
    """What a revision does not have, that a benchmark which fails there may have needed."""
    if code := [str(name) for name in lacking if name.suffix in (".py", ".so", ".a", ".h", ".c")]:
        yield (
            f"The copies lack {some(code, 3)}, which git ignores. If the benchmarks need such "
            "files, give the command that makes them: --build, or the `build` setting."
        )
    if empty := some(copy.empty_submodules()):
        yield (
            f"The submodule {empty} is not checked out. If the benchmarks need it, run "
            "`git submodule update --init --recursive`."
        )


def _run(copy: Checkout, command: str, folder: Path) -> None:
    problem = f"{copy.revision.name} does not build"
    if not folder.is_dir() or not folder.resolve().is_relative_to(copy.tree):
        raise BuildError(f"{problem}: it has no folder {copy.shorten(folder)} of its own.")
    try:
        run_build(command, folder, _environment(copy))
    except BuildFailed as error:
        headline = (
            f"{problem}: `{command}` exited with status {error.status}. It runs in a copy without "
            "ignored files; fix the command, or name another revision."
        )
        raise BuildError(copy.shorten("\n  ".join([headline, *error.last_lines]))) from None


def _environment(copy: Checkout) -> dict[str, str]:
    """The caller's variables, which lead to the copy wherever they led to the user's sources."""

    def relocated(found: re.Match[str]) -> str:
        place = copy.relocate(Path(found[0]))
        return str(place) if place.is_relative_to(copy.tree) and place.exists() else found[0]

    # /home/me/project/include, in CFLAGS="-I/home/me/project/include -O2"
    users_path = re.compile(re.escape(str(copy.top)) + r"""[^\s:;,"']*""")
    given = neutral_environment()
    if entries := given.get("PYTHONPATH"):
        places = (copy.relocate(Path(entry).absolute()) for entry in entries.split(os.pathsep))
        given["PYTHONPATH"] = os.pathsep.join(map(str, places))
    variables = {name: users_path.sub(relocated, value) for name, value in given.items()}
    # The sides share ccache's objects, but for those whose debug information names a side's folder.
    variables.pop("CCACHE_NOHASHDIR", None)
    variables |= {"CCACHE_BASEDIR": str(copy.tree), "CCACHE_HASHDIR": "1"}
    # `uv sync` is to fill an environment of this copy, for the Python that will import from it.
    variables |= {"UV_PYTHON": sys.executable, "UV_PROJECT_ENVIRONMENT": ".venv"}
    return variables | {"TMPDIR": str(new_folder())}


def _loaded(built: Built, paths: Sequence[Path], search: Search) -> Built:
    found = find_benchmarks(paths, search)
    if any(isinstance(each.code, Command) for each in found):
        packages.compile_bytecode(built.copy)
    led = [packages.with_python_path(each, search.children) for each in found]
    return replace(built, benchmarks=led)


def _load_head(built: Built, suite: Suite, search: Search) -> Built:
    copy = built.copy
    paths = [copy.relocate(path) for path in suite.paths]
    try:
        return _loaded(built, paths, search)
    except SuiteError as error:
        lines = [f"In {copy.revision.name}: {copy.shorten(error)}"]
        lines += [*lacking_hint(copy, built.lacking), *built.failed_installs]
        is_absent = isinstance(error, SuiteImportError) and error.missing
        if is_absent or not all(on_disk(path).exists() for path in paths):
            lines.append("Ignored files are not copied: if it needs any, make them with --build.")
        raise SuiteError("\n".join(lines)) from None


def _load_base(
    built: Built, paths: Sequence[Path], search: Search, instead: dict[Path, Path | None]
) -> Built:
    """Load the benchmarks. A file that fails gives way to what `instead` has for it, if any."""
    copy = built.copy
    while present := [path for path in map(copy.relocate, paths) if on_disk(path).exists()]:
        try:
            return _loaded(built, present, search)
        except NoBenchmarkError:
            break
        except SuiteImportError as error:
            name, cause = Path(copy.shorten(error.file)), error.cause
        except SuiteError as error:
            name, cause = None, str(error)
        if built.failed_installs:
            break  # That is the likely cause, and it makes the head's results incomparable.
        problem = f"{name or 'The suite'} cannot be loaded in {copy.revision.name}"
        problem = copy.shorten(f"{problem} ({cause.splitlines()[0]})")
        advice = f"{problem}. Name another revision, or other suites with --suite."
        if name is None or name not in instead:
            raise BuildError(advice)
        if own := instead.pop(name):
            replace_file(own, copy, name)
            result = "its own version was counted" if own.exists() else "its benchmarks are new"
            built = replace(built, notes=(*built.notes, f"{problem}, so {result}."))
        else:
            remove_file(copy.tree, name)
            built = replace(built, dropped={**built.dropped, name: advice})
    return built
