"""The clock as a second witness: when two sides' times are clear enough to decide, and why.

Times vary on a shared machine, and with where code lies in memory. So the clock decides only on a
large factor, which every one of several fresh pairs of processes has to show.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from instrbench.gate.explain.causes import KINDS
from instrbench.results import syscalls
from instrbench.results.costs import INSTRUCTIONS, standardize
from instrbench.results.figures import PAIRS, Time
from instrbench.results.limit import Limit
from instrbench.results.stats import CallgrindStats

FACTOR = 1.5
LAYOUT_FACTOR = 2  # A loop that only moves to another address can change by nearly so much.
UNCLEAR = 0.0, math.inf

_LOCKED = "Ge"  # Callgrind's event for an instruction that locks the bus
# Roughly what one of each costs, in nanoseconds. They only rank the suspects.
_NANOSECONDS = {
    INSTRUCTIONS: 0.1,
    _LOCKED: 5,
    **dict.fromkeys(("Bcm", "Bim"), 5),
    **dict.fromkeys(("I1mr", "D1mr", "D1mw"), 1.5),
    **dict.fromkeys(("ILmr", "DLmr", "DLmw"), 10),
}
_SYSTEM_CALL = 500
_LEAST_SHARE = 0.1  # of the change in time, that a suspect has to account for
UNEXPLAINED = (
    "No system call, wait, locked instruction, cache miss or misprediction explains it. Look for "
    "divisions, denormal numbers, page faults, or instructions that wait for one another."
)


def in_turns(base: Time | None, head: Time | None) -> bool:
    """Whether the two were timed in turns. No other times say anything about a change."""
    return bool(base and head and base.session and base.session == head.session)


def bounds(base: Sequence[float], head: Sequence[float]) -> tuple[float, float]:
    """The least and the greatest of the pairs' ratios, head over base, if there are enough."""
    if not len(base) == len(head) >= PAIRS:
        return UNCLEAR
    ratios = [new / old for old, new in zip(base, head, strict=True)]
    return min(ratios), max(ratios)


def may_be_layout(base: CallgrindStats, head: CallgrindStats) -> bool:
    """Whether a change in time is one that moving the code could make: same work, and no cause."""
    if not (base.time and head.time and head.time.is_unexplained):
        return False
    low, high = bounds(base.time.samples, head.time.samples)
    is_same_work = 100 * abs(head.costs.total - base.costs.total) <= base.costs.total
    # One noisy pair must not excuse what the sides' best times show to be far more.
    best = min(head.time.samples) / min(base.time.samples)
    is_far = max(best, 1 / best) > 1.25 * LAYOUT_FACTOR
    return is_same_work and low <= LAYOUT_FACTOR and high >= 1 / LAYOUT_FACTOR and not is_far


def default_limit(base: int, head: int) -> Limit:
    """How much slower the head may be, given both sides' instructions.

    What more instructions explain is theirs to answer for, so that one cause needs one acceptance.
    """
    ratio = FACTOR * max(head / base, 1) if base else FACTOR
    return Limit(Decimal(round(100 * (ratio - 1))), percent=True)


def undecided(limit: Limit | None, base: int, head: int) -> tuple[float, float]:
    """The ratios of time that need no second look.

    A wider limit does not widen them, since the change under test may be what has raised it.
    """
    limits = filter(None, (limit, default_limit(base, head)))
    return 1 / FACTOR, 1 + float(min(each.allowance(1) for each in limits))


class _Suspect(NamedTuple):
    name: str
    base: Counter[str]  # how many, by function
    head: Counter[str]
    nanoseconds: float  # what their change may cost, over all the runs

    def sentence(self, direction: int) -> str:
        old, new = self.base, self.head
        function = max(sorted(old | new), key=lambda name: direction * (new[name] - old[name]))
        return f"{self.name} ({old.total():,} -> {new.total():,}), most of them in {function}"


def cause(base: CallgrindStats, head: CallgrindStats, old: Time, new: Time) -> str:
    """Name the likely cause of a change in time, from two results with simulated events."""
    seconds = new.median - old.median
    direction = 1 if seconds > 0 else -1
    if _is_waiting(old, new):
        return f"The likely cause is waiting{_where_it_waits(base, head, direction)}."
    least = _LEAST_SHARE * abs(seconds) * 1e9 * (head.number_per_run or 1)
    likely = max(_suspects(base, head), key=lambda each: direction * each.nanoseconds)
    if direction * likely.nanoseconds < least:
        return UNEXPLAINED
    return f"The likely cause is {likely.sentence(direction)}."


def first_run_cause(old: Time, new: Time) -> str:
    """Say what is known of a change in the first run's time. No result holds its functions."""
    assert old.first_run is not None and new.first_run is not None
    known = "The likely cause is waiting. " * _is_waiting(old.first_run, new.first_run)
    return f"{known}Compare with `--warmup 0` to see where."


def _is_waiting(old: Time, new: Time) -> bool:
    return (new.waiting - old.waiting) / (new.median - old.median) > 0.5


def _where_it_waits(base: CallgrindStats, head: CallgrindStats, direction: int) -> str:
    """The call that the slower side makes more often, or else its most frequent wait."""
    faster, slower = (
        Counter({(call.name, call.caller): call.count for call in side.system_calls or ()})
        for side in (base, head)[::direction]
    )
    waits = [key for key in slower if key[0] in syscalls.WAITS | syscalls.SYNCS]
    if not (keys := waits or list(slower - faster) or list(slower)):
        return ""
    return ", in {} called by {}".format(*max(keys, key=lambda key: slower[key] - faster[key]))


def _suspects(base: CallgrindStats, head: CallgrindStats) -> Iterator[_Suspect]:
    old, new = map(_callers, (base, head))
    yield _Suspect("system calls", old, new, _SYSTEM_CALL * (new.total() - old.total()))
    kinds = {"instructions": {INSTRUCTIONS}, "locked instructions": {_LOCKED}, **KINDS}
    for name, events in kinds.items():
        if events <= base.events.keys() & head.events.keys():
            cost = sum(_NANOSECONDS[e] * (head.events[e] - base.events[e]) for e in events)
            yield _Suspect(name, _by_function(base, events), _by_function(head, events), cost)


def _callers(stats: CallgrindStats) -> Counter[str]:
    counts: Counter[str] = Counter()
    for call in stats.system_calls or ():
        counts[call.caller] += call.count
    return counts


def _by_function(stats: CallgrindStats, events: set[str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for select in map(stats.costs.selector, events):
        for symbol, cost in stats.costs.functions.items():
            counts[standardize(symbol).function] += select(cost.self)
    return counts
