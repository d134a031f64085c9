"""`instrbench compare`: the diff of two git revisions."""

from pathlib import Path

import click

from instrbench.cli.help import GroupedCommand
from instrbench.cli.measuring import revision_options
from instrbench.cli.reporting import Report
from instrbench.errors import UsageError
from instrbench.host.files import check_not_an_input, check_writable, write_atomically
from instrbench.report.formats import FORMATS, render
from instrbench.workflows.compare import compare
from instrbench.workflows.revisions import Revisions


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
    report: Report,
) -> None:
    """Count the head's suite in BASE_REF and in HEAD_REF, and gate the change.

    The default head is the working tree, with uncommitted and untracked work. Each side is built in
    a scratch copy, so the working tree and the index stay as they are.
    """
    files = [save / "base.json", save / "head.json"] if save else []
    others = list(map(_format_and_file, also))
    written = [*files, *(file for _, file in others)]
    for index, file in enumerate(written):
        check_not_an_input(file, [report.output, *written[:index]])
        check_writable(file)
    if save:
        revisions = revisions.changing(python_functions=revisions.explains)
    result = compare(revisions, base_ref, head_ref)
    for artifact, file in zip((result.base, result.head), files, strict=False):
        artifact.save(file)
    for format, file in others:
        write_atomically(file, render(result, format, report.view))
    report.write(result)
    raise SystemExit(result.exit_status)


def _format_and_file(text: str) -> tuple[str, Path]:
    format, _, file = text.partition("=")
    if format not in FORMATS or not file:
        raise UsageError(f"--also {text!r} is not FORMAT=FILE. The formats: {', '.join(FORMATS)}.")
    return format, Path(file).expanduser()
