"""Storing what a command has counted, so that a slow run is never lost."""

import os
import re
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import click

from instrbench.cli.options import FILE
from instrbench.errors import EXIT_ERROR, UsageError, WriteError
from instrbench.host.files import check_not_an_input, check_writable, write_atomically
from instrbench.store.artifact import Artifact
from instrbench.store.runs import new_run_path, partial_path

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
    """The counts took time, so try another disk."""
    try:
        path = Path(tempfile.mkdtemp(prefix="instrbench-rescued-")) / "run.json"
        artifact.save(path)
    except (OSError, WriteError):
        return ""
    return f" The results are in {path}."


def move_profiles(artifact: Artifact, folder: Path) -> Artifact:
    """Write the results' profiles to `folder`. One that cannot be written stays in its result."""
    results = dict(artifact)
    taken: set[str] = set()
    for name, stats in artifact.items():
        if stats.stmt_callgrind_out is None:
            continue
        stem = re.sub(r"[^\w=+-]+", "_", name).strip("_")[:60]
        while stem in taken:
            stem += "_"
        taken.add(stem)
        try:
            write_atomically(
                folder / f"callgrind.out.{stem}", os.fsencode(stats.stmt_callgrind_out)
            )
        except WriteError as error:
            click.echo(f"warning: {error} The profile is kept in the artifact.", err=True)
        else:
            results[name] = replace(stats, stmt_callgrind_out=None)
    return artifact._with(results)
