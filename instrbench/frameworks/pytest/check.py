"""One check of a test: holding its count against a baseline file, or writing that file."""

import os
from dataclasses import replace
from functools import partial

import pytest

from instrbench.errors import CountAssertionError, ReadError
from instrbench.frameworks.pytest.session import Record
from instrbench.gate.diff import diff
from instrbench.gate.recount import Recount, Recounting
from instrbench.report import cells, text
from instrbench.results.artifact import Artifact
from instrbench.results.baselines import Baselines, environment_name, reviewable
from instrbench.results.environment import Environment
from instrbench.results.stats import CallgrindStats
from instrbench.settings import Settings

__tracebackhide__ = True

MAY_SKIP = (
    "To skip such tests on this machine, set PYTEST_ADDOPTS=--instrbench-may-skip. Under CI they "
    "fail all the same."
)
# Jenkins and TeamCity may set only the second, and Azure Pipelines only the third.
_CI_VARIABLES = ("CI", "BUILD_NUMBER", "TF_BUILD")
_UPDATE = "`pytest --instrbench-update`"
# The modification time that marks a baseline as written by a check that failed. Git resets it.
_UNCOMMITTED = 1_000_000_007


def may_skip(config: pytest.Config, settings: Settings) -> bool:
    return bool(settings.may_skip or config.getoption("instrbench_may_skip")) and not _under_ci()


def _under_ci() -> bool:
    return any(os.environ.get(name, "").lower() not in ("", "0", "false") for name in _CI_VARIABLES)


class Check:
    """The baseline of one name in one environment, and what this run of pytest does with it."""

    def __init__(
        self, config: pytest.Config, settings: Settings, name: str, environment: Environment
    ) -> None:
        self._name, self._baselines = name, Baselines(config.rootpath)
        self._updates = bool(config.getoption("instrbench_update"))
        self._may_skip = may_skip(config, settings)
        self._judge = partial(diff, settings=replace(settings, renames={}))
        self._path = partial(self._baselines.path, name, environment)  # Writing may move it.
        self._here = environment_name(environment)
        self._old: CallgrindStats | None = None
        self._damage: ReadError | None = None
        try:
            self._old = self._baselines.read(name, environment)
        except ReadError as error:
            self._damage = error
        if _under_ci() and self._is_uncommitted():  # A retry of the job must not pass against it.
            self._old = None

    def confirmed(self, stats: CallgrindStats, recount: Recount) -> CallgrindStats:
        """Count by the baseline's plan, and confirm a count that fails or is to be stored."""
        name, is_stored = self._name, self._updates or (self._old is None and _under_ci())
        base, head = Artifact({name: self._old} if self._old else {}), Artifact({name: stats})
        return Recounting(self._judge, recount, records=is_stored).settle(base, head)[1][name]

    def conclude(self, stats: CallgrindStats, record: Record) -> str | None:
        """Update the baseline or gate against it, and note the outcome in `record`.

        Under CI a missing baseline is written. The test has to fail with the text returned, but
        only at its end, so that its later checks write theirs too.
        """
        if self._updates:
            self._update(reviewable(stats), record)
        elif self._damage:
            record.fail("unreadable baseline")
            raise ReadError(f"{self._damage} {_UPDATE} writes it anew.")
        elif self._old:
            self._gate(self._old, replace(reviewable(stats), warnings=stats.warnings), record)
        else:
            return self._lack(reviewable(stats), record)
        return None

    def _update(self, stats: CallgrindStats, record: Record) -> None:
        record.old, record.outcome = self._old.counts() if self._old else None, "unchanged"
        if self._baselines.write(self._name, stats):
            record.outcome, record.written = "updated" if self._old else "written", self._file()
        elif self._is_uncommitted():
            self._path().touch()

    def _gate(self, old: CallgrindStats, stats: CallgrindStats, record: Record) -> None:
        result = self._judge({self._name: old}, {self._name: stats})
        row = result[self._name]
        record.old, record.limit = row.base, str(row.limit)
        record.outcome, record.passed = row.verdict, row.passed
        if not result.passed:
            blocks = text.failure(replace(row, name=self._name.partition("::")[2]), result)
            way_out = [f"If this is meant, {_UPDATE} accepts it into {self._file()}."]
            raise CountAssertionError(cells.screen([*blocks, way_out]).rstrip("\n"))

    def _lack(self, stats: CallgrindStats, record: Record) -> str:
        others = ", ".join(n for n in self._baselines.environments(self._name) if n != self._here)
        problem = "This check has no baseline"
        if others:
            problem += f" for this environment, {self._here}, only for other environments: {others}"
        if others and self._may_skip:
            record.outcome = "no baseline here"
            pytest.skip(f"{problem}. {_UPDATE} adds one.")
        record.fail("no baseline")
        if not _under_ci():
            raise CountAssertionError(
                f"{problem}. It counted {stats.counts():,} instructions. Write the baseline with "
                f"{_UPDATE}, and commit {self._file()}." + (f" {MAY_SKIP}" if others else "")
            )
        self._baselines.write(self._name, stats)
        os.utime(self._path(), (_UNCOMMITTED, _UNCOMMITTED))
        record.written = self._file()
        return (
            f"{problem}. The one that it needs has been written to\n  {self._file()}\n"
            "Keep that file as an artifact of this CI job, copy it to the same place in your "
            "checkout, and commit it: `git add artifacts/baselines && git commit`. "
            f"On a machine like this one, {_UPDATE} writes it too."
        )

    def _is_uncommitted(self) -> bool:
        return self._path().is_file() and self._path().stat().st_mtime == _UNCOMMITTED

    def _file(self) -> str:
        return str(self._path().relative_to(self._baselines.root))
