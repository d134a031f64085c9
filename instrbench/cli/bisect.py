"""`instrbench bisect`: the commit that crossed the limit."""

import click

from instrbench.cli.help import GroupedCommand
from instrbench.cli.measuring import revision_options
from instrbench.cli.reporting import Report
from instrbench.errors import UsageError
from instrbench.report import cells
from instrbench.workflows.bisect import bisect
from instrbench.workflows.revisions import Revisions


@click.command("bisect", cls=GroupedCommand, short_help="Find the commit that crossed the limit.")
@click.argument("good")
@click.argument("bad")
@click.option("--improved", is_flag=True, help="Find the commit that gained more than the limit.")
@revision_options
def command(good: str, bad: str, improved: bool, revisions: Revisions, report: Report) -> None:
    """Find the first commit after GOOD, up to BAD, that is over the limit, and show its diff.

    BAD's suite is counted in each commit, and commits that do not build are skipped. The exit
    status is that of the diff: 3 when a regression is found. It refuses `--strict`.
    """
    given = click.get_current_context().params
    if given["strict"]:
        raise UsageError("`bisect` finds a change in a count, not a warning: leave out --strict.")
    # A warning is no step in a count, so `strict` would blame whichever commit comes first.
    # And a gain that was looked for is no failure, unless the flag says so.
    revisions = revisions.changing(strict=False, fail_on_improvement=given["fail_on_improvement"])
    result, answer = bisect(revisions, good, bad, improved)
    answer = list(map(cells.printable, answer))
    on_screen = report.format == "text" and report.output is None
    report.write(result if on_screen else result.with_notes(" ".join(map(str.strip, answer))))
    click.echo("\n".join(["", *answer]), err=not on_screen)
    raise SystemExit(result.exit_status)
