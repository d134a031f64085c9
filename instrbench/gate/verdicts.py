"""One benchmark's verdict: which limits it has, what crossed them, and what to do about it."""

from collections.abc import Iterator, Mapping, Sequence

from instrbench.gate import differences, figures
from instrbench.gate.explain import causes
from instrbench.gate.figures import Change
from instrbench.gate.matching import Pair
from instrbench.gate.result import BenchmarkDiff, Verdict
from instrbench.results import warnings
from instrbench.results.limit import DEFAULT_LIMIT, Limits, parse_limits
from instrbench.results.names import matches, specificity
from instrbench.results.warnings import Coded
from instrbench.settings import Settings

RANKS = {verdict: rank for rank, verdict in enumerate(Verdict)}

# A first run that saves more than this many later calls lose is the benchmark's real work.
_LATER_CALLS = 1000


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
