"""history: follow each benchmark's count across artifacts, and mark where it moved."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from instrbench.errors import NotFoundError, ReadError, UsageError
from instrbench.gate import allowances, differences
from instrbench.gate.allowances import Allowance
from instrbench.gate.diff import diff, require_event
from instrbench.gate.figures import Change
from instrbench.gate.result import BenchmarkDiff, Verdict
from instrbench.host.messages import some
from instrbench.results import environment
from instrbench.results.artifact import Artifact, natural_order
from instrbench.results.costs import Costs, FunctionCost, Symbol
from instrbench.results.counts import dataframe
from instrbench.results.figures import MEMORY_FIGURES, Memory
from instrbench.results.limit import Limits
from instrbench.results.stats import CallgrindStats
from instrbench.settings import Settings

if TYPE_CHECKING:
    import pandas as pd


Source = str | os.PathLike[str] | Mapping[str, CallgrindStats]

ORDERS = ("auto", "given", "created")


def history(
    sources: Iterable[Source] | Source,
    limit: str | int | Limits | None = None,
    *,
    order: str = "auto",
    settings: Settings | None = None,
    selected: Callable[[str], bool] | None = None,
    ignore_environment: bool = False,
    event: str | None = None,
    allowed: Mapping[str, Sequence[Allowance]] | None = None,
) -> History:
    """Follow the benchmarks of `sources`: files, folders of files, or Artifacts, oldest first.

    `order` is "given", "created" or "auto", which orders alphabetical files by their creation.
    `allowed` gives, by a run's commit, the lines that accept its step. The other arguments are
    those of `diff`, which holds each run against the counts before it.
    """
    runs, notes = _load_runs(sources, order)
    figure, event = (event, None) if event in MEMORY_FIGURES else (None, event)
    if figure and not any(stats.memory for run in runs for stats in run.values()):
        raise NotFoundError(f"No run has {figure}. Count with --memory.")
    if event is not None:
        require_event(event, (stats for run in runs for stats in run.values()))
    tracks: dict[str, _Track] = {}
    settings = settings and replace(settings, strict=False)  # A warning is no step.
    for index, run in enumerate(runs, start=1):
        head = run
        if figure:
            head = Artifact({n: s for n, s in run.items() if s.error or s.memory})
        elif event and not all(event in stats.costs.totals for stats in run.values()):
            head = Artifact({n: s for n, s in run.items() if s.error or event in s.costs.totals})
        base = Artifact({name: track.latest for name, track in tracks.items()})
        result = diff(
            base, head, limit, settings=settings, ignore_environment=ignore_environment, event=event
        )
        accepted = allowances.apply(result, (allowed or {}).get(_commit(run) or "", ()))
        whole = not run.partial and run.shard is None
        followed = {}
        for row in result.benchmarks:
            track = _Track(head[row.name]) if row.base_name is None else tracks.pop(row.base_name)
            if row.head_stats is not None or (whole and row.name not in run):
                is_step = row.verdict in (Verdict.REGRESSED, Verdict.SUSPICIOUS)
                row = accepted[row.name] if is_step else row
                track.add(index, _showing(row, figure) if figure else row)
            followed[row.name] = track
        tracks |= followed
    names = list(Artifact({name: track.latest for name, track in tracks.items()}))
    chosen = [name for name in names if selected is None or selected(name)]
    if names and not chosen:
        raise NotFoundError(f"No benchmark is selected. Use part of a name: {some(names, 8)}.")
    return History(tuple(runs), {name: tuple(tracks[name].points) for name in chosen}, tuple(notes))


def _showing(row: BenchmarkDiff, name: str) -> BenchmarkDiff:
    """Copy a row, with the memory figure `name` in the place of its instructions."""
    shown = row.memory.get(name) or Change(name, name, None, None, None)
    instructions = Change(row.figure, row.event, row.base, row.head, row.limit)
    row = replace(row, base=shown.base, head=shown.head, limit=shown.limit)
    return replace(row, figure=name, event=name, figures=(instructions, *row.figures))


@dataclass
class _Track:
    """The state of one benchmark while the runs are read in order."""

    latest: CallgrindStats  # its last result with counts, or its failure if it has none yet
    points: list[Point] = field(default_factory=list)
    low: tuple[int, int] = (0, 0)  # the run and count from which a drift is measured
    high: int = 0  # the highest count since then

    def add(self, run: int, row: BenchmarkDiff) -> None:
        stats = row.head_stats
        was_missing = bool(self.points) and Mark.MISSING in self.points[-1].marks
        if stats is None or stats.error is not None:
            change = Change(row.figure, row.event, None, None, row.limit)
            if stats is not None:
                failure = (Mark.FAILED,), (stats.error or "",)
                self.points.append(Point(run, stats.number_per_run, change, *failure))
            elif not was_missing:
                self.points.append(Point(run, None, change, (Mark.MISSING,)))
            return

        assert row.head is not None
        marks, notes = _marks(row, first_run=run == 1)
        anew = row.verdict in (Verdict.NEW, Verdict.INCOMPARABLE)
        change = Change(row.figure, row.event, None if anew else row.base, row.head, row.limit)
        since, low = self.low
        creep = Change(row.figure, row.event, low, row.head, row.limit)
        drifted = False
        if row.verdict is not Verdict.UNCHANGED or row.head < low:
            self.low, self.high = (run, row.head), row.head
        elif row.head > self.high:
            self.high, drifted = row.head, creep.direction > 0
        point = Point(
            run, stats.number_per_run, change, marks, notes, starts_anew=anew, memory=stats.memory
        )
        if drifted:
            point = replace(point, marks=(Mark.DRIFT, *marks), drift=creep, drift_since=since)
        self.points.append(point)
        self.latest = stats


def _marks(row: BenchmarkDiff, first_run: bool) -> tuple[tuple[Mark, ...], tuple[str, ...]]:
    if row.verdict is Verdict.NEW:
        return () if first_run or row.base_stats else (Mark.NEW,), ()
    assert row.base_stats is not None and row.head_stats is not None
    old, new = row.base_stats, row.head_stats
    changes = [each.sentence for each in environment.differences(old.environment, new.environment)]
    limited = (c.figure for c in row.changes if c.limit)
    problems = [problem for problem, _ in differences.mismatches(old, new, limited)]
    found = {
        Mark.STEP: row.verdict not in (Verdict.UNCHANGED, Verdict.INCOMPARABLE),
        Mark.ACCEPTED: row.verdict is Verdict.ACCEPTED,
        Mark.ENVIRONMENT: bool(changes),
        Mark.INCOMPARABLE: bool(problems),
    }
    notes = changes + problems
    if (what := (deciding := row.deciding).figure) != row.event:
        notes.append(f"The step is in {what}: {deciding.base:,} -> {deciding.head:,}.")
    if row.base_name != row.name:
        notes.append(f"It was named {row.base_name} before.")
    return tuple(mark for mark in found if found[mark]), tuple(notes)


class Mark(StrEnum):
    """What happened to a benchmark in one run."""

    STEP = "step"  # it moved by more than its limit, up or down
    ACCEPTED = "accepted"  # a step that an Instrbench-Accept line in its commits covers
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
    memory: Memory | None = None  # the figures, without the functions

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
        return COLUMNS | dict.fromkeys(MEMORY_FIGURES if self.has_memory else (), "Int64")

    def records(self) -> list[dict[str, Any]]:
        """A record with `columns` for each benchmark in each run."""
        no_memory = dict.fromkeys(MEMORY_FIGURES if self.has_memory else ())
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


def _load_runs(sources: Iterable[Source] | Source, order: str) -> tuple[list[Artifact], list[str]]:
    """Load the runs, oldest first. Also return a note if that changed their order."""
    if order not in ORDERS:
        raise UsageError(f"{order!r} is not an order. Use one of {', '.join(ORDERS)}.")
    given = [sources] if isinstance(sources, str | os.PathLike | Mapping) else list(sources)
    if not given:
        raise UsageError(
            "A history needs artifacts. Name files, or a folder such as artifacts/runs."
        )
    runs = [run for source in given for run in _load(source)]
    undated = next((run for run in runs if run.created is None), None)
    if order == "created" and undated is not None:
        raise UsageError(
            f"{undated.path or 'An artifact'} does not say when it was created. "
            "Name the files oldest first, with --order given."
        )
    if order == "created":
        return _by_creation(runs), []
    if order == "auto" and undated is None and _looks_like_glob(given):
        ordered = _by_creation(runs)
        if any(a is not b for a, b in zip(runs, ordered, strict=True)):
            return ordered, [
                "The files came in alphabetical order, as from a wildcard, so they were put in "
                "the order of their creation. --order given keeps them as they came."
            ]
    return runs, []


def _load(source: Source) -> list[Artifact]:
    if isinstance(source, Mapping):
        return [_totals_only(source if isinstance(source, Artifact) else Artifact(source))]
    if not isinstance(source, str | os.PathLike):
        raise UsageError(
            f"A history takes paths and Artifacts, not a {type(source).__name__}. "
            "Use Artifact({name: stats})."
        )
    if not os.path.isdir(source):
        return [_totals_only(Artifact.load(source))]
    files = [
        Path(source, name)
        for name in sorted(os.listdir(source), key=natural_order)
        if name.endswith((".json", ".json.gz")) and not name.startswith(".")
    ]
    if not files:
        raise ReadError(
            f"{source} holds no .json or .json.gz file. Name a folder of artifacts, such as "
            "artifacts/runs, or name profiles one by one."
        )
    runs = [_totals_only(Artifact.load(file)) for file in files]
    return _by_creation(runs) if all(run.created for run in runs) else runs


def _by_creation(runs: Sequence[Artifact]) -> list[Artifact]:
    return sorted(runs, key=lambda run: run.created or "")


def _looks_like_glob(sources: Sequence[Source]) -> bool:
    names = [os.fspath(each) for each in sources if isinstance(each, str | os.PathLike)]
    # A shell sorts by bytes, or in most locales without regard to case and punctuation.
    keys: tuple[Callable[[str], str], ...] = (str, lambda name: re.sub(r"[\W_]", "", name.lower()))
    # Two names, such as base.json and head.json, are often alphabetical by chance.
    return len(sources) == len(names) >= 3 and any(names == sorted(names, key=key) for key in keys)


def _totals_only(artifact: Artifact) -> Artifact:
    """Drop all but the totals: hundreds of runs do not fit in memory with their functions."""

    def reduced(stats: CallgrindStats) -> CallgrindStats:
        totals = tuple(stats.costs.totals[event] for event in stats.costs.events)
        costs = Costs(stats.costs.events, {Symbol("", "total"): FunctionCost(totals, totals, 0)})
        memory = stats.memory and replace(stats.memory, functions=())
        stats = replace(stats, baseline=Costs(), source_text={}, call_tree=None, facts={})
        return replace(stats, costs=costs, memory=memory)

    return artifact.replace({name: reduced(stats) for name, stats in artifact.items()})
