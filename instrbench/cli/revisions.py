"""The commands that gate git revisions: `compare` and `bisect`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from instrbench.cli.measuring import COUNTING_OPTIONS, SUITE_OPTIONS, revisions_from, store
from instrbench.cli.options import (
    BUILD_OPTIONS,
    FOLDER,
    GATE_OPTIONS,
    option,
    report_from,
    report_options,
    subcommand,
    switch,
)
from instrbench.errors import UsageError
from instrbench.gate.allowances import Allowance
from instrbench.host.files import check_not_an_input, check_writable, write_atomically
from instrbench.report import cells
from instrbench.report.formats import FORMATS, render
from instrbench.results.artifact import Artifact, now
from instrbench.results.names import parse_shard
from instrbench.workflows.bisect import bisect
from instrbench.workflows.compare import compare
from instrbench.workflows.sides.cache import Cache

_OPTIONS = [*BUILD_OPTIONS, *SUITE_OPTIONS, *COUNTING_OPTIONS, *GATE_OPTIONS, *report_options()]


@subcommand(
    "compare",
    option("--save", "DIR", "Store the two sides as base.json and head.json in DIR.", type=FOLDER),
    option(
        "--also",
        "FORMAT=FILE",
        "Write the report to FILE in FORMAT too, as in html=diff.html. Repeatable.",
        multiple=True,
    ),
    option(
        "--allow",
        "'CEILING PATTERN'",
        "Accept this growth once, as an Instrbench-Accept line does: '8% test_parse*'. Repeatable.",
        multiple=True,
    ),
    option(
        "--description",
        "FILE",
        "Also read Instrbench-Accept lines from this text of the pull request; - is stdin.",
        type=click.File(encoding="utf-8-sig", errors="replace"),
    ),
    option("--shard", "I/N", "Compare the I-th of N parts of the benchmarks."),
    switch("--no-cache", "Build and count the base afresh, and keep nothing of it."),
    switch("--count-all", "Count even the benchmarks that the change cannot reach."),
    *_OPTIONS,
    short_help="Count two git revisions, and say what changed.",
)
@click.argument("base_ref")
@click.argument("head_ref", required=False)
def compare_command(
    base_ref: str, head_ref: str | None, save: Path | None, also: tuple[str, ...], **flags: Any
) -> None:
    """Count the head's suite in BASE_REF and in HEAD_REF, and gate the change.

    The default head is the working tree, with uncommitted and untracked work. Each side is built in
    a scratch copy, so the working tree and the index stay as they are.
    """
    report, revisions = report_from(flags), revisions_from(flags)
    allowed = [Allowance.parse(text, "--allow") for text in flags["allow"]]
    description = flags["description"].read() if flags["description"] else ""
    shard = None if flags["shard"] is None else parse_shard(flags["shard"])
    revisions = replace(revisions, shard=shard, cache=None if flags["no_cache"] else Cache())
    files = [save / "base.json", save / "head.json"] if save else []
    others = list(map(_format_and_file, also))
    written = [*files, *(file for _, file in others)]
    for index, file in enumerate(written):
        check_not_an_input(file, [report.output, *written[:index]])
        check_writable(file)
    if save:
        revisions = revisions.changing(count_all=True, python_functions=revisions.explains)
    try:
        result = compare(revisions, base_ref, head_ref, allowed, description)
    except KeyboardInterrupt:
        # The head is counted first.
        for results, file in zip(revisions.measuring.finished.values(), files[::-1], strict=False):
            store(Artifact(results, partial=True, created=now()), file)
        raise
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


@subcommand(
    "bisect",
    switch("--improved", "Find the commit that gained more than the limit."),
    *_OPTIONS,
    short_help="Find the commit that crossed the limit.",
)
@click.argument("good")
@click.argument("bad")
def bisect_command(good: str, bad: str, improved: bool, **flags: Any) -> None:
    """Find the first commit after GOOD, up to BAD, that is over the limit, and show its diff.

    BAD's suite is counted in each commit, and commits that do not build are skipped. The exit
    status is that of the diff: 3 when a regression is found. It refuses `--strict`.
    """
    report, revisions = report_from(flags), revisions_from(flags)
    if flags["strict"]:
        raise UsageError("`bisect` finds a change in a count, not a warning: leave out --strict.")
    # With the setting `strict`, a warning would make the first commit look guilty. And finding an
    # improvement is a success, unless --fail-on-improvement is given.
    revisions = revisions.changing(strict=False, fail_on_improvement=flags["fail_on_improvement"])
    result, answer = bisect(revisions, good, bad, improved)
    answer = list(map(cells.printable, answer))
    on_screen = report.format == "text" and report.output is None
    report.write(result if on_screen else result.with_notes(" ".join(map(str.strip, answer))))
    click.echo("\n".join(["", *answer]), err=not on_screen)
    raise SystemExit(result.exit_status)
