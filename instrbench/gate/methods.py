"""Upgrading instrbench never moves a baseline: a run counts by the method that it was stored by."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from instrbench.define import NEWEST
from instrbench.gate.matching import Pair
from instrbench.model.stats import CallgrindStats


def stored_methods(baseline: Mapping[str, CallgrindStats] | None) -> Callable[[str], int | None]:
    """The method of a benchmark's baseline. A new or renamed one takes the commonest."""
    methods = {name: stats.method for name, stats in (baseline or {}).items() if stats.definition}
    commonest = Counter(methods.values()).most_common(1)
    return lambda name: methods.get(name, commonest[0][0] if commonest else None)


def upgrade_note(taken: Iterable[CallgrindStats], how: str) -> tuple[str, ...]:
    """For results that took their method from a baseline. `how` is the way to move it."""
    if not (older := sorted({s.method for s in taken if s.definition} - {NEWEST})):
        return ()
    return (
        f"Counted by method {older[0]}, as the baseline was. Method {NEWEST} is closer to real "
        f"costs; to move to it, {how}.",
    )


def mismatch_note(pairs: Iterable[Pair]) -> tuple[str, ...]:
    """For a diff of two methods, whose deltas may have nothing to do with the code."""
    for pair in pairs:
        base, head = pair.base, pair.head
        if base and head and base.definition and head.definition and base.method != head.method:
            return (
                f"The base was counted by method {base.method} and the head by method "
                f"{head.method}, which moves counts. Count the head with `--method {base.method}`, "
                "or accept it to move the baseline.",
            )
    return ()
