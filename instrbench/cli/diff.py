"""instrbench diff"""

from pathlib import Path

import click

from instrbench.cli.options import FILE, Baseline, Gate, accept_options, gate_options
from instrbench.store.artifact import Artifact


@click.command("diff")
@click.argument("base", type=FILE)
@click.argument("head", type=FILE)
@gate_options("-o", "--output")
@accept_options
def command(base: Path, head: Path, gate: Gate, accept: tuple[str, ...]) -> None:
    """Say what changed from BASE to HEAD, where, and whether the gate passes.

    Each is an artifact, a Callgrind profile or PyTorch's JSON. Accepting writes to BASE.
    """
    baseline = Baseline(base, accept)
    baseline.check()
    raise SystemExit(gate.conclude(Artifact.load(head), baseline))
