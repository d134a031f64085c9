"""Joins the shards of a run, or any artifacts from one environment, into one artifact."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path

from instrbench.errors import InstrbenchError
from instrbench.results.artifact import Artifact
from instrbench.results.environment import FACTORS
from instrbench.results.loading import is_profile_file
from instrbench.results.stats import CallgrindStats


class MergeError(InstrbenchError):
    """These artifacts do not make up one run."""


def merge_files(paths: Sequence[Path], *, mixed_compilers: bool = False) -> Artifact:
    """`merge` the artifacts in these files, or sum them if all are profiles of one run."""
    if all(map(is_profile_file, paths)):
        return Artifact.load(*paths)
    return merge([Artifact.load(path) for path in paths], mixed_compilers=mixed_compilers)


def merge(artifacts: Sequence[Artifact], *, mixed_compilers: bool = False) -> Artifact:
    """Join the benchmarks of artifacts. Refuse those that cannot be parts of one run."""
    for artifact in artifacts:
        if artifact.partial:
            raise MergeError(
                f"{_name(artifact)} is partial: its run was interrupted. Count it again."
            )
        if artifact.is_profile and len(artifacts) > 1:
            raise MergeError(
                f"{_name(artifact)} is a profile, which cannot be joined with other artifacts as "
                "it is. First make an artifact of it with `instrbench merge PROFILE... -o FILE`."
            )
    _check_shards(artifacts)
    _check_environments(artifacts, mixed_compilers)

    results: dict[str, CallgrindStats] = {}
    for artifact in artifacts:
        for name, stats in artifact.items():
            if name in results:
                first = next(other for other in artifacts if name in other)
                raise MergeError(
                    f"The benchmark {name!r} is a duplicate: it is in both {_name(first)} and "
                    f"{_name(artifact)}. Give each file once, and only the files of one run."
                )
            results[name] = stats
    return Artifact(results, created=max((a.created for a in artifacts if a.created), default=None))


def _check_shards(artifacts: Sequence[Artifact]) -> None:
    shards = [(_name(artifact), artifact.shard) for artifact in artifacts if artifact.shard]
    if not shards:
        return
    first_name, first = shards[0]
    seen: dict[int, str] = {}
    for name, shard in shards:
        if shard.count != first.count:
            raise MergeError(
                f"{first_name} is one of {first.count} shards, but {name} is one of "
                f"{shard.count}. Give only the shards of one run."
            )
        if shard.suite != first.suite:
            raise MergeError(
                f"{first_name} and {name} are shards of different suites. "
                "Count every shard from the same files, with the same -k."
            )
        if shard.index in seen:
            raise MergeError(
                f"Shard {shard.index}/{shard.count} is a duplicate: it is in both "
                f"{seen[shard.index]} and {name}. Give each shard once."
            )
        seen[shard.index] = name
    if absent := first.count - len(seen):
        missing = next(index for index in range(1, first.count + 1) if index not in seen)
        others = f", and {absent - 1} more" if absent > 1 else ""
        raise MergeError(
            f"Shard {missing}/{first.count} is missing{others}. Give its file too, or count it "
            f"with `instrbench run --shard {missing}/{first.count}`."
        )


def _check_environments(artifacts: Sequence[Artifact], mixed_compilers: bool) -> None:
    # Sets, because the benchmarks of one run may use several compilers.
    used: list[tuple[str, dict[str, set[str]]]] = []
    compilers = set()
    for artifact in artifacts:
        values = defaultdict(set)
        for stats in artifact.values():
            for what, value in _tools(stats):
                values[what].add(value)
            if stats.environment and stats.environment.compiler and not mixed_compilers:
                language = stats.definition.language if stats.definition else "c"
                compilers.add(what := f"{language.capitalize()} compiler")
                values[what].add(stats.environment.compiler)
        used.append((_name(artifact), values))

    for (name, ours), (other_name, theirs) in combinations(used, 2):
        for what in sorted(ours.keys() & theirs.keys()):
            if ours[what].isdisjoint(theirs[what]):
                remedy = "Count them all at one commit, on machines that are set up alike."
                if what in compilers:
                    remedy += " If the suite uses several compilers, pass --mixed-compilers."
                raise MergeError(
                    f"The environments differ in their {what}: {name} has {min(ours[what])}, "
                    f"but {other_name} has {min(theirs[what])}. {remedy}"
                )


def _tools(stats: CallgrindStats) -> Iterator[tuple[str, str]]:
    """List what all the benchmarks of a run must share, with this benchmark's value of each."""
    if (environment := stats.environment) is None:
        return
    for field, factor in FACTORS.items():
        if factor.blocks and factor.of_machine and (value := getattr(environment, field)):
            yield factor.label, value if isinstance(value, str) else " ".join(value)
    if environment.commit:
        yield "commit", environment.commit
    for package, version in environment.packages.items():
        yield f"package {package}", version


def _name(artifact: Artifact) -> str:
    return str(artifact.path or artifact)
