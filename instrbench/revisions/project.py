"""Counting one suite against several revisions of the code, each built in a scratch copy."""

import os
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from instrbench.errors import MeasurementError, SuiteError
from instrbench.host.git import WORKING_TREE, Repository, Revision, listed, neutral_environment
from instrbench.host.processes import Guarded
from instrbench.host.project import project_root
from instrbench.host.scratch import new_folder
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.suites import find_suites, load_suites
from instrbench.revisions import isolation
from instrbench.revisions.checkout import checkout, copy_file
from instrbench.revisions.isolation import Copy
from instrbench.store.artifact import Artifact

_SUITE_FOLDERS = ("bench", "perf")  # how their names begin
_LOG_LINES = 20

Count = Callable[[Sequence[Benchmark[Any]]], Artifact]


class BuildError(MeasurementError):
    """The build command failed in one revision."""


@dataclass(frozen=True)
class Suite:
    """Files by their place in the user's tree, each with a copy that outlasts its checkout."""

    files: Mapping[Path, Path] = field(default_factory=dict)
    # The rest of a folder such as benchmarks/, for revisions that lack it.
    companions: Mapping[Path, Path] = field(default_factory=dict)
    searched: Sequence[Path] = ()  # where the files were looked for


@dataclass(frozen=True)
class Side:
    """One revision's results, and what a reader must know of how they were counted."""

    artifact: Artifact
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Project:
    repository: Repository
    cwd: Path
    build: str | None  # a shell command...
    build_folder: Path  # ...and where it runs, as a folder of the user's tree
    timeout: float | None

    def find_suite(self, revision: Revision, paths: Sequence[Path]) -> Suite:
        """The revision's suite files, or the working tree's if it has none.

        Without `paths` they are those below the working directory, else those of the project.
        """
        searches = [paths] if paths else [[self.cwd], [project_root(self.cwd)]]
        with checkout(self.repository, revision) as tree:
            copy = Copy(self.repository.top, tree)
            for search in searches:
                # An ignored suite is in the user's tree alone.
                places = [copy.relocate(path) for path in search]
                if revision is WORKING_TREE:
                    places = [p if p.exists() else q for p, q in zip(places, search, strict=True)]
                try:
                    return replace(_keep(copy, find_suites(places)), searched=search)
                except SuiteError as error:
                    problem = str(error).replace(str(tree), str(copy.top))
        if revision is WORKING_TREE:
            raise SuiteError(problem)
        return self.find_suite(WORKING_TREE, paths)

    def count(self, revision: Revision, suite: Suite, count: Count, *, strict: bool) -> Side:
        """Build `revision` and count `suite` in it.

        Unless `strict`, a suite file that cannot be imported there gives way to the revision's own.
        """
        with checkout(self.repository, revision) as tree:
            copy = Copy(self.repository.top, tree)
            notes = list(_lend_companions(copy, suite, revision))
            own = {place: _overlay(copy, place, kept) for place, kept in suite.files.items()}
            self._build(copy, revision)
            with _inside(copy.relocate(self.cwd)):
                benchmarks = self._load(copy, revision, own, None if strict else notes)
                hiding = isolation.check_before(copy, benchmarks)
                artifact = count(benchmarks)
            if artifact.partial:
                raise KeyboardInterrupt
            notes += isolation.check_after(copy, artifact, hiding)
            notes += () if strict else _ungated(copy, suite, own)
            return Side(self._stamped(artifact, revision, copy), tuple(notes))

    def unbuilt(self) -> list[str]:
        """Ignored libraries and objects of the user's tree, which no build command makes again."""
        if self.build:
            return []
        ignored = "--others", "--ignored", "--exclude-standard", "--directory"
        names = listed(self.repository.top, "ls-files", *ignored)
        return [name for name in names if name.endswith((".so", ".a"))]

    def _build(self, copy: Copy, revision: Revision) -> None:
        if not self.build:
            return
        folder, log = copy.relocate(self.build_folder), copy.tree.parent / ".log"
        if not folder.is_dir():
            raise BuildError(f"{revision.name} does not build: it has no {self.build_folder}.")
        (temporary := copy.tree.parent / ".tmp").mkdir()
        env = neutral_environment() | {"PWD": str(folder), "TMPDIR": str(temporary)}
        if entries := env.get("PYTHONPATH"):
            places = (copy.relocate(self.cwd / entry) for entry in entries.split(os.pathsep))
            env["PYTHONPATH"] = os.pathsep.join(map(str, places))
        command = ["/bin/sh", "-c", self.build]
        with (
            log.open("wb") as output,
            Guarded(command, env=env, cwd=folder, stdout=output, stderr=subprocess.STDOUT) as build,
        ):
            status = build.process.wait()
        if status:
            said = log.read_text(errors="replace").replace(f"{copy.tree}/", "").splitlines()
            headline = (
                f"{revision.name} does not build: `{self.build}` exited with status {status}. It "
                "runs in a copy without ignored files; mend the command, or name another revision."
            )
            raise BuildError("\n  ".join([headline, *said[-_LOG_LINES:]]))

    def _load(
        self,
        copy: Copy,
        revision: Revision,
        own: Mapping[Path, bytes | None],
        notes: list[str] | None,
    ) -> list[Benchmark[Any]]:
        def load(places: Sequence[Path]) -> list[Benchmark[Any]]:
            files = [_moved(copy, place) for place in places]
            return load_suites(files, copy.relocate(self.cwd), self.timeout, copy.relocate)

        def reason(error: SuiteError) -> str:
            return str(error).replace(f"{copy.tree}/", "")

        try:
            return load(list(own))
        except SuiteError as error:
            if notes is None:
                hint = "\nIgnored files are not copied: if it needs any, make them with --build."
                missing = "No module named" in str(error) or "cannot import name" in str(error)
                raise SuiteError(f"In {revision.name}: {reason(error)}{hint * missing}") from None
        benchmarks = []
        for place, text in own.items():
            try:
                benchmarks += load([place])
            except SuiteError as error:
                if str(error).startswith("No benchmark was found"):
                    continue
                cause = reason(error).splitlines()[0].rpartition("run again: ")[2]
                file = os.path.relpath(place, copy.top)
                problem = f"{file} cannot be imported in {revision.name} ({cause})"
                if text is None:
                    notes.append(f"{problem}, which has no such file, so its benchmarks are new.")
                    continue
                _moved(copy, place).write_bytes(text)
                try:
                    benchmarks += load([place])
                except SuiteError:
                    raise BuildError(
                        f"{problem}, nor can that revision's own. Name another revision, or other "
                        "suites with --suite."
                    ) from None
                notes.append(f"{problem}, so that revision's own version of it was counted.")
        return benchmarks

    def _stamped(self, artifact: Artifact, revision: Revision, copy: Copy) -> Artifact:
        """With the revision's name and commit, and errors that name no scratch folder."""
        commit = revision.commit or self.repository.find("HEAD")
        dirty = revision.commit is None and self.repository.is_dirty()
        results = {
            name: replace(
                stats,
                error=stats.error and stats.error.replace(f"{copy.tree}/", ""),
                environment=stats.environment
                and replace(stats.environment, commit=commit, dirty=dirty),
            )
            for name, stats in artifact.items()
        }
        return artifact._with(results, path=Path(revision.name))  # Reports name a side by that.


def _moved(copy: Copy, place: Path) -> Path:
    return copy.relocate(place.parent) / place.name


def _keep(copy: Copy, files: Sequence[Path]) -> Suite:
    store = new_folder()

    def keep(file: Path) -> tuple[Path, Path]:
        place = copy.top / file.relative_to(copy.tree) if file.is_relative_to(copy.tree) else file
        kept = store / place.relative_to("/")
        copy_file(file.resolve(), kept)
        return place, kept

    inside = {file.parent for file in files if file.parent.parent.is_relative_to(copy.tree)}
    folders = [folder for folder in inside if folder.name.lower().startswith(_SUITE_FOLDERS)]
    others = {path for folder in folders for path in folder.rglob("*") if path.is_file()}
    return Suite(dict(map(keep, files)), dict(map(keep, sorted(others - {*files}))))


def _lend_companions(copy: Copy, suite: Suite, revision: Revision) -> Iterator[str]:
    lent = [place for place in suite.companions if not os.path.lexists(_moved(copy, place))]
    for place in lent:
        copy_file(suite.companions[place], _moved(copy, place))
    if lent:
        names = [str(place.relative_to(copy.top)) for place in lent]
        shown = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if names[5:] else "")
        yield f"The suite brought {shown}, which {revision.name} lacks."


def _ungated(copy: Copy, suite: Suite, own: Mapping[Path, bytes | None]) -> Iterator[str]:
    """Notes on what one suite on both sides cannot see: changes to the suite itself."""
    for place, text in own.items():
        if text is not None and text != _moved(copy, place).read_bytes():
            yield (
                f"The head changed {os.path.relpath(place, copy.top)}, and its version was counted "
                "on both sides. Benchmarks that it removed, and code written in it, are not gated."
            )
    counted = {_moved(copy, place) for place in suite.files}
    for folder in map(copy.relocate, suite.searched):
        with suppress(SuiteError):
            for file in sorted({*find_suites([folder])} - counted):
                name = os.path.relpath(file, copy.tree)
                yield f"The head has no {name}, so its benchmarks are no longer gated."


def _overlay(copy: Copy, place: Path, kept: Path) -> bytes | None:
    """Put a suite file into the copy, and return the text of the one that was there."""
    if not copy.is_users(place.parent):
        return None
    target = _moved(copy, place)
    before = target.read_bytes() if target.is_file() else None
    copy_file(kept, target)
    return before


@contextmanager
def _inside(folder: Path) -> Iterator[None]:
    """Benchmarks find their programs and data from the working directory."""
    folder.mkdir(parents=True, exist_ok=True)
    with chdir(folder):
        yield
