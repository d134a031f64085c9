"""Counting again before a verdict: so that both sides have one plan, and to confirm a failure.

This module decides what to count. The caller does the counting, so no Valgrind is needed here.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from instrbench.gate import figures
from instrbench.gate.differences import other_calls
from instrbench.gate.result import BenchmarkDiff, Diff, Verdict
from instrbench.results.artifact import Artifact
from instrbench.results.definition import Plan
from instrbench.results.merge import with_spread
from instrbench.results.stats import CallgrindStats

# In 1 of 256 comparisons, a coin flip gives one side 4 low counts and the other 4 high ones.
LEAST_COUNTS = 4
_ROUND = 8  # Unsteady counts fail only after whole rounds, since each look gives chance a try.
MOST_COUNTS = 3 * _ROUND
_FAR_APART = 1.5  # A baseline needs every round where its counts lie apart by this factor.
_CLEAR = 20  # A growth of this many times the sides' spread is as good as exact.

Recount = Callable[[Mapping[str, Plan], int], Mapping[str, CallgrindStats]]
"""Counts the named results again, each by its plan.

The number says which process is to count them. A new number needs a newly started one, since input
that is made at import may be random too. With 0 the results replace the first ones, and need every
pass.
"""


@dataclass
class _Case:
    """A benchmark whose verdict is in doubt, and the counts of each side so far."""

    row: BenchmarkDiff
    plan: Plan
    bases: list[CallgrindStats]
    heads: list[CallgrindStats]
    tries: int = 1

    def widen(self) -> bool:
        """Start again if a count needed more than the plan, which was then too little by chance."""
        needed = reduce(Plan.__or__, (s.counted_by for s in self.heads + self.bases), self.plan)
        if is_wider := needed != self.plan:
            self.plan, self.tries = needed, 1
        return is_wider

    def varies(self, factor: float = 1) -> bool:
        """Whether a side's counts, new or stored, lie further apart than this factor."""
        sides = filter(None, (self.bases, self.heads))
        found = (each for side in sides for each in (_samples(side) or side[0].ranges).values())
        return any(max(counts) > factor * min(counts) for counts in found)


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
        cases = [self._case(row) for row in rows if self._is_doubtful(row)]
        return self._confirmed(base, head, cases)

    @property
    def _follows_stored(self) -> bool:
        return not (self.base or self.records)

    def _case(self, row: BenchmarkDiff) -> _Case:
        old, new = row.base_stats, row.head_stats
        assert new is not None
        leader = old if self._follows_stored and old and old.plan else new
        return _Case(row, leader.counted_by, [old] if old and not self.records else [], [new])

    def _confirmed(
        self, base: Artifact, head: Artifact, cases: Sequence[_Case]
    ) -> tuple[Artifact, Artifact]:
        """Count each case again until its verdict is sure, or more counts would not make it so."""
        process = 1
        while cases:
            self._count(cases, process)
            if not self._follows_stored and (wider := [case for case in cases if case.widen()]):
                self._count(wider, 0)
            bases, heads = {}, {}
            for case in cases:
                row, keeps_all = case.row, self.records or case.varies()
                if self._follows_stored:  # A count that keeps to the stored plan comes first.
                    case.heads.sort(key=lambda new: bool(other_calls(case.bases[0], new)))
                heads[row.name] = _joined(case.heads) if keeps_all else case.heads[0]
                if self.base and row.base_name:
                    bases[row.base_name] = _joined(case.bases) if keeps_all else case.bases[0]
            base, head = base.replace({**base, **bases}), head.replace({**head, **heads})
            result = self.judge(base, head)
            cases = [replace(case, row=result[case.row.name]) for case in cases]
            cases = [case for case in cases if self._needs_more(case)]
            # Starting a process costs far more than a further count in it.
            process += any(case.varies() for case in cases)
        return base, head

    def _count(self, cases: Sequence[_Case], process: int) -> None:
        """Count each once more, or anew with process 0. A count that fails confirms nothing."""
        sides = [(self.head, {case.row.name: (case.plan, case.heads) for case in cases})]
        if self.base:
            sides += [(self.base, {c.row.base_name or "": (c.plan, c.bases) for c in cases})]
        for recount, wanted in sides:
            results = recount({name: plan for name, (plan, _) in wanted.items()}, process)
            for name, (_, counts) in wanted.items():
                if (stats := results.get(name)) and stats.error is None:
                    counts[:] = [*counts, stats] if process else [stats]
        for case in cases:
            case.tries += process > 0

    def _is_doubtful(self, row: BenchmarkDiff) -> bool:
        """Whether chance may have decided the verdict, or may decide what a baseline keeps."""
        old, new = row.base_stats, row.head_stats
        if self.records or old is None or new is None or row.delta is None:
            return self.records and new is not None and new.error is None
        if row.reasons:
            return bool(old.plan and other_calls(old, new))
        by_count = row.verdict is Verdict.SUSPICIOUS or any(each.direction for each in row.changes)
        if by_count and not row.passed:
            return True
        # A growth may pass because the first run fell, or because the counts are still too few.
        return row.gated and any(each.may_be_over for each in row.changes)

    def _needs_more(self, case: _Case) -> bool:
        row, tries = case.row, case.tries
        if tries < LEAST_COUNTS:
            return True
        if tries >= MOST_COUNTS or not self._is_doubtful(row):
            return False
        if self._follows_stored and tries + len(case.bases[0].repeats or [0]) < 2 * LEAST_COUNTS:
            return True  # The head makes up for the counts that the baseline lacks.
        if not case.varies():
            return False
        if self.records:
            return tries < _ROUND or case.varies(_FAR_APART)
        if row.passed or row.reasons:
            return True
        deltas = (sorted(map(abs, each.deltas)) for each in row.changes if each.direction)
        is_clear = any(low > _CLEAR * (high - low) > 0 for low, high in deltas)
        return not is_clear and len(_alike(case.heads)) % _ROUND > 0


def _to_follow(leader: CallgrindStats | None, own: CallgrindStats | None) -> Plan | None:
    """The leader's plan, if `own` might come out otherwise by it."""
    if leader is None or own is None or own.plan is None or leader.error or own.error:
        return None
    plan = leader.counted_by
    if leader.definition and own.definition and leader.definition.warmup != own.definition.warmup:
        return None
    return None if replace(plan | own.plan, window=plan.window) == own.plan else plan


def _alike(counts: Sequence[CallgrindStats]) -> list[CallgrindStats]:
    """The counts that are of the same calls as the first."""
    calls = [(stats.number_per_run, stats.counted_by.fresh) for stats in counts]
    return [stats for stats, own in zip(counts, calls, strict=True) if own == calls[0]]


def _samples(counts: Sequence[CallgrindStats]) -> dict[str, tuple[int, ...]]:
    """Every value of each figure that varied."""
    found = {}
    for name in (*counts[0].events, *figures.FIGURES):
        values = tuple(n for stats in counts if (n := figures.read(name, stats)) is not None)
        if len(set(values)) > 1:
            found[name] = values
    return found


def _joined(counts: Sequence[CallgrindStats]) -> CallgrindStats:
    """The first count, with the values that the others gave."""
    samples = _samples(counts := _alike(counts))
    ranges = {name: (min(values), max(values)) for name, values in samples.items()}
    return replace(with_spread(counts)[0], ranges=ranges, samples=samples)
