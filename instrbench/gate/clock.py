"""Whether the clock clearly disagrees with a change in the count. It decides nothing.

Single times vary by a third on a shared machine, and where code lies in memory moves them too. So
most rounds have to show the disagreement, and by a wide margin.
"""

from typing import NamedTuple

from instrbench.results.figures import LEAST_ROUNDS, Time
from instrbench.results.measurement import quartiles
from instrbench.results.stats import CallgrindStats

_REAL_CHANGE = 0.05  # of the count. A smaller one predicts no direction for the time.
_OPPOSITE = 1.25  # how far the time must move against a real change...
_UNEXPLAINED = 2  # ...and either way where there is none, or where the sides did not take turns


class Ratio(NamedTuple):
    """The head's time over the base's: the median, and bounds that four rounds in five keep to."""

    median: float
    low: float
    high: float
    in_turns: bool


def ratio(base: Time | None, head: Time | None) -> Ratio | None:
    """None where the two cannot be held against each other."""
    if not base or not head or not base.machine or base.machine != head.machine:
        return None
    old, new = base.samples, head.samples
    if base.session and base.session == head.session and len(old) == len(new):
        ratios = [after / before for before, after in zip(old, new, strict=True)]
        return Ratio(quartiles(ratios)[1], *_bounds(ratios), in_turns=True)
    (old_low, old_high), (new_low, new_high) = _bounds(list(old)), _bounds(list(new))
    return Ratio(head.median / base.median, new_low / old_high, new_high / old_low, in_turns=False)


def disagreement(base: CallgrindStats | None, head: CallgrindStats | None) -> str | None:
    """Such as `33% more instructions, but 5.3 times faster here`."""
    if not base or not head or not base.time or not head.time:
        return None
    found = ratio(base.time, head.time)
    if not found or min(len(base.time.samples), len(head.time.samples)) < LEAST_ROUNDS:
        return None
    old, new = (side.costs.total / (side.number_per_run or 1) for side in (base, head))
    if not old or old == new:
        return None
    change = new / old - 1
    is_real = abs(change) >= _REAL_CHANGE
    margin = _OPPOSITE if is_real and found.in_turns else _UNEXPLAINED
    if found.high <= 1 / margin and (change > 0 or not is_real):
        time = f"{1 / found.median:,.1f} times faster"
    elif found.low >= margin and (change < 0 or not is_real):
        time = f"{found.median:,.1f} times slower"
    else:
        return None
    return (
        f"{_share(abs(change))} {'more' if change > 0 else 'fewer'} instructions, but {time} here"
    )


def _bounds(values: list[float]) -> tuple[float, float]:
    ordered, spare = sorted(values), len(values) // 5
    return ordered[spare], ordered[-1 - spare]


def _share(change: float) -> str:
    if change < 0.001:
        return "under 0.1%"
    return f"{change:,.0%}" if change >= _REAL_CHANGE else f"{change:.1%}"
