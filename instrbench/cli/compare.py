"""`instrbench compare`: the diff of two git revisions."""

from collections.abc import Iterator
from pathlib import Path

import click

from instrbench.cli.help import GroupedCommand
from instrbench.cli.revisions import Revisions, revision_options, with_notes
from instrbench.errors import UsageError
from instrbench.gate.result import Diff, Verdict
from instrbench.host.files import check_not_an_input, check_writable, write_atomically
from instrbench.host.git import WORKING_TREE, Repository, Revision
from instrbench.model.words import plural
from instrbench.report.formats import FORMATS, render


@click.command(
    "compare", cls=GroupedCommand, short_help="Count two git revisions, and say what changed."
)
@click.argument("base_ref")
@click.argument("head_ref", required=False)
@click.option(
    "--save",
    type=click.Path(path_type=Path, file_okay=False),
    metavar="DIR",
    help="Store the two sides as base.json and head.json in DIR.",
)
@click.option(
    "--also",
    multiple=True,
    metavar="FORMAT=FILE",
    help="Write the report to FILE in FORMAT too, as in html=diff.html. Repeatable.",
)
@revision_options
def command(
    base_ref: str,
    head_ref: str | None,
    save: Path | None,
    also: tuple[str, ...],
    revisions: Revisions,
) -> None:
    """Count the head's suite in BASE_REF and in HEAD_REF, and gate the change.

    The default head is the working tree, with uncommitted and untracked work. Each side is built in
    a scratch copy, so the working tree and the index stay as they are.
    """
    repository = revisions.repository
    base = repository.resolve(base_ref)
    head = WORKING_TREE if head_ref is None else repository.resolve(head_ref)
    files = [save / "base.json", save / "head.json"] if save else []
    report, others = revisions.gate.report, list(map(_format_and_file, also))
    written = [*files, *(file for _, file in others)]
    for index, file in enumerate(written):
        check_not_an_input(file, [report.output, *written[:index]])
        check_writable(file)
    if save:
        revisions = revisions.explaining_all()
    old, new = revisions.count_pair(base, head, revisions.suite_of(head))
    for side, file in zip((old, new), files, strict=False):
        side.artifact.save(file)
    result = revisions.diff(old, new)
    result = with_notes(result, *_history(repository, base, head, result))
    for format, file in others:
        write_atomically(file, render(result, format, report.view))
    report.write(result)
    raise SystemExit(result.exit_status)


def _format_and_file(text: str) -> tuple[str, Path]:
    format, _, file = text.partition("=")
    if format not in FORMATS or not file:
        raise UsageError(f"--also {text!r} is not FORMAT=FILE. The formats: {', '.join(FORMATS)}.")
    return format, Path(file).expanduser()


def _history(repository: Repository, base: Revision, head: Revision, result: Diff) -> Iterator[str]:
    """Notes on what lies between the two sides."""
    old, new = base.commit, head.commit or repository.find("HEAD")
    if old is None or new is None:
        return
    uncommitted = head.commit is None and repository.is_dirty()
    regressed = any(row.verdict is Verdict.REGRESSED for row in result.benchmarks)
    if old == new:
        if not uncommitted:
            yield f"Both sides are the same commit, {old[:7]}."
    elif behind := repository.distance(new, old):
        if fork := repository.merge_base(old, new):
            yield (
                f"The base has {plural(behind, 'commit')} that the head lacks, and the diff "
                f"undoes that work. `instrbench compare {fork[:7]}` starts where the two forked."
            )
    elif regressed and (ahead := repository.distance(old, new)) > 1:
        yield (
            f"{ahead:,} commits lie between the two sides. "
            f"`instrbench bisect {old[:7]} {new[:7]}` finds the one that crossed the limit."
        )
    elif regressed and not uncommitted:
        yield f"The one commit between the two sides is {repository.title(new)}"
