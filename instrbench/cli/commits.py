"""`instrbench history --commits`: counting each commit of a range. Only Linux can import this."""

from pathlib import Path

import click

from instrbench.cli.revisions import Revisions, revision_options
from instrbench.errors import UsageError
from instrbench.host.files import check_writable
from instrbench.host.git import Repository, Revision
from instrbench.model.words import some
from instrbench.revisions.build import BuildError
from instrbench.revisions.side import Side, pin_notes
from instrbench.store.artifact import Artifact


# `history` invokes this, which gives the options of counting their defaults and settings.
@click.command()
@revision_options
def count_commits(
    span: str, save: Path | None, revisions: Revisions
) -> tuple[list[Artifact], list[str]]:
    """The runs, oldest first, and notes on them. The newest commit's suite is counted in all."""
    *older, newest = _commits(revisions.repository, span)
    if save:
        check_writable(save / "run.json")
    suite = revisions.suite_of(newest)
    sides: list[Side] = [revisions.count(newest, suite)]
    skipped: list[str] = []
    for revision in reversed(older):
        try:
            sides.insert(0, revisions.count(revision, suite, revisions.measuring.wants))
        except BuildError as error:
            click.echo(f"Skipped: {str(error).splitlines()[0]}", err=True)
            skipped.insert(0, revision.name)
    # A folder of artifacts is read in the order of their creation, and then of their names.
    runs = [
        side.artifact._with(side.artifact, created=sides[-1].artifact.created) for side in sides
    ]
    for number, run in enumerate(runs, start=1):
        if save:
            run.save(save / f"{number:04}-{run.path}.json")
    notes = [*(note for side in sides for note in side.notes), *pin_notes(*sides)]
    if skipped:
        notes.append(
            f"Left out, as they do not build: {some(skipped)}. A step after one may be its own."
        )
    return runs, list(dict.fromkeys(notes))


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
