"""Benchmarks that decline to run, as a skipped test does. They give no result, and do not fail."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from instrbench.errors import MeasurementError
from instrbench.model.words import some


class Skipped(MeasurementError):
    """Its message is the benchmark's own reason."""


def skip_lines(reasons: Mapping[str, str]) -> Iterator[str]:
    """A line for each reason, given the reason of each name."""
    names = defaultdict(list)
    for name, reason in sorted(reasons.items()):
        names[" ".join(reason.split())].append(name)
    return (f"Skipped {some(skipped)}: {reason}" for reason, skipped in names.items())
