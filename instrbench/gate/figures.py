"""The figures that the gate holds against a limit. A new figure is a row of FIGURES."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from instrbench.gate import clock
from instrbench.results import syscalls
from instrbench.results.figures import MEMORY_FIGURES
from instrbench.results.limit import DEFAULT_LIMIT, Limit, Limits
from instrbench.results.stats import CallgrindStats

_PICOSECONDS = 10**12
# The critical value of a one-sided Kolmogorov-Smirnov test, squared. Two sides with the same random
# cost reach it in at most 1 of e ** (2 * 3.25), or 665, comparisons.
_CRITICAL = 3.25


@dataclass(frozen=True)
class Change:
    """One figure on both sides. A side that is absent, failed or did not measure it is None."""

    figure: str  # a key of FIGURES, or an event of Callgrind's
    event: str  # the event in which functions are shown to explain it
    base: int | None
    head: int | None
    limit: Limit | None
    # What `base` and `head` are divided by to be shown, and to be held against a bare number.
    per: int = field(default=1, kw_only=True)
    # All the counts of the base and of the head, each less the count that is shown.
    spread: tuple[Sequence[int], Sequence[int]] = field(default=((0,), (0,)), kw_only=True)

    @property
    def delta(self) -> int | None:
        return None if self.base is None or self.head is None else self.head - self.base

    @property
    def percent(self) -> float | None:
        """The delta as a percentage of the base; None where there is no base to divide by."""
        if self.delta == 0:
            return 0.0
        return 100 * self.delta / self.base if self.delta is not None and self.base else None

    @property
    def deltas(self) -> tuple[int, int]:
        """The least and the greatest delta, allowing for chance. An exact count has only one."""
        (old, new), delta = self.spread, self.delta or 0
        if len(old) == 1:  # Counted once, it may vary as the head's 8 nearest counts do.
            new = sorted(new)
            old = min(new[-8:]) - new[-1], max(new[:8]) - new[0]
        share = min(math.sqrt(_CRITICAL / len(old) + _CRITICAL / len(new)), 1)
        return delta + min(_shift(old, new, share), 0), delta - min(_shift(new, old, share), 0)

    @property
    def direction(self) -> int:
        """1 where even the least delta is over the limit, -1 where it fell by as much, else 0."""
        low, high = self.deltas
        return self._is_over(low) - self._is_over(-high)

    @property
    def may_be_over(self) -> bool:
        """Whether the delta is over the limit in a third of the counts, which may be chance."""
        old, new = self.spread
        share = max(1 / 3, 1 / len(old))
        return self._is_over((self.delta or 0) + min(_shift(old, new, share), 0))

    def _is_over(self, delta: int) -> bool:
        if self.limit is None or self.base is None:
            return False
        return delta > self.limit.allowance(self.base) * (self.limit.percent or self.per)

    def sides(self) -> dict[str, float | None]:
        """Base, head and delta as they are shown: a time in seconds, and system calls per run."""
        found = {"base": self.base, "head": self.head, "delta": self.delta}
        return {side: n and syscalls.per_run(n, self.per) for side, n in found.items()}

    def record(self) -> dict[str, Any]:
        """Its values under the names that JSON, CSV and DataFrames give them."""
        limit = self.limit and str(self.limit)
        return {"event": self.event, **self.sides(), "percent": self.percent, "limit": limit}


@dataclass(frozen=True)
class TimeChange(Change):
    """The time on both sides, in picoseconds per run."""

    bounds: tuple[float, float]  # the least and the greatest of the pairs' ratios, head over base
    is_first_run: bool  # whether it is the time of the very first call, and not of the counted ones

    @property
    def direction(self) -> int:
        """1 where every pair is over the limit, -1 where each is faster by the factor, else 0."""
        if self.limit is None or not self.delta:
            return 0
        low, high = self.bounds
        return (low - 1 > self.limit.allowance(1)) - (high * clock.FACTOR < 1)


class Figure(NamedTuple):
    """How to read one figure from a result, and how to gate it."""

    read: Callable[[CallgrindStats], int | None]
    # Its limit where none names it, given the benchmark's limit and the closest percentage.
    default_limit: Callable[[Limit, Limit], Limit | None]
    # For a side that lacks the figure, though a limit names it. Without one, that is no fault.
    remedy: str | None
    # Finishes the Change, for a figure that depends on both sides at once.
    settle: Callable[[Change, CallgrindStats, CallgrindStats], Change] | None = None


def _memory(name: str) -> Figure:
    return Figure(
        lambda stats: getattr(stats.memory, name, None),
        lambda _, percentage: percentage,  # A bare 500 means instructions.
        "Count both sides with --memory.",
        _with_mappings if name == "allocated_bytes" else None,
    )


def _with_mappings(change: Change, base: CallgrindStats, head: CallgrindStats) -> Change:
    """Add what one side takes with mmap beyond the other, so that it hides no growth."""
    more = more_mapped(base, head)
    old, new = (change.base or 0) + max(-more, 0), (change.head or 0) + max(more, 0)
    return replace(change, base=old, head=new)


def more_mapped(base: CallgrindStats, head: CallgrindStats) -> int:
    """How many more bytes the head takes with mmap. It is 0 where a side does not say."""
    old, new = (side.memory.mapped_bytes if side.memory else None for side in (base, head))
    return 0 if old is None or new is None else new - old


def _steady_calls(stats: CallgrindStats, *others: CallgrindStats) -> int | None:
    """How many system calls the gate counts, in a comparison with `others`."""
    if stats.system_calls is None:
        return None
    left_out = syscalls.unsteady(*(side.system_calls or () for side in (stats, *others)))
    return sum(call.count for call in stats.system_calls if call.name not in left_out)


def _settle_syscalls(change: Change, base: CallgrindStats, head: CallgrindStats) -> Change:
    old, new = _steady_calls(base, head), _steady_calls(head, base)
    return replace(change, base=old, head=new, per=head.number_per_run or 1)


def _settle_time(change: Change, base: CallgrindStats, head: CallgrindStats) -> Change:
    """The time of the counted runs, or that of the first run if it alone is over the limit."""
    times = _times(change.limit, change.event, base, head)
    return next((each for each in times.values() if each.direction > 0), times[change.event])


def _times(
    limit: Limit | None, event: str, base: CallgrindStats, head: CallgrindStats
) -> dict[str, TimeChange]:
    """The change in time of each piece of work that was timed, by the figure that counts it."""
    assert base.time is not None and head.time is not None
    work = {event: (base.time, head.time)}
    if base.time.first_run and head.time.first_run:
        work["first_run"] = base.time.first_run, head.time.first_run
    found = {}
    for figure, (old, new) in work.items():
        own = limit or clock.default_limit(read(figure, base) or 0, read(figure, head) or 0)
        is_excused = limit is None and figure == event and clock.may_be_layout(base, head)
        found[figure] = TimeChange(
            "time",
            event,
            round(old.median * _PICOSECONDS),
            round(new.median * _PICOSECONDS),
            own if clock.in_turns(old, new) else None,
            per=_PICOSECONDS,
            bounds=clock.UNCLEAR if is_excused else clock.bounds(old.samples, new.samples),
            is_first_run=figure != event,
        )
    return found


FIGURES = {
    "first_run": Figure(
        lambda stats: stats.first_run,
        lambda own, _: own,
        "Only a first run that does far more than the later ones is counted.",
    ),
    "syscalls": Figure(_steady_calls, lambda _, percentage: percentage, None, _settle_syscalls),
    **{name: _memory(name) for name in MEMORY_FIGURES},
    "time": Figure(
        lambda stats: round(stats.time.median * _PICOSECONDS) if stats.time else None,
        lambda *_: None,  # It depends on the instructions.
        None,
        _settle_time,
    ),
}


def figure_named(name: str) -> Figure:
    """A row of FIGURES, or else an event, which is gated only where a limit names it."""
    return FIGURES.get(name) or Figure(
        lambda stats: stats.costs.totals.get(name),
        lambda *_: None,
        "Check the event's name; "
        "cache and branch events need --simulate cache,branch on both sides.",
    )


def read(name: str, stats: CallgrindStats | None) -> int | None:
    return None if stats is None or stats.error is not None else figure_named(name).read(stats)


def changes(
    base: CallgrindStats | None,
    head: CallgrindStats | None,
    events: tuple[str, str],
    limits: Limits,
    default: Limit | None,
) -> list[Change]:
    """Every figure that a side has or a limit names. `events` are the shown and the main one."""
    shown, main = events
    own = limits.main or DEFAULT_LIMIT
    percentage = next(limit for limit in (own, default, DEFAULT_LIMIT) if limit and limit.percent)
    named = {main: own, **limits.events}
    found = []
    for name in dict.fromkeys((shown, main, *(n for n in named if n not in FIGURES), *FIGURES)):
        old, new = read(name, base), read(name, head)
        figure, limit = figure_named(name), named.get(name)
        if limit is None and old is not None and new is not None:
            limit = figure.default_limit(own, percentage)
        event = main if name in FIGURES else name
        change = Change(name, event, old, new, limit, spread=_spread(name, base, head))
        if figure.settle and base and head and change.delta is not None:
            found.append(figure.settle(change, base, head))
        elif name not in FIGURES or (figure.remedy and (old, new) != (None, None)):
            found.append(change)
    return _overruled(found, base, head) if base and head else found


def _overruled(found: list[Change], base: CallgrindStats, head: CallgrindStats) -> list[Change]:
    """Lift the limits of the figures that stand in for time, where the clock has refuted them."""
    time = next((each for each in found if each.figure == "time" and each.direction <= 0), None)
    if time is None:
        return found
    times = _times(time.limit, time.event, base, head)
    faster = {figure for figure, each in times.items() if each.direction < 0}
    if time.event in faster:
        faster |= {"syscalls", *(each.figure for each in found if each.figure not in FIGURES)}
    if not any(each.figure in faster and each.direction > 0 for each in found):
        return found
    shown = next(each for each in times.values() if each.direction < 0)
    lifted = (replace(each, limit=None) if each.figure in faster else each for each in found)
    return [shown if each is time else each for each in lifted]


def _spread(
    name: str, base: CallgrindStats | None, head: CallgrindStats | None
) -> tuple[Sequence[int], Sequence[int]]:
    if base is None or head is None:
        return (0,), (0,)
    is_cold = _first_is_apart(base) if base.repeats else base.costs.total not in head.repeats[1:]
    if is_cold and _first_is_apart(head):
        return (0,), (0,)
    return _offsets(name, base), _offsets(name, head)


def _offsets(name: str, stats: CallgrindStats) -> list[int]:
    """Each count of a figure, less the count that is shown."""
    if (shown := read(name, stats)) is None:
        return [0]
    totals = stats.repeats if name == stats.costs.main_event else ()
    counts = stats.samples.get(name) or totals or stats.ranges.get(name, ())
    return [count - shown for count in counts] or [0] * (len(stats.repeats) or 1)


def _shift(old: Sequence[int], new: Sequence[int], share: float) -> int:
    """How far the new counts lie above the old ones, for at least this share of them.

    Both are put in order, and each new count is held against the old one that ranks higher by that
    share. So with a share of 1, this is the lowest new count less the highest old one.
    """
    old, new = sorted(old), sorted(new)
    ranks = (math.ceil(len(old) * (rank / len(new) + share) - 1e-9) for rank in range(len(new)))
    pairs = zip(new, ranks, strict=True)
    return max(count - old[rank - 1] for count, rank in pairs if rank <= len(old))


def _first_is_apart(stats: CallgrindStats) -> bool:
    """Whether only the first count differs. That is no noise: it left something, such as a file."""
    first, *later = stats.repeats or (0,)
    return len(later) > 1 and len(set(later)) == 1 and first != later[0]
