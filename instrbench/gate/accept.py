"""Accepting a diff's changes into its baseline."""

from collections.abc import Sequence
from typing import NamedTuple

from instrbench.errors import MeasurementError, UsageError
from instrbench.gate.result import BenchmarkDiff, Diff, Verdict
from instrbench.results.artifact import Artifact
from instrbench.results.names import matches
from instrbench.results.stats import without_time


class Accepted(NamedTuple):
    baseline: Artifact
    names: tuple[str, ...]


def accept(result: Diff, patterns: Sequence[str] = ("*",)) -> Accepted:
    """The base, with the head's results for the benchmarks that match a pattern.

    A missing benchmark is dropped. A failed one keeps its old count, and so does whatever the diff
    left out. A whole and its parts are accepted together, so that they still add up.
    """
    if result.head.partial:
        raise MeasurementError("An interrupted run cannot be accepted. Run it again.")
    families = set()
    for pattern in patterns:
        found = {_family(row) for row in result.benchmarks if matches(pattern, row.name)}
        if not found:
            raise UsageError(
                f"No benchmark matches {pattern!r}, so nothing was accepted. "
                "Give a name from the diff; * and ? are wildcards."
            )
        families |= found
    families -= {_family(row) for row in result.benchmarks if row.verdict is Verdict.FAILED}
    rows = {row.name: row for row in result.benchmarks if _family(row) in families}

    replaced = {row.base_name for row in rows.values()}
    results = {name: stats for name, stats in result.base.items() if name not in replaced}
    results |= {name: row.head_stats for name, row in rows.items() if row.head_stats}
    return Accepted(Artifact({name: without_time(s) for name, s in results.items()}), tuple(rows))


def _family(row: BenchmarkDiff) -> str:
    return row.whole or row.name
