"""One benchmark's verdict: which limits it has, what crossed them, and what to do about it."""

from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal

from instrbench.gate import clock, differences, simulation
from instrbench.gate.matching import Pair
from instrbench.gate.patterns import matches, specificity
from instrbench.gate.result import BenchmarkDiff, Change, Figure, Verdict
from instrbench.model.limit import DEFAULT_LIMIT, Limit, Limits, parse_limits
from instrbench.model.memory import FIGURES
from instrbench.model.stats import CallgrindStats
from instrbench.settings import Settings

RANKS = {verdict: rank for rank, verdict in enumerate(Verdict)}
# A first run also holds one-off work, which moves more with unrelated edits.
_FIRST_RUN_LIMIT = Limit(Decimal(10), percent=True)


def judge(
    pair: Pair,
    likely_name: str | None,
    breaks: Mapping[str, str],
    settings: Settings,
    event: str | None,
    ignore_environment: bool,
) -> tuple[BenchmarkDiff, differences.Differences]:
    """`likely_name` is what it may have been renamed to, and `breaks` the changed graph breaks."""
    base, head = pair.base, pair.head
    newest = head or base
    assert newest is not None
    counted = head if totals(head) else base
    main = (counted or newest).costs.main_event
    limits = limits_for(pair.name, newest.limit, settings)
    by_event = {main: limits.main, **limits.events}
    changes = {
        name: Change(name, totals(base).get(name), totals(head).get(name), limit)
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
    if settings.strict and head and head.warnings and RANKS[verdict] >= RANKS[Verdict.IMPROVED]:
        verdict = Verdict.SUSPICIOUS
        notes.append("It has a warning, which fails under `strict`.")
    if first_run and first_run[0].direction > 0:
        notes.append("Its first run grew. Count both sides with `warmup=0` to see where.")
    notes += _advice(pair, verdict, likely_name, settings)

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


def totals(stats: CallgrindStats | None) -> Mapping[str, int]:
    """By event. A side that is absent or failed has none."""
    return {} if stats is None or stats.error is not None else stats.costs.totals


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
        yield f"Parts of {pair.decided_by} came or went, so its total decides."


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
    """A figure that no limit names takes the closest percentage. A bare 500 means instructions."""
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
