"""Upgrading instrbench never moves a baseline: a run counts by the method that it was stored by."""

from collections import Counter
from collections.abc import Callable, Mapping

from instrbench.define import NEWEST
from instrbench.model.stats import CallgrindStats


def stored_methods(baseline: Mapping[str, CallgrindStats] | None) -> Callable[[str], int | None]:
    """The method of a benchmark's baseline. A new or renamed one takes the commonest."""
    methods = {name: stats.method for name, stats in (baseline or {}).items() if stats.definition}
    commonest = Counter(methods.values()).most_common(1)
    return lambda name: methods.get(name, commonest[0][0] if commonest else None)


def upgrade_note(method: int, how: str) -> str:
    """For a run that took an old method from its baseline. `how` is the way to accept."""
    return (
        f"Counted by method {method}, as the baseline was. Method {NEWEST} is closer to real "
        f"costs; to move to it, {how}."
    )
