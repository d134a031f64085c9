"""`instrbench run`: count a suite, print it, store it."""

import sys
from pathlib import Path

import click

from instrbench.callgrind.valgrind import find_valgrind
from instrbench.cli.measuring import Measuring, announce, measuring_options
from instrbench.cli.options import baseline_options, gate_options
from instrbench.cli.reporting import Baseline, Gate
from instrbench.cli.storing import destination, output_option, store
from instrbench.gate.selection import covered, parse_shard, take_shard
from instrbench.measure.suites import find_suites, load_suites


@click.command("run", short_help="Count a suite, print it, store it.")
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path), metavar="[PATH]...")
@output_option
@measuring_options(suites=True)
@click.option("--shard", metavar="I/N", help="Count the I-th of N parts; `merge` joins them.")
@baseline_options
@gate_options("--report")
def command(
    paths: tuple[Path, ...],
    output: Path | None,
    measuring: Measuring,
    shard: str | None,
    baseline: Baseline | None,
    gate: Gate,
) -> None:
    """Count the benchmarks of each PATH: a suite file, or a folder with bench_*.py files in it.

    The default is the settings' `paths`, else the working directory.
    """
    split = parse_shard(shard) if shard is not None else (1, 1)
    find_valgrind()
    files = find_suites(paths or gate.settings.paths or [Path()], announce)
    path = destination(output, files)
    benchmarks = load_suites(files, Path.cwd(), measuring.settings.timeout)
    chosen = measuring.choose(benchmarks)
    part, is_mine = take_shard((each.name for each in chosen), *split)

    artifact = measuring.count([each for each in chosen if is_mine(each.name)])
    artifact = artifact._with(artifact, shard=part if shard else None)
    store(artifact, path)
    names = {each.name for each in benchmarks}
    selected = covered(lambda name: measuring.selected(name) and is_mine(name), names, artifact)
    sys.exit(gate.conclude(artifact, baseline, selected))
