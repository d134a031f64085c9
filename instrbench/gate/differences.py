"""What differs between two results apart from their counts, as sentences for a diff's reader."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple

from instrbench.gate import figures
from instrbench.host.messages import some
from instrbench.results import environment
from instrbench.results.environment import Environment
from instrbench.results.stats import CallgrindStats, flatten, recompile_reason
from instrbench.results.warnings import BLOCKING, Coded, code_of, without

_SHORT_VALUE = 60

_RECORD_AGAIN = (
    "Record the baseline again: `instrbench run --baseline FILE --accept`, or for the "
    "pytest fixture `pytest --instrbench-update`."
)


class Differences(NamedTuple):
    reasons: Sequence[str] = ()  # each makes the two incomparable
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()
    hides_work: bool = False  # whether a warning says that uncounted work has appeared


def between(
    base: CallgrindStats | None,
    head: CallgrindStats,
    limited: Iterable[str],
    ignored: Collection[str],
    ignore_environment: bool,
) -> Differences:
    """What a reader of a good head and its base must know.

    The `limited` figures have a limit, and warnings with an `ignored` code are left out.
    """
    reasons, notes = list[str](), list[str]()
    own = base.warnings if base else ()
    bases = [Coded(code_of(w), f"In the base: {w}") for w in own if w not in head.warnings]
    # A head that has memory figures may be the first to have them.
    suspect = [*head.warnings, *(w for w in bases if code_of(w) != "memory-not-counted")]
    doubts = [w for w in without(ignored, suspect) if code_of(w) in BLOCKING]
    warnings = [w for w in (*head.warnings, *bases) if w not in doubts]
    added = []

    if base and base.error is not None:
        text = "It failed in the base, so there is no count to hold it against."
        warnings.append(Coded("base-failed", text))
    else:
        if base is None and (reason := recompile_reason(head)):
            warnings.append(Coded("recompile", f"It is a new recompile: {reason}"))
        before, after = Counter(base.uncounted if base else ()), Counter(head.uncounted)
        if added := list((after - before).elements()):
            text = f"Work that is not counted appeared, and may hide a cost: {some(added)}."
            warnings.append(Coded("uncounted-work", text))
        if gone := list((before - after).elements()):
            text = f"Work that was not counted is gone, or is counted now: {some(gone)}."
            warnings.append(Coded("uncounted-work", text))

    if base and base.error is None:
        reasons += (f"{problem} {remedy}" for problem, remedy in mismatches(base, head, limited))
        for sentence, blocks in environment.differences(*_environments(base, head)):
            if not blocks:
                notes.append(sentence)
            elif ignore_environment:
                warnings.append(Coded("other-environment", f"{sentence} It is gated anyway."))
            else:
                reasons.append(Coded("other-environment", f"Another environment. {sentence}"))
        notes += _notes(base, head)
    reasons += (f"{text} [{code_of(text)}]" for text in doubts)
    hides_work = bool(added) and "uncounted-work" not in ignored
    return Differences(reasons, without(ignored, warnings), notes, hides_work)


def changed_facts(base: CallgrindStats, head: CallgrindStats) -> Iterator[str]:
    for name, old, new in _changed(flatten(base.facts), flatten(head.facts)):
        yield f"{name} changed: {old} -> {new}."


def mismatches(
    base: CallgrindStats, head: CallgrindStats, limited: Iterable[str]
) -> Iterator[tuple[str, str]]:
    """Each way in which the two were not counted alike, and its remedy."""
    if change := other_calls(base, head):
        yield change, _RECORD_AGAIN
        return
    numbers = base.number_per_run, head.number_per_run
    warmups = tuple(side.definition and side.definition.warmup for side in (base, head))
    for name, (old, new) in {"number": numbers, "warmup": warmups}.items():
        if old is not None and new is not None and old != new:
            yield f"`{name}` differs: {old} -> {new}.", "Count both alike, or accept the head."
    if base.definition and head.definition and base.method != head.method:
        yield f"The way of counting differs: method {base.method} -> {head.method}.", _RECORD_AGAIN
    for name in limited:
        sides = {"base": base, "head": head}
        lacking = [side for side in sides if figures.read(name, sides[side]) is None]
        if lacking and (remedy := figures.figure_named(name).remedy):
            who = "neither side counted it" if lacking[1:] else f"the {lacking[0]} did not count it"
            yield f"{name} has a limit, but {who}.", remedy


def other_calls(base: CallgrindStats, head: CallgrindStats) -> str | None:
    """Say how the two results are of different calls, if they are. See docs/counting.md."""
    if base.definition is None or head.definition is None or base.method != head.method:
        return None
    old, new = base.counted_by, head.counted_by
    if old.window != new.window:
        return f"Its calls differ, and the sides count {old.window:,} and {new.window:,} of them."
    if old.fresh != new.fresh:
        side = "head" if new.fresh else "base"
        return f"Its warm-up uses up the input, and only the {side} was counted on fresh input."
    if base.plan is None and head.includes:
        return f"The head's count includes {some(head.includes)}, which the base's left out."
    if head.first_run and not base.first_run:
        # The base's first call was too small to count. Its weight shows whether it still is.
        before, after = base.first_run_blocks, head.first_run_blocks
        call = head.counts() / (head.number_per_run or 1)
        if after > 1.05 * before if before and after else head.first_run >= 4 * call:
            return "Its first call has grown, and only the head's was counted."
    return None


def _environments(
    base: CallgrindStats, head: CallgrindStats
) -> tuple[Environment | None, Environment | None]:
    """Return both environments, ready to be compared.

    A compiled graph records torch and Python only if it needs them, so their absence is no change.
    """
    old, new = base.environment, head.environment
    if not (old and new and head.definition and head.definition.language == "inductor"):
        return old, new
    optional = {name: getattr(old, name) for name in ("packages", "python", "heap")}
    unused = {name: value for name, value in optional.items() if not (value and getattr(new, name))}
    return old, replace(new, **unused)


def _notes(base: CallgrindStats, head: CallgrindStats) -> Iterator[str]:
    if None in (base.environment, head.environment, base.number_per_run, head.number_per_run):
        yield (
            "A result is of unknown origin, so the environments and numbers of runs are taken "
            "to be the same."
        )
    if base.definition and head.definition:
        for name, old, new in _changed(_definition(base), _definition(head)):
            values = f" {old} -> {new}" if max(len(old), len(new)) <= _SHORT_VALUE else ""
            yield f"The definition changed: {name}{values}."
    if (base.call_tree is None) != (head.call_tree is None):
        side = "base" if base.call_tree is None else "head"
        yield f"The {side} has no Python functions; --python-functions counts them."
    if (base.memory is None) != (head.memory is None):
        side = "base" if base.memory is None else "head"
        yield f"Memory is not gated: the {side} has no figures, which --memory counts."
    if more := figures.more_mapped(base, head):
        side = "head" if more > 0 else "base"
        yield f"The {side} takes {abs(more):,} more bytes with mmap, which count as allocated."


def _definition(stats: CallgrindStats) -> dict[str, Any]:
    spec, definition = stats.task_spec, stats.definition
    assert definition is not None
    code = {name: getattr(spec, name) for name in ("stmt", "setup", "global_setup", "num_threads")}
    # `mismatches` speaks of the two that are left out.
    names = (each.name for each in fields(definition) if each.name not in ("warmup", "method"))
    return code | {name: getattr(definition, name) for name in names} | {"limit": stats.limit}


def _changed(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    """The names whose values differ, with both values as JSON, in which a tuple equals a list."""
    for name in {**old, **new}:
        if old.get(name) != new.get(name):
            before, after = (
                json.dumps(side.get(name), ensure_ascii=False, sort_keys=True, default=dict)
                for side in (old, new)
            )
            if before != after:
                yield name, before, after
