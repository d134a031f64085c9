"""`instrbench exec`: count an existing program."""

import os
import select
import shutil
import stat
import sys
from pathlib import Path

import click

from instrbench.cli.help import GroupedCommand
from instrbench.cli.measuring import destination, measuring_options, output_option, store
from instrbench.cli.options import baseline_options, gate_options
from instrbench.cli.reporting import Report, conclude
from instrbench.errors import MeasurementError, UsageError
from instrbench.host.scratch import new_folder
from instrbench.measure.choices import from_spec
from instrbench.measure.program.invocation import Regions, with_regions
from instrbench.measure.valgrind import find_valgrind
from instrbench.timer import Timer
from instrbench.workflows.baseline import Baseline, Gate
from instrbench.workflows.counting import Measuring

_PIPE_SECONDS = 0.25


@click.command(
    "exec",
    cls=GroupedCommand,
    short_help="Count an existing program.",
    context_settings={"allow_interspersed_args": False},
)
@click.argument("argv", nargs=-1, required=True, metavar="-- CMD...")
@output_option
@click.option("--name", metavar="N", help="The benchmark's name.  [default: the program's]")
@click.option("--function", metavar="F", help="Count only inside the function F.")
@click.option(
    "--stdin",
    type=click.Path(exists=True, dir_okay=False, allow_dash=True),
    metavar="FILE",
    help="The program's input; - waits for all of instrbench's own.  "
    "[default: what is redirected or piped in, else none]",
)
@click.option(
    "--cwd",
    type=click.Path(exists=True, file_okay=False),
    metavar="DIR",
    help="The program's working directory.",
)
@click.option(
    "-e",
    "--env",
    "variables",
    multiple=True,
    metavar="NAME=VALUE",
    help="Set a variable, which is stored in the artifact. Repeatable.",
)
@click.option(
    "--inherit-environ",
    is_flag=True,
    help="Pass on this shell's variables, without storing them. Counts then depend on them.",
)
@measuring_options(suites=False)
@baseline_options
@gate_options("--report")
def command(
    argv: tuple[str, ...],
    output: Path | None,
    name: str | None,
    function: str | None,
    stdin: str | None,
    cwd: str | None,
    variables: tuple[str, ...],
    inherit_environ: bool,
    measuring: Measuring,
    baseline: Baseline | None,
    gate: Gate,
    report: Report,
) -> None:
    """Count CMD, with all its threads and child processes.

    A program with regions (INSTRBENCH_BEGIN) gives one benchmark for each. Its environment is
    fixed: it sees none of your variables unless you pass them. Its output is discarded.
    """
    for flag, value in (("--name", name), ("--function", function)):
        if value is not None and not value.strip():
            raise UsageError(f"{flag} is empty. Give a name, or leave it out.")
    environ = dict(map(_variable, variables))
    find_valgrind()
    path = destination(output, [*argv, stdin])
    given = _input(stdin)
    timer = Timer.command(
        argv,
        function,
        stdin=given,
        cwd=cwd,
        environ=environ,
        inherit_environ=inherit_environ,
        label=name or os.path.basename(argv[0]) or "program",
    )
    benchmark = from_spec(timer.spec, settings=measuring.settings)
    artifact = measuring.count([with_regions(benchmark, Regions.IN_PLACE_OF_WHOLE)])
    if given is None and artifact and _has_input(0) and os.read(0, 1):
        raise MeasurementError(
            "Input was piped in after the program had started without it. Add `--stdin -` to "
            "wait for it, or `--stdin /dev/null` to ignore it."
        )
    store(artifact, path)
    if name and name not in artifact:
        click.echo("The program has regions, so their names are used in place of --name.", err=True)
    # The regions of a program that failed are not missing, and must not be accepted as such.
    failed = any(stats.error is not None for stats in artifact.values())
    conclude(artifact, baseline, gate, report, artifact.__contains__ if failed else None)


def _variable(text: str) -> list[str]:
    if text.find("=") < 1:
        raise UsageError(f"--env {text!r} is not NAME=VALUE. --inherit-environ passes on yours.")
    return text.split("=", 1)


def _input(given: str | None) -> str | None:
    """A file with the program's input. A pipe is stored first, or its timing would move counts."""
    if given is None and not _has_input(_PIPE_SECONDS):
        return None
    if given is not None and given != "-" and not Path(given).is_fifo():
        return given
    copy = new_folder() / "stdin"
    own = given in (None, "-")
    with (
        open(0 if own else str(given), "rb", closefd=not own) as source,
        open(copy, "wb") as target,
    ):
        shutil.copyfileobj(source, target)
    return str(copy) if copy.stat().st_size else os.devnull


def _has_input(seconds: float) -> bool:
    """Whether a file or a pipe is ready on standard input. An idle pipe may never be closed."""
    if sys.__stdin__ is None:
        return False
    mode = os.fstat(0).st_mode
    is_data = stat.S_ISREG(mode) or stat.S_ISFIFO(mode)
    return is_data and bool(select.select([0], [], [], seconds)[0])
