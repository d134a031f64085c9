"""What the commands that count share: their options, and storing what they counted."""

import os
import sys
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import click

from instrbench.cli.options import (
    BASELINE_OPTIONS,
    FILE,
    FOLDER,
    Flags,
    baseline_from,
    gate_from,
    given_flags,
    option,
    report_options,
    switch,
)
from instrbench.cli.reporting import say
from instrbench.errors import EXIT_ERROR, UsageError, WriteError
from instrbench.host.files import check_not_an_input, check_writable
from instrbench.host.git import Repository
from instrbench.host.messages import progress
from instrbench.host.processes import terminate_as_interrupt, uninterrupted
from instrbench.host.secrets import Secrets
from instrbench.measure.benchmark import RunOptions
from instrbench.report import cells
from instrbench.results.artifact import Artifact, new_run_path, partial_path
from instrbench.results.names import parse_keywords
from instrbench.settings import FRAMEWORK_NAMES, command_words, variable_names
from instrbench.worker.checks import simulations
from instrbench.workflows.counting import Measuring
from instrbench.workflows.revisions import Revisions

_OUTPUT = option(
    "-o --output",
    "FILE",
    "Store the artifact here.  [default: a new file in artifacts/runs]",
    type=FILE,
)
COUNTING_OPTIONS = [
    option(
        "--repeats",
        "N",
        "Count N times, store the median and report the spread.",
        type=click.IntRange(1),
        default=1,
    ),
    option(
        "--timeout",
        "S",
        "Stop a benchmark that has no timeout of its own after S seconds.",
        type=click.FloatRange(0, min_open=True),
    ),
    option(
        "--warmup",
        "N",
        "Make N uncounted calls first, where a benchmark has no `warmup` of its own.",
        type=click.IntRange(0),
    ),
    option("--simulate", "LIST", "Also simulate: cache, branch or cache,branch.", type=simulations),
    switch(
        "--memory/--no-memory",
        "Also count and gate allocations, bytes allocated, peak bytes and retained bytes.",
    ),
    switch(
        "--time/--no-time",
        "Also run natively, on a clock. `compare` and `bisect` do so by default, and let a "
        "large factor decide.",
    ),
    option(
        "--pass-environ",
        "NAMES",
        "Pass on these variables of yours, as in HOME,MYAPP_*, without storing their values.",
        type=variable_names,
    ),
    switch(
        "--full-detail",
        "Also store the lines of libraries without source, and calls under 0.5% of the total.",
    ),
    option(
        "--keep-profiles",
        "DIR",
        "Write each benchmark's raw profile to DIR, for KCachegrind.",
        type=FOLDER,
    ),
]
# For the commands that store an artifact, and may hold it against a baseline.
RUN_OPTIONS = [_OUTPUT, *COUNTING_OPTIONS, *BASELINE_OPTIONS, *report_options("--report")]
SUITE_OPTIONS = [
    option(
        "-k keywords",
        "EXPR",
        "Count only the benchmarks whose names match, as in 'sort and not n=10'.",
    ),
    option(
        "-j --jobs",
        "N",
        "Count N benchmarks at a time.  [default: the available cores]",
        type=click.IntRange(1),
    ),
    switch(
        "--python-functions/--no-python-functions",
        "Divide Python benchmarks' cost among Python functions, in a second run.",
    ),
    option(
        "--framework",
        None,
        "Count only this tool's benchmarks.  [default: recognise them]",
        type=click.Choice(FRAMEWORK_NAMES),
    ),
    option(
        "--framework-args",
        "ARGS",
        "Pass these on to pytest, cargo or the benchmark's binary.",
        type=command_words,
    ),
]


def measuring_from(flags: Flags) -> Measuring:
    """How to count. Until the command ends, progress is shown and SIGTERM acts as Ctrl-C."""
    gate = gate_from(flags)
    keywords, profiles = flags.get("keywords") or "", flags.get("keep_profiles")
    parse_keywords(keywords)
    if profiles:
        check_writable(profiles / "callgrind.out")
    context, write = click.get_current_context(), partial(click.echo, nl=False, err=True)
    context.with_resource(terminate_as_interrupt())
    secrets = context.meta["secrets"] = Secrets(gate.settings.pass_environ)  # for errors too
    options = RunOptions(
        jobs=gate.settings.jobs,
        repeats=flags.get("repeats", 1),
        keep_profile=profiles is not None,
        full_detail=flags.get("full_detail", False),
        announce=lambda text: say(cells.printable(secrets.out_of(text))),
        activity=context.with_resource(progress(write, sys.stderr.isatty())),
    )
    baseline = baseline_from(flags) if "baseline" in flags else None
    return Measuring(gate, options, keywords, profiles, baseline)


def revisions_from(flags: Flags) -> Revisions:
    """How to build, count and gate git revisions."""
    measuring = measuring_from(flags)
    return Revisions(
        Repository.around(Path.cwd()),
        measuring,
        suites=[path.resolve() for path in flags["suites"]],
        flags=given_flags(flags) | ({"paths"} if flags["suites"] else set()),
        # Naming the function is what these commands are for, so only the flag turns that off.
        explains=flags.get("python_functions") is not False,
        shows_all=any(map(flags.get, ("all", "lines", "event"))),
    )


def destination(output: Path | None, inputs: Iterable[Path | str | None]) -> Path:
    """Choose the artifact's path, and check it before the slow work."""
    if output == Path("-"):
        raise UsageError("An artifact is stored in a file. For stdout, use `--format json`.")
    if output:
        check_not_an_input(output, inputs)
    path = output or Path(os.path.relpath(new_run_path()))
    check_writable(path)
    return path


@uninterrupted()
def store(artifact: Artifact, path: Path) -> None:
    """Save the artifact and say where. An interrupted run does not replace a whole one."""
    if artifact.partial and not artifact:
        click.echo("Interrupted before any benchmark finished.", err=True)
        raise SystemExit(EXIT_ERROR)
    path = partial_path(path) if artifact.partial else path
    try:
        artifact.save(path)
    except WriteError as error:
        raise WriteError(f"{error}{_rescue(artifact)}") from None
    what = "Interrupted. Stored what finished, marked as partial," if artifact.partial else "Stored"
    click.echo(f"{what} in {path}", err=True)


def _rescue(artifact: Artifact) -> str:
    """Try to save the artifact in the temporary folder, and say where."""
    try:
        path = Path(tempfile.mkdtemp(prefix="instrbench-rescued-")) / "run.json"
        artifact.save(path)
    except (OSError, WriteError):
        return ""
    return f" The results are in {path}."
