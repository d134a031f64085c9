"""What the commands that count share: their options, and calling the run loop."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from instrbench.cli.options import Command
from instrbench.cli.progress import progress
from instrbench.cli.storing import move_profiles
from instrbench.define import METHODS, checks
from instrbench.errors import SuiteError
from instrbench.frameworks.search import Search
from instrbench.gate.methods import stored_methods
from instrbench.gate.selection import Selection, parse_keywords
from instrbench.host.files import check_writable
from instrbench.host.processes import terminate_as_interrupt
from instrbench.measure.benchmark import Benchmark, RunOptions, narrowed
from instrbench.measure.choices import with_settings
from instrbench.measure.forkserver import pool
from instrbench.measure.run import Interrupted, count_all
from instrbench.model.words import some
from instrbench.passes import PASSES
from instrbench.passes.time import Counted, add_times
from instrbench.settings import (
    FRAMEWORK_NAMES,
    Settings,
    command_words,
    load_settings,
    variable_names,
)
from instrbench.store.artifact import Artifact

# The flags that replace the setting of their name.
_SETTINGS = (
    "jobs",
    "timeout",
    "simulate",
    "python_functions",
    "memory",
    "time",
    "method",
    "framework",
    "framework_args",
    "pass_environ",
)


@dataclass(frozen=True)
class Measuring:
    """How to count."""

    settings: Settings  # with the flags in place of theirs
    options: RunOptions
    keywords: str = ""
    profiles: Path | None = None
    baseline: Artifact | None = None  # whose methods to count by, unless another is given

    @functools.cached_property
    def selected(self) -> Selection:
        return parse_keywords(self.keywords)

    def search(self, cwd: Path) -> Search:
        # The list may depend on the number of CPUs, which method 2 fixes.
        method = self.settings.method or stored_methods(self.baseline)("")
        return Search(cwd, replace(self.settings, method=method), announce=announce)

    def wants(self, benchmark: str) -> bool:
        """Whether -k selects it, or names one of its regions."""
        return self.selected(benchmark) or f"{benchmark}/".casefold() in self.keywords.casefold()

    def choose(self, benchmarks: Sequence[Benchmark[Any]]) -> list[Benchmark[Any]]:
        chosen = narrowed(benchmarks, self.wants)
        if not chosen:
            names = some((name for each in benchmarks for name in each.names), 8)
            raise SuiteError(
                f"No benchmark matches -k {self.keywords!r}. Use part of a name: {names}."
            )
        return chosen

    def ready(self, benchmarks: Sequence[Benchmark[Any]]) -> list[Benchmark[Any]]:
        stored = stored_methods(self.baseline)
        return [with_settings(each, self.settings, stored(each.names[0])) for each in benchmarks]

    def count(self, benchmarks: Sequence[Benchmark[Any]], title: str = "Counting") -> Artifact:
        """Count them under the settings. After Ctrl-C or SIGTERM the artifact is partial."""
        ready = self.ready(benchmarks)
        try:
            with terminate_as_interrupt(), progress(len(ready), title) as finished:
                artifact = count_all(ready, self.options, finished)
        except Interrupted as interrupted:
            artifact = interrupted.artifact
        finally:
            pool.close_idle()
        if self.settings.time and not artifact.partial:
            artifact = self._with_times(ready, artifact)
        return move_profiles(artifact, self.profiles) if self.profiles else artifact

    def _with_times(self, benchmarks: Sequence[Benchmark[Any]], artifact: Artifact) -> Artifact:
        try:
            with terminate_as_interrupt():
                return artifact._with(add_times(Counted(benchmarks, artifact), self.options))
        except KeyboardInterrupt:
            return artifact._with(artifact, partial=True)


def announce(text: str) -> None:
    click.echo(text, err=True)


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
        "--method",
        type=click.IntRange(METHODS[0], METHODS[-1]),
        metavar="N",
        help=f"The way of counting.  [default: the baseline's, else {METHODS[-1]}]",
    ),
    click.option(
        "--memory/--no-memory",
        default=None,
        help="Also count and gate allocations, bytes allocated, peak bytes and retained bytes.",
    ),
    click.option(
        "--time/--no-time",
        default=None,
        help="Also run natively and show the CPU time, which never changes a verdict.",
    ),
    click.option(
        "--pass-environ",
        type=variable_names,
        metavar="NAMES",
        help="Pass on these variables of yours, as in HOME,MYAPP_*, without storing their values.",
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
    click.option(
        "--framework",
        type=click.Choice(FRAMEWORK_NAMES),
        help="Count only this tool's benchmarks.  [default: recognise them]",
    ),
    click.option(
        "--framework-args",
        type=command_words,
        metavar="ARGS",
        help="Pass these on to pytest, cargo or the benchmark's binary.",
    ),
]


def measuring_options(*, suites: bool) -> Command:
    """Adds the options of counting, with those of `suites` or without; passes `measuring`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(repeats: int, full_detail: bool, profiles: Path | None, **given: Any) -> Any:
            flags = {name: given.pop(name, None) for name in _SETTINGS}
            if flags["simulate"] is not None:
                flags["simulate"] = checks.simulations(flags["simulate"])
            settings = replace(load_settings(), **{k: v for k, v in flags.items() if v is not None})
            options = RunOptions(
                jobs=settings.jobs,
                repeats=repeats,
                passes=PASSES,
                keep_profile=profiles is not None,
                full_detail=full_detail,
                announce=announce,
            )
            measuring = Measuring(settings, options, given.pop("keywords", None) or "", profiles)
            _ = measuring.selected
            if measuring.profiles:
                check_writable(measuring.profiles / "callgrind.out")
            return command(measuring=measuring, **given)

        for option in reversed([*(_SUITES if suites else []), *_COUNTING]):
            wrapper = option(wrapper)
        return wrapper

    return decorate
