"""`instrbench run`: count a suite, print it, store it."""

from pathlib import Path

import click

from instrbench.cli.help import GroupedCommand
from instrbench.cli.measuring import destination, measuring_options, output_option, store
from instrbench.cli.options import baseline_options, gate_options
from instrbench.cli.reporting import Report, conclude
from instrbench.frameworks.find import defining_files
from instrbench.measure.valgrind import find_valgrind
from instrbench.workflows.baseline import Baseline, Gate
from instrbench.workflows.counting import Measuring


@click.command("run", cls=GroupedCommand, short_help="Count a suite, print it, store it.")
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path), metavar="[PATH]...")
@output_option
@measuring_options(suites=True)
@click.option("--shard", metavar="I/N", help="Count the I-th of N parts; `merge` joins them.")
@click.option(
    "--rebuild/--no-rebuild", default=None, help="Run the settings' `build` command first."
)
@baseline_options
@gate_options("--report")
def command(
    paths: tuple[Path, ...],
    output: Path | None,
    measuring: Measuring,
    shard: str | None,
    rebuild: bool | None,
    baseline: Baseline | None,
    gate: Gate,
    report: Report,
) -> None:
    """Count the benchmarks of each PATH: a suite, or a folder with bench_*.py files in it.

    A PATH may also hold benchmarks for pytest-benchmark, pytest-codspeed, asv or cargo, or be a
    pytest node id or a Google Benchmark binary.

    The default is the settings' `paths`, else the working directory.
    """

    find_valgrind()
    if gate.settings.rebuild if rebuild is None else rebuild:
        measuring.rebuild()
    paths = paths or gate.settings.paths or (Path(),)
    path = destination(output, (file for each in paths for file in defining_files(each)))
    artifact, selected = measuring.run(paths, shard)
    store(artifact, path)
    conclude(artifact, baseline, gate, report, selected)
