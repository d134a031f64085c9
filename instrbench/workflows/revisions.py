"""Counting one suite in several git revisions, for `compare`, `bisect` and `history`."""

import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from instrbench.errors import SuiteError
from instrbench.gate.matching import pair_up
from instrbench.gate.recount import Recounting
from instrbench.gate.result import Diff
from instrbench.host.git import WORKING_TREE, Repository, Revision
from instrbench.host.project import project_root
from instrbench.host.words import some
from instrbench.measure import timing
from instrbench.measure.benchmark import Benchmark, narrowed
from instrbench.measure.run import check_tools
from instrbench.measure.valgrind import find_valgrind
from instrbench.report import cells
from instrbench.results.artifact import Artifact
from instrbench.results.names import Selection, covered, take_shard
from instrbench.results.schema import Shard
from instrbench.settings import Settings
from instrbench.workflows import clock
from instrbench.workflows.baseline import Gate
from instrbench.workflows.counting import Measuring
from instrbench.workflows.sides.base import Base
from instrbench.workflows.sides.cache import Cache, MustBuild
from instrbench.workflows.sides.pins import pins_of
from instrbench.workflows.sides.project import Built, Project
from instrbench.workflows.sides.reach import Reach, find_reach, with_coverage
from instrbench.workflows.sides.side import Counted, Side, count, with_shared_files
from instrbench.workflows.sides.suite import Suite, find_suite


@dataclass(frozen=True)
class Revisions:
    """A project, and how to count and gate its revisions."""

    repository: Repository
    measuring: Measuring
    gate: Gate
    suites: Sequence[Path] = ()  # of --suite, in the working tree
    explains: bool = True  # whether to divide a count that changed among Python functions
    flags: Collection[str] = ()  # the settings that the command line has set for all revisions

    cache: Cache | None = None  # keeps the base's work for the next comparison
    shard: tuple[int, int] | None = None  # which of how many parts of the benchmarks to count

    def changing(self, **settings: Any) -> "Revisions":
        """A copy that counts and gates with these settings changed."""
        changed = replace(self.measuring.settings, **settings)
        measuring = replace(self.measuring, settings=changed)
        return replace(self, measuring=measuring, gate=replace(self.gate, settings=changed))

    def suite_of(self, head: Revision, base: Revision, *, between: bool = False) -> Suite:
        """The head's suite, to be counted in `base`, or in the commits `between` the two too."""
        find_valgrind()
        settings, cwd = self.measuring.settings, Path.cwd()
        paths = self.suites or settings.paths
        searches = [paths] if paths else [[cwd], [project_root(cwd)]]
        changed = self.repository.changed(base, head, between=between)
        holder = WORKING_TREE if self.suites else head
        suite = find_suite(self.repository, head, searches, settings.framework, changed, holder)
        return replace(suite, pins=pins_of(self.repository, changed, base, head))

    def count_pair(
        self, base: Revision, head: Revision, suite: Suite, *, traces: bool = False
    ) -> tuple[Side, Side]:
        """Count both. Then, while both checkouts exist, run the passes for what changed.

        With `traces`, first find what the change reaches, and count only that.
        """
        untimed, began = self.changing(time=False), time.time()
        with ExitStack() as stack:
            built = stack.enter_context(self.project.head(head, suite))
            chosen, wanted, shard = self._choose(built)
            older = untimed._base(base, suite, stack, built.settings or self.measuring.settings)
            reach = find_reach(older, built, chosen, self.measuring, began) if traces else Reach()
            new = untimed._count_head(built, narrowed(chosen, reach.reaches), suite)
            new = new._replace(side=reach.reviewed(new.side, new.used))
            if (results := new.side.artifact) and all(s.error for s in results.values()):
                return Side(
                    results.replace({}, path=Path(base.name)), frozenset(), None, ()
                ), new.side
            with suppress(MustBuild):
                if reach.has_mixed_sides(new):
                    raise MustBuild
                old = older.count(new.side, lambda name: wanted(name) and reach.reaches(name))
                before, after = self._with_passes(old, new)
                return before.in_shard(shard), after.in_shard(shard)
        # The builds share a folder, so each side has to be counted right after its own.
        return replace(self, cache=None).count_pair(base, head, suite)

    def count_head(self, head: Revision, suite: Suite) -> Side:
        with self.project.head(head, suite) as built:
            return self._count_head(built, self.measuring.choose(built.benchmarks), suite).side

    def count_two(
        self, older: Revision, newer: Revision, suite: Suite, head: Side, wanted: Selection
    ) -> tuple[Side, Side]:
        """Count two commits before the head, with the passes of `count_pair`."""
        untimed = self.changing(time=False)
        with ExitStack() as stack:
            old, new = (untimed._base(r, suite, stack).count(head, wanted) for r in (older, newer))
            return self._with_passes(old, new)

    def count(self, commit: Revision, suite: Suite, head: Side, wanted: Selection) -> Side:
        """Count the head's benchmarks in another commit."""
        with ExitStack() as stack:
            return self._base(commit, suite, stack).count(head, wanted).side

    def diff(self, base: Side, head: Side, selected: Selection | None = None) -> Diff:
        selected = selected or self._selection(head.artifact)
        # Both sides of a shard hold the same part, so what the head lacks is missing.
        old, new = (side.in_shard(None).artifact for side in (base, head))
        selected = covered(selected, head.benchmarks, head.artifact)
        result = with_coverage(self.gate.diff(old, new, selected, head.untouched), head)
        if head.artifact.shard and not base.benchmarks.isdisjoint(head.benchmarks):
            result = replace(result, base=base.artifact, head=head.artifact)
        notes = [*base.notes, *head.notes]
        for name, stats in base.artifact.items():
            if stats.error is not None and name in head.artifact and not head.artifact[name].error:
                cause = " ".join(" ".join(stats.error.splitlines()[:2]).split())
                notes.append(f"Why {name} failed in the base: {cells.shorten(cause, 200)}")
        return result.with_notes(*notes)

    @property
    def project(self) -> Project:
        return Project(self.repository, self.measuring.search(Path.cwd()), self.flags, self.cache)

    def _base(
        self, revision: Revision, suite: Suite, stack: ExitStack, heads: Settings | None = None
    ) -> Base:
        return Base(self.project, revision, suite, self.measuring, self.gate, stack, heads)

    def _choose(self, head: Built) -> tuple[list[Benchmark[Any]], Selection, Shard | None]:
        """The head's benchmarks to count, the names to count in the base, and which part it is."""
        chosen, wants = self.measuring.choose(head.benchmarks), self.measuring.wants
        check_tools(chosen)
        if self.shard is None:
            return chosen, wants, None
        shard, is_mine = take_shard((each.name for each in chosen), *self.shard)
        return narrowed(chosen, is_mine), lambda name: wants(name) and is_mine(name), shard

    def _count_head(self, built: Built, chosen: Sequence[Benchmark[Any]], suite: Suite) -> Counted:
        commit, options = built.copy.revision.commit, self.measuring.options
        options.announce(
            f"Counting {self.repository.title(commit) if commit else 'the working tree'}"
        )
        head = count(built, chosen, self.measuring)
        if (artifact := head.side.artifact) and not any(map(self._selection(artifact), artifact)):
            raise SuiteError(
                f"No region matches -k {self.measuring.keywords!r}. Use one of {some(artifact, 8)}."
            )
        return with_shared_files(head, built.copy, suite, options)

    def _settled(self, old: Counted, new: Counted) -> tuple[Counted, Counted]:
        """Count again what the verdicts need: one plan for both sides, and a confirmation."""
        heads, bases = (partial(each.recount, self.measuring) for each in (new, old))
        recounting = Recounting(self.gate.diff, heads, bases)
        base, head = recounting.settle(old.side.artifact, new.side.artifact)
        return (
            old._replace(side=old.side.with_results(base)),
            new._replace(side=new.side.with_results(head)),
        )

    def _with_passes(self, old: Counted, new: Counted) -> tuple[Side, Side]:
        old, new = self._settled(old, new)
        renames = {**self.gate.settings.renames, **self.gate.renames}
        changed = [
            (pair.base_name or pair.name, pair.name)
            for pair in pair_up(old.side.artifact, new.side.artifact, renames)
            if pair.base and pair.head and not (pair.base.error or pair.head.error)
            if pair.base.counts() != pair.head.counts()
        ]
        if self.explains and not self.measuring.settings.python_functions:
            old = old.with_python_functions({name for name, _ in changed}, self.measuring.options)
            new = new.with_python_functions({name for _, name in changed}, self.measuring.options)
        if self.measuring.settings.time is not False:
            return self._with_times(old, new)
        return old.side, new.side

    def _selection(self, head: Artifact) -> Selection:
        """What -k selects, and a program that failed before it gave the selected regions."""
        failed = {name for name, stats in head.items() if stats.error is not None}
        return lambda name: name in failed or self.measuring.selected(name)

    def _with_times(self, old: Counted, new: Counted) -> tuple[Side, Side]:
        base, head = (timing.Counted(each.benchmarks, each.side.artifact) for each in (old, new))
        selected, options = self._selection(new.side.artifact), self.measuring.options
        before, after = clock.add_times(base, head, self.gate, selected, options)
        return old.side.with_results(before), new.side.with_results(after)
