"""Counting the base, so that each of the head's results has the right one to be held against.

Where the head changed the suite, that takes up to three copies of the base: one with the head's
suite, one with files that may be inputs too, and the revision as it is. The last has the
benchmarks that the head dropped, and its own version of those that need the head's code.
"""

from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from instrbench.gate.matching import renamed_to
from instrbench.gate.result import Verdict
from instrbench.host.git import Revision
from instrbench.host.messages import plural, some
from instrbench.measure.benchmark import Benchmark, narrowed
from instrbench.results.artifact import Artifact
from instrbench.results.names import Selection, owner_of
from instrbench.results.stats import CallgrindStats
from instrbench.results.warnings import Coded
from instrbench.settings import Settings
from instrbench.workflows.counting import Measuring
from instrbench.workflows.sides.checkout import BuildError
from instrbench.workflows.sides.isolation import check_unchanged
from instrbench.workflows.sides.project import Built, Project
from instrbench.workflows.sides.side import Side, count
from instrbench.workflows.sides.suite import Overlay, Suite

_AS_IT_IS = Overlay()
# How far two counts of one benchmark lie apart at most: if it has moved, and if it has a new name.
_MOVED, _RENAMED = 0.01, 0.001


@dataclass(frozen=True)
class Base:
    """A revision to hold the head against. Each copy is built when it is first needed."""

    project: Project
    revision: Revision
    suite: Suite
    measuring: Measuring
    stack: ExitStack  # removes the copies
    heads: Settings | None = None  # the head's own, where the base's may select more benchmarks
    _copies: dict[Overlay, Built] = field(default_factory=dict)

    def built(self, overlay: Overlay = _AS_IT_IS) -> Built:
        overlay = overlay if overlay.names else _AS_IT_IS
        if overlay not in self._copies:
            copy = self.project.base(self.revision, self.suite, overlay, self.heads)
            self._copies[overlay] = self.stack.enter_context(copy)
        return self._copies[overlay]

    def count(self, head: Side, wanted: Selection) -> Side:
        """Count the benchmarks that are `wanted` under their names in the head."""
        if head.counted:
            title = self.project.repository.title(str(self.revision.commit))
            self.measuring.options.announce(f"Counting {title}")
        certain = head.shared.certain
        try:
            base = self._count(certain, head, wanted)
        except BuildError as error:
            if not certain.names:
                raise
            base = self._count(_AS_IT_IS, head, wanted)
            self._check_dropped(replaced=())
            note = f"With the head's suite, {error.cause}. So its own suite was counted."
            return base.with_note(note)
        if head.shared.possible.names:
            base = self._with_hidden_regressions(base, head, wanted)
        if certain.names:
            base = self._with_own_limits(self._with_own_versions(base, head, wanted), head)
            edited, added = set(filter(self._is_edited, certain.names)), {*self.suite.added.names}
            for whose, names in (("head", edited - added), ("working tree", edited & added)):
                if files := some(map(str, sorted(names))):
                    base = base.with_note(f"Both sides ran the {whose}'s version of {files}.")
        self._check_dropped(replaced=certain.names)
        return base

    def _count(self, overlay: Overlay, head: Side, wanted: Selection) -> Side:
        built = self.built(overlay)
        if self.heads:  # The head is to run again.
            check_unchanged(head.outside, self.revision.name)
        if built.entry:
            built.entry.check_outside(head.outside)
        chosen = narrowed(built.benchmarks, lambda name: wanted(self._in_head(name, head)))
        plans = {name: stats.plan for name, stats in head.artifact.items() if stats.plan}
        names = {each.name: self._in_head(each.name, head) for each in chosen}
        plans |= {old: plans[new] for old, new in names.items() if new in plans}
        base = _count_uncached(built, chosen, self.measuring.with_options(plans=plans))
        if built.benchmarks or not built.failed_installs:
            return base
        warnings = tuple(Coded("other-pin", message) for message in built.failed_installs)
        failure = partial(CallgrindStats, error="It cannot be loaded.", warnings=warnings)
        return base.with_results({n: failure(s.task_spec, None) for n, s in head.artifact.items()})

    def _is_edited(self, name: Path) -> bool:
        is_in_base = self.project.repository.find_file(self.revision, name)
        return is_in_base and name not in self.suite.deleted

    def _in_head(self, name: str, head: Side) -> str:
        renames = {**self.measuring.settings.renames, **self.measuring.gate.renames}
        return name if owner_of(name, head.benchmarks) else renamed_to(name, renames)

    def _check_dropped(self, replaced: Collection[Path]) -> None:
        """Raise if a file that cannot be loaded has made the head's benchmarks look new."""
        own = self._copies.get(_AS_IT_IS)
        for name, problem in own.dropped.items() if own else ():
            if name not in self.suite.deleted and name not in replaced:
                raise BuildError(problem)

    def _with_hidden_regressions(self, base: Side, head: Side, wanted: Selection) -> Side:
        """Find the benchmarks that pass only because the head made their inputs smaller."""

        def regressed(side: Side) -> set[str]:
            rows = self.measuring.gate.diff(side.artifact, head.artifact).benchmarks
            return {row.base_name or row.name for row in rows if row.verdict is Verdict.REGRESSED}

        with suppress(BuildError):
            other = self._count(head.shared.possible, head, wanted)
            gained = (other.good - base.good) & head.artifact.keys()
            base = _merged(base, other, (regressed(other) - regressed(base)) | gained)
        files = some(map(str, sorted({*head.shared.possible.names} - {*head.shared.certain.names})))
        return base.with_note(
            f"The head changed {files}, which may be input or code under test. The head has to "
            "pass against the base with either version. Inputs belong in the suite's own folder."
        )

    def _with_own_versions(self, base: Side, head: Side, wanted: Selection) -> Side:
        """Add what the head's suite lacks, or cannot count in the base, from the base's own."""
        good = base.good
        # A test that makes several counts may have lost one of them.
        several = {each.name for each in base.counted if each.target.parts}
        done = {owner_of(name, base.benchmarks) for name in good} - several
        if not self.heads and not any(map(wanted, head.good - good)):
            return base
        try:
            own = self._count(_AS_IT_IS, head, lambda name: wanted(name) and name not in done)
        except BuildError as error:
            note = f"{error.cause}, so benchmarks that the head deletes are not noticed."
            return base.with_note(note)
        taken = own.good - good
        gone = {name for name in taken if self._in_head(name, head) not in head.artifact}
        laid = base
        if others := gone and {n for n in head.benchmarks - own.benchmarks if not wanted(n)}:
            # A benchmark's new name may be another shard's.
            more = self._count(head.shared.certain, head, others.__contains__)
            laid = base.with_results(more.artifact)
        fresh = {name for name in laid.good if not owner_of(name, own.benchmarks)}
        moved = _moved(own.artifact, gone, laid.artifact, fresh)
        if held := sorted(taken - gone):
            failed = {self._in_head(name, head) for name in held} - good
            base = base.with_results({}, without=failed).with_note(
                f"The head's version of {some(held)} does not run in the base, which ran its own."
            )
        return _merged(base, own, taken - moved)

    def _with_own_limits(self, base: Side, head: Side) -> Side:
        """Give the results the limits of the base's own suite, since the head may raise them."""
        results = base.artifact
        limited = [name for name, s in head.artifact.items() if s.limit and name in results]
        if not any(results[name].costs != head.artifact[name].costs for name in limited):
            return base
        try:
            own = {each.name: each.limit for each in self.built().benchmarks}
        except BuildError:
            return base
        owners = {name: owner for name in limited if (owner := owner_of(name, own))}
        changed = {
            name: replace(results[name], limit=own[owner])
            for name, owner in owners.items()
            if owner == name or name.startswith(f"{owner}/")  # A test's counts have their own.
        }
        return base.with_results(changed)


def _count_uncached(built: Built, chosen: Sequence[Benchmark[Any]], measuring: Measuring) -> Side:
    """Count the benchmarks whose results are not in the cache, and add those that are."""
    entry, options = built.entry, measuring.options
    if entry is None or measuring.profiles:
        return count(built, chosen, measuring)
    kept = entry.counts(chosen, options)
    names = {each.name for each in chosen}
    rest = narrowed(chosen, (names - {owner_of(name, names) for name in kept}).__contains__)
    if kept:
        options.announce(f"Took {plural(len(kept), 'result')} of the base from the cache.")
    base = count(built, rest, measuring)
    entry.keep_counts(rest, options, base.artifact, base.used)
    return replace(base.with_results(kept), counted=list(map(entry.keeping_functions, chosen)))


def _moved(own: Artifact, gone: set[str], laid: Artifact, fresh: set[str]) -> set[str]:
    """The `gone` benchmarks that were only renamed: each does the work of a `fresh` one."""
    costs = {name: own[name].costs for name in gone} | {name: laid[name].costs for name in fresh}
    functions = {name: {symbol.function for symbol in costs[name].functions} for name in costs}
    totals, pairs = {name: costs[name].total for name in costs}, []
    for old, new in product(gone, fresh):
        is_renamed = old.rpartition("::")[2] != new.rpartition("::")[2]
        gap, room = abs(totals[old] - totals[new]), _RENAMED if is_renamed else _MOVED
        if gap <= room * totals[old] and functions[old] == functions[new]:
            pairs.append((is_renamed, gap, old, new))
    matched: set[str] = set()
    for _, _, *names in sorted(pairs):
        if matched.isdisjoint(names):
            matched.update(names)
    return matched & gone


def _merged(base: Side, other: Side, names: Collection[str]) -> Side:
    """`base`, with the results of these names from another copy."""
    if not names:
        return base
    owners = {owner_of(name, other.benchmarks) for name in names}
    counted = narrowed(base.counted, lambda name: name not in owners)
    counted += narrowed(other.counted, owners.__contains__)
    failed = (base.artifact.keys() - base.good) & owners
    base = base.with_results({name: other.artifact[name] for name in names}, without=failed)
    return replace(base, benchmarks=base.benchmarks | other.benchmarks, counted=counted)
