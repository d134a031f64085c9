"""`instrbench run`: count a suite, print it, store it."""

import os
import sys
from pathlib import Path

import click

from instrbench.callgrind.valgrind import find_valgrind
from instrbench.cli.help import GroupedCommand
from instrbench.cli.measuring import Measuring, measuring_options
from instrbench.cli.options import baseline_options, gate_options
from instrbench.cli.reporting import Baseline, Gate
from instrbench.cli.storing import destination, output_option, store
from instrbench.errors import UsageError
from instrbench.frameworks import defining_files, find_benchmarks
from instrbench.gate.selection import covered, parse_shard, take_shard
from instrbench.host.build_command import run_build
from instrbench.host.processes import terminate_as_interrupt
from instrbench.measure.benchmark import narrowed
from instrbench.settings import Settings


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
) -> None:
    """Count the benchmarks of each PATH: a suite, or a folder with bench_*.py files in it.

    A PATH may also hold benchmarks for pytest-benchmark, pytest-codspeed, asv or cargo, or be a
    pytest node id or a Google Benchmark binary.

    The default is the settings' `paths`, else the working directory.
    """
    split = parse_shard(shard) if shard is not None else (1, 1)
    find_valgrind()
    if gate.settings.rebuild if rebuild is None else rebuild:
        _rebuild(gate.settings)
    paths = paths or gate.settings.paths or (Path(),)
    path = destination(output, (file for each in paths for file in defining_files(each)))
    benchmarks = find_benchmarks(paths, measuring.search(Path.cwd()))
    chosen = measuring.choose(benchmarks)
    part, is_mine = take_shard((name for each in chosen for name in each.names), *split)

    artifact = measuring.count(narrowed(chosen, is_mine))
    artifact = artifact._with(artifact, shard=part if shard else None)
    store(artifact, path)
    names = {name for each in benchmarks for name in each.names}
    selected = covered(lambda name: measuring.selected(name) and is_mine(name), names, artifact)
    sys.exit(gate.conclude(artifact, baseline, selected))


def _rebuild(settings: Settings) -> None:
    if not (settings.build and settings.file):
        raise UsageError(
            'There is no command to rebuild with. Put `build = "make"`, or the like, in '
            f"{settings.file or 'instrbench.toml'}."
        )
    click.echo(f"Building: {settings.build}", err=True)
    with terminate_as_interrupt():
        run_build(settings.build, settings.file.parent, os.environ)
