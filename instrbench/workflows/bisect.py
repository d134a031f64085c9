"""`bisect`: finding the commit at which a count crossed its limit, and saying what was found."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

from instrbench.errors import UsageError
from instrbench.gate.result import Diff, Verdict
from instrbench.host.git import Repository, Revision
from instrbench.host.messages import some
from instrbench.report import cells
from instrbench.results.names import owner_of
from instrbench.workflows.revisions import Revisions
from instrbench.workflows.sides.checkout import BuildError
from instrbench.workflows.sides.side import Side
from instrbench.workflows.sides.suite import Suite

_UNJUDGED = (Verdict.FAILED, Verdict.INCOMPARABLE, Verdict.MISSING, Verdict.NEW)


def bisect(revisions: Revisions, good: str, bad: str, improved: bool) -> tuple[Diff, list[str]]:
    """Find the first commit over the limit. Return its diff, and the answer as lines of text."""
    repository = revisions.repository
    first, last = repository.resolve(good), repository.resolve(bad)
    assert first.commit is not None and last.commit is not None
    _check_order(repository, first.commit, last.commit)
    suite = revisions.suite_of(last, first, between=True)
    old, new = revisions.count_pair(first, last, suite)
    result = revisions.diff(old, new)
    if names := _crossed(result, improved):
        ends = {first.commit: old, last.commit: new}
        explaining = revisions.changing(python_functions=revisions.explains)
        by_clock = any(result[name].is_decided_by_time for name in names)
        search = _Search(explaining, suite, new, names, improved, ends, by_clock)
        found = find_crossing(repository, first.commit, last.commit, search.is_over)
        if not search.by_clock and not _crossed(search.explain(found), improved):
            search.by_clock = True  # The clock has refuted what the counts found.
            found = find_crossing(repository, first.commit, last.commit, search.is_over)
        return search.explain(found), list(_answer(repository, found, improved))
    change = "improved by more than" if improved else "crossed"
    answer = [f"No benchmark {change} its limit from {good} to {bad}: there is nothing to find."]
    if not improved and (gains := _crossed(result, improved=True)):
        answer.append(f"--improved finds the commit that made {some(gains)} cheaper.")
    return result, answer


@dataclass
class _Search:
    """Counts the results `names` in the commits that the search asks about.

    Counts can be kept, so each commit is built once. The clock needs two commits built at once, so
    it is read only for the answer, unless the search has to go `by_clock`.
    """

    revisions: Revisions
    suite: Suite
    head: Side
    names: list[str]
    improved: bool
    ends: dict[str, Side]  # GOOD and BAD, by their commits
    by_clock: bool

    def __post_init__(self) -> None:
        self.timed, self.side = cache(self._timed), cache(self._side)
        known = {name for side in self.ends.values() for name in side.benchmarks}
        self.wanted = {owner_of(name, known) for name in self.names}.__contains__

    def is_over(self, reference: str, commit: str) -> bool | None:
        if (result := self._diff(reference, commit, self.by_clock)) is None:
            return None
        if _crossed(result, self.improved):
            return True
        for name in self.names:
            if name not in result or result[name].verdict in _UNJUDGED:
                self._say_skipped(commit, f"{name} cannot be counted or compared there")
                return None
        return False

    def explain(self, found: Crossing) -> Diff:
        """The commit's own diff, unless it only added the last step to those before it."""
        own = self._diff(found.before, found.after, self.by_clock)
        whole = self._diff(found.reference, found.after, self.by_clock)
        assert own is not None and whole is not None
        start, crossed, notes = found.before, _crossed(whole, self.improved), []
        if not _crossed(own, self.improved):
            start = found.reference
            steps = ", ".join(f"{name} by {cells.percent(own[name].percent)}" for name in crossed)
            notes.append(
                f"The count crept over the limit, so this is the diff from {start[:7]}. "
                f"The last step moved {steps}."
            )
        if later := [name for name in self.names if name not in crossed]:
            notes.append(f"Other commits took {some(later)} over the limit; -k finds those.")
        shown = self._diff(start, found.after, self.revisions.measuring.settings.time is not False)
        assert shown is not None
        return shown.with_notes(*notes)

    def _diff(self, old: str, new: str, by_clock: bool) -> Diff | None:
        """The diff of two commits, or None if one does not build."""
        base, head = self.timed(old, new) if by_clock else (self.side(old), self.side(new))
        return self.revisions.diff(base, head, self.names.__contains__) if base and head else None

    def _timed(self, old: str, new: str) -> tuple[Side | None, Side | None]:
        base, head = Revision(old[:7], old), Revision(new[:7], new)
        with suppress(BuildError):
            return self.revisions.count_two(base, head, self.suite, self.head, self.wanted)
        self._say_skipped(new, "it does not build")
        return None, None

    def _side(self, commit: str) -> Side | None:
        if commit in self.ends:
            return self.ends[commit]
        untimed = self.revisions.changing(time=False)
        with suppress(BuildError):
            return untimed.count(Revision(commit[:7], commit), self.suite, self.head, self.wanted)
        self._say_skipped(commit, "it does not build")
        return None

    def _say_skipped(self, commit: str, reason: str) -> None:
        self.revisions.measuring.options.announce(f"Skipped {commit[:7]}: {reason}.")


def _crossed(result: Diff, improved: bool) -> list[str]:
    """The benchmarks that crossed their limit. A fall of over 90% is both a gain and a failure."""
    wanted = Verdict.IMPROVED if improved else Verdict.REGRESSED, Verdict.SUSPICIOUS
    return [row.name for row in result.benchmarks if row.verdict in wanted and row.gated]


def _check_order(repository: Repository, good: str, bad: str) -> None:
    if good == bad:
        raise UsageError(f"GOOD and BAD are the same commit, {good[:7]}. Name an older GOOD.")
    fork = repository.merge_base(good, bad)
    if fork == bad:
        raise UsageError("GOOD is newer than BAD. Give the older commit first.")
    if fork != good:
        unrelated = repository.shallow_hint() or "They have no history in common."
        remedy = f"Start where the two forked: {fork[:7]}." if fork else unrelated
        raise UsageError(f"GOOD, {good[:7]}, is not an ancestor of BAD, {bad[:7]}. {remedy}")


def _answer(repository: Repository, found: Crossing, improved: bool) -> Iterator[str]:
    if found.skipped:
        yield (
            f"The limit was crossed by one of these {len(found.skipped) + 1} commits. All but the "
            "last were skipped, because they do not build or cannot be counted:"
        )
    else:
        yield f"The first commit {'that gains more than' if improved else 'over'} the limit:"
    for commit in (*found.skipped, found.after):
        yield f"  {commit} {repository.title(commit).partition(' ')[2]}"
    for merge in found.merges:
        yield f"It came in with the merge {repository.title(merge)}"


Judge = Callable[[str, str], bool | None]
"""Whether the second commit is over the limit against the first; None if it cannot be counted."""


@dataclass(frozen=True)
class Crossing:
    reference: str  # what the limit was measured from
    before: str  # the last commit known to be within it
    after: str  # the first known to be over it
    skipped: tuple[str, ...] = ()  # those between the two, any of which may be the one
    merges: tuple[str, ...] = ()  # that brought `after` in, the innermost first


def find_crossing(history: Repository, good: str, bad: str, is_over: Judge) -> Crossing:
    """Search the main line from `good` to `bad`, and then the branch of a merge that it ends on."""
    return _search_line(history, good, history.line(good, bad), is_over)


def _search_line(history: Repository, reference: str, line: list[str], is_over: Judge) -> Crossing:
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
            inner = _search_line(history, start, history.line(fork, tip), is_over)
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
