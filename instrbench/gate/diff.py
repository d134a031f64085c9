"""diff: hold one artifact against another, and give each benchmark its verdict."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from decimal import Decimal
from difflib import get_close_matches
from functools import partial

from instrbench.errors import NotFoundError, UsageError
from instrbench.gate import clock, differences, graph_breaks, methods, simulation
from instrbench.gate.matching import Pair, likely_renames, pair_up
from instrbench.gate.patterns import matches, specificity
from instrbench.gate.result import BenchmarkDiff, Change, Diff, Figure, Verdict
from instrbench.model.costs import INSTRUCTIONS
from instrbench.model.limit import DEFAULT_LIMIT, Limit, Limits, parse_limits
from instrbench.model.memory import FIGURES
from instrbench.model.stats import CallgrindStats
from instrbench.model.words import plural
from instrbench.settings import Settings
from instrbench.store.artifact import Artifact

__all__ = ["BenchmarkDiff", "Change", "Diff", "Verdict", "diff", "limits_for", "require_event"]

_RANKS = {verdict: rank for rank, verdict in enumerate(Verdict)}
# A first run also holds one-off work, which moves more with unrelated edits.
_FIRST_RUN_LIMIT = Limit(Decimal(10), percent=True)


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
) -> Diff:
    """Compare `head` with `base`.

    `limit` is the default: a benchmark's own limit, then a pattern in `settings`, come before it.
    `renames` maps old names to new ones. `selected` says which names the head was meant to hold,
    so that the rest are left out and not missing. `ignore_environment` gates results that come
    from different environments. `event` is shown in place of instructions, and a bare `limit`
    then applies to it.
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
    judge = partial(_judge, settings=settings, event=event, ignore_environment=ignore_environment)
    breaks = graph_breaks.causes(present)
    judged = [judge(pair, suggestions.get(pair.name), breaks) for pair in present]
    notes = methods.mismatch_note(present)
    notes += _scope_notes(base, head, len(pairs) - len(wanted), len(wanted) - len(present))
    if head.shard is None and len(wanted) == len(pairs):
        notes += _unused(settings, renames or {}, [*base, *head])
    if any(found.other_environment for _, found in judged):
        notes += (
            "Count both sides in one environment, as `instrbench compare` does, "
            "or gate anyway with --ignore-environment.",
        )
    return Diff(base, head, tuple(sorted((row for row, _ in judged), key=_severity)), notes)


def limits_for(name: str, own: str | None, settings: Settings) -> Limits:
    """For each event: the benchmark's own limit, else the closest pattern's, else the default."""
    limits = Limits(DEFAULT_LIMIT) | settings.limit
    for pattern in sorted((p for p in settings.limits if matches(p, name)), key=specificity):
        limits |= settings.limits[pattern]
    return limits if own is None else limits | parse_limits(own)


def require_event(event: str, results: Iterable[CallgrindStats]) -> None:
    """Raise unless one of the results counted `event`."""
    if event in FIGURES:
        raise NotFoundError(
            f"{event} is a memory figure, which is shown beside the instructions and needs no "
            "--event. Only `history` follows one."
        )
    counted = dict.fromkeys(name for stats in results for name in _totals(stats))
    if counted and event not in counted:
        raise NotFoundError(
            f"No benchmark counted the event {event!r}, only {', '.join(counted)}. "
            "Cache and branch events need `--simulate cache,branch` when counting."
        )


def _artifact(results: object, side: str) -> Artifact:
    if not isinstance(results, Mapping):
        raise UsageError(
            f"The {side} of a diff must be an Artifact, not a {type(results).__name__}. "
            "Use Artifact.load(path) or Artifact({name: stats})."
        )
    return results if isinstance(results, Artifact) else Artifact(results)


def _totals(stats: CallgrindStats | None) -> Mapping[str, int]:
    return {} if stats is None or stats.error is not None else stats.costs.totals


def _judge(
    pair: Pair,
    likely_name: str | None,
    breaks: Mapping[str, str],
    settings: Settings,
    event: str | None,
    ignore_environment: bool,
) -> tuple[BenchmarkDiff, differences.Differences]:
    base, head = pair.base, pair.head
    newest = head or base
    assert newest is not None
    counted = head if _totals(head) else base
    main = (counted or newest).costs.main_event
    limits = limits_for(pair.name, newest.limit, settings)
    by_event = {main: limits.main, **limits.events}
    changes = {
        name: Change(name, _totals(base).get(name), _totals(head).get(name), limit)
        for name, limit in {event or main: None, **by_event}.items()
        if name not in FIGURES
    }

    first_run = _first_run(base, head, main, limits)
    figures = (*first_run, *_memory(base, head, main, limits, settings))

    cause, explained_above = breaks.get(pair.name), pair.decided_by in breaks
    found = differences.between(
        base,
        head,
        by_event,
        ignore_environment,
        facts=not (cause or explained_above),
        uncounted=not explained_above,
    )
    notes = list(found.notes)
    if not found.reasons and (against := clock.disagreement(base, head)):
        notes.insert(0, against)
    if head is None:
        verdict = Verdict.MISSING
    elif head.error is not None:
        verdict = Verdict.FAILED
    elif base is None or base.error is not None:
        verdict = Verdict.NEW
    else:
        judged = [*changes.values(), *figures]
        verdict = Verdict.INCOMPARABLE if found.reasons else _verdict(judged, changes[main])
        notes += simulation.contradictions(base.events, head.events)

    if verdict is Verdict.SUSPICIOUS and not explained_above:
        notes.append("It fell by more than 90%. Check that it still does its work, then accept it.")
    if settings.strict and head and head.warnings and _RANKS[verdict] >= _RANKS[Verdict.IMPROVED]:
        verdict = Verdict.SUSPICIOUS
        notes.append("It has a warning, which fails under `strict`.")
    if first_run and first_run[0].direction > 0:
        notes.append("Its first run grew. Count both sides with `warmup=0` to see where.")
    if verdict is Verdict.IMPROVED and settings.fail_on_improvement and pair.decided_by is None:
        notes.append("It fails because of `fail-on-improvement`. Accept it, to keep the gain.")
    if verdict is Verdict.MISSING and pair.decided_by is None:
        notes.append("It is in the base but not in the head. If it is meant to go, accept that.")
    if pair.renamed:
        notes.append(f"It was named {pair.base_name} in the base.")
    if likely_name is not None:
        notes.append(
            f"Was it renamed to {likely_name}? Declare that with --rename OLD=NEW, "
            "or under `renames` in the settings."
        )
    if pair.decided_by is not None:
        notes.append(f"Parts of {pair.decided_by} came or went, so its total decides.")

    shown = changes.pop(event or main)
    row = BenchmarkDiff(
        **vars(shown),
        name=pair.name,
        verdict=verdict,
        base_stats=base,
        head_stats=head,
        base_name=pair.base_name,
        other_events=tuple(changes.values()),
        gated=pair.decided_by is None,
        reasons=found.reasons,
        warnings=(cause, *found.warnings) if cause else found.warnings,
        notes=tuple(notes),
        figures=figures,
        improvement_fails=settings.fail_on_improvement,
    )
    return row, found


def _first_run(
    base: CallgrindStats | None, head: CallgrindStats | None, event: str, limits: Limits
) -> tuple[Figure, ...]:
    old, new = (side.first_run if side else None for side in (base, head))
    if old is None and new is None:
        return ()
    if old is None or new is None:
        return (Figure(event, old, new, None, "first_run"),)
    looser = max(limits.main or DEFAULT_LIMIT, _FIRST_RUN_LIMIT, key=lambda it: it.allowance(old))
    return (Figure(event, old, new, looser, "first_run"),)


def _memory(
    base: CallgrindStats | None,
    head: CallgrindStats | None,
    event: str,
    limits: Limits,
    settings: Settings,
) -> tuple[Figure, ...]:
    """A figure that no limit names takes the closest percentage: a count is of instructions."""
    old, new = (side.memory.figures() if side and side.memory else {} for side in (base, head))
    bare = limits.main, settings.limit.main, DEFAULT_LIMIT
    usual = next(limit for limit in bare if limit and limit.percent) if old and new else None
    return tuple(
        Figure(event, old.get(name), new.get(name), limits.events.get(name, usual), name)
        for name in {**old, **new}
    )


def _verdict(changes: Iterable[Change], main: Change) -> Verdict:
    directions = {change.direction for change in changes}
    if 10 * (main.head or 0) < (main.base or 0):
        return Verdict.SUSPICIOUS
    if 1 in directions:
        return Verdict.REGRESSED
    return Verdict.IMPROVED if -1 in directions else Verdict.UNCHANGED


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
    """A misspelt pattern would leave its benchmark under the default limit."""
    given = [*(("limit", name) for name in settings.limits), *(("rename", old) for old in renames)]
    return tuple(
        f"The {kind} for {pattern!r} matches no benchmark here. Did you mean {near[0]!r}?"
        for kind, pattern in given
        if not any(matches(pattern, name) for name in names)
        # Without a near name it is likely meant for another suite.
        if (near := get_close_matches(pattern.strip("*"), {n.partition("[")[0] for n in names}, 1))
    )


def _severity(row: BenchmarkDiff) -> tuple[bool, int, float, str]:
    moved = row.deciding if row.deciding.name_of_figure in FIGURES else row
    size = float("inf") if moved.percent is None else abs(moved.percent)
    return row.passed, _RANKS[row.verdict], -size, row.name
