"""Counting benchmarks as the commands do: chosen by `-k`, then timed, with their profiles kept."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from instrbench.errors import SuiteError, UsageError, WriteError
from instrbench.frameworks.find import defining_files, find_benchmarks
from instrbench.frameworks.search import Search
from instrbench.host.files import is_elf, write_atomically
from instrbench.host.messages import some
from instrbench.host.processes import run_build
from instrbench.measure import timing
from instrbench.measure.benchmark import (
    Benchmark,
    Results,
    RunOptions,
    confirming,
    narrowed,
    say_nothing,
)
from instrbench.measure.builds import stale_warnings
from instrbench.measure.forkserver import pool
from instrbench.measure.run import count_all
from instrbench.results.artifact import Artifact, warning_codes
from instrbench.results.definition import Plan
from instrbench.results.names import (
    Selection,
    covered,
    owner_of,
    parse_keywords,
    parse_shard,
    take_shard,
)
from instrbench.settings import Settings
from instrbench.workflows.baseline import Baseline, Gate


@dataclass(frozen=True)
class Measuring:
    """How a command counts and gates."""

    gate: Gate
    options: RunOptions
    keywords: str = ""  # of -k
    profiles: Path | None = None  # the folder for raw profiles
    baseline: Baseline | None = None  # Counts follow its plans, and are confirmed before they fail.
    # What each revision has given so far, by its commit, for a command to keep after Ctrl-C.
    finished: dict[str | None, Results] = field(default_factory=dict)

    @property
    def settings(self) -> Settings:
        return self.gate.settings

    def changing(self, **settings: Any) -> "Measuring":
        """A copy with these settings changed."""
        return replace(self, gate=replace(self.gate, settings=replace(self.settings, **settings)))

    def with_options(self, **options: Any) -> "Measuring":
        return replace(self, options=replace(self.options, **options))

    @cached_property
    def selected(self) -> Selection:
        return parse_keywords(self.keywords)

    def search(self, cwd: Path) -> Search:
        return Search(cwd, self.settings, announce=self.options.announce)

    def wants(self, benchmark: str) -> bool:
        """Whether -k selects this benchmark, or names one of its regions."""
        return self.selected(benchmark) or f"{benchmark}/".casefold() in self.keywords.casefold()

    def choose(self, benchmarks: Sequence[Benchmark[Any]]) -> list[Benchmark[Any]]:
        chosen = narrowed(benchmarks, self.wants)
        if not chosen:
            names = some((each.name for each in benchmarks), 8)
            raise SuiteError(
                f"No benchmark matches -k {self.keywords!r}. Use part of a name: {names}."
            )
        return chosen

    def count(self, benchmarks: Sequence[Benchmark[Any]]) -> Artifact:
        """Count, and time if the settings say so. After Ctrl-C the artifact is partial."""
        artifact = Artifact({})
        try:
            artifact = count_all(benchmarks, self.options)
            pool.close_idle()
            if self.baseline:
                recount = partial(self.recount, benchmarks)
                artifact = self.baseline.settle(self.gate, artifact, recount)
            if self.settings.time:
                counted = timing.Counted(benchmarks, artifact)
                artifact = artifact.replace(timing.add_times(counted, self.options))
        except KeyboardInterrupt as error:
            artifact = getattr(error, "artifact", artifact.replace(artifact, partial=True))
        finally:
            pool.close_idle()
        return self._move_profiles(artifact, self.profiles) if self.profiles else artifact

    def recount(
        self, benchmarks: Sequence[Benchmark[Any]], plans: Mapping[str, Plan], attempt: int
    ) -> Artifact:
        """Count some results again, as gate/recount.py asks."""
        names = {benchmark.name for benchmark in benchmarks}
        chosen = narrowed(benchmarks, {owner_of(name, names) for name in plans}.__contains__)
        options = replace(self.options, plans=plans, keep_profile=False, announce=say_nothing)
        if attempt:
            # `count` has stopped worker 0, and the passes that follow can share the new one.
            chosen = [confirming(each, worker=attempt - 1) for each in chosen]
            options = replace(options, repeats=1)
        try:
            return count_all(chosen, options)
        except KeyboardInterrupt:  # The first counts are the ones to keep.
            raise KeyboardInterrupt from None

    def run(self, paths: Sequence[Path], shard: str | None) -> tuple[Artifact, Selection]:
        """Count what `paths` hold. Also return which names the artifact is meant to have."""
        split = parse_shard(shard) if shard is not None else (1, 1)
        built = self.rebuilt(file for path in paths for file in defining_files(path))
        benchmarks = find_benchmarks(paths, built.search(Path.cwd()))
        chosen = self.choose(benchmarks)
        part, is_mine = take_shard((each.name for each in chosen), *split)
        artifact = self.count(narrowed(chosen, is_mine))
        if built.must_build(artifact):
            return self.changing(rebuild=True).run(paths, shard)
        names = {each.name for each in benchmarks}
        selected = covered(lambda name: self.selected(name) and is_mine(name), names, artifact)
        return artifact.replace(artifact, shard=part if shard else None), selected

    def rebuilt(self, programs: Iterable[Path]) -> "Measuring":
        """Run the `build` setting in the user's tree, if asked to or if a program is out of date.

        If it ran, the copy that is returned has the setting `rebuild`.
        """
        is_stale = self._builds_on_demand and stale_warnings(filter(is_elf, programs))
        if not (self.settings.rebuild or is_stale):
            return self
        build, file = self.settings.build, self.settings.file
        if not (build and file):
            raise UsageError(
                'There is no command to rebuild with. Put `build = "make"`, or the like, in '
                f"{file or 'instrbench.toml'}."
            )
        self.options.announce(f"Building: {build}")
        run_build(build, file.parent, os.environ)
        return self.changing(rebuild=True)

    def must_build(self, counted: Artifact) -> bool:
        """Whether to build, and count again. Only a count shows which old libraries are loaded."""
        is_stale = "stale-build" in warning_codes(counted)
        return is_stale and self._builds_on_demand and not counted.partial

    @property
    def _builds_on_demand(self) -> bool:
        return self.settings.rebuild is None and bool(self.settings.build)

    def _move_profiles(self, artifact: Artifact, folder: Path) -> Artifact:
        """Move the profiles to `folder`. One that cannot be written stays in its result."""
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
                self.options.announce(f"{error} The profile is kept in the artifact.")
            else:
                results[name] = replace(stats, stmt_callgrind_out=None)
        return artifact.replace(results)
