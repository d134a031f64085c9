"""Finding the commit at which a count crossed its limit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol


class History(Protocol):
    def line(self, old: str, new: str) -> list[str]: ...
    def parents(self, commit: str) -> list[str]: ...
    def merge_base(self, first: str, second: str) -> str | None: ...


Judge = Callable[[str, str], bool | None]
"""Whether the second commit is over the limit against the first; None if it cannot be counted."""


@dataclass(frozen=True)
class Crossing:
    reference: str  # what the limit was measured from
    before: str  # the last commit known to be within it
    after: str  # the first known to be over it
    skipped: tuple[str, ...] = ()  # those between the two, any of which may be the one
    merges: tuple[str, ...] = ()  # that brought `after` in, the innermost first


def bisect(history: History, good: str, bad: str, is_over: Judge) -> Crossing:
    """Search the main line from `good` to `bad`, and then the branch of a merge that it ends on."""
    return _search(history, good, history.line(good, bad), is_over)


def _search(history: History, reference: str, line: Sequence[str], is_over: Judge) -> Crossing:
    found = _halve(reference, line, is_over)
    if found.skipped:
        return found
    for tip in history.parents(found.after):
        fork = history.merge_base(found.before, tip)
        if fork is None or tip in (fork, found.before):
            continue
        # A branch that forked before the reference lacks whatever was improved since.
        start = reference if history.merge_base(reference, fork) == reference else fork
        if is_over(start, tip) and is_over(start, fork) is False:
            inner = _search(history, start, history.line(fork, tip), is_over)
            return replace(inner, merges=(*inner.merges, found.after))
    return found


def _halve(reference: str, line: Sequence[str], is_over: Judge) -> Crossing:
    low, high = 0, len(line) - 1
    skipped: set[int] = set()
    while open_ := [index for index in range(low + 1, high) if index not in skipped]:
        middle = open_[len(open_) // 2]
        over = is_over(reference, line[middle])
        if over is None:
            skipped.add(middle)
        elif over:
            high = middle
        else:
            low = middle
    return Crossing(reference, line[low], line[high], tuple(line[low + 1 : high]))
