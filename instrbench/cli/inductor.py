"""`instrbench inductor`: count torch.compile's kernels."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from instrbench.cli.measuring import RUN_OPTIONS, destination, measuring_from, store
from instrbench.cli.options import (
    FILE,
    baseline_from,
    gate_from,
    option,
    report_from,
    subcommand,
    switch,
)
from instrbench.cli.reporting import conclude
from instrbench.errors import UsageError
from instrbench.inductor.counting import graph_benchmarks
from instrbench.inductor.read import read_graphs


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
def command(
    files: tuple[Path, ...], output: Path | None, library_calls: bool, **flags: Any
) -> None:
    """Count each CPU kernel that torch.compile generated, and each graph's total.

    A FILE is an output_code.py, a log of TORCH_LOGS=output_code, or a file or folder that
    TORCH_TRACE wrote. The C++ in it is built and run, so give only files that you trust.
    --timeout is for each kernel, and is 600 s unless it is given. --memory and --time do not apply.
    """
    measuring = measuring_from(flags)
    baseline, report, gate = baseline_from(flags), report_from(flags), gate_from(flags)
    for flag in ("memory", "time"):
        if flags[flag]:
            raise UsageError(f"Kernels are replayed only under Valgrind: leave out --{flag}.")
    # The settings of those names are for the project's other benchmarks.
    measuring = replace(measuring, settings=replace(measuring.settings, memory=False, time=False))
    path = destination(output, files)
    with graph_benchmarks(read_graphs(files), measuring.settings, library_calls) as benchmarks:
        artifact = measuring.against(baseline, gate).count(benchmarks)
    store(artifact, path)
    conclude(artifact, baseline, gate, report)
