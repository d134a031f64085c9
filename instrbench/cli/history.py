"""`instrbench history`: counts over time, from artifacts or from commits."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from instrbench.cli.help import GroupedCommand
from instrbench.cli.options import FILE, build_options, joined_limits
from instrbench.cli.reporting import print_report
from instrbench.errors import ToolError, UsageError
from instrbench.gate.history import history
from instrbench.gate.runs import ORDERS
from instrbench.host.files import check_not_an_input, check_writable, write_atomically
from instrbench.report import cells
from instrbench.report.formats import FORMATS, render
from instrbench.report.history import summary
from instrbench.report.listing import View
from instrbench.results.names import parse_keywords
from instrbench.settings import load_settings


@click.command("history", cls=GroupedCommand, short_help="Follow counts over time.")
@click.argument("files", nargs=-1, type=FILE, metavar="[FILE]...")
@click.option("--commits", metavar="A..B", help="Count A, and each first-parent commit up to B.")
@build_options
@click.option(
    "--save",
    type=click.Path(path_type=Path, file_okay=False),
    metavar="DIR",
    help="Store each commit's artifact in DIR.",
)
@click.option(
    "--format",
    type=click.Choice([name for name, entry in FORMATS.items() if entry.history]),
    default="text",
    show_default=True,
    help="The report's format.",
)
@click.option(
    "-o", "--output", type=FILE, metavar="FILE", help="Write the report to FILE, not to stdout."
)
@click.option(
    "--limit",
    multiple=True,
    metavar="LIMIT",
    help="The change that makes a step or a drift: 2% or 500.  [default: the settings', else 1%]",
)
@click.option(
    "-k", "keywords", metavar="EXPR", help="Follow only the benchmarks whose names match."
)
@click.option(
    "--order",
    type=click.Choice(ORDERS),
    default="auto",
    show_default=True,
    help="auto is the order given, but by creation for three or more files in alphabetical order.",
)
@click.option("--event", metavar="EVENT", help="Follow this event, such as D1mr.")
@click.option("--ignore-environment", is_flag=True, help="Compare counts across environments.")
@click.option("--all", "everything", is_flag=True, help="List the runs without a mark too.")
def command(
    files: tuple[Path, ...],
    commits: str | None,
    build: str | None,
    suites: tuple[Path, ...],
    save: Path | None,
    format: str,
    output: Path | None,
    limit: tuple[str, ...],
    keywords: str | None,
    order: str,
    event: str | None,
    ignore_environment: bool,
    everything: bool,
) -> None:
    """Follow counts across artifacts, marking steps, drift and changes of environment.

    Give each FILE oldest first. A folder, such as artifacts/runs, stands for its artifacts in the
    order of their creation. --commits counts B's suite in each commit instead, as `compare` would.
    This does not gate: it exits with 0 whenever it can read.
    """
    output = None if output == Path("-") else output
    if output is not None:
        check_writable(output)
    limits, runs, notes = joined_limits(limit), files, []
    if bool(files) == (commits is not None):
        raise UsageError("Name either artifacts, or commits to count: --commits v1.0..main.")
    if commits is not None:
        runs, notes = _count(
            span=commits, build=build, suites=suites, save=save, keywords=keywords, followed=event
        )
    elif build or suites or save:
        raise UsageError("--build, --suite and --save are for counting. Add --commits A..B.")
    result = history(
        runs,
        limits,
        order=order,
        settings=replace(load_settings(), fail_on_improvement=False),
        selected=parse_keywords(keywords or ""),
        ignore_environment=ignore_environment,
        event=event,
    )
    result = replace(result, notes=(*result.notes, *map(cells.printable, notes)))
    report = render(result, format, View(all=everything))
    if format == "csv":
        for note in result.notes:
            click.echo(f"note: {note}", err=True)
    if output is None:
        print_report(report, format)
    else:
        check_not_an_input(output, (run.path for run in result.runs if files))
        write_atomically(output, report)
        click.echo(": ".join(summary(result)), err=True)


def _count(**options: object) -> Any:
    if sys.platform == "win32":
        raise ToolError("--commits needs Valgrind on Linux. Use WSL, a container or CI.")
    from instrbench.cli.measuring import revision_options
    from instrbench.workflows.commits import count_commits

    # Invoked as a command, it gets the defaults and settings of all the options of counting.
    @click.command()
    @revision_options
    def counting(report: object, **arguments: Any) -> Any:
        return count_commits(**arguments)

    return click.get_current_context().invoke(counting, **options)
