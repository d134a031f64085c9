"""The commands that count: `run`, `exec`, `inductor`, `doctor`, `compare` and `bisect`."""

import os
import select
import shutil
import stat
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from tabulate import tabulate

from instrbench.cli.measuring import (
    COUNTING_OPTIONS,
    RUN_OPTIONS,
    SUITE_OPTIONS,
    destination,
    measuring_from,
    revisions_from,
    store,
)
from instrbench.cli.options import (
    BUILD_OPTIONS,
    FILE,
    FOLDER,
    GATE_OPTIONS,
    option,
    report_from,
    report_options,
    subcommand,
    switch,
)
from instrbench.cli.reporting import conclude
from instrbench.errors import EXIT_ERROR, MeasurementError, UsageError
from instrbench.frameworks.find import defining_files
from instrbench.gate.allowances import Allowance
from instrbench.host.files import check_not_an_input, check_writable, write_atomically
from instrbench.host.scratch import new_folder
from instrbench.measure.choices import from_spec
from instrbench.measure.program.invocation import Regions, with_regions
from instrbench.measure.valgrind import find_valgrind
from instrbench.report import FORMATS, cells, render
from instrbench.results.artifact import Artifact, now
from instrbench.results.names import parse_shard
from instrbench.timer import Timer
from instrbench.workflows.bisect import bisect
from instrbench.workflows.compare import compare
from instrbench.workflows.counting import Measuring
from instrbench.workflows.doctor import diagnose
from instrbench.workflows.sides.cache import Cache

_PIPE_SECONDS = 0.25  # how long `exec` waits for piped input
_REVISION_OPTIONS = [
    *BUILD_OPTIONS,
    *SUITE_OPTIONS,
    *COUNTING_OPTIONS,
    *GATE_OPTIONS,
    *report_options(),
]


@subcommand(
    "run",
    *RUN_OPTIONS,
    *SUITE_OPTIONS,
    option("--shard", "I/N", "Count the I-th of N parts; `merge` joins them."),
    switch(
        "--rebuild/--no-rebuild",
        "Run the settings' `build` command first.  [default: if a binary is out of date]",
    ),
    short_help="Count a suite, print it, store it.",
)
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path), metavar="[PATH]...")
def run_command(paths: tuple[Path, ...], output: Path | None, **flags: Any) -> None:
    """Count the benchmarks of each PATH: a suite, or a folder with bench_*.py files in it.

    A PATH may also hold benchmarks for pytest-benchmark, pytest-codspeed, asv or cargo, or be a
    pytest node id or a Google Benchmark binary.

    The default is the settings' `paths`, else the working directory.
    """
    measuring, report = measuring_from(flags), report_from(flags)
    find_valgrind()
    paths = paths or measuring.settings.paths or (Path(),)
    path = destination(output, (file for each in paths for file in defining_files(each)))
    artifact, selected = measuring.run(paths, flags["shard"])
    store(artifact, path)
    conclude(artifact, measuring.baseline, measuring.gate, report, selected)


@subcommand(
    "exec",
    option("--name", "N", "The benchmark's name.  [default: the program's]"),
    option("--function", "F", "Count only inside the function F."),
    option(
        "--stdin",
        "FILE",
        "The program's input; - waits for all of instrbench's own.  "
        "[default: what is redirected or piped in, else none]",
        type=click.Path(exists=True, dir_okay=False, allow_dash=True),
    ),
    option(
        "--cwd",
        "DIR",
        "The program's working directory.",
        type=click.Path(exists=True, file_okay=False),
    ),
    option(
        "-e --env",
        "NAME=VALUE",
        "Set a variable, which is stored in the artifact. Repeatable.",
        multiple=True,
    ),
    switch(
        "--inherit-environ",
        "Pass on this shell's variables, without storing them. Counts then depend on them.",
    ),
    *RUN_OPTIONS,
    short_help="Count an existing program.",
    context_settings={"allow_interspersed_args": False},
)
@click.argument("argv", nargs=-1, required=True, metavar="-- CMD...")
def exec_command(
    argv: tuple[str, ...], name: str | None, function: str | None, stdin: str | None, **flags: Any
) -> None:
    """Count CMD, with all its threads and child processes.

    A program with regions (INSTRBENCH_BEGIN) gives one benchmark for each. Its environment is
    fixed: it sees none of your variables unless you pass them. Its output is discarded.
    """
    measuring, report = measuring_from(flags), report_from(flags)
    for flag, value in (("--name", name), ("--function", function)):
        if value is not None and not value.strip():
            raise UsageError(f"{flag} is empty. Give a name, or leave it out.")
    environ = dict(map(_variable, flags["env"]))
    find_valgrind()
    path = destination(flags["output"], [*argv, stdin])
    if measuring.settings.rebuild:  # Only `run` builds every time.
        measuring = measuring.changing(rebuild=None)
    measuring = measuring.rebuilt([Path(argv[0]).absolute()])
    given = _input(stdin)
    timer = Timer.command(
        argv,
        function,
        stdin=given,
        cwd=flags["cwd"],
        environ=environ,
        inherit_environ=flags["inherit_environ"],
        label=name or os.path.basename(argv[0]) or "program",
    )

    def count(way: Measuring) -> Artifact:
        benchmark = from_spec(timer.spec, settings=way.settings)
        return way.count([with_regions(benchmark, Regions.IN_PLACE_OF_WHOLE)])

    if measuring.must_build(artifact := count(measuring)):
        artifact = count(measuring.changing(rebuild=True).rebuilt(()))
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
    selected = artifact.__contains__ if failed else None
    conclude(artifact, measuring.baseline, measuring.gate, report, selected)


def _variable(text: str) -> list[str]:
    if text.find("=") < 1:
        raise UsageError(f"--env {text!r} is not NAME=VALUE. --inherit-environ passes on yours.")
    return text.split("=", 1)


def _input(given: str | None) -> str | None:
    """A file that holds the program's input. A pipe is stored, or its timing would move counts."""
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


@subcommand(
    "inductor",
    option(
        "-j --jobs",
        "N",
        "Build N kernels at a time.  [default: the available cores]",
        type=click.IntRange(1),
    ),
    switch(
        "--library-calls",
        "Also count matrix products, convolutions and attention. It imports torch under Valgrind.",
    ),
    *RUN_OPTIONS,
    short_help="Count torch.compile's kernels.",
)
@click.argument("files", nargs=-1, required=True, type=FILE, metavar="FILE...")
def inductor_command(
    files: tuple[Path, ...], output: Path | None, library_calls: bool, **flags: Any
) -> None:
    """Count each CPU kernel that torch.compile generated, and each graph's total.

    A FILE is an output_code.py, a log of TORCH_LOGS=output_code, or a file or folder that
    TORCH_TRACE wrote. The C++ in it is built and run, so give only files that you trust.
    --timeout is for each kernel, and is 600 s unless it is given. --memory and --time do not apply.
    """
    from instrbench.inductor.counting import graph_benchmarks
    from instrbench.inductor.read import read_graphs

    measuring, report = measuring_from(flags), report_from(flags)
    for flag in ("memory", "time"):
        if flags[flag]:
            raise UsageError(f"Kernels are replayed only under Valgrind: leave out --{flag}.")
    # The settings of those names are for the project's other benchmarks.
    measuring = measuring.changing(memory=False, time=False)
    path = destination(output, files)
    with graph_benchmarks(read_graphs(files), measuring.settings, library_calls) as benchmarks:
        artifact = measuring.count(benchmarks)
    store(artifact, path)
    conclude(artifact, measuring.baseline, measuring.gate, report)


@click.command("doctor", short_help="Check this machine, and say how to fix it.")
def doctor_command() -> None:
    """Count a small statement in each language, and say how to fix what does not work."""
    findings = list(diagnose())
    rows = [(finding.state, finding.subject, finding.detail) for finding in findings]
    click.echo(tabulate(rows, tablefmt="plain", disable_numparse=True))
    problems = [finding.subject for finding in findings if finding.state == "PROBLEM"]
    if problems:
        click.echo(f"\nNot ready: fix {', '.join(problems)}. `show` and `diff` work all the same.")
        sys.exit(EXIT_ERROR)
    click.echo("\nReady to count.")


@subcommand(
    "compare",
    option("--save", "DIR", "Store the two sides as base.json and head.json in DIR.", type=FOLDER),
    option(
        "--also",
        "FORMAT=FILE",
        "Write the report to FILE in FORMAT too, as in html=diff.html. Repeatable.",
        multiple=True,
    ),
    option(
        "--allow",
        "'CEILING PATTERN'",
        "Accept this growth once, as an Instrbench-Accept line does: '8% test_parse*'. Repeatable.",
        multiple=True,
    ),
    option(
        "--description",
        "FILE",
        "Also read Instrbench-Accept lines from this text of the pull request; - is stdin.",
        type=click.File(encoding="utf-8-sig", errors="replace"),
    ),
    option("--shard", "I/N", "Compare the I-th of N parts of the benchmarks."),
    switch("--no-cache", "Build and count the base afresh, and keep nothing of it."),
    switch("--count-all", "Count even the benchmarks that the change cannot reach."),
    *_REVISION_OPTIONS,
    short_help="Count two git revisions, and say what changed.",
)
@click.argument("base_ref")
@click.argument("head_ref", required=False)
def compare_command(
    base_ref: str, head_ref: str | None, save: Path | None, also: tuple[str, ...], **flags: Any
) -> None:
    """Count the head's suite in BASE_REF and in HEAD_REF, and gate the change.

    The default head is the working tree, with uncommitted and untracked work. Each side is built in
    a scratch copy, so the working tree and the index stay as they are.
    """
    report, revisions = report_from(flags), revisions_from(flags)
    allowed = [Allowance.parse(text, "--allow") for text in flags["allow"]]
    description = flags["description"].read() if flags["description"] else ""
    shard = None if flags["shard"] is None else parse_shard(flags["shard"])
    revisions = replace(revisions, shard=shard, cache=None if flags["no_cache"] else Cache())
    files = [save / "base.json", save / "head.json"] if save else []
    others = list(map(_format_and_file, also))
    written = [*files, *(file for _, file in others)]
    for index, file in enumerate(written):
        check_not_an_input(file, [report.output, *written[:index]])
        check_writable(file)
    if save:
        revisions = revisions.changing(count_all=True, python_functions=revisions.explains)
    try:
        result = compare(revisions, base_ref, head_ref, allowed, description)
    except KeyboardInterrupt:
        # The head is counted first.
        for results, file in zip(revisions.measuring.finished.values(), files[::-1], strict=False):
            store(Artifact(results, partial=True, created=now()), file)
        raise
    for artifact, file in zip((result.base, result.head), files, strict=False):
        artifact.save(file)
    for format, file in others:
        write_atomically(file, render(result, format, report.view))
    report.write(result)
    raise SystemExit(result.exit_status)


def _format_and_file(text: str) -> tuple[str, Path]:
    format, _, file = text.partition("=")
    if format not in FORMATS or not file:
        raise UsageError(f"--also {text!r} is not FORMAT=FILE. The formats: {', '.join(FORMATS)}.")
    return format, Path(file).expanduser()


@subcommand(
    "bisect",
    switch("--improved", "Find the commit that gained more than the limit."),
    *_REVISION_OPTIONS,
    short_help="Find the commit that crossed the limit.",
)
@click.argument("good")
@click.argument("bad")
def bisect_command(good: str, bad: str, improved: bool, **flags: Any) -> None:
    """Find the first commit after GOOD, up to BAD, that is over the limit, and show its diff.

    BAD's suite is counted in each commit, and commits that do not build are skipped. The exit
    status is that of the diff: 3 when a regression is found. It refuses `--strict`.
    """
    report, revisions = report_from(flags), revisions_from(flags)
    if flags["strict"]:
        raise UsageError("`bisect` finds a change in a count, not a warning: leave out --strict.")
    # With the setting `strict`, a warning would make the first commit look guilty. And finding an
    # improvement is a success, unless --fail-on-improvement is given.
    revisions = revisions.changing(strict=False, fail_on_improvement=flags["fail_on_improvement"])
    result, answer = bisect(revisions, good, bad, improved)
    answer = list(map(cells.printable, answer))
    on_screen = report.format == "text" and report.output is None
    report.write(result if on_screen else result.with_notes(" ".join(map(str.strip, answer))))
    click.echo("\n".join(["", *answer]), err=not on_screen)
    raise SystemExit(result.exit_status)
