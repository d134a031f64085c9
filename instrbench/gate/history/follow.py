"""history: follow each benchmark's count across artifacts, and mark where it moved."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from instrbench.errors import NotFoundError
from instrbench.gate import differences
from instrbench.gate.diff import diff, require_event
from instrbench.gate.history.result import History, Mark, Point
from instrbench.gate.history.runs import Source, load_runs
from instrbench.gate.result import BenchmarkDiff, Change, Verdict
from instrbench.model import environment
from instrbench.model.limit import Limits
from instrbench.model.memory import FIGURES
from instrbench.model.stats import CallgrindStats
from instrbench.model.words import some
from instrbench.settings import Settings
from instrbench.store.artifact import Artifact


def history(
    sources: Iterable[Source] | Source,
    limit: str | int | Limits | None = None,
    *,
    order: str = "auto",
    settings: Settings | None = None,
    selected: Callable[[str], bool] | None = None,
    ignore_environment: bool = False,
    event: str | None = None,
) -> History:
    """Follow the benchmarks of `sources`: files, folders of files, or Artifacts, oldest first.

    `order` is "given", "created" or "auto", which orders alphabetical files by their creation.
    The other arguments are those of `diff`, which holds each run against the counts before it.
    """
    runs, notes = load_runs(sources, order)
    figure, event = (event, None) if event in FIGURES else (None, event)
    if figure and not any(stats.memory for run in runs for stats in run.values()):
        raise NotFoundError(f"No run has {figure}. Count with --memory.")
    if event is not None:
        require_event(event, (stats for run in runs for stats in run.values()))
    tracks: dict[str, _Track] = {}
    settings = settings and replace(settings, strict=False)  # A warning is no step.
    for index, run in enumerate(runs, start=1):
        head = run if event is None else _counting(run, event)
        if figure:
            head = Artifact({n: s for n, s in run.items() if s.error or s.memory})
        base = Artifact({name: track.latest for name, track in tracks.items()})
        result = diff(
            base, head, limit, settings=settings, ignore_environment=ignore_environment, event=event
        )
        whole = not run.partial and run.shard is None
        followed = {}
        for row in result.benchmarks:
            track = _Track(head[row.name]) if row.base_name is None else tracks.pop(row.base_name)
            if row.head_stats is not None or (whole and row.name not in run):
                track.add(index, _showing(row, figure) if figure else row)
            followed[row.name] = track
        tracks |= followed
    names = list(Artifact({name: track.latest for name, track in tracks.items()}))
    chosen = [name for name in names if selected is None or selected(name)]
    if names and not chosen:
        raise NotFoundError(f"No benchmark is selected. Use part of a name: {some(names, 8)}.")
    return History(tuple(runs), {name: tuple(tracks[name].points) for name in chosen}, tuple(notes))


def _counting(run: Artifact, event: str) -> Artifact:
    if all(event in stats.costs.totals for stats in run.values()):
        return run
    return Artifact({n: s for n, s in run.items() if s.error or event in s.costs.totals})


def _showing(row: BenchmarkDiff, name: str) -> BenchmarkDiff:
    """With this memory figure in the place of the instructions."""
    shown = row.memory.get(name) or Change(name, None, None, None)
    return replace(
        row,
        event=name,
        base=shown.base,
        head=shown.head,
        limit=shown.limit,
        other_events=(Change(row.event, row.base, row.head, row.limit), *row.other_events),
    )


@dataclass
class _Track:
    """One benchmark, as far as it has been followed."""

    latest: CallgrindStats  # its last result with counts, or its failure if it has none yet
    points: list[Point] = field(default_factory=list)
    low: tuple[int, int] = (0, 0)  # the run and count from which a drift is measured
    high: int = 0  # the highest count since then

    def add(self, run: int, row: BenchmarkDiff) -> None:
        stats = row.head_stats
        was_missing = bool(self.points) and Mark.MISSING in self.points[-1].marks
        if stats is None or stats.error is not None:
            change = Change(row.event, None, None, row.limit)
            if stats is not None:
                failure = (Mark.FAILED,), (stats.error or "",)
                self.points.append(Point(run, stats.number_per_run, change, *failure))
            elif not was_missing:
                self.points.append(Point(run, None, change, (Mark.MISSING,)))
            return

        assert row.head is not None
        marks, notes = _marks(row, first_run=run == 1)
        anew = row.verdict in (Verdict.NEW, Verdict.INCOMPARABLE)
        change = Change(row.event, None if anew else row.base, row.head, row.limit)
        since, low = self.low
        creep = Change(row.event, low, row.head, row.limit)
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
    if old.definition and new.definition and old.method != new.method:
        changes.append(f"The method differs: {old.method} -> {new.method}.")
    limited = (c.name_of_figure for c in (row, *row.other_events, *row.memory.values()) if c.limit)
    problems = [problem for problem, _ in differences.mismatches(old, new, limited)]
    found = {
        Mark.STEP: row.verdict in (Verdict.REGRESSED, Verdict.IMPROVED, Verdict.SUSPICIOUS),
        Mark.ENVIRONMENT: bool(changes),
        Mark.INCOMPARABLE: bool(problems),
    }
    notes = changes + problems
    if (what := (deciding := row.deciding).name_of_figure) != row.event:
        notes.append(f"The step is in {what}: {deciding.base:,} -> {deciding.head:,}.")
    if row.base_name != row.name:
        notes.append(f"It was named {row.base_name} before.")
    return tuple(mark for mark in found if found[mark]), tuple(notes)
