"""Counting one suite in several git revisions, for `compare`, `bisect` and `history`."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from instrbench.errors import SuiteError
from instrbench.gate.matching import pair_up
from instrbench.gate.result import Diff
from instrbench.host.git import WORKING_TREE, Repository, Revision
from instrbench.host.project import project_root
from instrbench.host.words import some
from instrbench.measure import timing
from instrbench.measure.benchmark import Benchmark, Results, RunOptions, by_result, narrowed
from instrbench.measure.run import side_by_side
from instrbench.measure.valgrind import find_valgrind
from instrbench.report import cells
from instrbench.results.artifact import Artifact
from instrbench.results.names import Selection, covered
from instrbench.workflows import clock
from instrbench.workflows.baseline import Gate
from instrbench.workflows.counting import Measuring
from instrbench.workflows.sides.project import Project
from instrbench.workflows.sides.side import Recorder, Side, conclude, pin_notes
from instrbench.workflows.sides.suite import Suite, find_suite


class Counted(NamedTuple):
    """A side whose checkout still exists, so that its benchmarks can run again."""

    side: Side
    benchmarks: Sequence[Benchmark[Any]]  # those that were counted


@dataclass(frozen=True)
class Revisions:
    """A project, and how to count and gate its revisions."""

    repository: Repository
    measuring: Measuring
    gate: Gate
    suites: Sequence[Path] = ()  # of --suite, in the working tree
    explains: bool = True  # whether to divide a count that changed among Python functions

    def changing(self, **settings: Any) -> "Revisions":
        """A copy that counts and gates with these settings changed."""
        changed = replace(self.measuring.settings, **settings)
        measuring = replace(self.measuring, settings=changed)
        return replace(self, measuring=measuring, gate=replace(self.gate, settings=changed))

    def suite_of(self, head: Revision) -> Suite:
        find_valgrind()
        settings, cwd = self.measuring.settings, Path.cwd()
        paths = self.suites or settings.paths
        searches = [paths] if paths else [[cwd], [project_root(cwd)]]
        holder = WORKING_TREE if self.suites else head
        return find_suite(self.repository, holder, searches, settings.framework)

    def count_pair(
        self, base: Revision, head: Revision, suite: Suite, wanted: Selection | None = None
    ) -> tuple[Side, Side]:
        """Count both. Then, while both checkouts exist, run the passes for what changed."""
        untimed = self.changing(time=False)
        with (
            untimed.counted(head, suite, wanted) as new,
            untimed.counted(base, suite, wanted or self.measuring.wants) as old,
        ):
            renames = {**self.gate.settings.renames, **self.gate.renames}
            changed = [
                (pair.base_name or pair.name, pair.name)
                for pair in pair_up(old.side.artifact, new.side.artifact, renames)
                if pair.base and pair.head and not (pair.base.error or pair.head.error)
                if pair.base.counts() != pair.head.counts()
            ]
            if self.explains and not self.measuring.settings.python_functions:
                old = self._with_python_functions(old, {name for name, _ in changed})
                new = self._with_python_functions(new, {name for _, name in changed})
            if self.measuring.settings.time is not False:
                return self._with_times(old, new)
            return old.side, new.side

    def count(self, revision: Revision, suite: Suite, wanted: Selection | None = None) -> Side:
        with self.counted(revision, suite, wanted) as counted:
            return counted.side

    @contextmanager
    def counted(
        self, revision: Revision, suite: Suite, wanted: Selection | None = None
    ) -> Iterator[Counted]:
        """Count the head, or with `wanted` those benchmarks in another revision."""
        recorder = Recorder()
        options = replace(self.measuring.options, record_files=recorder)
        measuring = replace(self.measuring, options=options)
        if measuring.profiles:
            folder = measuring.profiles / (revision.commit or "working-tree")[:12]
            measuring = replace(measuring, profiles=folder)
        title = self.repository.title(revision.commit) if revision.commit else "the working tree"
        options.announce(f"Counting {title}")
        project = Project(self.repository, measuring.search(Path.cwd()))
        with project.built(revision, suite, is_head=wanted is None) as built:
            everything = built.benchmarks
            chosen = narrowed(everything, wanted) if wanted else measuring.choose(everything)
            if (artifact := measuring.count(chosen)).partial:
                raise KeyboardInterrupt
            if not wanted and artifact and not any(map(self._selection(artifact), artifact)):
                raise SuiteError(
                    f"No region matches -k {measuring.keywords!r}. Use one of {some(artifact, 8)}."
                )
            yield Counted(conclude(built, artifact, recorder.used), chosen)

    def diff(self, base: Side, head: Side, selected: Selection | None = None) -> Diff:
        selected = selected or self._selection(head.artifact)
        result = self.gate.diff(
            base.artifact, head.artifact, covered(selected, head.benchmarks, head.artifact)
        )
        notes = [*base.notes, *head.notes, *pin_notes(base, head)]
        for name, stats in base.artifact.items():
            if stats.error is not None and name in head.artifact and not head.artifact[name].error:
                cause = " ".join(" ".join(stats.error.splitlines()[:2]).split())
                notes.append(f"Why {name} failed in the base: {cells.shorten(cause, 200)}")
        return result.with_notes(*notes)

    def _selection(self, head: Artifact) -> Selection:
        """What -k selects, and a program that failed before it gave the selected regions."""
        failed = {name for name, stats in head.items() if stats.error is not None}
        return lambda name: name in failed or self.measuring.selected(name)

    def _with_times(self, old: Counted, new: Counted) -> tuple[Side, Side]:
        base, head = (timing.Counted(each.benchmarks, each.side.artifact) for each in (old, new))
        selected, options = self._selection(new.side.artifact), self.measuring.options
        before, after = clock.add_times(base, head, self.gate, selected, options)
        return old.side.with_results(before), new.side.with_results(after)

    def _with_python_functions(self, counted: Counted, names: Collection[str]) -> Counted:
        artifact = counted.side.artifact

        def divide(benchmark: Benchmark[Any], options: RunOptions) -> Results:
            assert benchmark.target.python_functions is not None
            stats = artifact[benchmark.name]
            return benchmark.target.python_functions(benchmark, options, {benchmark.name: stats})

        undivided = [
            benchmark
            for name, benchmark in by_result(counted.benchmarks).items()
            if name in names and benchmark.target.python_functions and not artifact[name].call_tree
        ]
        divided = side_by_side(undivided, divide, self.measuring.options, "explaining")
        return counted._replace(side=counted.side.with_results(divided))
