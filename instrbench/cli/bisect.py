"""`instrbench bisect`: the commit that crossed the limit."""

from collections.abc import Iterator
from dataclasses import replace

import click

from instrbench.cli.help import GroupedCommand
from instrbench.cli.revisions import Revisions, revision_options, with_notes
from instrbench.errors import UsageError
from instrbench.gate.result import Diff, Verdict
from instrbench.gate.selection import owner_of
from instrbench.host.git import Repository, Revision
from instrbench.model.words import some
from instrbench.report import cells
from instrbench.revisions.bisection import Crossing, bisect
from instrbench.revisions.build import BuildError
from instrbench.revisions.side import Side
from instrbench.revisions.suite import Suite

_UNJUDGED = (Verdict.FAILED, Verdict.INCOMPARABLE, Verdict.MISSING, Verdict.NEW)


@click.command("bisect", cls=GroupedCommand, short_help="Find the commit that crossed the limit.")
@click.argument("good")
@click.argument("bad")
@click.option("--improved", is_flag=True, help="Find the commit that gained more than the limit.")
@revision_options
def command(good: str, bad: str, improved: bool, revisions: Revisions) -> None:
    """Find the first commit after GOOD, up to BAD, that is over the limit, and show its diff.

    BAD's suite is counted in each commit, and commits that do not build are skipped. The exit
    status is that of the diff: 3 when a regression is found. It refuses `--strict`.
    """
    given = click.get_current_context().params
    if given["strict"]:
        raise UsageError("`bisect` finds a change in a count, not a warning: leave out --strict.")
    # A warning is no step in a count, so `strict` would blame whichever commit comes first.
    # And a gain that was looked for is no failure, unless the flag says so.
    settings = replace(
        revisions.gate.settings, strict=False, fail_on_improvement=given["fail_on_improvement"]
    )
    revisions = replace(revisions, gate=replace(revisions.gate, settings=settings))
    repository, report = revisions.repository, revisions.gate.report
    first, last = repository.resolve(good), repository.resolve(bad)
    assert first.commit is not None and last.commit is not None
    _check_order(repository, first.commit, last.commit)
    suite = revisions.suite_of(last)
    old, new = replace(revisions, times=False).count_pair(first, last, suite)
    result = revisions.diff(old, new)
    if names := _crossed(result, improved):
        ends = {first.commit: old, last.commit: new}
        search = _Search(revisions.explaining_all(), suite, names, improved, ends)
        found = bisect(repository, first.commit, last.commit, search.is_over)
        answer, result = list(_answer(repository, found, improved)), search.explain(found)
    else:
        change = "improved by more than" if improved else "crossed"
        answer = [
            f"No benchmark {change} its limit from {good} to {bad}: there is nothing to find."
        ]
        if gains := [] if improved else _crossed(result, improved=True):
            answer.append(f"--improved finds the commit that made {some(gains)} cheaper.")

    answer = list(map(cells.printable, answer))
    on_screen = report.format == "text" and report.output is None
    report.write(result if on_screen else with_notes(result, " ".join(map(str.strip, answer))))
    click.echo("\n".join(["", *answer]), err=not on_screen)
    raise SystemExit(result.exit_status)


class _Search:
    """Counts the results `names` in the commits that the search asks about, each once."""

    def __init__(
        self,
        revisions: Revisions,
        suite: Suite,
        names: list[str],
        improved: bool,
        ends: dict[str, Side],
    ) -> None:
        self.revisions, self.suite, self.names = revisions, suite, names
        self.improved = improved
        self.sides: dict[str, Side | None] = dict(ends)
        known = {name for side in ends.values() for name in side.benchmarks}
        self.owners = {owner_of(name, known) for name in names}

    def is_over(self, reference: str, commit: str) -> bool | None:
        result = self._diff(reference, commit)
        if result is None:
            return None
        if _crossed(result, self.improved):
            return True
        for name in self.names:
            if name not in result or result[name].verdict in _UNJUDGED:
                _say_skipped(commit, f"{name} cannot be counted or compared there")
                return None
        return False

    def explain(self, found: Crossing) -> Diff:
        """The commit's own diff, unless it only added the last step to those before it."""
        own, whole = self._diff(found.before, found.after), self._diff(found.reference, found.after)
        assert own is not None and whole is not None
        crossed, notes = _crossed(whole, self.improved), []
        is_one_step = bool(_crossed(own, self.improved))
        if not is_one_step:
            steps = ", ".join(f"{name} by {cells.percent(own[name].percent)}" for name in crossed)
            notes.append(
                f"The count crept over the limit, so this is the diff from {found.reference[:7]}. "
                f"The last step moved {steps}."
            )
        if later := [name for name in self.names if name not in crossed]:
            notes.append(f"Other commits took {some(later)} over the limit; -k finds those.")
        if self.revisions.times:
            timed = self._timed(found.before if is_one_step else found.reference, found.after)
            return with_notes(timed, *notes)
        return with_notes(own if is_one_step else whole, *notes)

    def _timed(self, old: str, new: str) -> Diff:
        """The sides take turns on the clock, so both have to be built again."""
        base, head = Revision(old[:7], old), Revision(new[:7], new)
        sides = self.revisions.count_pair(base, head, self.suite, self.owners.__contains__)
        return self.revisions.diff(*sides, self.names.__contains__)

    def _diff(self, old: str, new: str) -> Diff | None:
        base, head = self._side(old), self._side(new)
        if base is None or head is None:
            return None
        return self.revisions.diff(base, head, self.names.__contains__)

    def _side(self, commit: str) -> Side | None:
        if commit not in self.sides:
            revision = Revision(commit[:7], commit)
            try:
                side = self.revisions.count(revision, self.suite, self.owners.__contains__)
            except BuildError:
                _say_skipped(commit, "it does not build")
                side = None
            self.sides[commit] = side
        return self.sides[commit]


def _crossed(result: Diff, improved: bool) -> list[str]:
    """A count that falls by more than 90% is suspicious: a gain, and a reason to fail the gate."""
    wanted = Verdict.IMPROVED if improved else Verdict.REGRESSED, Verdict.SUSPICIOUS
    return [row.name for row in result.benchmarks if row.verdict in wanted and row.gated]


def _say_skipped(commit: str, reason: str) -> None:
    click.echo(f"Skipped {commit[:7]}: {cells.printable(reason)}.", err=True)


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
