"""What instructions do not show, in the form that formats share: system calls and the clock."""

from collections import Counter
from dataclasses import astuple
from typing import Any

from instrbench.gate.clock import LAYOUT_FACTOR, may_be_layout
from instrbench.gate.result import BenchmarkDiff
from instrbench.report import cells, listing
from instrbench.report.cells import Table
from instrbench.results.figures import Time
from instrbench.results.stats import CallgrindStats
from instrbench.results.syscalls import per_run, unsteady

Callers = list[dict[str, Any]]  # as the JSON report has them. Counts are per run.


def callers(stats: CallgrindStats) -> Callers:
    """Who makes system calls, the most frequent first."""
    calls, runs = stats.system_calls or (), stats.number_per_run or 1
    left_out = unsteady(calls)
    return [
        {"name": name, "caller": caller, "per_run": per_run(n, runs), "gated": name not in left_out}
        for name, caller, n in map(astuple, calls)
    ]


def changed_callers(row: BenchmarkDiff) -> Callers:
    """Who makes more or fewer system calls. Those that are gated come first, by size."""
    if not (row.syscalls and row.base_stats and row.head_stats):
        return []
    sides = row.base_stats, row.head_stats
    old, new = (
        Counter({(c["name"], c["caller"]): c["per_run"] for c in callers(side)}) for side in sides
    )
    left_out = unsteady(*(side.system_calls or () for side in sides))
    changed = [
        {"name": name, "caller": caller, "base": base, "head": head, "gated": name not in left_out}
        for name, caller in sorted({*old, *new})
        if (base := old[name, caller]) != (head := new[name, caller])
    ]
    return sorted(changed, key=lambda c: (not c["gated"], -abs(c["head"] - c["base"])))


def caller_table(calls: Callers, shown: int | None) -> Table:
    """Make a table of `callers` or of `changed_callers`."""
    counts = ["base", "head"] if calls and "base" in calls[0] else ["per_run"]
    keys = [*counts, "name", "caller"]
    rows = [[*map(call.get, keys), "" if call["gated"] else "not gated"] for call in calls]
    headers = [*(key.replace("_", " ") for key in counts), "call", "caller", ""]
    kinds = "r" * len(counts) + "lfl"
    return Table(listing.summed(rows, shown, "other", cells.count), kinds, headers)


def times(row: BenchmarkDiff) -> tuple[Time | None, Time | None]:
    """The native times of the base and of the head."""
    base, head = (side.time if side else None for side in (row.base_stats, row.head_stats))
    return base, head


def why_untimed(row: BenchmarkDiff) -> str | None:
    """Why a time that was asked for is missing."""
    base, head = (side and side.untimed for side in (row.base_stats, row.head_stats))
    return head or (f"In the base: {base}" if base else None)


def finding(row: BenchmarkDiff) -> list[str]:
    """Sentences on what the clock found, where that bears on the verdict."""
    time, own = row.time, row.head_stats and row.head_stats.time
    if not (time and own and time.bounds and row.is_decided_by_time):
        return []
    low, high = time.bounds if time.direction > 0 else (1 / time.bounds[1], 1 / time.bounds[0])
    subject, taken = ("Its first run", own.first_run) if row.times_first_run else ("It", own)
    pairs = len((taken or own).samples)
    said = (
        f"{subject} was {low:,.1f} to {high:,.1f} times "
        f"{'slower' if time.direction > 0 else 'faster'}, in all {pairs} pairs of fresh processes."
    )
    return [said, own.cause] if own.cause else [said]


def layout_note(row: BenchmarkDiff) -> str | None:
    """Tell of a slowdown that passes only because moving the code could have made it."""
    time, base, head = row.time, row.base_stats, row.head_stats
    if not (time and base and head and may_be_layout(base, head)) or time.direction:
        return None
    ratio = 1 + (time.percent or 0) / 100
    said = (
        f"It was {ratio:.1f} times slower with the same work and no cause. A loop that moves can "
        f"do that, so it passes up to {LAYOUT_FACTOR} times."
    )
    return said if ratio > 1 else None
