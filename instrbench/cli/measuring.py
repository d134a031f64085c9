"""What the commands that count share: their options, and storing the result."""

import functools
import os
import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from instrbench.cli.options import FILE, Command
from instrbench.cli.progress import progress
from instrbench.define import checks
from instrbench.errors import SuiteError, UsageError, WriteError
from instrbench.gate.selection import Selection, parse_keywords
from instrbench.host.files import check_not_an_input, check_writable, write_atomically
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.run import count_all
from instrbench.model.stats import CallgrindStats
from instrbench.settings import load_settings
from instrbench.store.artifact import Artifact, Shard
from instrbench.store.runs import new_run_path, partial_path


@dataclass(frozen=True)
class Measuring:
    """How to count: the flags, or else the settings."""

    keywords: str | None = None
    jobs: int | None = None
    repeats: int = 1
    timeout: float | None = None
    simulate: tuple[str, ...] = ()
    python_functions: bool = False
    full_detail: bool = False
    profiles: Path | None = None

    @functools.cached_property
    def selected(self) -> Selection:
        return parse_keywords(self.keywords or "")

    def choose(self, benchmarks: Sequence[Benchmark]) -> list[Benchmark]:
        """The benchmarks that -k selects, with these options applied."""
        chosen = [self.apply(each) for each in benchmarks if self.selected(each.name)]
        if not chosen:
            names = ", ".join(each.name for each in benchmarks[:8])
            raise SuiteError(
                f"No benchmark matches -k {self.keywords!r}. Use part of a name: {names}"
                + (", ..." if len(benchmarks) > 8 else ".")
            )
        return chosen

    def apply(self, benchmark: Benchmark) -> Benchmark:
        made = benchmark.definition
        simulate = checks.simulations([*made.simulate, *self.simulate])
        return replace(
            benchmark,
            definition=replace(made, simulate=simulate),
            timeout=benchmark.timeout or self.timeout,
            python_functions=benchmark.python_functions or self.python_functions,
            full_detail=self.full_detail,
            retain=self.profiles is not None,
        )

    def count(
        self, benchmarks: Sequence[Benchmark], shard: Shard | None = None, title: str = "Counting"
    ) -> Artifact:
        with progress(len(benchmarks), title) as finished:
            artifact = count_all(
                benchmarks, jobs=self.jobs, repeats=self.repeats, shard=shard, finished=finished
            )
        return self.keep_profiles(artifact)

    def keep_profiles(self, artifact: Artifact) -> Artifact:
        """Move the retained profiles out of the artifact, and into their folder."""
        if self.profiles is None:
            return artifact
        results: dict[str, CallgrindStats] = {}
        taken: set[str] = set()
        for name, stats in artifact.items():
            if stats.stmt_callgrind_out is not None:
                stem = re.sub(r"[^\w=+-]+", "_", name).strip("_")[:60]
                while stem in taken:
                    stem += "_"
                taken.add(stem)
                path = self.profiles / f"callgrind.out.{stem}"
                write_atomically(path, os.fsencode(stats.stmt_callgrind_out))
            results[name] = replace(stats, stmt_callgrind_out=None)
        return artifact._with(results)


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
]

output_option = click.option(
    "-o",
    "--output",
    type=FILE,
    metavar="FILE",
    help="Store the artifact here.  [default: a new file in artifacts/runs]",
)


def measuring_options(*, suites: bool) -> Command:
    """Adds the options of counting, with those of `suites` or without; passes `measuring`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**given: Any) -> Any:
            settings = load_settings()
            chosen = {name: given.pop(name, None) for name in Measuring.__dataclass_fields__}
            for name in ("jobs", "timeout", "simulate", "python_functions"):
                if chosen[name] is None:
                    chosen[name] = getattr(settings, name)
            chosen["simulate"] = checks.simulations(chosen["simulate"])
            measuring = Measuring(**chosen)
            _ = measuring.selected
            if measuring.profiles:
                check_writable(measuring.profiles / "callgrind.out")
            return command(measuring=measuring, **given)

        for option in reversed([*(_SUITES if suites else []), *_COUNTING]):
            wrapper = option(wrapper)
        return wrapper

    return decorate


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
        return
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
