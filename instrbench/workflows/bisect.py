"""`bisect`: counting the commits that the search asks about, and saying what it found."""

from collections.abc import Iterator

from instrbench.errors import UsageError
from instrbench.gate.result import Diff, Verdict
from instrbench.host.git import Repository, Revision
from instrbench.host.words import some
from instrbench.report import cells
from instrbench.results.names import owner_of
from instrbench.workflows import bisection
from instrbench.workflows.bisection import Crossing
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
        search = _Search(explaining, suite, new, names, improved, ends)
        search.by_clock = any(result[name].is_decided_by_time for name in names)
        found = bisection.bisect(repository, first.commit, last.commit, search.is_over)
        if not search.by_clock and not search.is_confirmed(found):
            search.by_clock = True
            found = bisection.bisect(repository, first.commit, last.commit, search.is_over)
        return search.explain(found), list(_answer(repository, found, improved))
    change = "improved by more than" if improved else "crossed"
    answer = [f"No benchmark {change} its limit from {good} to {bad}: there is nothing to find."]
    if not improved and (gains := _crossed(result, improved=True)):
        answer.append(f"--improved finds the commit that made {some(gains)} cheaper.")
    return result, answer


class _Search:
    """Counts the results `names` in the commits that the search asks about.

    Counts can be kept, so each commit is built once. The clock needs two commits built at once, so
    it is read only for the answer, unless the search has to go `by_clock`.
    """

    def __init__(
        self,
        revisions: Revisions,
        suite: Suite,
        head: Side,
        names: list[str],
        improved: bool,
        ends: dict[str, Side],
    ) -> None:
        self.revisions, self.suite, self.names = revisions, suite, names
        self.head, self.improved = head, improved
        self.by_clock = False
        self.timed: dict[tuple[str, str], Diff | None] = {}
        self.sides: dict[str, Side | None] = dict(ends)
        known = {name for side in ends.values() for name in side.benchmarks}
        self.owners = {owner_of(name, known) for name in names}

    def is_over(self, reference: str, commit: str) -> bool | None:
        result = (self._timed if self.by_clock else self._diff)(reference, commit)
        if result is None:
            return None
        if _crossed(result, self.improved):
            return True
        for name in self.names:
            if name not in result or result[name].verdict in _UNJUDGED:
                self._say_skipped(commit, f"{name} cannot be counted or compared there")
                return None
        return False

    def is_confirmed(self, found: Crossing) -> bool:
        """Whether the clock lets stand what the counts have found."""
        return bool(_crossed(self._steps(found)[1], self.improved))

    def _steps(self, found: Crossing) -> tuple[Diff, Diff]:
        """The commit's own diff, and the one over the limit, which may start at the reference."""
        steps = (found.before, found.after), (found.reference, found.after)
        own = (self._timed if self.by_clock else self._diff)(*steps[0])
        assert own is not None
        step = steps[0] if _crossed(own, self.improved) else steps[1]
        has_clock = self.revisions.measuring.settings.time is not False
        over = (self._timed if has_clock else self._diff)(*step)
        assert over is not None
        return own, over

    def explain(self, found: Crossing) -> Diff:
        """The commit's own diff, unless it only added the last step to those before it."""
        own, over = self._steps(found)
        whole = (self._timed if self.by_clock else self._diff)(found.reference, found.after)
        assert whole is not None
        crossed, notes = _crossed(whole, self.improved), []
        if not _crossed(own, self.improved):
            steps = ", ".join(f"{name} by {cells.percent(own[name].percent)}" for name in crossed)
            notes.append(
                f"The count crept over the limit, so this is the diff from {found.reference[:7]}. "
                f"The last step moved {steps}."
            )
        if later := [name for name in self.names if name not in crossed]:
            notes.append(f"Other commits took {some(later)} over the limit; -k finds those.")
        return over.with_notes(*notes)

    def _timed(self, old: str, new: str) -> Diff | None:
        if (old, new) not in self.timed:
            base, head = Revision(old[:7], old), Revision(new[:7], new)
            try:
                sides = self.revisions.count_two(
                    base, head, self.suite, self.head, self.owners.__contains__
                )
                self.timed[old, new] = self.revisions.diff(*sides, self.names.__contains__)
            except BuildError:
                self._say_skipped(new, "it does not build")
                self.timed[old, new] = None
        return self.timed[old, new]

    def _diff(self, old: str, new: str) -> Diff | None:
        base, head = self._side(old), self._side(new)
        if base is None or head is None:
            return None
        return self.revisions.diff(base, head, self.names.__contains__)

    def _side(self, commit: str) -> Side | None:
        if commit not in self.sides:
            revision = Revision(commit[:7], commit)
            try:
                side = self.revisions.changing(time=False).count(
                    revision, self.suite, self.head, self.owners.__contains__
                )
            except BuildError:
                self._say_skipped(commit, "it does not build")
                side = None
            self.sides[commit] = side
        return self.sides[commit]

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
