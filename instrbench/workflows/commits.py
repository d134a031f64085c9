"""`history --commits`: counting each commit of a range."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from instrbench.errors import UsageError
from instrbench.gate import allowances
from instrbench.gate.allowances import Allowance
from instrbench.gate.history import history
from instrbench.host.files import check_writable
from instrbench.host.git import Repository, Revision, git
from instrbench.host.messages import some
from instrbench.results.artifact import Artifact, now
from instrbench.results.costs import INSTRUCTIONS
from instrbench.results.figures import MEMORY_FIGURES
from instrbench.settings import Settings
from instrbench.workflows.revisions import Revisions
from instrbench.workflows.sides.checkout import BuildError
from instrbench.workflows.sides.side import Side

_BRANCH_EVENTS = ("Bc", "Bcm", "Bi", "Bim")


def count_commits(
    revisions: Revisions,
    span: str,
    save: Path | None,
    followed: str | None,
    paths: Sequence[str] = (),
) -> tuple[list[Artifact], list[str]]:
    """Count the newest commit's suite in each. Return the runs, oldest first, and notes on them.

    Each run is saved as soon as it is counted, so that Ctrl-C loses only one.
    """
    commits = _commits(revisions.repository, span)
    if paths:
        commits = _touching(commits, paths)
    if save:
        check_writable(save / "run.json")
    settings, announce = revisions.measuring.settings, revisions.measuring.options.announce
    if settings.time and not save:
        announce("Nothing is timed: a history shows no times, but --save stores them.")
    revisions = revisions.changing(time=settings.time and bool(save), **_needs(followed, settings))
    suite = revisions.suite_of(commits[-1], commits[0], between=True)
    sides: list[Side] = []
    runs: list[Artifact] = []
    skipped: list[str] = []
    # A folder of artifacts is read in the order of their creation, and then of their names.
    created = now()
    for number, revision in reversed(list(enumerate(commits, start=1))):
        is_newest = number == len(commits)
        try:
            if is_newest:
                side = revisions.count_head(revision, suite)
            else:
                side = revisions.count(revision, suite, sides[-1], revisions.measuring.wants)
        except BuildError as error:
            if is_newest:
                raise
            announce(f"Skipped: {str(error).splitlines()[0]}")
            skipped.insert(0, revision.name)
            continue
        run = side.artifact.replace(side.artifact, created=created)
        if save:
            run.save(save / f"{number:04}-{run.path}.json")
        if is_newest:
            history(run, event=followed)  # It refuses a misspelt event before the rest is counted.
        sides.insert(0, side)
        runs.insert(0, run)
    notes = [note for side in sides for note in side.notes]
    if skipped:
        notes.append(
            f"Skipped {some(skipped)}: the build failed, or the suite cannot be loaded. A change "
            "shown at the next commit may come from a skipped one."
        )
    return runs, list(dict.fromkeys(notes))


def allowances_of(repository: Repository, runs: Sequence[Artifact]) -> dict[str, list[Allowance]]:
    """For each run's commit, what the commits since the run before it accept."""
    environments = (next((s.environment for s in run.values()), None) for run in runs)
    commits = [each.commit for each in environments if each and each.commit]
    return {
        new: allowances.read(repository.messages(old, new))[0] for old, new in pairwise(commits)
    }


def _needs(event: str | None, settings: Settings) -> dict[str, object]:
    """The settings that it takes to count this event or memory figure."""
    if event is None or event == INSTRUCTIONS:
        return {}
    if event in MEMORY_FIGURES:
        return {"memory": True}
    return {"simulate": (*settings.simulate, "branch" if event in _BRANCH_EVENTS else "cache")}


def _touching(commits: Sequence[Revision], paths: Sequence[str]) -> list[Revision]:
    """Keep the first commit, the last, and those that change one of `paths`."""
    changing = {
        new
        for old, new in pairwise(commits)
        if git(Path.cwd(), "diff", "--name-only", f"{old.commit}..{new.commit}", "--", *paths)
    }
    if not changing:
        raise UsageError(f"No commit in the range changes {some(paths)}. Check the path.")
    return [each for each in commits if each in changing or each in (commits[0], commits[-1])]


def _commits(repository: Repository, span: str) -> list[Revision]:
    """A, against which the first step is measured, and the first-parent commits from there to B."""
    first, dots, last = span.partition("..")
    if not first or not dots or last.startswith("."):
        raise UsageError(f"--commits {span!r} is not a range. Write A..B, such as v1.0..main.")
    old, new = repository.resolve(first).commit, repository.resolve(last or "HEAD").commit
    assert old is not None and new is not None
    if len(line := repository.line(old, new)) < 2:
        raise UsageError(
            f"No commits lead from {first} to {last or 'HEAD'}. Give the older one first, and one "
            f"that the other descends from. {repository.shallow_hint()}".rstrip()
        )
    return [Revision(commit[:7], commit) for commit in line]
