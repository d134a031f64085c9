"""diff: hold one artifact against another, and give each benchmark its verdict."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches

from instrbench.errors import NotFoundError, UsageError
from instrbench.gate import differences, figures
from instrbench.gate.explain import causes
from instrbench.gate.figures import FIGURES, Change
from instrbench.gate.matching import Pair, likely_renames, pair_up
from instrbench.gate.result import BenchmarkDiff, Diff, Verdict
from instrbench.host.messages import plural
from instrbench.results import warnings
from instrbench.results.artifact import Artifact
from instrbench.results.costs import INSTRUCTIONS
from instrbench.results.figures import MEMORY_FIGURES
from instrbench.results.limit import DEFAULT_LIMIT, Limits, parse_limits
from instrbench.results.names import matches, specificity
from instrbench.results.stats import CallgrindStats
from instrbench.results.warnings import Coded, code_of
from instrbench.settings import Settings

RANKS = {verdict: rank for rank, verdict in enumerate(Verdict)}

# A first run that saves more than this many later calls lose is the benchmark's real work.
_LATER_CALLS = 1000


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


def judge(
    pair: Pair,
    likely_name: str | None,
    breaks: Mapping[str, str],
    settings: Settings,
    event: str | None,
    ignore_environment: bool,
) -> BenchmarkDiff:
    """Give one benchmark its verdict.

    `likely_name` is what it may have been renamed to, and `breaks` the changed graph breaks.
    """
    base, head = pair.base, pair.head
    newest = head or base
    assert newest is not None
    main = ((head if head and head.error is None else base) or newest).costs.main_event
    limits = limits_for(pair.name, newest.limit, settings)
    shown, *others = figures.changes(base, head, (event or main, main), limits, settings.limit.main)
    # A graph break is told once, as the cause of what it has changed in the graph's parts.
    cause, explained_above = breaks.get(pair.name), pair.decided_by in breaks
    ignored = {*settings.ignore_warnings, *(["uncounted-work"] if explained_above else [])}
    found, notes = differences.Differences(), list[str]()
    if head is None:
        verdict = Verdict.MISSING
    elif head.error is not None:
        verdict = Verdict.FAILED
    else:
        found = differences.between(base, head, (main, *limits.events), ignored, ignore_environment)
        verdict, notes = Verdict.NEW, list(found.notes)
        if base and base.error is None:
            verdict = _verdict([shown, *others], main)
            notes += () if cause or explained_above else differences.changed_facts(base, head)
            notes += causes.contradictions(base.events, head.events)
        if found.reasons:
            verdict = Verdict.INCOMPARABLE
    if verdict is Verdict.SUSPICIOUS and not explained_above:
        notes.append("It fell by more than 90%. Check that it still does its work, then accept it.")
    if found.hides_work and verdict in (Verdict.IMPROVED, Verdict.UNCHANGED):
        verdict = Verdict.SUSPICIOUS  # Its warning says what.
    is_warned = head and warnings.without(settings.ignore_warnings, head.warnings)
    if settings.strict and is_warned and RANKS[verdict] >= RANKS[Verdict.IMPROVED]:
        verdict = Verdict.SUSPICIOUS
        notes.append("It has a warning, which fails under `strict`.")
    if any(each.figure == "first_run" and each.direction > 0 for each in others):
        notes.append("Its first run grew. Count both sides with `--warmup 0` to see where.")
    notes += _advice(pair, verdict, likely_name, settings)
    warned = (Coded("graph-break", cause), *found.warnings) if cause else found.warnings
    return BenchmarkDiff(
        **vars(shown),
        name=pair.name,
        verdict=verdict,
        base_stats=base,
        head_stats=head,
        base_name=pair.base_name,
        figures=tuple(others),
        gated=pair.decided_by is None,
        reasons=tuple(found.reasons),
        warnings=warnings.without(ignored, warned),
        notes=tuple(notes),
        improvement_fails=settings.fail_on_improvement,
    )


def limits_for(name: str, own: str | None, settings: Settings) -> Limits:
    """For each event: the benchmark's own limit, else the closest pattern's, else the default."""
    limits = Limits(DEFAULT_LIMIT) | settings.limit
    for pattern in sorted((p for p in settings.limits if matches(p, name)), key=specificity):
        limits |= settings.limits[pattern]
    return limits if own is None else limits | parse_limits(own)


def _advice(
    pair: Pair, verdict: Verdict, likely_name: str | None, settings: Settings
) -> Iterator[str]:
    if verdict is Verdict.IMPROVED and settings.fail_on_improvement and pair.decided_by is None:
        yield "It fails because of `fail-on-improvement`. Accept it, to keep the gain."
    if verdict is Verdict.MISSING and pair.decided_by is None:
        yield "It is in the base but not in the head. If it is meant to go, accept that."
    if pair.renamed:
        yield f"It was named {pair.base_name} in the base."
    if likely_name is not None:
        yield (
            f"Was it renamed to {likely_name}? Declare that with --rename OLD=NEW, "
            "or under `renames` in the settings."
        )
    if pair.decided_by is not None:
        yield f"Kernels were added to or removed from {pair.decided_by}: only its total is gated."


def _verdict(changes: Sequence[Change], main_event: str) -> Verdict:
    main = next(change for change in changes if change.figure == main_event)
    is_slower = any(change.figure == "time" and change.direction > 0 for change in changes)
    if main.base and 10 * (main.base + main.deltas[1]) < main.base and not is_slower:
        return Verdict.SUSPICIOUS
    first = next((change for change in changes if change.figure == "first_run"), None)
    if first and first.direction < 0 and -first.deltas[1] > _LATER_CALLS * main.deltas[1]:
        changes = [change for change in changes if change is not main]
    directions = {change.direction for change in changes}
    if 1 in directions:
        return Verdict.REGRESSED
    return Verdict.IMPROVED if -1 in directions else Verdict.UNCHANGED
