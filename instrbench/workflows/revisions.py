"""Counting one suite in several git revisions, for `compare`, `bisect` and `history`."""

import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from instrbench.errors import SuiteError
from instrbench.gate.recount import Recounting
from instrbench.gate.result import BenchmarkDiff, Diff, Verdict
from instrbench.host.git import WORKING_TREE, Repository, Revision
from instrbench.host.messages import some
from instrbench.host.project import project_root
from instrbench.host.secrets import Secrets
from instrbench.measure import timing
from instrbench.measure.benchmark import Benchmark, SkipLine, narrowed
from instrbench.measure.run import check_tools
from instrbench.measure.valgrind import find_valgrind
from instrbench.report import cells
from instrbench.results.names import Selection, covered, take_shard
from instrbench.results.schema import Shard
from instrbench.settings import Settings
from instrbench.workflows import clock
from instrbench.workflows.counting import Measuring
from instrbench.workflows.sides.base import Base
from instrbench.workflows.sides.cache import Cache, MustBuild
from instrbench.workflows.sides.checkout import BuildError
from instrbench.workflows.sides.pins import pins_of
from instrbench.workflows.sides.project import Built, Project
from instrbench.workflows.sides.reach import Reach, find_reach, with_coverage
from instrbench.workflows.sides.side import Side, count, with_shared_files
from instrbench.workflows.sides.suite import Suite, find_suite


class BrokenBase(BuildError):
    """The head was counted, but the base does not build or load. `sides` has an empty base."""

    def __init__(self, message: str, sides: tuple[Side, Side]) -> None:
        super().__init__(message)
        self.sides = sides


@dataclass(frozen=True)
class Revisions:
    """A project, and how to count and gate its revisions."""

    repository: Repository
    measuring: Measuring
    suites: Sequence[Path] = ()  # of --suite, in the working tree
    flags: Collection[str] = ()  # the settings that the command line has set for all revisions
    explains: bool = True  # whether to divide counts among Python functions, where they are shown
    shows_all: bool = False  # whether the report explains changes that are within their limits too
    cache: Cache | None = None  # keeps the base's work for the next comparison
    shard: tuple[int, int] | None = None  # which of how many parts of the benchmarks to count

    def changing(self, **settings: Any) -> "Revisions":
        """A copy that counts and gates with these settings changed."""
        return replace(self, measuring=self.measuring.changing(**settings))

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
        skips: list[str] = []
        noting = untimed._noting_skips(skips)
        with ExitStack() as stack:
            built = stack.enter_context(noting.project.head(head, suite))
            chosen, wanted, shard = self._choose(built)
            older = untimed._base(base, suite, stack, built.settings or self.measuring.settings)
            reach = find_reach(older, built, chosen, self.measuring, began) if traces else Reach()
            reached = narrowed(chosen, lambda name: name not in reach.untouched)
            new = noting._count_head(built, reached, suite, reach.opened)
            new = replace(new, untouched=reach.untouched, notes=(*new.notes, *skips))
            nothing = Side(new.artifact.replace({}, path=Path(base.name)), frozenset(), None, ())
            if new.artifact and not new.good:
                return nothing, new
            try:
                if not reach.has_mixed_sides(new):
                    old = older.count(new, lambda name: wanted(name) and name not in new.untouched)
                    old, new = self._with_passes(old, reach.reviewed(new, built, older))
                    return old.in_shard(shard), new.in_shard(shard)
            except MustBuild:
                pass
            except BuildError as error:
                raise BrokenBase(str(error), (nothing, new)) from None
        # The builds share a folder, so each side has to be counted right after its own.
        return replace(self, cache=None).count_pair(base, head, suite)

    def count_head(self, head: Revision, suite: Suite) -> Side:
        with self.project.head(head, suite) as built:
            return self._count_head(built, self.measuring.choose(built.benchmarks), suite, ())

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
            return self._base(commit, suite, stack).count(head, wanted)

    def diff(self, base: Side, head: Side, selected: Selection | None = None) -> Diff:
        selected = selected or self._selection(head)
        # Both sides of a shard hold the same part, so what the head lacks is missing.
        old, new = (side.in_shard(None).artifact for side in (base, head))
        selected = covered(selected, head.benchmarks, head.artifact)
        result = with_coverage(self.measuring.gate.diff(old, new, selected, head.untouched), head)
        if head.artifact.shard and not base.benchmarks.isdisjoint(head.benchmarks):
            result = replace(result, base=base.artifact, head=head.artifact)
        notes = [*base.notes, *head.notes]
        for name, stats in base.artifact.items():
            if stats.error is not None and name in head.artifact and not head.artifact[name].error:
                cause = " ".join(" ".join(stats.error.splitlines()[:2]).split())
                notes.append(f"Why {name} failed in the base: {cells.shorten(cause, 200)}")
        return result.with_notes(*notes)

    def diff_by_former_limits(self, base: Side, head: Side) -> Diff | None:
        """The diff as the base's own limits would judge it, if the head has changed any."""
        changed = base.settings_unlike(head, ("limit", "limits"))
        own = {
            name: replace(stats, limit=base.artifact[name].limit)
            for name, stats in head.artifact.items()
            if name in base.artifact and stats.limit != base.artifact[name].limit
        }
        if not (changed or own):
            return None
        return self.changing(**changed).diff(base, head.with_results(own))

    @property
    def project(self) -> Project:
        return Project(self.repository, self.measuring.search(Path.cwd()), self.flags, self.cache)

    def _base(
        self, revision: Revision, suite: Suite, stack: ExitStack, heads: Settings | None = None
    ) -> Base:
        return Base(self.project, revision, suite, self.measuring, stack, heads)

    def _noting_skips(self, notes: list[str]) -> "Revisions":
        """A copy that adds to `notes` what is skipped, since a pass says nothing of that."""

        def announce(text: str) -> None:
            self.measuring.options.announce(text)
            if isinstance(text, SkipLine):
                notes.append(Secrets(self.measuring.settings.pass_environ).out_of(text))

        return replace(self, measuring=self.measuring.with_options(announce=announce))

    def _choose(self, head: Built) -> tuple[list[Benchmark[Any]], Selection, Shard | None]:
        """The head's benchmarks to count, the names to count in the base, and which part it is."""
        chosen, wants = self.measuring.choose(head.benchmarks), self.measuring.wants
        check_tools(chosen)
        if self.shard is None:
            return chosen, wants, None
        shard, is_mine = take_shard((each.name for each in chosen), *self.shard)
        return narrowed(chosen, is_mine), lambda name: wants(name) and is_mine(name), shard

    def _count_head(
        self, built: Built, chosen: list[Benchmark[Any]], suite: Suite, opened: Collection[Path]
    ) -> Side:
        commit, options = built.copy.revision.commit, self.measuring.options
        if chosen:
            title = self.repository.title(commit) if commit else "the working tree"
            options.announce(f"Counting {title}")
        head = count(built, chosen, self.measuring)
        if (artifact := head.artifact) and not any(map(self._selection(head), artifact)):
            raise SuiteError(
                f"No region matches -k {self.measuring.keywords!r}. Use one of {some(artifact, 8)}."
            )
        return with_shared_files(head, built.copy, suite, opened, options)

    def _with_passes(self, old: Side, new: Side) -> tuple[Side, Side]:
        """Count again what the verdicts need, divide what the report explains, and time both."""
        measuring, options = self.measuring, self.measuring.options
        heads, bases = (partial(each.recount, measuring) for each in (new, old))
        recounting = Recounting(measuring.gate.diff, heads, bases)
        before, after = recounting.settle(old.artifact, new.artifact)
        old, new = old.with_results(before), new.with_results(after)
        if self.explains and not measuring.settings.python_functions:
            rows = self._to_explain(old, new)
            old = old.with_python_functions({row.base_name or row.name for row in rows}, options)
            new = new.with_python_functions({row.name for row in rows}, options)
        if measuring.settings.time is False:
            return old, new
        base, head = (timing.Counted(each.counted, each.artifact) for each in (old, new))
        timed = clock.add_times(base, head, measuring.gate, self._selection(new), options)
        return old.with_results(timed[0]), new.with_results(timed[1])

    def _to_explain(self, base: Side, head: Side) -> list[BenchmarkDiff]:
        """The changed counts that a report explains, as docs/reading-a-diff.md says."""
        result, former = self.diff(base, head), self.diff_by_former_limits(base, head)
        rows = (*result.benchmarks, *(former.benchmarks if former else ()))
        is_asked = self.shows_all or len(result) == 1
        return [
            row
            for row in rows
            if is_asked or row.verdict is not Verdict.UNCHANGED
            if row.delta is not None and row.base_stats and row.head_stats
            if row.base_stats.counts() != row.head_stats.counts()
        ]

    def _selection(self, head: Side) -> Selection:
        """What -k selects, and a program that failed before it gave the selected regions."""
        failed = head.artifact.keys() - head.good
        return lambda name: name in failed or self.measuring.selected(name)
