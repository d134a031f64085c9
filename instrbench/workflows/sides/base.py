"""Counting the base, so that each of the head's results has the right one to be held against.

Where the head changed the suite, that takes up to three copies of the base: one with the head's
suite, one with files that may be inputs too, and the revision as it is. The last has the
benchmarks that the head dropped, and its own version of those that need the head's code.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from instrbench.gate.matching import match_unique, renamed_to
from instrbench.gate.result import Verdict
from instrbench.host.git import Revision
from instrbench.host.words import plural, some
from instrbench.measure.benchmark import Benchmark, narrowed
from instrbench.results.artifact import Artifact
from instrbench.results.names import Selection, owner_of
from instrbench.results.stats import CallgrindStats
from instrbench.results.warnings import Coded
from instrbench.settings import Settings
from instrbench.workflows.baseline import Gate
from instrbench.workflows.counting import Measuring
from instrbench.workflows.sides.checkout import BuildError
from instrbench.workflows.sides.isolation import check_unchanged
from instrbench.workflows.sides.project import Built, Project
from instrbench.workflows.sides.side import Counted, Side, count
from instrbench.workflows.sides.suite import Overlay, Suite

_AS_IT_IS = Overlay()
_SAME_WORK = 0.01  # how far two counts of one benchmark lie apart at most, when only its name moved


@dataclass(frozen=True)
class Base:
    """A revision to hold the head against. Each copy is built when it is first needed."""

    project: Project
    revision: Revision
    suite: Suite
    measuring: Measuring
    gate: Gate
    stack: ExitStack  # removes the copies
    heads: Settings | None = None  # the head's own, where the base's may select more benchmarks
    _copies: dict[Overlay, Built] = field(default_factory=dict)

    def built(self, overlay: Overlay = _AS_IT_IS) -> Built:
        overlay = overlay if overlay.names else _AS_IT_IS
        if overlay not in self._copies:
            copy = self.project.base(self.revision, self.suite, overlay, self.heads)
            self._copies[overlay] = self.stack.enter_context(copy)
        return self._copies[overlay]

    def count(self, head: Side, wanted: Selection) -> Counted:
        """Count the benchmarks that are `wanted` under their names in the head."""
        title = self.project.repository.title(str(self.revision.commit))
        self.measuring.options.announce(f"Counting {title}")
        certain, possible = head.shared.certain, head.shared.possible
        try:
            base = self._count(certain, head, wanted)
        except BuildError as error:
            if not certain.names:
                raise
            cause = str(error).partition(". ")[0]
            note = f"With the head's suite, {cause}. So its own suite was counted."
            return _noting(self._checked(self._count(_AS_IT_IS, head, wanted), ()), note)
        if possible.names:
            base = self._with_hidden_regressions(base, head, wanted)
        if certain.names:
            base = self._with_own_limits(self._with_own_versions(base, head, wanted), head)
            edited, added = set(filter(self._is_edited, certain.names)), {*self.suite.added.names}
            for whose, names in (("head", edited - added), ("working tree", edited & added)):
                files = some(map(str, sorted(names)))
                base = _noting(base, files and f"Both sides ran the {whose}'s version of {files}.")
        return self._checked(base, certain.names)

    def _count(self, overlay: Overlay, head: Side, wanted: Selection) -> Counted:
        built = self.built(overlay)
        if self.heads:  # The head is to run again.
            check_unchanged(head.outside, self.revision.name)
        if built.entry:
            built.entry.check_outside(head.outside)
        chosen = narrowed(built.benchmarks, lambda name: wanted(self._in_head(name, head)))
        plans = {name: stats.plan for name, stats in head.artifact.items() if stats.plan}
        names = {each.name: self._in_head(each.name, head) for each in chosen}
        plans |= {old: plans[new] for old, new in names.items() if new in plans}
        options = replace(self.measuring.options, plans=plans)
        counted = _count_once(built, chosen, replace(self.measuring, options=options))
        if built.benchmarks or not built.failed_installs:
            return counted
        warnings = tuple(Coded("other-pin", message) for message in built.failed_installs)
        failures = {
            name: CallgrindStats(
                stats.task_spec, None, error="It cannot be loaded.", warnings=warnings
            )
            for name, stats in head.artifact.items()
        }
        return counted._replace(side=counted.side.with_results(failures))

    def _is_edited(self, name: Path) -> bool:
        is_in_base = self.project.repository.find_file(self.revision, name)
        return is_in_base and name not in self.suite.deleted

    def _in_head(self, name: str, head: Side) -> str:
        renames = {**self.gate.settings.renames, **self.gate.renames}
        return name if owner_of(name, head.benchmarks) else renamed_to(name, renames)

    def _checked(self, base: Counted, replaced: Collection[Path]) -> Counted:
        """Raise if a file that cannot be loaded has made the head's benchmarks look new."""
        own = self._copies.get(_AS_IT_IS)
        for name, problem in own.dropped.items() if own else ():
            if name not in self.suite.deleted and name not in replaced:
                raise BuildError(problem)
        return base

    def _with_hidden_regressions(self, base: Counted, head: Side, wanted: Selection) -> Counted:
        """Find the benchmarks that pass only because the head made their inputs smaller."""

        def regressed(counted: Counted) -> set[str]:
            rows = self.gate.diff(counted.side.artifact, head.artifact).benchmarks
            return {row.base_name or row.name for row in rows if row.verdict is Verdict.REGRESSED}

        try:
            other = self._count(head.shared.possible, head, wanted)
        except BuildError:
            other = base
        files = some(map(str, sorted({*head.shared.possible.names} - {*head.shared.certain.names})))
        note = (
            f"The head changed {files}, which may be input or code under test. The head has to "
            "pass against the base with either version. Inputs belong in the suite's own folder."
        )
        lacking = {name for name in head.artifact if name not in _good(base.side.artifact)}
        taken = (regressed(other) - regressed(base)) | (lacking & _good(other.side.artifact))
        return _noting(_merged(base, other, taken), note)

    def _with_own_versions(self, base: Counted, head: Side, wanted: Selection) -> Counted:
        """Add what the head's suite lacks, or cannot count in the base, from the base's own."""
        good = _good(base.side.artifact)
        # A test that makes several counts may have lost one of them.
        several = {each.name for each in base.benchmarks if each.target.parts}
        done = {owner_of(name, base.side.benchmarks) for name in good} - several
        if not self.heads and all(name in good for name in _good(head.artifact) if wanted(name)):
            return base
        try:
            own = self._count(_AS_IT_IS, head, lambda name: wanted(name) and name not in done)
        except BuildError as error:
            cause = str(error).partition(". ")[0]
            return _noting(base, f"{cause}, so benchmarks that the head deletes are not noticed.")
        taken = _good(own.side.artifact) - good
        gone = {name for name in taken if self._in_head(name, head) not in head.artifact}
        laid = base.side.artifact
        if others := gone and {n for n in head.benchmarks - own.side.benchmarks if not wanted(n)}:
            # A benchmark's new name may be another shard's.
            more = self._count(head.shared.certain, head, others.__contains__).side.artifact
            laid = laid.replace({**laid, **more})
        fresh = {name for name in _good(laid) if not owner_of(name, own.side.benchmarks)}
        moved = _moved(own.side.artifact, gone, laid, fresh)
        held = sorted(taken - gone)
        failed = {self._in_head(name, head) for name in held} - good
        results = {n: stats for n, stats in base.side.artifact.items() if n not in failed}
        base = base._replace(side=replace(base.side, artifact=base.side.artifact.replace(results)))
        note = f"The head's version of {some(held)} does not run in the base, which ran its own."
        return _noting(_merged(base, own, taken - moved.keys()), note if held else "")

    def _with_own_limits(self, base: Counted, head: Side) -> Counted:
        """Give the results the limits of the base's own suite, since the head may raise them."""
        results = base.side.artifact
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
        return base._replace(side=base.side.with_results(changed))


def _count_once(built: Built, chosen: Sequence[Benchmark[Any]], measuring: Measuring) -> Counted:
    """Count the benchmarks whose results are not in the cache."""
    entry, options = built.entry, measuring.options
    if entry is None or measuring.profiles:
        return count(built, chosen, measuring)
    kept, used = entry.counts(chosen, options)
    names = {each.name for each in chosen}
    rest = narrowed(chosen, (names - {owner_of(name, names) for name in kept}).__contains__)
    if kept:
        options.announce(f"Took {plural(len(kept), 'result')} of the base from the cache.")
    counted = count(built, rest, measuring)
    entry.keep_counts(rest, options, counted.side.artifact, counted.used)
    return Counted(counted.side.with_results(kept), chosen, {**used, **counted.used})


def _good(artifact: Artifact) -> set[str]:
    return {name for name, stats in artifact.items() if stats.error is None}


def _moved(own: Artifact, gone: set[str], laid: Artifact, fresh: set[str]) -> Mapping[str, str]:
    """The benchmarks that only changed their names: on the base's code, they do the same work."""
    results = {**{name: own[name] for name in gone}, **{name: laid[name] for name in fresh}}
    keys = (lambda name: name.rpartition("::")[2], lambda name: results[name].costs.total)

    def is_same(old: str, new: str) -> bool:
        before, after = results[old].costs, results[new].costs
        functions = [{symbol.function for symbol in each.functions} for each in (before, after)]
        is_near = abs(before.total - after.total) <= _SAME_WORK * before.total
        return is_near and functions[0] == functions[1]

    return {old: new for old, new in match_unique(gone, fresh, keys).items() if is_same(old, new)}


def _merged(base: Counted, other: Counted, names: Collection[str]) -> Counted:
    """`base`, with the results of these names from another copy."""
    if not names:
        return base
    owners = {owner_of(name, other.side.benchmarks) for name in names}
    benchmarks = [
        *narrowed(base.benchmarks, lambda name: name not in owners),
        *narrowed(other.benchmarks, owners.__contains__),
    ]
    kept = {n: s for n, s in base.side.artifact.items() if s.error is None or n not in owners}
    results = kept | {name: other.side.artifact[name] for name in names}
    side = replace(
        base.side,
        artifact=base.side.artifact.replace(results),
        benchmarks=base.side.benchmarks | other.side.benchmarks,
    )
    return Counted(side, benchmarks, {**other.used, **base.used})


def _noting(counted: Counted, note: str) -> Counted:
    notes = (*counted.side.notes, note) if note else counted.side.notes
    return counted._replace(side=replace(counted.side, notes=notes))
