"""instrbench show"""

import os
from dataclasses import replace
from pathlib import Path

import click

from instrbench.cli.options import FILE, report_options
from instrbench.cli.reporting import Report
from instrbench.errors import UsageError
from instrbench.gate.diff import require_event
from instrbench.host.reading import read_source
from instrbench.results import warnings
from instrbench.results.artifact import Artifact
from instrbench.results.names import matches
from instrbench.results.stats import CallgrindStats
from instrbench.results.warnings import Coded
from instrbench.settings import load_settings


@click.command("show")
@click.argument("file", type=FILE)
@click.argument("rest", nargs=-1, metavar="[NAME]")
@report_options("-o", "--output")
def command(file: Path, rest: tuple[str, ...], report: Report) -> None:
    """Show one artifact: its totals, functions and lines.

    NAME picks benchmarks; * and ? are wildcards. FILE may also be PyTorch's JSON, a Callgrind
    profile, or the several profiles of one run, which are summed.
    """
    artifact = Artifact.load(file)
    if artifact.is_profile and rest:
        named = not os.path.exists(rest[-1]) and matches(rest[-1], next(iter(artifact)))
        more, rest = rest[:-1] if named else rest, ()
        artifact = Artifact.load(file, *more) if more else artifact
    if len(rest) > 1:
        raise UsageError(
            "`show` takes one artifact and one name. Put a pattern in quotes, and join artifacts "
            "with `instrbench merge`."
        )
    results = _picked(artifact, rest[0]) if rest else dict(artifact)
    if artifact.is_profile and report.view.lines:
        results = {name: _with_source(stats) for name, stats in results.items()}
    if report.view.event is not None:
        require_event(report.view.event, results.values())
    ignored = load_settings().ignore_warnings
    results = {
        n: replace(s, warnings=warnings.without(ignored, s.warnings)) for n, s in results.items()
    }
    report.write(artifact.replace(results))


def _picked(artifact: Artifact, pattern: str) -> dict[str, CallgrindStats]:
    names = [] if pattern in artifact else [name for name in artifact if matches(pattern, name)]
    return {name: artifact[name] for name in names or [pattern]}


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
