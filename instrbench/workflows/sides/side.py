"""One side of a comparison: a revision's results, checked, with what a reader must know of them."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from os.path import isabs, isfile
from pathlib import Path
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name

from instrbench.errors import ToolError
from instrbench.gate.result import NotRun
from instrbench.host.git import Repository
from instrbench.host.words import some
from instrbench.measure.benchmark import Benchmark, Results, RunOptions, by_result
from instrbench.measure.python.count import package_versions
from instrbench.measure.python.search_path import real, site_folders
from instrbench.measure.run import side_by_side, with_commit
from instrbench.results.artifact import Artifact
from instrbench.results.definition import Plan
from instrbench.results.names import owner_of
from instrbench.results.schema import Shard
from instrbench.results.stats import CallgrindStats
from instrbench.results.symbols import Symbol
from instrbench.results.warnings import BLOCKING, Coded, code_of
from instrbench.settings import Settings
from instrbench.workflows.counting import Measuring
from instrbench.workflows.sides import generated, isolation
from instrbench.workflows.sides.checkout import Checkout
from instrbench.workflows.sides.project import Built, lacking_hint
from instrbench.workflows.sides.suite import COMPILED, Shared, Suite, shared_files

_VERSION = re.compile(r"(?<![a-z])version", re.I)  # _version.py, but not conversions.py


@dataclass(frozen=True)
class Side:
    artifact: Artifact
    benchmarks: frozenset[str]  # the names of all that it has, counted or not
    settings: Settings | None  # the revision's own, without flags. None if they cannot be read.
    notes: tuple[str, ...]
    shared: Shared = field(default_factory=Shared)  # of a head: the files that its bases are given
    # Of a head, from reach.py:
    untouched: frozenset[str] = frozenset()  # the benchmarks that neither side has to count
    not_run: tuple[NotRun, ...] = ()
    unedited: frozenset[str] = frozenset()  # the results that ran no edited line
    outside: Mapping[Path, str] = field(default_factory=dict)  # of a head: see `made_outside`

    def with_results(self, results: Mapping[str, CallgrindStats]) -> "Side":
        return replace(self, artifact=self.artifact.replace({**self.artifact, **results}))

    def in_shard(self, shard: Shard | None) -> "Side":
        return replace(self, artifact=self.artifact.replace(self.artifact, shard=shard))


class Counted(NamedTuple):
    """A side whose checkout still exists, so that its benchmarks can run again."""

    side: Side
    benchmarks: Sequence[Benchmark[Any]]  # those that were counted
    used: isolation.Used

    def recount(self, measuring: Measuring, plans: Mapping[str, Plan], attempt: int) -> Results:
        """Count some results again, as gate/recount.py asks."""
        first = next(filter(None, (stats.environment for stats in self.side.artifact.values())))
        again = measuring.recount(self.benchmarks, plans, attempt)
        results = {}
        for name, stats in again.items():
            before = self.side.artifact.get(name, stats).warnings
            doubts = [w for w in before if code_of(w) in BLOCKING and w not in stats.warnings]
            stats = replace(stats, warnings=(*stats.warnings, *doubts))
            results[name] = with_commit(stats, first.commit, first.dirty)
        return results

    def with_python_functions(self, names: Collection[str], options: RunOptions) -> "Counted":
        """Divide the results of these names among Python functions, in a second run."""
        artifact = self.side.artifact

        def divide(benchmark: Benchmark[Any], options: RunOptions) -> Results:
            assert benchmark.target.python_functions is not None
            stats = artifact[benchmark.name]
            return benchmark.target.python_functions(benchmark, options, {benchmark.name: stats})

        undivided = [
            benchmark
            for name, benchmark in by_result(self.benchmarks).items()
            if name in names and benchmark.target.python_functions and not artifact[name].call_tree
        ]
        divided = side_by_side(undivided, divide, options, "explaining")
        return self._replace(side=self.side.with_results(divided))


class Recorder:
    """Collects the files that each benchmark uses, as the run's `record_files`."""

    def __init__(self) -> None:
        self.used: dict[str, set[Path]] = defaultdict(set)
        self._find = cache(lambda file: real(file) if isabs(file) and isfile(file) else None)

    def __call__(self, benchmark: Benchmark[Any], files: Iterable[str | Path]) -> None:
        self.used[benchmark.name].update(filter(None, map(self._find, files)))


def count(built: Built, chosen: Sequence[Benchmark[Any]], measuring: Measuring) -> Counted:
    """Count some of a revision's benchmarks. Raise ToolError if they did not run its own code."""
    record = Recorder()
    measuring = replace(measuring, options=replace(measuring.options, record_files=record))
    if measuring.profiles:
        folder = measuring.profiles / (built.copy.revision.commit or "working-tree")[:12]
        measuring = replace(measuring, profiles=folder)
    artifact = measuring.count(chosen)
    side = conclude(built, artifact, record.used)
    measuring.finished.setdefault(built.copy.revision.commit, {}).update(side.artifact)
    if artifact.partial:
        raise KeyboardInterrupt
    return Counted(side, chosen, record.used)


def with_shared_files(head: Counted, copy: Checkout, suite: Suite, options: RunOptions) -> Counted:
    """Decide which of the head's files its bases are counted with, by what its benchmarks ran."""
    results = {name: stats for name, stats in head.side.artifact.items() if stats.error is None}
    profiled = {s.file for stats in results.values() for s in stats.costs.functions}
    profiled |= {
        file for s in results.values() for lines in s.costs.lines.values() for file, _ in lines
    }
    in_profiles = {real(file) for file in profiled if isabs(file) and isfile(file)}

    def ran(files: Collection[Path]) -> Iterator[Path]:
        modules = {file for file in files if file.suffix == ".py"}
        yield from (f for f in {*files} - modules if f in in_profiles or f.suffix not in COMPILED)
        imports = {
            name: modules.intersection(head.used.get(owner_of(name, head.used) or name, ()))
            for name in results
        }
        wanted = {name for name in imports if imports[name]}
        divided = head.with_python_functions(wanted, options).side.artifact
        for name in wanted:
            if (tree := divided[name].call_tree) is None:
                yield from imports[name]
                continue
            entered = tuple({Symbol.from_row(each.function).file for each in tree.contexts} - {""})
            yield from (module for module in imports[name] if str(module).endswith(entered))

    used = {f for f in in_profiles.union(*head.used.values()) if f.is_relative_to(copy.tree)}
    shared = shared_files(copy, suite, set(filter(Path.is_file, used)), ran)
    outside = isolation.made_outside(copy, head.used)
    return head._replace(side=replace(head.side, shared=shared, outside=outside))


def conclude(built: Built, artifact: Artifact, used: isolation.Used) -> Side:
    copy = built.copy
    isolation.check(copy, built.installed, used)
    files = {file for each in used.values() for file in each}
    has_failure = any(stats.error is not None for stats in artifact.values())
    notes = [*built.notes, *(lacking_hint(copy, built.lacking) if has_failure else ())]
    if missed := some(map(str, generated.missed_extensions(copy, built.needed, files))):
        raise ToolError(
            f"You have the extension {missed}, but no revision's copy has built it, so a "
            "fallback would be counted in its place. Give the command that builds it in place, "
            'with --build or the `build` setting: build = "python setup.py build_ext --inplace". '
            "To count the fallback, delete the extension."
        )
    names = frozenset(benchmark.name for benchmark in built.benchmarks)
    results = {}
    for name, stats in artifact.items():
        doubts = _doubts(built, stats, used.get(owner_of(name, used) or name, ()))
        results[name] = replace(stats, warnings=(*stats.warnings, *doubts))
    return Side(_stamped(artifact.replace(results), built), names, built.settings, tuple(notes))


def _doubts(built: Built, stats: CallgrindStats, used: Collection[Path]) -> Iterator[Coded]:
    """Why a result may not show the revision's own code. Each of these keeps it from passing."""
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

    own = {file for file in used if file.is_relative_to(built.copy.tree)}
    copied = [str(name) for name in built.copied if built.copy.tree / name in own]
    if copied := [name for name in copied if not _VERSION.search(Path(name).name)]:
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


def _stamped(artifact: Artifact, built: Built) -> Artifact:
    """Add the revision's name and commit, and take the scratch folder out of errors."""
    copy, repository = built.copy, Repository(built.copy.top)
    commit = copy.revision.commit or repository.find("HEAD")
    dirty = copy.revision.commit is None and repository.is_dirty()
    results = {
        name: replace(with_commit(s, commit, dirty), error=s.error and copy.shorten(s.error))
        for name, s in artifact.items()
    }
    return artifact.replace(results, path=Path(copy.revision.name))  # Reports name a side by that.
