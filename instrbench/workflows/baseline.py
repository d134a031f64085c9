"""Holding a run against a stored baseline, and accepting changes into it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from instrbench.errors import (
    EXIT_GATE_FAILED,
    EXIT_INCOMPARABLE,
    MeasurementError,
    ReadError,
    UsageError,
)
from instrbench.gate.diff import diff
from instrbench.gate.recount import Recount, Recounting
from instrbench.gate.result import BenchmarkDiff, Diff, Verdict
from instrbench.host.files import check_writable, locked_folder_of
from instrbench.results.artifact import Artifact, warning_codes
from instrbench.results.limit import Limits
from instrbench.results.names import Selection, matches
from instrbench.results.stats import without_time
from instrbench.results.warnings import BLOCKING
from instrbench.settings import Settings

_ACCEPT = "If this is meant, run the command again with `--accept`, which updates the baseline."


@dataclass(frozen=True)
class Gate:
    """The settings, and the flags of a command that gates."""

    settings: Settings = field(default_factory=Settings)
    limit: Limits | None = None
    renames: Mapping[str, str] = field(default_factory=dict)
    ignore_environment: bool = False
    event: str | None = None

    def diff(
        self,
        base: Artifact,
        head: Artifact,
        selected: Selection | None = None,
        untouched: Iterable[str] = (),
    ) -> Diff:
        return diff(base, head, selected=selected, untouched=untouched, **vars(self))


@dataclass(frozen=True)
class Baseline:
    """The file that a run is held against, and which changes to accept into it."""

    path: Path
    accept: tuple[str, ...] = ()  # name patterns

    @cached_property
    def artifact(self) -> Artifact | None:
        """The stored artifact. None where there is no file yet, and accepting will write one."""
        if not os.path.lexists(self.path):
            if self.accept:
                return None
            raise ReadError(
                f"The baseline {self.path} does not exist. "
                "Check the path, or create it with --accept."
            )
        artifact = Artifact.load(self.path)
        of_unknown_origin = artifact and all(s.number_per_run is None for s in artifact.values())
        if self.accept and of_unknown_origin:
            raise UsageError(
                f"{self.path} is a profile or PyTorch's counts, which --accept would overwrite. "
                "Name another file."
            )
        return artifact

    def check(self) -> None:
        """Raise now what reading or writing would raise after a slow run."""
        _ = self.artifact
        if self.accept:
            check_writable(self.path)

    def settle(self, gate: Gate, head: Artifact, recount: Recount) -> Artifact:
        """Count again what the verdicts on `head` need, or what is to be accepted."""
        recounting = Recounting(gate.diff, recount, records=bool(self.accept))
        return recounting.settle(self.artifact or Artifact({}), head)[1]

    def diff(self, head: Artifact, gate: Gate, selected: Selection | None) -> Diff:
        result = gate.diff(Artifact({}) if self.artifact is None else self.artifact, head, selected)
        is_acceptable = result.exit_status in (EXIT_GATE_FAILED, EXIT_INCOMPARABLE)
        is_artifact = all(stats.number_per_run for stats in result.base.values())
        blocking = warning_codes(head).intersection(BLOCKING) - {*gate.settings.ignore_warnings}
        if is_acceptable and is_artifact and not (self.accept or gate.settings.strict or blocking):
            return replace(result, way_out=_ACCEPT)
        return result

    def update(self, result: Diff, gate: Gate, selected: Selection | None) -> tuple[int, Diff]:
        """Accept changes into the file. Return how many, and the diff against the updated file."""
        accepted = accept(result, self.accept)
        results = dict(accepted.baseline)
        if accepted.names:
            with locked_folder_of(self.path):
                # Another run may have accepted its own changes since this one read the file.
                dropped = result.base.keys() - results.keys()
                stored = Baseline(self.path, self.accept).artifact or Artifact({})
                kept = {name: without_time(s) for name, s in stored.items() if name not in dropped}
                results = kept | {name: results[name] for name in accepted.names if name in results}
                Artifact(results).save(self.path)
        return len(accepted.names), gate.diff(accepted.baseline, result.head, selected)


class Accepted(NamedTuple):
    baseline: Artifact
    names: tuple[str, ...]


def accept(result: Diff, patterns: Sequence[str] = ("*",)) -> Accepted:
    """The base, with the head's results for the benchmarks that match a pattern.

    A missing benchmark is dropped. A failed one keeps its old count, and so does whatever the diff
    left out. A whole and its parts are accepted together, so that they still add up.
    """
    if result.head.partial:
        raise MeasurementError("An interrupted run cannot be accepted. Run it again.")
    families = set()
    for pattern in patterns:
        found = {_family(row) for row in result.benchmarks if matches(pattern, row.name)}
        if not found:
            raise UsageError(
                f"No benchmark matches {pattern!r}, so nothing was accepted. "
                "Give a name from the diff; * and ? are wildcards."
            )
        families |= found
    families -= {_family(row) for row in result.benchmarks if row.verdict is Verdict.FAILED}
    rows = {row.name: row for row in result.benchmarks if _family(row) in families}

    replaced = {row.base_name for row in rows.values()}
    results = {name: stats for name, stats in result.base.items() if name not in replaced}
    results |= {name: row.head_stats for name, row in rows.items() if row.head_stats}
    return Accepted(Artifact({name: without_time(s) for name, s in results.items()}), tuple(rows))


def _family(row: BenchmarkDiff) -> str:
    return row.whole or row.name
