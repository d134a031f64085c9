"""Printing what a command found: its report, and its exit status."""

import os
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn

import click

from instrbench.errors import EXIT_ERROR, EXIT_GATE_FAILED, EXIT_PASSED, NotFoundError, WriteError
from instrbench.gate.diff import require_event
from instrbench.gate.history import History
from instrbench.gate.result import Diff
from instrbench.host.files import write_atomically
from instrbench.host.messages import ERASE, plural
from instrbench.report import render
from instrbench.report.cells import without_commands
from instrbench.report.listing import View
from instrbench.results.artifact import Artifact
from instrbench.results.names import Selection
from instrbench.workflows.baseline import Baseline, Gate


@dataclass(frozen=True)
class Report:
    """How and where to report."""

    format: str = "text"
    view: View = field(default_factory=View)
    output: Path | None = None  # else stdout

    def write(self, subject: Artifact | Diff | History) -> None:
        """Write the report. Only text on stdout has colour and the terminal's encoding."""
        is_text = self.format == "text"
        view = replace(self.view, colour=is_text and self.output is None and _wants_colour())
        text = render(subject, self.format, view)
        if self.output is not None:
            write_atomically(self.output, text)
            if isinstance(subject, Diff):
                click.echo(subject.summary, err=True)
            return
        if sys.stdout is None:
            raise WriteError(
                "Standard output is closed, so the report cannot be printed. Redirect it to a "
                "file, or to /dev/null."
            )
        encoding = (is_text and sys.stdout.encoding) or "utf-8"
        click.echo(text.encode(encoding, "backslashreplace"), nl=False)


def say(text: str) -> None:
    """Tell the user at once, on stderr. On a terminal, this overwrites the progress line."""
    # click drops the escape where there is no terminal.
    click.echo(ERASE + without_commands(text), err=True)


def conclude(
    head: Artifact,
    baseline: Baseline | None,
    gate: Gate,
    report: Report,
    selected: Selection | None = None,
) -> NoReturn:
    """Report `head`, against the baseline if there is one, accept changes, and exit."""
    if baseline is None:
        sys.exit(_without_baseline(head, gate.settings.strict, report))
    result = baseline.diff(head, gate, selected)
    if not baseline.accept or head.partial:
        report.write(result)
        sys.exit(result.exit_status)
    accepted, after = baseline.update(result, gate, selected)
    report.write(head if baseline.artifact is None else result)
    say(f"Accepted {plural(accepted, 'benchmark')} into {baseline.path}. Now {after.summary}")
    sys.exit(after.exit_status)


def _without_baseline(head: Artifact, strict: bool, report: Report) -> int:
    view = replace(report.view, brief=not (report.view.all or report.view.lines), strict=strict)
    replace(report, view=view).write(head)
    try:
        if view.event is not None:
            require_event(view.event, head.values())
    except NotFoundError as error:  # The run itself went well, so its exit status stays.
        say(f"note: {error}")
    if head.partial or any(stats.error is not None for stats in head.values()):
        return EXIT_ERROR
    if strict and (warned := sum(bool(stats.warnings) for stats in head.values())):
        say(f"FAILED: {warned:,} suspicious. A warning fails under `strict`.")
        return EXIT_GATE_FAILED
    return EXIT_PASSED


def _wants_colour() -> bool:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return sys.stdout is not None and sys.stdout.isatty() and not plain
