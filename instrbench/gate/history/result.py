"""What `history` found: each benchmark's count in each run, and the marks on it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from instrbench.gate.result import Change
from instrbench.model.dataframes import dataframe
from instrbench.model.memory import FIGURES, Memory
from instrbench.store.artifact import Artifact

if TYPE_CHECKING:
    import pandas as pd


class Mark(StrEnum):
    """What happened to a benchmark in one run. Each equals its name in lower case."""

    STEP = "step"  # it moved by more than its limit, up or down
    DRIFT = "drift"  # it crept up past its limit, in steps that were each within it
    ENVIRONMENT = "environment"
    INCOMPARABLE = "incomparable"  # for another reason, such as another `number`
    FAILED = "failed"
    NEW = "new"
    MISSING = "missing"


@dataclass(frozen=True)
class Point:
    """One benchmark in one run. The base of `change` is its last count that is comparable."""

    run: int  # from 1
    number: int | None
    change: Change
    marks: tuple[Mark, ...] = ()
    notes: tuple[str, ...] = ()
    drift: Change | None = None  # from the lowest count since the last step
    drift_since: int | None = None  # the run of that count
    starts_anew: bool = False  # it cannot be compared with the counts before it
    memory: Memory | None = None  # without its functions

    @property
    def total(self) -> int | None:
        return self.change.head


COLUMNS = {
    "name": "string",
    "run": "Int64",
    **dict.fromkeys(("file", "created", "commit", "event"), "string"),
    **dict.fromkeys(("number", "total", "delta"), "Int64"),
    "percent": "float64",
    "limit": "string",
    **dict.fromkeys((mark.value for mark in Mark), "bool"),
    "drift_since": "Int64",
    "drift_percent": "float64",
    "notes": "string",
}


@dataclass(frozen=True, repr=False)
class History:
    """The runs, oldest first and with totals only, and each benchmark's points in them."""

    runs: tuple[Artifact, ...]
    benchmarks: Mapping[str, tuple[Point, ...]]  # by its latest name
    notes: tuple[str, ...] = ()

    @property
    def has_memory(self) -> bool:
        return any(point.memory for points in self.benchmarks.values() for point in points)

    @property
    def columns(self) -> dict[str, str]:
        """`COLUMNS`, and the memory figures if any run has them."""
        return COLUMNS | dict.fromkeys(FIGURES if self.has_memory else (), "Int64")

    def records(self) -> list[dict[str, Any]]:
        """A record with `columns` for each benchmark in each run."""
        no_memory = dict.fromkeys(FIGURES if self.has_memory else ())
        origins = [
            {"file": run.path and str(run.path), "created": run.created, "commit": _commit(run)}
            for run in self.runs
        ]
        return [
            {
                "name": name,
                "run": point.run,
                **origins[point.run - 1],
                "event": point.change.event,
                "number": point.number,
                "total": point.total,
                "delta": point.change.delta,
                "percent": point.change.percent,
                "limit": point.change.limit and str(point.change.limit),
                **{mark.value: mark in point.marks for mark in Mark},
                "drift_since": point.drift_since,
                "drift_percent": point.drift and point.drift.percent,
                "notes": " ".join(point.notes),
                **(point.memory.figures() if point.memory else no_memory),
            }
            for name, points in self.benchmarks.items()
            for point in points
        ]

    def to_dataframe(self) -> pd.DataFrame:
        """A row for each benchmark in each run, with a column of booleans for each mark."""
        return dataframe(self.records(), self.columns)

    def __repr__(self) -> str:
        return f"<History of {len(self.benchmarks)} benchmarks in {len(self.runs)} runs>"


def _commit(run: Artifact) -> str | None:
    commits = {stats.environment.commit for stats in run.values() if stats.environment}
    return commits.pop() if len(commits) == 1 else None
