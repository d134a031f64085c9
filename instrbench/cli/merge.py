"""`instrbench merge`: join shards, or the profiles of one run."""

from pathlib import Path

import click

from instrbench.host.files import check_not_an_input
from instrbench.host.words import plural
from instrbench.results.merge import merge_files


@click.command("merge")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=Path)
@click.option("-o", "--output", metavar="FILE", required=True, help="The artifact to write.")
@click.option(
    "--mixed-compilers",
    is_flag=True,
    help="Accept files whose compilers differ, for a suite that uses several on purpose.",
)
def command(files: tuple[Path, ...], output: str, mixed_compilers: bool) -> None:
    """Join the shards of a run into one artifact.

    Refuses mixed environments or commits, duplicates, and a partial or missing shard. Profiles
    are taken as the per-thread and per-dump files of one run, and summed into one benchmark.
    """
    merged = merge_files(files, mixed_compilers=mixed_compilers)
    if merged.is_profile:
        check_not_an_input(output, files)
    merged.save(output)
    if merged.is_profile:
        for stats in merged.values():
            for warning in stats.warnings:
                click.echo(f"warning: {warning}", err=True)
        click.echo(f"Summed the profiles into one benchmark in {output}", err=True)
    else:
        click.echo(f"Merged {plural(len(merged), 'benchmark')} into {output}", err=True)
