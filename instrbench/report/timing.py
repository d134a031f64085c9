"""Native times as the reports show them."""

from typing import Any

from instrbench.gate import clock
from instrbench.gate.result import BenchmarkDiff
from instrbench.results.figures import Time
from instrbench.results.stats import CallgrindStats


def of_row(row: BenchmarkDiff) -> str | None:
    """Such as `61.3 us -> 11.5 us of CPU per run: 0.19 times (0.18 to 0.20)`."""
    base, head = _times(row)
    if head is None:
        return None
    ratio = clock.ratio(base, head)
    if base is None or ratio is None:
        return f"{head} of CPU per run"
    change = f"{base.amount} -> {head.amount} of CPU per run"
    bounds = f"{ratio.median:.2f} times ({ratio.low:.2f} to {ratio.high:.2f})"
    return f"{change}: {bounds}{'' if ratio.in_turns else ', from separate runs'}"


def untimed(row: BenchmarkDiff) -> str | None:
    """Why a time that was asked for is missing."""
    base, head = (side and side.untimed for side in (row.base_stats, row.head_stats))
    return head or (f"In the base: {base}" if base else None)


def result_record(stats: CallgrindStats) -> dict[str, Any]:
    """What a result adds to `show`'s JSON."""
    time = stats.time
    return {
        "time": time and {"median": time.median, "iqr": time.iqr},
        "not_timed": stats.untimed,
    }


def row_record(row: BenchmarkDiff) -> dict[str, Any]:
    """What a row adds to `diff`'s JSON."""
    base, head = _times(row)
    record: dict[str, Any] = {"base": base and base.median, "head": head and head.median}
    if ratio := clock.ratio(base, head):
        record |= {"ratio": ratio.median, "low": ratio.low, "high": ratio.high}
    return {"time": (base or head) and record, "not_timed": untimed(row)}


def _times(row: BenchmarkDiff) -> tuple[Time | None, Time | None]:
    base, head = (side.time if side else None for side in (row.base_stats, row.head_stats))
    return base, head
