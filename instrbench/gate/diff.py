"""diff: hold one artifact against another, and give each benchmark its verdict."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from difflib import get_close_matches

from instrbench.errors import NotFoundError, UsageError
from instrbench.gate.explain import causes
from instrbench.gate.figures import FIGURES
from instrbench.gate.matching import likely_renames, pair_up
from instrbench.gate.result import BenchmarkDiff, Diff, Verdict
from instrbench.gate.verdicts import RANKS, judge
from instrbench.host.words import plural
from instrbench.results.artifact import Artifact
from instrbench.results.costs import INSTRUCTIONS
from instrbench.results.figures import MEMORY_FIGURES
from instrbench.results.limit import Limits, parse_limits
from instrbench.results.names import matches
from instrbench.results.stats import CallgrindStats
from instrbench.results.warnings import code_of
from instrbench.settings import Settings


def diff(
    base: Mapping[str, CallgrindStats],
    head: Mapping[str, CallgrindStats],
    limit: str | int | Limits | None = None,
    *,
    renames: Mapping[str, str] | None = None,
    settings: Settings | None = None,
    selected: Callable[[str], bool] | None = None,
    ignore_environment: bool = False,
    event: str | None = None,
    untouched: Iterable[str] = (),
) -> Diff:
    """Compare `head` with `base`.

    `limit` is the default: a benchmark's own limit, then a pattern in `settings`, come before it.
    `renames` maps old names to new ones. `selected` says which names the head was meant to hold,
    so that the rest are left out and not missing. `ignore_environment` gates results that come
    from different environments. `event` is shown in place of instructions, and a bare `limit`
    then applies to it. `untouched` names the benchmarks that did not have to be counted.
    """
    base, head = _artifact(base, "base"), _artifact(head, "head")
    settings = settings or Settings()
    given = Limits() if limit is None else parse_limits(limit)
    if event is not None:
        require_event(event, (*base.values(), *head.values()))
        if given.main and event != INSTRUCTIONS:
            given = Limits(None, {event: given.main, **given.events})
    settings = replace(settings, limit=settings.limit | given)

    pairs = pair_up(base, head, {**settings.renames, **(renames or {})})
    wanted = [pair for pair in pairs if selected is None or selected(pair.name)]
    present = [pair for pair in wanted if pair.head is not None or head.shard is None]
    suggestions = likely_renames(present)
    breaks = causes.graph_breaks(present)
    rows = [
        judge(pair, suggestions.get(pair.name), breaks, settings, event, ignore_environment)
        for pair in present
    ]
    rows += (_untouched(name, event or INSTRUCTIONS) for name in untouched)
    notes = _scope_notes(base, head, len(pairs) - len(wanted), len(wanted) - len(present))
    if head.shard is None and len(wanted) == len(pairs):
        notes += _unused(settings, renames or {}, [*base, *head, *(row.name for row in rows)])
    if any(code_of(reason) == "other-environment" for row in rows for reason in row.reasons):
        notes += (
            "Count both sides in one environment, as `instrbench compare` does, "
            "or gate anyway with --ignore-environment.",
        )
    return Diff(base, head, tuple(sorted(rows, key=severity)), notes)


def require_event(event: str, results: Iterable[CallgrindStats]) -> None:
    """Raise unless one of the results counted `event`."""
    if event in MEMORY_FIGURES:
        raise NotFoundError(
            f"{event} is a memory figure, which is shown beside the instructions and needs no "
            "--event. Only `history` follows one."
        )
    counted = dict.fromkeys(
        name for stats in results if stats.error is None for name in stats.events
    )
    if counted and event not in counted:
        raise NotFoundError(
            f"No benchmark counted the event {event!r}, only {', '.join(counted)}. "
            "Cache and branch events need `--simulate cache,branch` when counting."
        )


def _untouched(name: str, event: str) -> BenchmarkDiff:
    return BenchmarkDiff(event, event, None, None, None, name, Verdict.UNTOUCHED, None, None, name)


def _artifact(results: object, side: str) -> Artifact:
    if not isinstance(results, Mapping):
        raise UsageError(
            f"The {side} of a diff must be an Artifact, not a {type(results).__name__}. "
            "Use Artifact.load(path) or Artifact({name: stats})."
        )
    return results if isinstance(results, Artifact) else Artifact(results)


def _scope_notes(base: Artifact, head: Artifact, unselected: int, absent: int) -> tuple[str, ...]:
    notes = []
    if head.partial:
        notes.append("The head's run was interrupted, so it cannot pass. Run it again.")
    if base.partial or base.shard is not None:
        notes.append("The base holds only part of its run: what it lacks is new, and not gated.")
    if unselected:
        notes.append(f"The selection leaves out {plural(unselected, 'benchmark')}.")
    if absent:
        notes.append(
            f"The head is one shard, which leaves out {plural(absent, 'benchmark')} of the base. "
            "Only a diff of the merged shards can tell what is missing."
        )
    return tuple(notes)


def _unused(settings: Settings, renames: Mapping[str, str], names: list[str]) -> tuple[str, ...]:
    """Notes on the patterns of limits and renames that match nothing, and may be misspelt."""
    given = [*(("limit", name) for name in settings.limits), *(("rename", old) for old in renames)]
    stems = {name.partition("[")[0] for name in names}
    return tuple(
        f"The {kind} for {pattern!r} matches no benchmark here."
        + "".join(f" Did you mean {name!r}?" for name in near)
        for kind, pattern in given
        if not any(matches(pattern, name) for name in names)
        # A rename matches nothing once every baseline has the new name.
        if (near := get_close_matches(pattern.strip("*"), stems, 1)) or kind == "limit"
    )


def severity(row: BenchmarkDiff) -> tuple[bool, int, float, str]:
    """The key that sorts rows worst first."""
    moved = row.deciding if row.deciding.figure in FIGURES else row
    size = float("inf") if moved.percent is None else abs(moved.percent)
    return row.passed, RANKS[row.verdict], -size, row.name
