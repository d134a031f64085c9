"""The options that commands share, and what they do: report, gate and accept."""

import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import click

from instrbench.errors import ReadError, UsageError
from instrbench.gate.accept import accept
from instrbench.gate.diff import Diff, diff
from instrbench.model.limit import Limits, parse_limits
from instrbench.report import cells
from instrbench.report.formats import DIFF_FORMATS, SHOW_FORMATS, render
from instrbench.report.view import View
from instrbench.settings import Settings, load_settings
from instrbench.store.artifact import Artifact
from instrbench.store.files import check_writable, write_atomically

Command = Callable[..., Any]
Selection = Callable[[str], bool]

FILE = click.Path(path_type=Path, readable=False)


@dataclass(frozen=True)
class Report:
    """How and where to report."""

    format: str = "text"
    view: View = field(default_factory=View)
    output: Path | None = None  # else stdout

    def write(self, subject: Artifact | Diff) -> None:
        if self.format not in (DIFF_FORMATS if isinstance(subject, Diff) else SHOW_FORMATS):
            raise UsageError(f"This has no {self.format} format. Choose another --format.")
        on_terminal = self.format == "text" and self.output is None and _wants_colour()
        text = render(subject, self.format, replace(self.view, colour=on_terminal))
        if self.output is not None:
            write_atomically(self.output, text)
            if isinstance(subject, Diff):
                click.echo(subject.summary, err=True)
            return
        # Text is for the terminal, whatever that can show; the other formats are always UTF-8.
        encoding = (self.format == "text" and sys.stdout.encoding) or "utf-8"
        click.echo(text.encode(encoding, "backslashreplace"), nl=False)


@dataclass(frozen=True)
class Baseline:
    """The file that a run is held against, and which changes to accept into it."""

    path: Path
    accept: tuple[str, ...] = ()  # name patterns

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
        if self.accept and artifact.is_profile:
            raise UsageError(
                f"{self.path} is a profile, which --accept would overwrite. Name an artifact."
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
            if self.limit is not None:
                click.echo("warning: Nothing is gated: --limit needs --baseline FILE.", err=True)
            brief = not (self.report.view.all or self.report.view.lines)
            replace(self.report, view=replace(self.report.view, brief=brief)).write(head)
            return int(head.partial or any(stats.error is not None for stats in head.values()))
        base = Artifact({}) if baseline.artifact is None else baseline.artifact
        result = self.compare(base, head, selected)
        if not baseline.accept or head.partial:
            self.report.write(result)
            return result.exit_status

        accepted = accept(result, baseline.accept)
        after = self.compare(accepted.baseline, head, selected)
        if accepted.names:
            accepted.baseline.save(baseline.path)
        self.report.write(head if baseline.artifact is None else result)
        amount = cells.plural(len(accepted.names), "benchmark")
        click.echo(f"Accepted {amount} into {baseline.path}. Now {after.summary}", err=True)
        return after.exit_status


def report_options(formats: Sequence[str], *output_flags: str) -> Callable[[Command], Command]:
    """Adds --format, --all, --lines, --event and `output_flags`; passes `report: Report`."""

    def decorate(command: Command) -> Command:
        @click.option(
            "--format",
            type=click.Choice(formats),
            default="text",
            show_default=True,
            help="The report's format.",
        )
        @click.option(
            *output_flags,
            "report_path",
            type=FILE,
            metavar="FILE",
            help="Write the report to FILE, not to stdout.",
        )
        @click.option("--all", "everything", is_flag=True, help="Hide no benchmark or function.")
        @click.option("--lines", is_flag=True, help="Show the source lines of compiled code.")
        @click.option("--event", metavar="EVENT", help="Show this event, such as D1mr.")
        @functools.wraps(command)
        def wrapper(
            format: str,
            report_path: Path | None,
            everything: bool,
            lines: bool,
            event: str | None,
            **rest: Any,
        ) -> Any:
            output = None if report_path == Path("-") else report_path
            if output is not None:
                _check_distinct(output, rest)
                check_writable(output)
            return command(report=Report(format, View(everything, lines, event), output), **rest)

        return wrapper

    return decorate


def gate_options(*output_flags: str) -> Callable[[Command], Command]:
    """Adds --limit, --rename, --ignore-environment and the report's options; passes `gate: Gate`.

    `output_flags` name the report's file: `"-o", "--output"`, or `"--report"` where -o is taken.
    """

    def decorate(command: Command) -> Command:
        @report_options(DIFF_FORMATS, *output_flags)
        @click.option(
            "--limit",
            multiple=True,
            metavar="LIMIT",
            help="The growth allowed by default: 2%, 500 (instructions) or D1mr=10%. "
            "Repeat it for several events.  [default: the settings', else 1%]",
        )
        @click.option(
            "--rename", multiple=True, metavar="OLD=NEW", help="Declare that OLD is now NEW."
        )
        @click.option(
            "--ignore-environment",
            is_flag=True,
            help="Gate even if the compiler, Python, libc, Valgrind or CPU differ.",
        )
        @functools.wraps(command)
        def wrapper(
            report: Report,
            limit: Sequence[str],
            rename: Sequence[str],
            ignore_environment: bool,
            **rest: Any,
        ) -> Any:
            limits = functools.reduce(Limits.__or__, map(parse_limits, limit)) if limit else None
            renames = dict(map(_rename, rename))
            gate = Gate(load_settings(), report, limits, renames, ignore_environment)
            return command(gate=gate, **rest)

        return wrapper

    return decorate


def accept_options(command: Command) -> Command:
    """Adds --accept and --accept-only; passes `accept`, a tuple of name patterns."""

    @click.option("--accept", is_flag=True, help="Accept every change into the baseline file.")
    @click.option(
        "--accept-only",
        multiple=True,
        metavar="NAME",
        help="Accept only this benchmark; * and ? are wildcards. Repeatable.",
    )
    @functools.wraps(command)
    def wrapper(accept: bool, accept_only: tuple[str, ...], **rest: Any) -> Any:
        return command(accept=accept_only or (("*",) if accept else ()), **rest)

    return wrapper


def baseline_options(command: Command) -> Command:
    """Adds --baseline and the accept options; passes `baseline: Baseline | None`, already read."""

    @accept_options
    @click.option("--baseline", type=FILE, metavar="FILE", help="Gate against this artifact.")
    @functools.wraps(command)
    def wrapper(baseline: Path | None, accept: tuple[str, ...], **rest: Any) -> Any:
        if baseline is None:
            if accept:
                raise UsageError("There is no baseline to accept into. Add --baseline FILE.")
            return command(baseline=None, **rest)
        _check_distinct(baseline, rest)
        checked = Baseline(baseline, accept)
        checked.check()
        return command(baseline=checked, **rest)

    return wrapper


def _rename(text: str) -> tuple[str, str]:
    """Split OLD=NEW at the one `=` that is outside brackets."""
    cuts = [
        index
        for index, character in enumerate(text)
        if character == "=" and text.count("[", 0, index) == text.count("]", 0, index)
    ]
    if len(cuts) != 1 or cuts[0] in (0, len(text) - 1):
        raise UsageError(
            f"--rename {text!r} is not OLD=NEW. Declare a name that holds '=' outside brackets "
            "under `renames` in the settings."
        )
    return text[: cuts[0]], text[cuts[0] + 1 :]


def _check_distinct(path: Path, arguments: Mapping[str, Any]) -> None:
    """Refuse one file in two roles, where writing one would destroy the other."""
    for value in arguments.values():
        for item in value if isinstance(value, tuple) else (value,):
            other = item.path if isinstance(item, Baseline) else item
            if isinstance(other, Path) and os.path.realpath(other) == os.path.realpath(path):
                raise UsageError(f"{path} is given twice, and would be overwritten. Use two files.")


def _wants_colour() -> bool:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return sys.stdout.isatty() and not plain
