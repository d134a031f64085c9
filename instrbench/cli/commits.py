"""`instrbench history --commits`: counting each commit of a range. Only Linux can import this."""

from dataclasses import replace
from pathlib import Path

import click

from instrbench.cli.revisions import Revisions, revision_options
from instrbench.errors import UsageError
from instrbench.gate.history import history
from instrbench.host.files import check_writable
from instrbench.host.git import Repository, Revision
from instrbench.model.costs import INSTRUCTIONS
from instrbench.model.memory import FIGURES
from instrbench.model.words import some
from instrbench.revisions.build import BuildError
from instrbench.revisions.side import Side, pin_notes
from instrbench.settings import Settings
from instrbench.store.artifact import Artifact
from instrbench.store.runs import now

_BRANCH_EVENTS = ("Bc", "Bcm", "Bi", "Bim")


# `history` invokes this, which gives the options of counting their defaults and settings.
@click.command()
@revision_options
def count_commits(
    span: str, save: Path | None, followed: str | None, revisions: Revisions
) -> tuple[list[Artifact], list[str]]:
    """The runs, oldest first, and notes on them. The newest commit's suite is counted in all.

    Each run is saved as soon as it is counted, so that Ctrl-C loses only one.
    """
    commits = _commits(revisions.repository, span)
    if save:
        check_writable(save / "run.json")
    settings = _counting(followed, revisions.measuring.settings)
    if revisions.times and save:
        settings = replace(settings, time=True)
    elif revisions.times:
        click.echo("Nothing is timed: a history shows no times, but --save stores them.", err=True)
    revisions = replace(revisions, measuring=replace(revisions.measuring, settings=settings))
    suite = revisions.suite_of(commits[-1])
    sides: list[Side] = []
    runs: list[Artifact] = []
    skipped: list[str] = []
    # A folder of artifacts is read in the order of their creation, and then of their names.
    created = now()
    for number, revision in reversed(list(enumerate(commits, start=1))):
        is_newest = number == len(commits)
        try:
            side = revisions.count(
                revision, suite, None if is_newest else revisions.measuring.wants
            )
        except BuildError as error:
            if is_newest:
                raise
            click.echo(f"Skipped: {str(error).splitlines()[0]}", err=True)
            skipped.insert(0, revision.name)
            continue
        run = side.artifact._with(side.artifact, created=created)
        if save:
            run.save(save / f"{number:04}-{run.path}.json")
        if is_newest:
            history(run, event=followed)  # It refuses a misspelt event before the rest is counted.
        sides.insert(0, side)
        runs.insert(0, run)
    notes = [*(note for side in sides for note in side.notes), *pin_notes(*sides)]
    if skipped:
        notes.append(
            f"Left out, as they do not build: {some(skipped)}. A step after one may be its own."
        )
    return runs, list(dict.fromkeys(notes))


def _counting(event: str | None, settings: Settings) -> Settings:
    """The settings, with whatever it takes to count this event or memory figure."""
    if event is None or event == INSTRUCTIONS:
        return settings
    if event in FIGURES:
        return replace(settings, memory=True)
    needed = "branch" if event in _BRANCH_EVENTS else "cache"
    return replace(settings, simulate=(*settings.simulate, needed))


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
