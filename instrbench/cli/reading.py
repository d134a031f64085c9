"""The commands that read results, on any system: `show`, `diff`, `merge` and `history`."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from instrbench.cli.options import (
    ACCEPT_OPTIONS,
    BUILD_OPTIONS,
    FILE,
    FOLDER,
    GATE_OPTIONS,
    Flags,
    accepted_from,
    gate_from,
    option,
    report_file,
    report_from,
    report_options,
    subcommand,
    switch,
)
from instrbench.cli.reporting import conclude
from instrbench.errors import ToolError, UsageError
from instrbench.gate.allowances import Allowance
from instrbench.gate.diff import require_event
from instrbench.gate.history import ORDERS, history
from instrbench.host.files import check_not_an_input, read_source
from instrbench.host.messages import plural
from instrbench.report import FORMATS, cells
from instrbench.report.history import summary
from instrbench.results import warnings
from instrbench.results.artifact import Artifact
from instrbench.results.merge import merge_files
from instrbench.results.names import matches, parse_keywords
from instrbench.results.stats import CallgrindStats
from instrbench.results.warnings import Coded
from instrbench.settings import load_settings
from instrbench.workflows.baseline import Baseline


@click.command("show", params=[*report_options()])
@click.argument("file", type=FILE)
@click.argument("rest", nargs=-1, metavar="[NAME]")
def show_command(file: Path, rest: tuple[str, ...], **flags: Any) -> None:
    """Show one artifact: its totals, functions and lines.

    NAME picks benchmarks; * and ? are wildcards. FILE may also be PyTorch's JSON, a Callgrind
    profile, or the several profiles of one run, which are summed.
    """
    report, artifact = report_from(flags), Artifact.load(file)
    if artifact.is_profile and rest:
        named = not os.path.exists(rest[-1]) and matches(rest[-1], next(iter(artifact)))
        more, rest = rest[:-1] if named else rest, ()
        artifact = Artifact.load(file, *more) if more else artifact
    if len(rest) > 1:
        raise UsageError(
            "`show` takes one artifact and one name. Put a pattern in quotes, and join artifacts "
            "with `instrbench merge`."
        )
    names = rest or list(artifact)
    if rest and rest[0] not in artifact:
        names = [name for name in artifact if matches(rest[0], name)] or rest
    results = {name: artifact[name] for name in names}
    if artifact.is_profile and report.view.lines:
        results = {name: _with_source(stats) for name, stats in results.items()}
    if report.view.event is not None:
        require_event(report.view.event, results.values())
    ignored = load_settings().ignore_warnings
    results = {
        n: replace(s, warnings=warnings.without(ignored, s.warnings)) for n, s in results.items()
    }
    report.write(artifact.replace(results))


def _with_source(stats: CallgrindStats) -> CallgrindStats:
    """Add the source text, which a profile lacks, from the files as they are now."""
    files = {line.file for lines in stats.costs.lines.values() for line in lines}
    texts = {file: dict(enumerate(lines, 1)) for file in files if (lines := read_source(file))}
    if not texts:
        return stats
    warning = "The source text is read from the files as they are now, not as they were counted."
    return replace(
        stats, source_text=texts, warnings=(*stats.warnings, Coded("current-source", warning))
    )


@subcommand(
    "diff",
    option(
        "-k keywords", "EXPR", "Compare only the benchmarks whose names match, as `run -k` does."
    ),
    *GATE_OPTIONS,
    *ACCEPT_OPTIONS,
    *report_options(),
)
@click.argument("base", type=FILE)
@click.argument("head", type=FILE)
def diff_command(base: Path, head: Path, keywords: str | None, **flags: Any) -> None:
    """Say what changed from BASE to HEAD, where, and whether the gate passes.

    Each is an artifact, a Callgrind profile or PyTorch's JSON. Accepting writes to BASE.
    """
    report, gate = report_from(flags), gate_from(flags)
    selected = None if keywords is None else parse_keywords(keywords)
    baseline = Baseline(base, accepted_from(flags))
    baseline.check()
    conclude(Artifact.load(head), baseline, gate, report, selected)


@click.command("merge")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=Path)
@click.option("-o", "--output", metavar="FILE", required=True, help="The artifact to write.")
@click.option(
    "--mixed-compilers",
    is_flag=True,
    help="Accept files whose compilers differ, for a suite that uses several on purpose.",
)
def merge_command(files: tuple[Path, ...], output: str, mixed_compilers: bool) -> None:
    """Join the shards of a run into one artifact.

    Refuses mixed environments or commits, duplicates, and a partial or missing shard. Profiles
    are taken as the per-thread and per-dump files of one run, and summed into one benchmark.
    """
    merged = merge_files(files, mixed_compilers=mixed_compilers)
    if merged.is_profile:
        check_not_an_input(output, files)
    merged.save(output)
    if merged.is_profile:
        for stats in merged.values():
            for warning in stats.warnings:
                click.echo(f"warning: {warning}", err=True)
        click.echo(f"Summed the profiles into one benchmark in {output}", err=True)
    else:
        click.echo(f"Merged {plural(len(merged), 'benchmark')} into {output}", err=True)


@subcommand(
    "history",
    option("--commits", "A..B", "Count A, and each first-parent commit up to B."),
    option(
        "--touching",
        "PATH",
        "Between A and B, count only the commits that change this path. Repeatable.",
        multiple=True,
    ),
    *BUILD_OPTIONS,
    option("--save", "DIR", "Store each commit's artifact in DIR.", type=FOLDER),
    option(
        "--format",
        None,
        "The report's format.  [default: text]",
        type=click.Choice([name for name, entry in FORMATS.items() if entry.history]),
        default="text",
    ),
    report_file("-o --output"),
    option(
        "--limit",
        "LIMIT",
        "The change that makes a step or a drift: 2% or 500.  [default: the settings', else 1%]",
        multiple=True,
    ),
    option("-k keywords", "EXPR", "Follow only the benchmarks whose names match."),
    option(
        "--order",
        None,
        "auto is the order given, but by creation for three or more files in alphabetical order.",
        type=click.Choice(ORDERS),
        default="auto",
        show_default=True,
    ),
    option("--event", "EVENT", "Follow this event, such as D1mr."),
    switch("--ignore-environment", "Compare counts across environments."),
    switch("--all", "List the runs without a mark too."),
    short_help="Follow counts over time.",
)
@click.argument("files", nargs=-1, type=FILE, metavar="[FILE]...")
def history_command(
    files: tuple[Path, ...], commits: str | None, save: Path | None, **flags: Any
) -> None:
    """Follow counts across artifacts, marking steps, drift and changes of environment.

    Give each FILE oldest first. A folder, such as artifacts/runs, stands for its artifacts in the
    order of their creation. --commits counts B's suite in each commit instead, as `compare` would.
    This does not gate: it exits with 0 whenever it can read.
    """
    report, gate = report_from(flags), gate_from(flags)
    if bool(files) == (commits is not None):
        raise UsageError("Name either artifacts, or commits to count: --commits v1.0..main.")
    if commits is None and (flags["build"] or flags["suites"] or flags["touching"] or save):
        raise UsageError(
            "--build, --suite, --touching and --save are for counting. Add --commits A..B."
        )
    runs, notes, allowed = (
        (files, [], {}) if commits is None else _count_commits(commits, save, flags)
    )
    result = history(
        runs,
        gate.limit,
        order=flags["order"],
        allowed=allowed,
        settings=replace(gate.settings, fail_on_improvement=False),
        selected=parse_keywords(flags["keywords"] or ""),
        ignore_environment=gate.ignore_environment,
        event=gate.event,
    )
    result = replace(result, notes=(*result.notes, *map(cells.printable, notes)))
    if report.format == "csv":
        for note in result.notes:
            click.echo(f"note: {note}", err=True)
    if report.output is not None:
        check_not_an_input(report.output, (run.path for run in result.runs if files))
    report.write(result)
    if report.output is not None:
        click.echo(": ".join(summary(result)), err=True)


def _count_commits(
    span: str, save: Path | None, flags: Flags
) -> tuple[list[Artifact], list[str], dict[str, list[Allowance]]]:
    if sys.platform == "win32":
        raise ToolError("--commits needs Valgrind on Linux. Use WSL, a container or CI.")
    from instrbench.cli.measuring import revisions_from
    from instrbench.workflows.commits import allowances_of, count_commits

    revisions = revisions_from({name: flags[name] for name in ("build", "suites", "keywords")})
    runs, notes = count_commits(revisions, span, save, flags["event"], flags["touching"])
    return runs, notes, allowances_of(revisions.repository, runs)
