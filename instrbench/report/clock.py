"""What instructions do not show, as the blocks that formats share: system calls and the clock."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from instrbench.gate.clock import LAYOUT_FACTOR, may_be_layout
from instrbench.gate.result import BenchmarkDiff
from instrbench.host.words import plural
from instrbench.report import cells, listing
from instrbench.results.stats import CallgrindStats
from instrbench.results.syscalls import per_run, unsteady


class Caller(NamedTuple):
    name: str
    caller: str
    per_run: float
    gated: bool


class ChangedCaller(NamedTuple):
    name: str
    caller: str
    base: float  # per run
    head: float
    gated: bool


def callers(stats: CallgrindStats) -> list[Caller]:
    calls, runs = stats.system_calls or (), stats.number_per_run or 1
    left_out = unsteady(calls)
    return [Caller(c.name, c.caller, per_run(c.count, runs), c.name not in left_out) for c in calls]


def changed_callers(row: BenchmarkDiff) -> list[ChangedCaller]:
    """Who makes more or fewer system calls. Those that are gated come first, by size."""
    if not (row.syscalls and row.base_stats and row.head_stats):
        return []
    sides = row.base_stats, row.head_stats
    old, new = ({(c.name, c.caller): c.per_run for c in callers(side)} for side in sides)
    left_out = unsteady(*(side.system_calls or () for side in sides))
    changed = [
        ChangedCaller(*key, old.get(key, 0), new.get(key, 0), key[0] not in left_out)
        for key in old | new
        if old.get(key) != new.get(key)
    ]
    return sorted(changed, key=lambda c: (not c.gated, -abs(c.head - c.base), c))


def caller_rows(stats: CallgrindStats, shown: int | None) -> list[list[str]]:
    """Rows of the calls per run, their name, their caller and a note."""
    return _rows([((c.per_run,), c) for c in callers(stats)], shown)


def change_rows(row: BenchmarkDiff, shown: int | None) -> list[list[str]]:
    """Rows of the base's and the head's calls per run, their name, their caller and a note."""
    return _rows([((c.base, c.head), c) for c in changed_callers(row)], shown)


def _rows(
    calls: Sequence[tuple[tuple[float, ...], Caller | ChangedCaller]], shown: int | None
) -> list[list[str]]:
    first, rest = listing.split(calls, shown)
    rows = [
        [*map(cells.count, counts), call.name, call.caller, "" if call.gated else "not gated"]
        for counts, call in first
    ]
    if rest:
        sums = map(sum, zip(*(counts for counts, _ in rest), strict=True))
        rows.append([*map(cells.count, sums), "", plural(len(rest), "other"), ""])
    return rows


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


def of_result(name: str, stats: CallgrindStats, shown: int | None) -> list[list[str]]:
    """A block that lists a result's system calls."""
    table = cells.table(caller_rows(stats, shown), "rlfl", ["per run", "call", "caller", ""])
    return [[f"System calls of {name}", *cells.indented(table)]] if table else []


def of_change(row: BenchmarkDiff, shown: int | None) -> list[list[str]]:
    """Blocks on what the clock found, and on the system calls if those that are gated changed."""
    name, blocks = cells.heading_name(row.name), []
    if said := finding(row):
        title = "The clock decided on" if row.time is row.deciding else "The clock agrees on"
        lines = (line for text in said for line in textwrap.wrap(cells.printable(text), 98))
        blocks.append([f"{title} {name}", *cells.indented(lines)])
    if any(call.gated or shown is None for call in changed_callers(row)):
        headers = ["base", "head", "call", "caller", ""]
        table = cells.table(change_rows(row, shown), "rrlfl", headers)
        blocks.append([f"System calls per run of {name}", *cells.indented(table)])
    return blocks
