"""One side of a comparison: a revision's results, checked, with what a reader must know of them."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from os.path import isabs, isfile
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from instrbench.errors import ToolError
from instrbench.gate.result import NotRun
from instrbench.host.compilers import COMPILED
from instrbench.host.git import Repository
from instrbench.host.messages import some
from instrbench.host.project import real, site_folders
from instrbench.measure.benchmark import Benchmark, Results, RunOptions, by_result
from instrbench.measure.python.count import package_versions
from instrbench.measure.run import side_by_side, with_commit
from instrbench.results.artifact import Artifact
from instrbench.results.costs import Symbol
from instrbench.results.definition import Plan
from instrbench.results.names import owner_of
from instrbench.results.schema import Shard
from instrbench.results.stats import CallgrindStats
from instrbench.results.warnings import BLOCKING, Coded, code_of
from instrbench.settings import Settings
from instrbench.workflows.counting import Measuring
from instrbench.workflows.sides import isolation, packages
from instrbench.workflows.sides.cache import VERSION
from instrbench.workflows.sides.checkout import Checkout
from instrbench.workflows.sides.project import Built, lacking_hint
from instrbench.workflows.sides.suite import Shared, Suite, shared_files


@dataclass(frozen=True)
class Side:
    """A revision's results. Its benchmarks can run again for as long as its checkout exists."""

    artifact: Artifact
    benchmarks: frozenset[str]  # the names of all that it has, counted or not
    settings: Settings | None  # the revision's own, without flags. None if they cannot be read.
    notes: tuple[str, ...]
    counted: Sequence[Benchmark[Any]] = ()
    used: isolation.Used = field(default_factory=dict)  # by those that were counted just now

    # Only a head has the rest.
    shared: Shared = field(default_factory=Shared)  # the files that its bases are given
    outside: Mapping[Path, str] = field(default_factory=dict)  # see `isolation.made_outside`
    untouched: frozenset[str] = frozenset()  # the benchmarks that neither side has to count
    not_run: tuple[NotRun, ...] = ()
    unedited: frozenset[str] = frozenset()  # the results that ran no edited line

    @property
    def good(self) -> set[str]:
        """The names of the results that did not fail."""
        return {name for name, stats in self.artifact.items() if stats.error is None}

    def settings_unlike(self, other: "Side", names: Iterable[str]) -> dict[str, Any]:
        """Those of these settings of the revision that the other one has differently."""
        if not (self.settings and other.settings):
            return {}
        own, others = vars(self.settings), vars(other.settings)
        return {name: own[name] for name in names if own[name] != others[name]}

    def with_results(
        self, results: Mapping[str, CallgrindStats], without: Collection[str] = ()
    ) -> "Side":
        kept = {name: stats for name, stats in self.artifact.items() if name not in without}
        return replace(self, artifact=self.artifact.replace({**kept, **results}))

    def with_note(self, note: str) -> "Side":
        return replace(self, notes=(*self.notes, note))

    def in_shard(self, shard: Shard | None) -> "Side":
        return replace(self, artifact=self.artifact.replace(self.artifact, shard=shard))

    def recount(self, measuring: Measuring, plans: Mapping[str, Plan], attempt: int) -> Results:
        """Count some results again, as gate/recount.py asks."""
        first = next(filter(None, (stats.environment for stats in self.artifact.values())))
        again = measuring.recount(self.counted, plans, attempt)
        results = {}
        for name, stats in again.items():
            before = self.artifact.get(name, stats).warnings
            doubts = [w for w in before if code_of(w) in BLOCKING and w not in stats.warnings]
            stats = replace(stats, warnings=(*stats.warnings, *doubts))
            results[name] = with_commit(stats, first.commit, first.dirty)
        return results

    def with_python_functions(self, names: Collection[str], options: RunOptions) -> "Side":
        """Divide the results of these names among Python functions, in a second run."""
        artifact = self.artifact

        def divide(benchmark: Benchmark[Any], options: RunOptions) -> Results:
            assert benchmark.target.python_functions is not None
            stats = artifact[benchmark.name]
            return benchmark.target.python_functions(benchmark, options, {benchmark.name: stats})

        undivided = [
            benchmark
            for name, benchmark in by_result(self.counted).items()
            if name in names and benchmark.target.python_functions and not artifact[name].call_tree
        ]
        return self.with_results(side_by_side(undivided, divide, options, "explaining"))


class Recorder:
    """Collects the files that each benchmark uses, as the run's `record_files`."""

    def __init__(self) -> None:
        self.used: dict[str, set[Path]] = defaultdict(set)
        self._find = cache(lambda file: real(file) if isabs(file) and isfile(file) else None)

    def __call__(self, benchmark: Benchmark[Any], files: Iterable[str | Path]) -> None:
        self.used[benchmark.name].update(filter(None, map(self._find, files)))


def count(built: Built, chosen: Sequence[Benchmark[Any]], measuring: Measuring) -> Side:
    """Count some of a revision's benchmarks. Raise ToolError if they did not run its own code."""
    record = Recorder()
    measuring = measuring.with_options(record_files=record)
    if measuring.profiles:
        folder = measuring.profiles / (built.copy.revision.commit or "working-tree")[:12]
        measuring = replace(measuring, profiles=folder)
    artifact = measuring.count(chosen)
    side = conclude(built, artifact, record.used)
    measuring.finished.setdefault(built.copy.revision.commit, {}).update(side.artifact)
    if artifact.partial:
        raise KeyboardInterrupt
    return replace(side, counted=chosen, used=record.used)


def with_shared_files(
    head: Side, copy: Checkout, suite: Suite, opened: Collection[Path], options: RunOptions
) -> Side:
    """Decide which of the head's files its bases are counted with, by what its benchmarks ran."""
    costs = [head.artifact[name].costs for name in head.good]
    profiled = {symbol.file for each in costs for symbol in each.functions}
    profiled |= {file for each in costs for lines in each.lines.values() for file, _ in lines}
    in_profiles = {real(file) for file in profiled if isabs(file) and isfile(file)}

    def ran(files: Collection[Path]) -> Iterator[Path]:
        modules = {file for file in files if file.suffix == ".py"}
        yield from (f for f in {*files} - modules if f in in_profiles or f.suffix not in COMPILED)
        imports = {name: modules.intersection(_used_by(name, head.used)) for name in head.good}
        wanted = {name for name in imports if imports[name]}
        divided = head.with_python_functions(wanted, options).artifact
        for name in wanted:
            if (tree := divided[name].call_tree) is None:
                yield from imports[name]
                continue
            entered = tuple({Symbol.from_row(each.function).file for each in tree.contexts} - {""})
            yield from (module for module in imports[name] if str(module).endswith(entered))

    used = {f for f in in_profiles.union(*head.used.values()) if f.is_relative_to(copy.tree)}
    used = set(filter(Path.is_file, used))
    shared = shared_files(copy, suite, used, ran if head.counted else None, opened)
    return replace(head, shared=shared, outside=isolation.made_outside(copy, head.used))


def conclude(built: Built, artifact: Artifact, used: isolation.Used) -> Side:
    """Check that the benchmarks ran the revision's own code, and mark the results as its own."""
    copy = built.copy
    isolation.check(copy, built.installed, used)
    own = {file for file in set[Path]().union(*used.values()) if file.is_relative_to(copy.tree)}
    has_failure = any(stats.error is not None for stats in artifact.values())
    notes = [*built.notes, *(lacking_hint(copy, built.lacking) if has_failure else ())]
    if missed := some(map(str, packages.missed_extensions(copy, built.needed, own))):
        raise ToolError(
            f"You have the extension {missed}, but no revision's copy has built it, so a "
            "fallback would be counted in its place. Give the command that builds it in place, "
            'with --build or the `build` setting: build = "python setup.py build_ext --inplace". '
            "To count the fallback, delete the extension."
        )
    names = frozenset(benchmark.name for benchmark in built.benchmarks)
    repository = Repository(copy.top)
    commit = copy.revision.commit or repository.find("HEAD")
    dirty = copy.revision.commit is None and repository.is_dirty()
    results = {}
    for name, stats in artifact.items():
        files = _used_by(name, used)
        doubts = _doubts(built, stats, files, own.intersection(files))
        error = stats.error and copy.shorten(stats.error)
        stats = replace(stats, warnings=(*stats.warnings, *doubts), error=error)
        results[name] = with_commit(stats, commit, dirty)
    artifact = artifact.replace(results, path=Path(copy.revision.name))  # Reports name it by that.
    return Side(artifact, names, built.settings, tuple(notes))


def _used_by(result: str, used: isolation.Used) -> Collection[Path]:
    return used.get(owner_of(result, used) or result, ())


def _doubts(
    built: Built, stats: CallgrindStats, used: Collection[Path], own: Collection[Path]
) -> Iterator[Coded]:
    """Why a result may not show the revision's own code. Each of these keeps it from passing.

    `own` are those of the `used` files that lie in the revision's copy.
    """
    if stats.error is not None:
        yield from (Coded("other-pin", message) for message in built.failed_installs)
        return
    is_command = stats.definition is not None and stats.definition.language == "command"
    imported = stats.environment.packages if stats.environment else {}
    if is_command and built.unmet:
        folders = site_folders()
        inside = (f.relative_to(site) for f in used for site in folders if site in f.parents)
        imported = package_versions({file.parts[0] for file in inside}, folders)
    for package in sorted(built.unmet.keys() & map(canonicalize_name, imported)):
        yield Coded("other-pin", built.unmet[package].message)

    copied = [str(name) for name in built.copied if built.copy.tree / name in own]
    if copied := [name for name in copied if not VERSION.search(Path(name).name)]:
        yield Coded(
            "shared-code",
            f"Both sides used your {some(copied)}, which git ignores. Give the command that makes "
            "it: --build, or the `build` setting.",
        )
    libraries = [name for name in built.lacking if name.suffix in (".so", ".a")]
    texts = [file.read_bytes() for file in own if libraries and file.suffix == ".py"]
    if wanted := [str(n) for n in libraries if any(os.fsencode(n.stem) in text for text in texts)]:
        yield Coded(
            "shared-code",
            f"Its code names {some(wanted)}, which git ignores, so both sides ran without. Give "
            "the command that builds it: --build, or the `build` setting.",
        )
    if is_command and not own and (others := isolation.not_the_systems(used)):
        yield Coded(
            "shared-code",
            f"It ran no code from the checkout, so both sides ran the same {some(others, 2)}. Name "
            "the project's program by a relative path.",
        )
