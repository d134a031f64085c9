"""Several counts of one benchmark: which stands for them, and what varied between them."""

from collections.abc import Sequence
from dataclasses import replace

from instrbench.results.stats import CallgrindStats
from instrbench.results.warnings import Coded

_SPREAD = 0.0001  # of the count. Less is a hundredth of the default limit, and no warning.


def median(results: Sequence[CallgrindStats]) -> CallgrindStats:
    """The repeat in the middle, unless one of them failed."""
    for result in results:
        if result.error is not None:
            return result
    return sorted(results, key=CallgrindStats.counts)[(len(results) - 1) // 2]


def with_spread(results: Sequence[CallgrindStats]) -> tuple[CallgrindStats, ...]:
    """Repeats of one benchmark, each with all their totals."""
    if len(results) == 1 or any(result.error is not None for result in results):
        return tuple(results)
    totals = tuple(result.counts() for result in results)
    spread = (
        (Coded("unsteady", _spread(results)),)
        if max(totals) - min(totals) >= _SPREAD * max(totals) > 0
        else ()
    )
    # It comes first, since a count that varies may be the cause of the other warnings.
    return tuple(replace(r, repeats=totals, warnings=spread + r.warnings) for r in results)


def _spread(results: Sequence[CallgrindStats]) -> str:
    totals = [result.counts() for result in results]
    low, high = min(totals), max(totals)
    ranges = {}
    for name in {name for result in results for name in result.costs.functions}:
        costs = [result.costs.functions.get(name) for result in results]
        counts = [cost.self[0] if cost else 0 for cost in costs]
        ranges[name] = max(counts) - min(counts)
    varied = sorted((name for name in ranges if ranges[name]), key=lambda n: (-ranges[n], n))
    names = ", ".join(f"{name.function} (by {ranges[name]:,})" for name in varied[:5])
    return (
        f"The count varied over {len(totals)} repeats, from {low:,} to {high:,} "
        f"(a spread of {(high - low) / max(low, 1):.2%}). These functions varied most: {names}. "
        "Look for a clock, an unseeded random number or a thread that waits."
    )
