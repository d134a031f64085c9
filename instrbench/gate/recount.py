"""Counting again before a verdict: so that both sides have one plan, and to confirm a failure.

This module decides what to count. The caller does the counting, so no Valgrind is needed here.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from instrbench.gate import figures
from instrbench.gate.differences import other_calls
from instrbench.gate.result import BenchmarkDiff, Diff, Verdict
from instrbench.results.artifact import Artifact
from instrbench.results.definition import Plan
from instrbench.results.merge import with_spread
from instrbench.results.stats import CallgrindStats

# Two sides with the same unsteady cost have ranges this far apart in 1 of 12,870 comparisons.
MOST_COUNTS = 8
# After three counts, a growth of this many times the sides' spread is beyond doubt.
_CLEAR = 20

Recount = Callable[[Mapping[str, Plan], int], Mapping[str, CallgrindStats]]
"""Counts the named results again, each by its plan.

The number says which confirmation this is. Each needs a newly started process, since input that is
made at import may be random too. With 0 the results replace the first ones, and need every pass.
"""


@dataclass(frozen=True)
class Recounting:
    """How to judge two sides, and to count them again. A stored base cannot be counted again."""

    judge: Callable[[Artifact, Artifact], Diff]
    head: Recount
    base: Recount | None = None
    records: bool = False  # The head becomes a baseline, so every count is confirmed.

    def settle(self, base: Artifact, head: Artifact) -> tuple[Artifact, Artifact]:
        """Both sides, counted alike, and with the range of each figure that proved unsteady."""
        rows = self.judge(base, head).benchmarks
        if plans := {r.name: p for r in rows if (p := _to_follow(r.base_stats, r.head_stats))}:
            head = head.replace({**head, **self.head(plans, 0)})
            rows = self.judge(base, head).benchmarks
        wanted = ((row.base_name, _to_follow(row.head_stats, row.base_stats)) for row in rows)
        if self.base and (plans := {name: plan for name, plan in wanted if name and plan}):
            base = base.replace({**base, **self.base(plans, 0)})
            rows = self.judge(base, head).benchmarks
        if not (self.base or self.records) and (kept := self._within_plans(rows)):
            head = head.replace({**head, **kept})
            rows = self.judge(base, head).benchmarks
        return self._confirmed(base, head, [row for row in rows if self._is_doubtful(row)])

    def _within_plans(self, rows: Sequence[BenchmarkDiff]) -> dict[str, CallgrindStats]:
        """New counts for the heads that needed more than their stored plan only by chance."""
        unlike = {
            row.name: (old, new)
            for row in rows
            if (old := row.base_stats) and (new := row.head_stats) and row.delta is not None
            if old.plan and other_calls(old, new)
        }
        kept = {}
        for attempt in range(1, MOST_COUNTS):
            plans = {name: old.counted_by for name, (old, _) in unlike.items()}
            counts = self.head(plans, attempt) if plans else {}
            for name in plans:
                (old, last), new = unlike.pop(name), counts.get(name)
                if new is None or new.error is not None:
                    continue
                if not other_calls(old, new):
                    kept[name] = new
                elif (new.counts(), new.first_run) != (last.counts(), last.first_run):
                    unlike[name] = old, new
        return kept

    def _confirmed(
        self, base: Artifact, head: Artifact, doubtful: Sequence[BenchmarkDiff]
    ) -> tuple[Artifact, Artifact]:
        """Count once more, and go on with the benchmarks whose counts then differ."""
        old = {row.base_name: [row.base_stats] for row in doubtful if row.base_stats}
        new = {row.name: [row.head_stats] for row in doubtful if row.head_stats}
        for attempt in range(1, MOST_COUNTS):
            if not doubtful:
                break
            _add(self.head, {row.name: new[row.name] for row in doubtful}, attempt)
            if self.base:
                _add(self.base, {r.base_name or "": old[r.base_name] for r in doubtful}, attempt)
            bases, heads = {}, {}
            for row in doubtful:
                counts = old.get(row.base_name, []), new[row.name]
                is_exact = not any(_ranges(row, side) for side in counts)
                if self.records or not is_exact:
                    heads[row.name] = _with_ranges(row, counts[1])
                if self.base and row.base_name and not is_exact:
                    bases[row.base_name] = _with_ranges(row, counts[0])
                if is_exact:
                    del new[row.name]
            base, head = base.replace({**base, **bases}), head.replace({**head, **heads})
            result = self.judge(base, head)
            unsteady = (result[row.name] for row in doubtful if row.name in new)
            doubtful = [row for row in unsteady if attempt == 1 or self._needs_more(row)]
        return base, head

    def _is_doubtful(self, row: BenchmarkDiff) -> bool:
        if row.head_stats is None or row.verdict is Verdict.FAILED:
            return False
        by_count = row.verdict is Verdict.SUSPICIOUS or any(each.direction for each in row.changes)
        return self.records or (by_count and not (row.delta is None or row.passed or row.reasons))

    def _needs_more(self, row: BenchmarkDiff) -> bool:
        """Whether further counts of an unsteady benchmark could change anything."""
        crossed = (change.deltas for change in row.changes if change.direction)
        is_clear = any(min(abs(low), abs(high)) > _CLEAR * (high - low) for low, high in crossed)
        return self.records or (self._is_doubtful(row) and not is_clear)


def _to_follow(leader: CallgrindStats | None, own: CallgrindStats | None) -> Plan | None:
    """The leader's plan, if `own` might come out otherwise by it."""
    if leader is None or own is None or own.plan is None or leader.error or own.error:
        return None
    plan = leader.counted_by
    if leader.definition and own.definition and leader.definition.warmup != own.definition.warmup:
        return None
    return None if replace(plan | own.plan, window=plan.window) == own.plan else plan


def _add(recount: Recount, counts: Mapping[str, list[CallgrindStats]], attempt: int) -> None:
    """Count each once more. A count that failed, or took other calls, confirms nothing."""
    results = recount({name: each[0].counted_by for name, each in counts.items()}, attempt)
    for name, each in counts.items():
        stats = results.get(name)
        if stats and stats.error is None and stats.number_per_run == each[0].number_per_run:
            each.append(stats)


def _ranges(row: BenchmarkDiff, counts: Sequence[CallgrindStats]) -> dict[str, tuple[int, int]]:
    """The lowest and highest value of each figure that varied."""
    found = {}
    for name in (change.figure for change in (row, *row.figures)):
        values = [n for stats in counts if (n := figures.read(name, stats)) is not None]
        if len(set(values)) > 1:
            found[name] = min(values), max(values)
    return found


def _with_ranges(row: BenchmarkDiff, counts: Sequence[CallgrindStats]) -> CallgrindStats:
    return replace(with_spread(counts)[0], ranges=_ranges(row, counts))
