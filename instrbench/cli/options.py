"""The options that commands share, and the objects that are made from them.

A command lists its options, gets their values as `flags`, and passes those to the `*_from`
functions. These check everything that can be checked before the slow work.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from instrbench.cli.reporting import Report, say
from instrbench.errors import UsageError
from instrbench.host.files import check_not_an_input, check_writable
from instrbench.report import FORMATS
from instrbench.report.listing import View
from instrbench.results.limit import Limits, parse_limits
from instrbench.settings import load_settings
from instrbench.workflows.baseline import Baseline, Gate

Flags = Mapping[str, Any]

FILE = click.Path(path_type=Path, readable=False)
FOLDER = click.Path(path_type=Path, file_okay=False)

# The sections of `--help`. An option that is in none of them is listed with the common ones.
_COMMON = ("--suite", "--build", "--baseline", "--accept", "--limit", "-k", "-o", "--format")
_GROUPS = {
    "Measure more": ("--memory", "--time", "--python-functions", "--simulate", "--repeats"),
    "Counting": (
        *("-j", "--shard", "--timeout", "--framework", "--framework-args", "--rebuild"),
        *("--pass-environ", "--warmup", "--no-cache"),
    ),
    "The gate": (
        *("--strict", "--fail-on-improvement", "--accept-only", "--rename"),
        "--ignore-environment",
    ),
    "The report": ("--report", "--all", "--lines", "--event", "--full-detail", "--keep-profiles"),
}


class _GroupedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = {
            option.opts[0]: record
            for option in self.get_params(ctx)
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx))
        }
        listed = {flag for flags in (_COMMON, *_GROUPS.values()) for flag in flags}
        common = [*_COMMON, *(flag for flag in records if flag not in listed)]
        for title, flags in {"Options": common, **_GROUPS}.items():
            if rows := [records[flag] for flag in flags if flag in records]:
                with formatter.section(title):
                    formatter.write_dl(rows, col_max=24)


def subcommand(
    name: str, *options: click.Option, **settings: Any
) -> Callable[[Callable[..., object]], click.Command]:
    """Like `click.command`, with these options, which `--help` shows in sections."""
    return click.command(name, _GroupedCommand, params=list(options), **settings)


def option(names: str, metavar: str | None, help: str, **settings: Any) -> click.Option:
    """An option that takes a value. `names` are its flags, and its parameter if that differs."""
    return click.Option(names.split(), metavar=metavar, help=help, **settings)


def switch(names: str, help: str) -> click.Option:
    """An option without a value. A pair such as `--time/--no-time` is None unless it is given."""
    return option(names, None, help, is_flag=True, default=None if "/" in names else False)


def report_options(output_flags: str = "-o --output") -> list[click.Option]:
    """The options of `report_from`. Where -o names the artifact, the report's is --report."""
    formats = f"The report's format: {', '.join(FORMATS)}.  [default: text]"
    return [
        option("--format", "FORMAT", formats, type=click.Choice(list(FORMATS)), default="text"),
        report_file(output_flags),
        switch("--all", "Hide no benchmark or function."),
        switch("--lines", "Show the cost of each source line."),
        option("--event", "EVENT", "Show this event, such as D1mr."),
    ]


def report_file(flags: str) -> click.Option:
    return option(f"{flags} report", "FILE", "Write the report to FILE, not to stdout.", type=FILE)


def report_from(flags: Flags) -> Report:
    output = None if flags["report"] == Path("-") else flags["report"]
    if output is not None:
        _check_distinct("report")
        check_writable(output)
    view = View(flags["all"], flags.get("lines", False), flags["event"])
    return Report(flags["format"], view, output)


GATE_OPTIONS = [
    option(
        "--limit",
        "LIMIT",
        "The growth allowed by default: 2%, 500 (instructions) or D1mr=10%. "
        "Repeat it for several events.  [default: the settings', else 1%]",
        multiple=True,
    ),
    option("--rename", "OLD=NEW", "Declare that OLD is now NEW.", multiple=True),
    switch(
        "--ignore-environment", "Gate even if the compiler, Python, libc, Valgrind or CPU differ."
    ),
    switch(
        "--fail-on-improvement", "Fail on an improvement over the limit too, until it is accepted."
    ),
    switch("--strict", "Fail on any warning about a result."),
]


def gate_from(flags: Flags) -> Gate:
    """The gate, and the settings with each flag that is given in place of the one of its name."""
    settings = load_settings()
    given = {name: flags[name] for name in given_flags(flags) & vars(settings).keys() - {"limit"}}
    limits = list(map(parse_limits, flags.get("limit", ())))
    return Gate(
        replace(settings, **given),
        functools.reduce(Limits.__or__, limits) if limits else None,
        dict(map(_rename, flags.get("rename", ()))),
        flags.get("ignore_environment", False),
        flags.get("event"),
    )


def given_flags(flags: Flags) -> set[str]:
    """The names of the options that the command line has."""
    source = click.get_current_context().get_parameter_source
    return {name for name in flags if source(name) is ParameterSource.COMMANDLINE}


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


ACCEPT_OPTIONS = [
    switch("--accept", "Accept every change into the baseline file."),
    option(
        "--accept-only",
        "NAME",
        "Accept only this benchmark; * and ? are wildcards. Repeatable.",
        multiple=True,
    ),
]
BASELINE_OPTIONS = [
    option("--baseline", "FILE", "Gate against this artifact.", type=FILE),
    *ACCEPT_OPTIONS,
    *GATE_OPTIONS,
]


def accepted_from(flags: Flags) -> tuple[str, ...]:
    """The patterns for the names of the benchmarks to accept."""
    return flags["accept_only"] or (("*",) if flags["accept"] else ())


def baseline_from(flags: Flags) -> Baseline | None:
    """Read the file of --baseline, if there is one."""
    if flags["baseline"] is None:
        if accepted_from(flags):
            raise UsageError("There is no baseline to accept into. Add --baseline FILE.")
        for name in ("limit", "fail_on_improvement", "rename", "ignore_environment"):
            if flags[name]:
                say(f"note: Nothing is gated: --{name.replace('_', '-')} needs --baseline FILE.")
        return None
    _check_distinct("baseline")
    baseline = Baseline(flags["baseline"], accepted_from(flags))
    baseline.check()
    return baseline


BUILD_OPTIONS = [
    option(
        "--build",
        "COMMAND",
        "A shell command that builds each revision in place.  [default: the settings']",
    ),
    option(
        "--suite suites",
        "PATH",
        "Count the benchmarks of this path, as they are in the working tree. Repeatable.",
        multiple=True,
        type=click.Path(path_type=Path),
    ),
]


def _check_distinct(parameter: str) -> None:
    """Refuse to write the file of this parameter if another of the command's names it too."""
    given = dict(click.get_current_context().params)
    path = given.pop(parameter)
    others = (item for v in given.values() for item in (v if isinstance(v, tuple) else (v,)))
    check_not_an_input(path, (other for other in others if isinstance(other, Path)))
