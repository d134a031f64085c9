"""One side of a comparison: a revision's results, checked, with what a reader must know of them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from os.path import isabs, isfile
from pathlib import Path
from typing import Any

from instrbench.errors import ToolError
from instrbench.host.git import Repository
from instrbench.host.words import some
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.python.search_path import real
from instrbench.measure.run import with_commit
from instrbench.results.artifact import Artifact
from instrbench.results.stats import CallgrindStats
from instrbench.workflows.sides import generated, isolation
from instrbench.workflows.sides.project import Built, lacking_hint


@dataclass(frozen=True)
class Side:
    artifact: Artifact
    benchmarks: frozenset[str]  # the names of all that it has, counted or not
    pins: Mapping[str, bytes] | None  # None where it did not use the installed packages
    notes: tuple[str, ...]

    def with_results(self, results: Mapping[str, CallgrindStats]) -> "Side":
        return replace(self, artifact=self.artifact.replace({**self.artifact, **results}))


class Recorder:
    """Collects the files that each benchmark uses, as the run's `record_files`."""

    def __init__(self) -> None:
        self.used: dict[str, set[Path]] = defaultdict(set)
        self._find = cache(lambda file: real(file) if isabs(file) and isfile(file) else None)

    def __call__(self, benchmark: Benchmark[Any], files: Iterable[str | Path]) -> None:
        self.used[benchmark.name].update(filter(None, map(self._find, files)))


def conclude(built: Built, artifact: Artifact, used: isolation.Used) -> Side:
    """Raise ToolError if these results are not the revision's own."""
    copy = built.copy
    isolation.check(copy, built.installed, used)
    files = {file for each in used.values() for file in each}
    notes = [*built.notes, *_notes(built, artifact, used, files)]
    if missed := some(map(str, generated.missed_extensions(copy, built.needed, files))):
        raise ToolError(
            f"You have the extension {missed}, but no revision's copy has built it, so a "
            "fallback would be counted in its place. Give the command that builds it in place, "
            'with --build or the `build` setting: build = "python setup.py build_ext --inplace". '
            "To count the fallback, delete the extension."
        )
    names = frozenset(name for benchmark in built.benchmarks for name in benchmark.names)
    is_python = any(file.suffix in (".py", ".pyc") for file in files)
    return Side(_stamped(artifact, built), names, built.pins if is_python else None, tuple(notes))


def pin_notes(*sides: Side) -> Iterator[str]:
    pins = [side.pins for side in sides if side.pins is not None]
    names = sorted({name for each in pins for name in each})
    # A lock file that comes or goes changes how versions are written down, and no version.
    if changed := [n for n in names if len({each[n] for each in pins if n in each}) > 1]:
        who = "both sides" if len(sides) == 2 else "all commits"
        yield (
            f"The dependencies in {some(changed)} differ, but {who} used the installed "
            "versions. To count that change, let `build` install each side's own into .venv."
        )


def _notes(
    built: Built, artifact: Artifact, used: isolation.Used, files: set[Path]
) -> Iterator[str]:
    copy = built.copy
    if any(stats.error is not None for stats in artifact.values()):
        yield from lacking_hint(copy, built.lacking)
    elif libraries := [str(name) for name in built.lacking if name.suffix in (".so", ".a")]:
        yield (
            f"The copies lack {some(libraries, 3)}, which git ignores. If the benchmarks should "
            "use it, give the command that builds it with --build."
        )
    copied = [str(name) for name in built.copied if copy.tree / name in files]
    if copied := [name for name in copied if "version" not in Path(name).name.lower()]:
        yield f"Both sides used your {some(copied)}, which git ignores. --build can make their own."
    for benchmark in built.benchmarks:
        own = [file for file in used.get(benchmark.name, ()) if file.is_relative_to(copy.tree)]
        if benchmark.definition.language == "command" and benchmark.name in used and not own:
            yield (
                f"{benchmark.name} ran no code from the checkout. If its program is the project's "
                "own, both sides ran one installed copy: name it by a relative path."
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
