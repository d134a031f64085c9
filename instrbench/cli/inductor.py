"""`instrbench inductor`: count torch.compile's kernels."""

from dataclasses import replace
from pathlib import Path

import click

from instrbench.cli.help import GroupedCommand
from instrbench.cli.measuring import destination, measuring_options, output_option, store
from instrbench.cli.options import FILE, baseline_options, gate_options
from instrbench.cli.reporting import Report, conclude
from instrbench.errors import UsageError
from instrbench.inductor.counting import graph_benchmarks
from instrbench.inductor.read.inputs import read_graphs
from instrbench.workflows.baseline import Baseline, Gate
from instrbench.workflows.counting import Measuring


@click.command("inductor", cls=GroupedCommand, short_help="Count torch.compile's kernels.")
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
    "--library-calls",
    is_flag=True,
    help="Also count matrix products, convolutions and attention. It imports torch under Valgrind.",
)
@measuring_options(suites=False)
@baseline_options
@gate_options("--report")
def command(
    files: tuple[Path, ...],
    output: Path | None,
    library_calls: bool,
    measuring: Measuring,
    baseline: Baseline | None,
    gate: Gate,
    report: Report,
) -> None:
    """Count each CPU kernel that torch.compile generated, and each graph's total.

    A FILE is an output_code.py, a log of TORCH_LOGS=output_code, or a file or folder that
    TORCH_TRACE wrote. The C++ in it is built and run, so give only files that you trust.
    --timeout is for each kernel, and is 600 s unless it is given. --memory and --time do not apply.
    """
    for flag in ("memory", "time"):
        if click.get_current_context().params[flag]:
            raise UsageError(f"Kernels are replayed only under Valgrind: leave out --{flag}.")
    # The settings of those names are for the project's other benchmarks.
    measuring = replace(measuring, settings=replace(measuring.settings, memory=False, time=False))
    path = destination(output, files)
    with graph_benchmarks(read_graphs(files), measuring.settings, library_calls) as benchmarks:
        artifact = measuring.count(benchmarks)
    store(artifact, path)
    conclude(artifact, baseline, gate, report)
