"""The figures that the gate holds against a limit. A new figure is a row of FIGURES."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from instrbench.results.figures import MEMORY_FIGURES
from instrbench.results.limit import DEFAULT_LIMIT, Limit, Limits
from instrbench.results.stats import CallgrindStats


@dataclass(frozen=True)
class Change:
    """One figure on both sides. A side that is absent, failed or did not measure it is None."""

    figure: str  # a key of FIGURES, or an event of Callgrind's
    event: str  # the event in which functions are shown to explain it
    base: int | None
    head: int | None
    limit: Limit | None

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
    def direction(self) -> int:
        """1 where it grew by more than the limit, -1 where it fell by more, else 0."""
        if self.limit is None or self.base is None or not self.delta:
            return 0
        if abs(self.delta) <= self.limit.allowance(self.base):
            return 0
        return 1 if self.delta > 0 else -1

    def sides(self) -> dict[str, int | None]:
        return {"base": self.base, "head": self.head, "delta": self.delta}

    def record(self) -> dict[str, Any]:
        """Its values under the names that JSON, CSV and DataFrames give them."""
        limit = self.limit and str(self.limit)
        return {"event": self.event, **self.sides(), "percent": self.percent, "limit": limit}


class Figure(NamedTuple):
    """How to read one figure from a result, and how to gate it."""

    read: Callable[[CallgrindStats], int | None]
    # Its limit where none names it, given the benchmark's limit and the closest percentage.
    default_limit: Callable[[Limit, Limit], Limit | None]
    remedy: str  # for a side that lacks the figure, though a limit names it


def _memory(name: str) -> Figure:
    return Figure(
        lambda stats: getattr(stats.memory, name, None),
        lambda _, percentage: percentage,  # A bare 500 means instructions.
        "Count both sides with --memory.",
    )


FIGURES = {
    "first_run": Figure(
        lambda stats: stats.first_run,
        lambda own, _: own,
        "Only a first run that does far more than the later ones is counted.",
    ),
    **{name: _memory(name) for name in MEMORY_FIGURES},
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
        limit = named.get(name)
        if limit is None and old is not None and new is not None:
            limit = figure_named(name).default_limit(own, percentage)
        if name not in FIGURES or old is not None or new is not None:
            found.append(Change(name, main if name in FIGURES else name, old, new, limit))
    return found
