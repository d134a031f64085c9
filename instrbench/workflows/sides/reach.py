"""Finding the benchmarks that a change cannot reach, so that `compare` need not count them.

Each benchmark of the head runs once without Valgrind, under a tracer. If it is started in the same
way in the base, and every path that it used is the same there, it does the same work there.
A wrong answer would be a wrong pass, so whatever is in doubt is counted. See docs/reach.md.
"""

import filecmp
import os
import re
import shutil
import stat
import sys
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name

from instrbench.errors import InstrbenchError
from instrbench.frameworks.pytest.files import is_test_file
from instrbench.gate.result import Diff, Verdict
from instrbench.host.files import is_elf
from instrbench.host.git import checked_out, neutral_environment
from instrbench.host.processes import run_tool
from instrbench.host.project import real
from instrbench.host.scratch import cache_folder, scratch_folder, temporary_folder
from instrbench.host.tracing import Footprint
from instrbench.measure.benchmark import Benchmark, narrowed
from instrbench.measure.python.count import package_versions
from instrbench.measure.python.launch import code_cache
from instrbench.measure.run import trace_all
from instrbench.results.artifact import Artifact
from instrbench.workflows.counting import Measuring
from instrbench.workflows.sides import isolation
from instrbench.workflows.sides.base import Base
from instrbench.workflows.sides.checkout import BuildError
from instrbench.workflows.sides.edits import SOURCES, Edits
from instrbench.workflows.sides.isolation import Used
from instrbench.workflows.sides.project import Built
from instrbench.workflows.sides.side import Recorder, Side, conclude

_NO_FILES = ("/proc/", "/sys/")
_UNEDITED = (
    "It ran no edited line. Look for a changed constant, set-up, data file, dependency or build."
)


@dataclass(frozen=True)
class Reach:
    """What the trace has found. It holds for as long as both checkouts exist."""

    footprints: Mapping[str, Footprint] = field(default_factory=dict)  # in the head, where traced
    untouched: frozenset[str] = frozenset()  # the benchmarks that need no count
    outside: "_Outside | None" = None  # if the base has been built

    @property
    def opened(self) -> set[Path]:
        """The files and folders that the head's benchmarks have opened."""
        return set(map(Path, set[str]().union(*(each.opened for each in self.footprints.values()))))

    def has_mixed_sides(self, head: Side) -> bool:
        """Whether the base's build wrote to a file, outside its tree, that the head then used."""
        paths = {str(file) for files in head.used.values() for file in files}
        paths = paths.union(*(each.named for each in self.footprints.values()))
        return self.outside is not None and any(map(self.outside.is_from_the_base, paths))

    def reviewed(self, head: Side, built: Built, older: Base) -> Side:
        """The head, with the changed code that its results do not cover."""
        if not self.footprints:
            return head
        try:
            edits = Edits(older.built().copy, built.copy)
        except BuildError:
            return head
        not_run, unedited = edits.review(head.artifact, self.footprints, head.used)
        has_all = len(head.counted) + len(self.untouched) == len(built.benchmarks)
        not_run = tuple(n for n in not_run if Path(n.file) not in head.shared.certain.names)
        return replace(head, not_run=not_run if has_all else (), unedited=unedited)


class _Entry(NamedTuple):
    """What a tree had at one path."""

    mode: int
    link: str | None  # where it leads, with the tree's own path left out
    stamp: tuple[int, int, int] | None  # shows that a file was written


class _Tree:
    """A side's files as its build has left them."""

    def __init__(self, built: Built) -> None:
        self.top, self.tracked = str(built.copy.tree), set(map(str, built.copy.files))
        self.entries = self._scan()

    def name_of(self, path: str) -> str | None:
        """The path from the top, or None for one outside the tree."""
        inside = path == self.top or path.startswith(self.top + "/")
        return os.path.normpath(path[len(self.top) + 1 :]) if inside else None

    def listing(self, folder: str) -> dict[str, int]:
        with suppress(OSError):
            names = (os.path.normpath(f"{folder}/{n}") for n in os.listdir(f"{self.top}/{folder}"))
            return {name: self.entries[name].mode for name in names if name in self.entries}
        return {}

    def restore(self) -> tuple[set[str], bool]:
        """Remove what has appeared since. Return its paths, and whether all is now as it was."""
        now = self._scan()
        made = {f"{self.top}/{name}" for name in now.keys() - self.entries.keys()}
        for path in made:
            shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):
                os.unlink(path)
        return made, self.entries.items() <= now.items() and not any(map(os.path.lexists, made))

    def _scan(self) -> dict[str, _Entry]:
        found = {".": _Entry(stat.S_IFDIR, None, None)}
        for parent, folders, files in os.walk(self.top):
            for path in (f"{parent}/{name}" for name in (*folders, *files)):
                status = os.lstat(path)
                mode, stamp = status.st_mode, (status.st_ino, status.st_size, status.st_ctime_ns)
                link = os.readlink(path).replace(self.top, "\0") if stat.S_ISLNK(mode) else None
                kept = stat.S_IFMT(mode) | mode & stat.S_IXUSR  # Git knows no other permission.
                entry = _Entry(kept, link, None if stat.S_ISDIR(mode) else stamp)
                found[path[len(self.top) + 1 :]] = entry
        return found


class _Sides:
    """Compares what a benchmark has used in the head with what the base would give it."""

    def __init__(self, base: _Tree, head: _Tree) -> None:
        self.base, self.head, self._tracked = base, head, base.tracked | head.tracked
        self._is_same = cache(self._compare)

    def have_same_links(self) -> bool:
        """A trace has real paths, which lead to the same places only if all links do."""
        base, head = (
            {name: entry.link for name, entry in tree.entries.items() if entry.link}
            for tree in (self.base, self.head)
        )
        return base == head

    def start_alike(self, old: Benchmark[Any] | None, new: Benchmark[Any]) -> bool:
        """Whether instrbench itself gives both the same code, arguments, variables and paths."""
        parts = [name for name in vars(new) if name not in ("target", "settings")]
        return old is not None and all(
            _plain(getattr(old, name), self._labels) == _plain(getattr(new, name), self._labels)
            for name in parts
        )

    def agree_on(self, used: Footprint) -> bool:
        for path in used.named:
            if (name := self.head.name_of(path)) is None:
                continue
            # pytest looks at every test beside the one that it runs, but reads none of them.
            is_glanced_at = path not in used.opened and is_test_file(Path(name))
            if not self._is_same(name, used.only_loads(path), is_glanced_at):
                return False
            if path in used.listed and self.base.listing(name) != self.head.listing(name):
                return False
        return True

    def have_same_code(self, old: str, new: str) -> bool:
        """Whether two binaries differ only in what is never loaded, such as line numbers."""
        with temporary_folder() as folder:
            for side, file in (("old", old), ("new", new)):
                unloaded = "--strip-debug", "-R", ".note.gnu.build-id", "-R", ".gnu_debuglink"
                if not is_elf(Path(file)):
                    return False
                if run_tool("objcopy", *unloaded, file, folder / side).status:
                    return False
            return self._have_same_bytes(folder / "old", folder / "new")

    @cached_property
    def _labels(self) -> re.Pattern[str]:
        """What only names a side: its tree, or a folder such as /tmp/instrbench-x1y2/a1b2."""
        names = [self.base.top, self.head.top]
        # asv's benchmarks are told the commit, which matters only to a project that asks for it.
        search = "git", "-C", self.head.top, "grep", "-q", "--untracked", "ASV_COMMIT"
        if run_tool(*search, env=neutral_environment()).status == 1:
            names += filter(None, [checked_out(Path(top))[0] for top in names])
        scratch = re.escape(str(scratch_folder()))
        return re.compile("|".join([*map(re.escape, names), rf"{scratch}/\w+"]))

    def _compare(self, name: str, is_only_loaded: bool, is_glanced_at: bool) -> bool:
        old, new = self.base.entries.get(name), self.head.entries.get(name)
        if old is None or new is None:
            return old is new
        if old.mode != new.mode:
            return False
        if is_glanced_at or not stat.S_ISREG(new.mode):
            return True
        files = f"{self.base.top}/{name}", f"{self.head.top}/{name}"
        if self._have_same_bytes(*map(Path, files)):
            return True
        return is_only_loaded and name not in self._tracked and self.have_same_code(*files)

    def _have_same_bytes(self, old: Path, new: Path) -> bool:
        """A build may write its own folder into a file. Both folders' paths have one length."""
        try:
            if old.stat().st_size != new.stat().st_size:
                return False
            tops = os.fsencode(self.base.top), os.fsencode(self.head.top)
            return (
                filecmp.cmp(old, new, False) or old.read_bytes().replace(*tops) == new.read_bytes()
            )
        except OSError:
            return False


class _Outside:
    """Knows the files outside the trees. The sides share them, unless this comparison made them."""

    def __init__(self, head: _Tree, began: float) -> None:
        self._began, self._tree = began, f"{head.top}/"
        self._base_build = 0.0, 0.0  # when it began and ended
        self._builds, self._code = (f"{real(f)}/" for f in (cache_folder("builds"), code_cache()))
        self._scratch = f"{real(scratch_folder())}/"
        self._earlier = tuple(f"{self._scratch}{name}/" for name in os.listdir(self._scratch))
        self._written = cache(self._look_at)

    def compiled(self, used: Footprint) -> set[str]:
        """What instrbench has compiled for a statement."""
        return {path for path in used.code if path.startswith(self._builds)}

    def unsteady(self, footprints: Mapping[str, Footprint]) -> set[str]:
        """The benchmarks that used a file which a build or a run has written."""
        paths = set[str]().union(*(used.named for used in footprints.values()))
        written = {path for path in paths if self._written(path) >= self._began}
        return {name for name, used in footprints.items() if not written.isdisjoint(used.named)}

    @contextmanager
    def building_the_base(self) -> Iterator[None]:
        began = time.time()
        try:
            yield
        finally:
            self._base_build = began, time.time()
            self._written.cache_clear()

    def is_from_the_base(self, path: str) -> bool:
        return self._base_build[0] <= self._written(path) < self._base_build[1]

    def _look_at(self, path: str) -> float:
        """When a file was last written. It is 0 for anything that cannot tell the sides apart."""
        if path.startswith((self._tree, self._builds, self._code, *_NO_FILES)):
            return 0
        if path.startswith(self._scratch) and not path.startswith(self._earlier):
            return 0  # It is one of a run's own files.
        with suppress(OSError):
            status = os.stat(path)
            return status.st_ctime if stat.S_ISREG(status.st_mode) else 0
        return 0


def find_reach(
    older: Base, head: Built, chosen: Sequence[Benchmark[Any]], measuring: Measuring, began: float
) -> Reach:
    """Find which of the head's `chosen` benchmarks are untouched. Both trees stay as they are.

    `began` is a time before the head was built. The base is built only if the answer needs that.
    """
    suite, options = older.suite, measuring.options
    # Only a count shows whether a region of -k exists.
    may_skip = not measuring.settings.count_all and all(measuring.selected(b.name) for b in chosen)
    watched = [str(name) for name in suite.changed if name.suffix in SOURCES]
    if not (may_skip or watched):
        return Reach()

    tree, recorder = _Tree(head), Recorder()
    outside = _Outside(tree, began)
    footprints = trace_all(chosen, replace(options, record_files=recorder), watched)
    made, is_intact = tree.restore()
    # Only a trace sees code that is read as text, or that a child imports. If its bytecode is
    # cached, the source is looked at and not opened.
    users = {str(head.copy.top / name) for name in watched}
    read = {name: set(map(Path, users & used.named)) for name, used in footprints.items()}
    if any(read.values()):
        isolation.check(head.copy, head.installed, read)
    if older.project.cache:
        opened = {path for used in footprints.values() for path in used.opened}
        older.project.cache.read |= {path for path in opened if tree.name_of(path) is None}

    edited = {f"{tree.top}/{name}" for name in {*suite.changed} - {*suite.added.names}}

    def may_be_untouched(name: str) -> bool:
        if not (used := footprints.get(name)):
            return False
        is_own = any(map(tree.name_of, (*used.opened, *used.code))) or bool(outside.compiled(used))
        return used.is_whole and is_own and edited.isdisjoint(used.opened)

    alike = narrowed(chosen, may_be_untouched) if may_skip and is_intact else []
    if is_intact and not alike and not outside.unsteady(footprints):
        return Reach(footprints)
    try:
        with outside.building_the_base():
            base = older.built()
    except BuildError:  # It may yet build with the head's suite.
        return Reach(footprints, outside=outside)

    sides, twins = _Sides(_Tree(base), tree), {each.name: each for each in base.benchmarks}
    if head.settings is None or base.settings != head.settings or not sides.have_same_links():
        alike = []
    unsteady = outside.unsteady(footprints) if is_intact else {each.name for each in chosen}
    alike = [
        each
        for each in alike
        if each.name not in unsteady
        if sides.start_alike(twins.get(each.name), each) and sides.agree_on(footprints[each.name])
        if not _may_import(footprints[each.name], {*base.unmet, *head.unmet})
    ]
    # What a run leaves behind, such as a cache, must warm both sides. And only a run of the base
    # shows what its statements compile to.
    again = unsteady | {each.name for each in alike if outside.compiled(footprints[each.name])}
    in_base = trace_all(narrowed(base.benchmarks, again.__contains__), options)
    if again:
        sides.base.restore()

    def compiles_alike(name: str) -> bool:
        old, new = (outside.compiled(side.get(name, Footprint())) for side in (in_base, footprints))
        return len(old) == len(new) and all(
            any(sides.have_same_code(other, each) for other in old - new) for each in new - old
        )

    alike = narrowed(alike, compiles_alike)
    if len(alike) < len(chosen):  # One may have read what another made from a changed file.
        alike = narrowed(alike, lambda name: made.isdisjoint(footprints[name].named))
    for each in alike:
        recorder(each, (*footprints[each.name].opened, *footprints[each.name].code))
    return Reach(footprints, _running_own_code(head, alike, recorder.used), outside)


def with_coverage(result: Diff, head: Side) -> Diff:
    """Add what no benchmark ran, and a note for each that moved though it ran no edited line."""
    moved = Verdict.REGRESSED, Verdict.IMPROVED
    rows = (
        replace(row, notes=(*row.notes, _UNEDITED))
        if row.name in head.unedited and row.verdict in moved
        else row
        for row in result.benchmarks
    )
    return replace(result, benchmarks=tuple(rows), not_run=head.not_run)


def _may_import(used: Footprint, packages: Collection[str]) -> bool:
    """Whether a benchmark has read a file in a folder, or a module, of one of these packages."""
    if not packages:
        return False
    parts = {part for path in used.opened for part in path.split("/")}
    modules = (part for part in parts if not part.endswith(".dist-info"))
    found = package_versions(modules, map(Path, sys.path))
    return any(canonicalize_name(name) in packages for name in found)


def _running_own_code(
    head: Built, benchmarks: Sequence[Benchmark[Any]], used: Used
) -> frozenset[str]:
    """The benchmarks that run the head's own code. Counting the others shows what is wrong."""
    blank = Artifact({each.name: each.result() for each in benchmarks})
    with suppress(InstrbenchError):
        checked = conclude(head, blank, {name: used[name] for name in blank}).artifact
        return frozenset(name for name, stats in checked.items() if not stats.warnings)
    return frozenset()


def _plain(value: Any, labels: re.Pattern[str]) -> object:
    """A value that is equal on both sides where only these `labels` differ."""
    if is_dataclass(value):
        value = [getattr(value, each.name) for each in fields(value) if each.compare]
    if isinstance(value, Mapping):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return [_plain(each, labels) for each in value]
    if isinstance(value, str | bytes | Path):
        return labels.sub("\0", os.fsdecode(value))
    return None if type(value) is object else value  # A bare object only stands for one run.
