"""`instrbench doctor`: check this machine, and say how to fix it."""

import sys

import click
from tabulate import tabulate

from instrbench.errors import EXIT_ERROR
from instrbench.workflows.doctor import diagnose


@click.command("doctor", short_help="Check this machine, and say how to fix it.")
def command() -> None:
    """Count a small statement in each language, and say how to fix what does not work."""
    findings = list(diagnose())
    rows = [(finding.state, finding.subject, finding.detail) for finding in findings]
    click.echo(tabulate(rows, tablefmt="plain", disable_numparse=True))
    problems = [finding.subject for finding in findings if finding.state == "PROBLEM"]
    if problems:
        click.echo(f"\nNot ready: fix {', '.join(problems)}. `show` and `diff` work all the same.")
        sys.exit(EXIT_ERROR)
    click.echo("\nReady to count.")
