"""What commands do with a result: report it, gate it and accept it."""

import functools
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import click

from instrbench.define import NEWEST
from instrbench.errors import (
    EXIT_ERROR,
    EXIT_GATE_FAILED,
    EXIT_PASSED,
    InstrbenchError,
    ReadError,
    UsageError,
    WriteError,
)
from instrbench.gate.accept import accept
from instrbench.gate.diff import Diff, diff, require_event
from instrbench.gate.methods import upgrade_note
from instrbench.gate.selection import Selection
from instrbench.host.files import check_writable, write_atomically
from instrbench.model.limit import Limits
from instrbench.model.words import plural
from instrbench.report.formats import render
from instrbench.report.view import View
from instrbench.settings import Settings
from instrbench.store.artifact import Artifact


@dataclass(frozen=True)
class Report:
    """How and where to report."""

    format: str = "text"
    view: View = field(default_factory=View)
    output: Path | None = None  # else stdout

    def write(self, subject: Artifact | Diff) -> None:
        on_terminal = self.format == "text" and self.output is None and _wants_colour()
        text = render(subject, self.format, replace(self.view, colour=on_terminal))
        if self.output is not None:
            write_atomically(self.output, text)
            if isinstance(subject, Diff):
                click.echo(subject.summary, err=True)
            return
        print_report(text, self.format)


def print_report(text: str, format: str) -> None:
    """Text is for the terminal, whatever that can show; the other formats are always UTF-8."""
    if sys.stdout is None:
        raise WriteError(
            "Standard output is closed, so the report cannot be printed. Redirect it to a file, or "
            "to /dev/null."
        )
    encoding = (format == "text" and sys.stdout.encoding) or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace"), nl=False)


@dataclass(frozen=True)
class Baseline:
    """The file that a run is held against, and which changes to accept into it."""

    path: Path
    accept: tuple[str, ...] = ()  # name patterns
    sets_method: bool = False  # The run counts by this baseline's method, as no other is given.

    @functools.cached_property
    def artifact(self) -> Artifact | None:
        """None where there is no file yet, and accepting will write one."""
        if not os.path.lexists(self.path):
            if self.accept:
                return None
            raise ReadError(
                f"The baseline {self.path} does not exist. "
                "Check the path, or create it with --accept."
            )
        artifact = Artifact.load(self.path)
        of_unknown_origin = artifact and all(s.number_per_run is None for s in artifact.values())
        if self.accept and of_unknown_origin:
            raise UsageError(
                f"{self.path} is a profile or PyTorch's counts, which --accept would overwrite. "
                "Name another file."
            )
        return artifact

    def check(self) -> None:
        """Fail before a slow run, not after it."""
        _ = self.artifact
        if self.accept:
            check_writable(self.path)


@dataclass(frozen=True)
class Gate:
    """The settings, and the flags of a command that gates."""

    settings: Settings = field(default_factory=Settings)
    report: Report = field(default_factory=Report)
    limit: Limits | None = None
    renames: Mapping[str, str] = field(default_factory=dict)
    ignore_environment: bool = False

    def compare(self, base: Artifact, head: Artifact, selected: Selection | None = None) -> Diff:
        return diff(
            base,
            head,
            self.limit,
            renames=self.renames,
            settings=self.settings,
            selected=selected,
            ignore_environment=self.ignore_environment,
            event=self.report.view.event,
        )

    def conclude(
        self, head: Artifact, baseline: Baseline | None, selected: Selection | None = None
    ) -> int:
        """Report `head`, against the baseline if there is one, accept, and give the exit status."""
        if baseline is None:
            brief = not (self.report.view.all or self.report.view.lines)
            view = replace(self.report.view, brief=brief, strict=self.settings.strict)
            replace(self.report, view=view).write(head)
            _say_if_uncounted(view.event, head)
            return self._status_without_baseline(head)
        base = Artifact({}) if baseline.artifact is None else baseline.artifact
        result = self.compare(base, head, selected)
        if baseline.sets_method and base:
            upgrade = upgrade_note(head.values(), f"run with `--method {NEWEST} --accept`")
            result = replace(result, notes=result.notes + upgrade)
        if not baseline.accept or head.partial:
            self.report.write(result)
            return result.exit_status

        accepted = accept(result, baseline.accept)
        after = self.compare(accepted.baseline, head, selected)
        if accepted.names:
            accepted.baseline.save(baseline.path)
        self.report.write(head if baseline.artifact is None else result)
        amount = plural(len(accepted.names), "benchmark")
        click.echo(f"Accepted {amount} into {baseline.path}. Now {after.summary}", err=True)
        return after.exit_status

    def _status_without_baseline(self, head: Artifact) -> int:
        if head.partial or any(stats.error is not None for stats in head.values()):
            return EXIT_ERROR
        if self.settings.strict and (warned := sum(bool(s.warnings) for s in head.values())):
            click.echo(f"FAILED: {warned:,} suspicious. A warning fails under `strict`.", err=True)
            return EXIT_GATE_FAILED
        return EXIT_PASSED


def _say_if_uncounted(event: str | None, head: Artifact) -> None:
    """The run itself went well, so its exit status stays."""
    try:
        if event is not None:
            require_event(event, head.values())
    except InstrbenchError as error:
        click.echo(f"warning: {error}", err=True)


def _wants_colour() -> bool:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return sys.stdout is not None and sys.stdout.isatty() and not plain
