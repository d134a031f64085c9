"""The options that commands share."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from instrbench.cli.reporting import Report, say
from instrbench.errors import UsageError
from instrbench.host.files import check_not_an_input, check_writable
from instrbench.report.formats import FORMATS
from instrbench.report.listing import View
from instrbench.results.limit import Limits, parse_limits
from instrbench.settings import load_settings
from instrbench.workflows.baseline import Baseline, Gate

Command = Callable[..., Any]

FILE = click.Path(path_type=Path, readable=False)


def report_options(*output_flags: str) -> Callable[[Command], Command]:
    """Adds --format, --all, --lines, --event and `output_flags`; passes `report: Report`."""

    def decorate(command: Command) -> Command:
        @click.option(
            "--format",
            type=click.Choice(list(FORMATS)),
            default="text",
            metavar="FORMAT",
            help=f"The report's format: {', '.join(FORMATS)}.  [default: text]",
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
    """Adds --limit, --rename, --ignore-environment and the report's options; passes `gate` and
    `report`.

    `output_flags` name the report's file: `"-o", "--output"`, or `"--report"` where -o is taken.
    """

    def decorate(command: Command) -> Command:
        @report_options(*output_flags)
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
        @click.option(
            "--fail-on-improvement",
            is_flag=True,
            help="Fail on an improvement over the limit too, until it is accepted.",
        )
        @click.option("--strict", is_flag=True, help="Fail on any warning about a result.")
        @functools.wraps(command)
        def wrapper(
            report: Report,
            limit: Sequence[str],
            rename: Sequence[str],
            ignore_environment: bool,
            fail_on_improvement: bool,
            strict: bool,
            **rest: Any,
        ) -> Any:
            limits = joined_limits(limit)
            renames = dict(map(_rename, rename))
            settings = load_settings()
            if fail_on_improvement:
                settings = replace(settings, fail_on_improvement=True)
            if strict:
                settings = replace(settings, strict=True)
            gate = Gate(settings, limits, renames, ignore_environment, report.view.event)
            return command(gate=gate, report=report, **rest)

        return wrapper

    return decorate


def build_options(command: Command) -> Command:
    """Adds --build and --suite, for the commands that count git revisions."""
    build = click.option(
        "--build",
        metavar="COMMAND",
        help="A shell command that builds each revision in place.  [default: the settings']",
    )
    suite = click.option(
        "--suite",
        "suites",
        multiple=True,
        type=click.Path(path_type=Path),
        metavar="PATH",
        help="Count the benchmarks of this path, as they are in the working tree. Repeatable.",
    )
    return build(suite(command))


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
            _warn_of_idle_gate()
            return command(baseline=None, **rest)
        _check_distinct(baseline, rest)
        checked = Baseline(baseline, accept)
        checked.check()
        return command(baseline=checked, **rest)

    return wrapper


def _warn_of_idle_gate() -> None:
    given = click.get_current_context().params
    for name in ("limit", "fail_on_improvement", "rename", "ignore_environment"):
        if given[name]:
            flag = f"--{name.replace('_', '-')}"
            say(f"note: Nothing is gated: {flag} needs --baseline FILE.")


def joined_limits(texts: Sequence[str]) -> Limits | None:
    """The limits of a repeated --limit."""
    return functools.reduce(Limits.__or__, map(parse_limits, texts)) if texts else None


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
    """Refuse to write a file that another of the command's arguments names."""
    items = (i for v in arguments.values() for i in (v if isinstance(v, tuple) else (v,)))
    others = (item.path if isinstance(item, Baseline) else item for item in items)
    check_not_an_input(path, (other for other in others if isinstance(other, Path)))
