"""What the commands that count share: their options, and storing what they counted."""

import functools
import os
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from instrbench.cli.options import FILE, Command, build_options, gate_options
from instrbench.cli.reporting import say
from instrbench.errors import EXIT_ERROR, UsageError, WriteError
from instrbench.host.files import check_not_an_input, check_writable
from instrbench.host.git import Repository
from instrbench.host.processes import terminate_as_interrupt
from instrbench.host.progress import progress
from instrbench.measure.benchmark import RunOptions
from instrbench.report import cells
from instrbench.results.artifact import Artifact, new_run_path, partial_path
from instrbench.results.names import parse_keywords
from instrbench.settings import (
    FRAMEWORK_NAMES,
    command_words,
    load_settings,
    variable_names,
)
from instrbench.worker import checks
from instrbench.workflows.baseline import Gate
from instrbench.workflows.counting import Measuring
from instrbench.workflows.revisions import Revisions

# The flags that replace the setting of their name.
_SETTINGS = (
    "jobs",
    "timeout",
    "simulate",
    "python_functions",
    "memory",
    "time",
    "framework",
    "framework_args",
    "pass_environ",
)


_COUNTING = [
    click.option(
        "--repeats",
        type=click.IntRange(1),
        default=1,
        metavar="N",
        help="Count N times, store the median and report the spread.",
    ),
    click.option(
        "--timeout",
        type=click.FloatRange(0, min_open=True),
        metavar="S",
        help="Stop a benchmark that has no timeout of its own after S seconds.",
    ),
    click.option(
        "--simulate", metavar="LIST", help="Also simulate: cache, branch or cache,branch."
    ),
    click.option(
        "--memory/--no-memory",
        default=None,
        help="Also count and gate allocations, bytes allocated, peak bytes and retained bytes.",
    ),
    click.option(
        "--time/--no-time",
        default=None,
        help="Also run natively and show the CPU time, which never changes a verdict.",
    ),
    click.option(
        "--pass-environ",
        type=variable_names,
        metavar="NAMES",
        help="Pass on these variables of yours, as in HOME,MYAPP_*, without storing their values.",
    ),
    click.option(
        "--full-detail",
        is_flag=True,
        help="Also store the lines of libraries without source, and calls under 0.5% of the total.",
    ),
    click.option(
        "--keep-profiles",
        "profiles",
        type=click.Path(path_type=Path, file_okay=False),
        metavar="DIR",
        help="Write each benchmark's raw profile to DIR, for KCachegrind.",
    ),
]
_SUITES = [
    click.option(
        "-k",
        "keywords",
        metavar="EXPR",
        help="Count only the benchmarks whose names match, as in 'sort and not n=10'.",
    ),
    click.option(
        "-j",
        "--jobs",
        type=click.IntRange(1),
        metavar="N",
        help="Count N benchmarks at a time.  [default: the available cores]",
    ),
    click.option(
        "--python-functions/--no-python-functions",
        default=None,
        help="Divide Python benchmarks' cost among Python functions, in a second run.",
    ),
    click.option(
        "--framework",
        type=click.Choice(FRAMEWORK_NAMES),
        help="Count only this tool's benchmarks.  [default: recognise them]",
    ),
    click.option(
        "--framework-args",
        type=command_words,
        metavar="ARGS",
        help="Pass these on to pytest, cargo or the benchmark's binary.",
    ),
]


def measuring_options(*, suites: bool) -> Command:
    """Adds the options of counting, with those of `suites` or without; passes `measuring`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(repeats: int, full_detail: bool, profiles: Path | None, **given: Any) -> Any:
            flags = {name: given.pop(name, None) for name in _SETTINGS}
            if flags["simulate"] is not None:
                flags["simulate"] = checks.simulations(flags["simulate"])
            settings = replace(load_settings(), **{k: v for k, v in flags.items() if v is not None})
            options = RunOptions(
                jobs=settings.jobs,
                repeats=repeats,
                keep_profile=profiles is not None,
                full_detail=full_detail,
                announce=lambda text: say(cells.printable(text)),
            )
            keywords = given.pop("keywords", None) or ""
            parse_keywords(keywords)
            if profiles:
                check_writable(profiles / "callgrind.out")
            write = functools.partial(click.echo, nl=False, err=True)
            with terminate_as_interrupt(), progress(write, sys.stderr.isatty()) as activity:
                options = replace(options, activity=activity)
                return command(measuring=Measuring(settings, options, keywords, profiles), **given)

        for option in reversed([*(_SUITES if suites else []), *_COUNTING]):
            wrapper = option(wrapper)
        return wrapper

    return decorate


def revision_options(command: Command) -> Command:
    """Adds --build, --suite and the options of counting and gating; passes `revisions`."""

    @build_options
    @measuring_options(suites=True)
    @gate_options("-o", "--output")
    @functools.wraps(command)
    def wrapper(
        build: str | None, suites: Sequence[Path], measuring: Measuring, gate: Gate, **rest: Any
    ) -> Any:
        # Naming the function is what these commands are for, so only the flag turns that off.
        explains = click.get_current_context().params["python_functions"] is not False
        named = [path.resolve() for path in suites]
        revisions = Revisions(Repository.around(Path.cwd()), measuring, gate, named, explains)
        revisions = revisions.changing(
            build=gate.settings.build if build is None else build,
            strict=gate.settings.strict,
            fail_on_improvement=gate.settings.fail_on_improvement,
        )
        return command(revisions=revisions, **rest)

    decorated: Command = wrapper
    return decorated


output_option = click.option(
    "-o",
    "--output",
    type=FILE,
    metavar="FILE",
    help="Store the artifact here.  [default: a new file in artifacts/runs]",
)


def destination(output: Path | None, inputs: Iterable[Path | str | None]) -> Path:
    """Where the artifact will go, checked before the slow work."""
    if output == Path("-"):
        raise UsageError("An artifact is stored in a file. For stdout, use `--format json`.")
    if output:
        check_not_an_input(output, inputs)
    path = output or Path(os.path.relpath(new_run_path()))
    check_writable(path)
    return path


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
