"""Counting one suite against several revisions of the code, each built in a scratch copy."""

import os
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from instrbench.errors import MeasurementError, SuiteError
from instrbench.host.git import Repository, Revision, listed, neutral_environment
from instrbench.host.processes import Guarded
from instrbench.host.scratch import new_folder
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.run import with_commit
from instrbench.measure.suites import NoBenchmarkError, SuiteImportError, load_suites
from instrbench.revisions import isolation
from instrbench.revisions.checkout import Checkout, checkout, make_folder
from instrbench.revisions.suite import Overlay, Suite
from instrbench.store.artifact import Artifact

_LOG_LINES = 20

Count = Callable[[Sequence[Benchmark[Any]]], Artifact]


class BuildError(MeasurementError):
    """One revision does not build, or its benchmarks cannot be loaded."""


@dataclass(frozen=True)
class Side:
    """One revision's results, and what a reader must know of how they were counted."""

    artifact: Artifact
    benchmarks: frozenset[str]  # the names of all that it has, counted or not
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Project:
    repository: Repository
    cwd: Path
    build: str | None  # a shell command...
    build_folder: Path  # ...and where it runs, as a folder of the user's tree
    timeout: float | None

    def count(self, revision: Revision, suite: Suite, count: Count, *, is_head: bool) -> Side:
        """Build `revision` and count `suite` in it."""
        with checkout(self.repository, revision) as copy:
            overlay = Overlay(copy, suite)
            self._build(copy)
            notes: list[str] = []
            benchmarks = self._load_head(overlay) if is_head else self._load_base(overlay, notes)
            shadowing = isolation.check_before(copy, benchmarks)
            artifact = count(benchmarks)
            if artifact.partial:
                raise KeyboardInterrupt
            notes += isolation.check_after(copy, artifact, shadowing)
            notes += () if is_head else overlay.notes()
            names = frozenset(benchmark.name for benchmark in benchmarks)
            return Side(self._stamped(artifact, copy), names, tuple(notes))

    def unbuilt(self) -> list[str]:
        """Ignored libraries and objects of the user's tree, which no build command makes again."""
        if self.build:
            return []
        ignored = "--others", "--ignored", "--exclude-standard", "--directory"
        names = listed(self.repository.top, "ls-files", *ignored)
        return [name for name in names if name.endswith((".so", ".a"))]

    def _build(self, copy: Checkout) -> None:
        if not self.build:
            return
        folder, problem = copy.relocate(self.build_folder), f"{copy.revision.name} does not build"
        if not folder.is_dir() or not folder.resolve().is_relative_to(copy.tree):
            raise BuildError(f"{problem}: it has no folder {self.build_folder} of its own.")
        env = neutral_environment() | {"PWD": str(folder), "TMPDIR": str(new_folder())}
        if entries := env.get("PYTHONPATH"):
            places = (copy.relocate(self.cwd / entry) for entry in entries.split(os.pathsep))
            env["PYTHONPATH"] = os.pathsep.join(map(str, places))
        command = ["/bin/sh", "-c", self.build]
        with Guarded(
            command, env=env, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as build:
            status, printed = build.wait()
        if status:
            headline = (
                f"{problem}: `{self.build}` exited with status {status}. It runs in a copy without "
                "ignored files; fix the command, or name another revision."
            )
            last_lines = copy.shorten(printed).splitlines()[-_LOG_LINES:]
            raise BuildError("\n  ".join([headline, *last_lines]))

    def _load(self, overlay: Overlay) -> list[Benchmark[Any]]:
        copy = overlay.copy
        cwd = make_folder(copy.tree, self.cwd.relative_to(copy.top))
        return load_suites(overlay.files, cwd, self.timeout, copy.relocate)

    def _load_head(self, overlay: Overlay) -> list[Benchmark[Any]]:
        try:
            return self._load(overlay)
        except SuiteError as error:
            message = f"In {overlay.copy.revision.name}: {overlay.copy.shorten(error)}"
            if isinstance(error, SuiteImportError) and error.missing:
                message += (
                    "\nIgnored files are not copied: if it needs any, make them with --build."
                )
            raise SuiteError(message) from None

    def _load_base(self, overlay: Overlay, notes: list[str]) -> list[Benchmark[Any]]:
        """What cannot be loaded of the suite gives way to the revision's own version."""
        copy = overlay.copy
        while True:
            try:
                return self._load(overlay)
            except NoBenchmarkError:
                return []
            except SuiteImportError as error:
                file, cause = error.file, error.cause
            except SuiteError as error:
                file, cause = None, str(error)
            problem = f"{file or 'The suite'} cannot be imported in {copy.revision.name}"
            problem = copy.shorten(f"{problem} ({cause.splitlines()[0]})")
            if not (instead := overlay.withdraw(file)):
                raise BuildError(f"{problem}. Name another revision, or other suites with --suite.")
            notes.append(f"{problem}, so {instead}.")

    def _stamped(self, artifact: Artifact, copy: Checkout) -> Artifact:
        """With the revision's name and commit, and errors that name no scratch folder."""
        commit = copy.revision.commit or self.repository.find("HEAD")
        dirty = copy.revision.commit is None and self.repository.is_dirty()
        results = {
            name: replace(with_commit(s, commit, dirty), error=s.error and copy.shorten(s.error))
            for name, s in artifact.items()
        }
        return artifact._with(results, path=Path(copy.revision.name))  # Reports name a side so.
