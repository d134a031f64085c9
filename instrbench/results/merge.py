"""Making one of several: an artifact of the shards of a run, and a result of its repeats."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from instrbench.errors import InstrbenchError
from instrbench.results.artifact import Artifact
from instrbench.results.environment import FACTORS, Environment
from instrbench.results.loading import is_profile_file
from instrbench.results.stats import CallgrindStats
from instrbench.results.warnings import Coded

_COMPILER = " compiler"
_OF_MACHINE = {name: f.label for name, f in FACTORS.items() if f.blocks and f.of_machine}
_SPREAD = 0.0001  # of the count. Less is a hundredth of the default limit, and no warning.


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

    for first, second in combinations(artifacts, 2):
        if shared := first.keys() & second.keys():
            raise MergeError(
                f"The benchmark {min(shared)!r} is a duplicate: it is in both {_name(first)} and "
                f"{_name(second)}. Give each file once, and only the files of one run."
            )
    results = {name: stats for artifact in artifacts for name, stats in artifact.items()}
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
    used = [(_name(artifact), _tools(artifact, mixed_compilers)) for artifact in artifacts]
    for (name, ours), (other_name, theirs) in combinations(used, 2):
        for what in sorted(ours.keys() & theirs.keys()):
            if ours[what].isdisjoint(theirs[what]):
                remedy = "Count them all at one commit, on machines that are set up alike."
                if what.endswith(_COMPILER):
                    remedy += " If the suite uses several compilers, pass --mixed-compilers."
                raise MergeError(
                    f"The environments differ in their {what}: {name} has {min(ours[what])}, "
                    f"but {other_name} has {min(theirs[what])}. {remedy}"
                )


def _tools(artifact: Artifact, mixed_compilers: bool) -> dict[str, set[str]]:
    """Find what all the parts of a run must share, and the values that these benchmarks have."""
    found = defaultdict(set)
    for stats in artifact.values():
        used = stats.environment or Environment()
        values = {label: getattr(used, name) for name, label in _OF_MACHINE.items()}
        values["commit"] = used.commit
        values |= {f"package {name}": version for name, version in used.packages.items()}
        if not mixed_compilers:
            language = stats.definition.language if stats.definition else "c"
            values[language.capitalize() + _COMPILER] = used.compiler
        for what, value in values.items():
            if value:
                found[what].add(value if isinstance(value, str) else " ".join(value))
    return found


def _name(artifact: Artifact) -> str:
    return str(artifact.path or artifact)


def median(results: Sequence[CallgrindStats]) -> CallgrindStats:
    """The repeat in the middle, unless one of them failed."""
    for result in results:
        if result.error is not None:
            return result
    return sorted(results, key=CallgrindStats.counts)[(len(results) - 1) // 2]


def with_spread(results: Sequence[CallgrindStats]) -> tuple[CallgrindStats, ...]:
    """Repeats of one benchmark, each with all their totals."""
    if len(results) == 1 or any(result.error is not None for result in results):
        return tuple(results)
    totals = tuple(result.counts() for result in results)
    spread = (
        (Coded("unsteady", _spread(results)),)
        if max(totals) - min(totals) >= _SPREAD * max(totals) > 0
        else ()
    )
    # It comes first, since a count that varies may be the cause of the other warnings.
    return tuple(replace(r, repeats=totals, warnings=spread + r.warnings) for r in results)


def _spread(results: Sequence[CallgrindStats]) -> str:
    totals = [result.counts() for result in results]
    low, high = min(totals), max(totals)
    ranges = {}
    for name in {name for result in results for name in result.costs.functions}:
        costs = [result.costs.functions.get(name) for result in results]
        counts = [cost.self[0] if cost else 0 for cost in costs]
        ranges[name] = max(counts) - min(counts)
    varied = sorted((name for name in ranges if ranges[name]), key=lambda n: (-ranges[n], n))
    names = ", ".join(f"{name.function} (by {ranges[name]:,})" for name in varied[:5])
    return (
        f"The count varied over {len(totals)} repeats, from {low:,} to {high:,} "
        f"(a spread of {(high - low) / max(low, 1):.2%}). These functions varied most: {names}. "
        "Look for a clock, an unseeded random number or a thread that waits."
    )
