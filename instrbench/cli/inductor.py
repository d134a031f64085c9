"""`instrbench inductor`: count torch.compile's kernels."""

import sys
from pathlib import Path

import click

from instrbench.cli.options import FILE, baseline_options, gate_options
from instrbench.cli.reporting import Baseline, Gate
from instrbench.cli.storing import destination, output_option, store
from instrbench.host.processes import terminate_as_interrupt
from instrbench.inductor.counting import DEFAULT_TIMEOUT, count_files


@click.command("inductor", short_help="Count torch.compile's kernels.")
@click.argument("files", nargs=-1, required=True, type=FILE, metavar="FILE...")
@output_option
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1),
    metavar="N",
    help="Build N kernels at a time.  [default: the available cores]",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="S",
    help=f"Stop a kernel after S seconds.  [default: {DEFAULT_TIMEOUT:g}]",
)
@baseline_options
@gate_options("--report")
def command(
    files: tuple[Path, ...],
    output: Path | None,
    jobs: int | None,
    timeout: float | None,
    baseline: Baseline | None,
    gate: Gate,
) -> None:
    """Count each CPU kernel that torch.compile generated, and each graph's total.

    A FILE is an output_code.py, a log of TORCH_LOGS=output_code, or a file or folder that
    TORCH_TRACE wrote. The C++ in it is built and run, so give only files that you trust.
    """
    path = destination(output, files)
    with terminate_as_interrupt():
        artifact = count_files(
            *files, jobs=jobs or gate.settings.jobs, timeout=timeout or gate.settings.timeout
        )
    store(artifact, path)
    sys.exit(gate.conclude(artifact, baseline))
