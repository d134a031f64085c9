"""instrbench diff"""

from pathlib import Path

import click

from instrbench.cli.help import GroupedCommand
from instrbench.cli.options import FILE, accept_options, gate_options
from instrbench.cli.reporting import Report, conclude
from instrbench.results.artifact import Artifact
from instrbench.results.names import parse_keywords
from instrbench.workflows.baseline import Baseline, Gate


@click.command("diff", cls=GroupedCommand)
@click.argument("base", type=FILE)
@click.argument("head", type=FILE)
@click.option(
    "-k",
    "keywords",
    metavar="EXPR",
    help="Compare only the benchmarks whose names match, as `run -k` does.",
)
@gate_options("-o", "--output")
@accept_options
def command(
    base: Path,
    head: Path,
    keywords: str | None,
    gate: Gate,
    report: Report,
    accept: tuple[str, ...],
) -> None:
    """Say what changed from BASE to HEAD, where, and whether the gate passes.

    Each is an artifact, a Callgrind profile or PyTorch's JSON. Accepting writes to BASE.
    """
    selected = None if keywords is None else parse_keywords(keywords)
    baseline = Baseline(base, accept)
    baseline.check()
    conclude(Artifact.load(head), baseline, gate, report, selected)
