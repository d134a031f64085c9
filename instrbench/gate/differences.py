"""What differs between two results, apart from their counts."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any, NamedTuple

from instrbench.model.environment import Environment
from instrbench.model.stats import CallgrindStats

ENVIRONMENT = "Another environment."

_PLATFORM = {
    "architecture": "architecture",
    "valgrind": "Valgrind version",
    "compiler": "compiler",
    "libc": "libc",
    "python": "Python version",
    "heap": "heap",
}
_PATCH_RELEASE = re.compile(r"(?<=\d\.)(\d+)\.\d+(?:(?:a|b|rc)\d+\+?|[-+.~]\S*)?")
_SHORT_VALUE = 60


class Differences(NamedTuple):
    reasons: tuple[str, ...]  # each makes the two incomparable
    warnings: tuple[str, ...]
    notes: tuple[str, ...]


def between(
    base: CallgrindStats | None, head: CallgrindStats | None, ignore_environment: bool
) -> Differences:
    """Sentences on what a reader of these two results must know."""
    if head is None or head.error is not None:
        return Differences((), (), ())
    warnings = list(head.warnings)
    if base is None:
        if reason := recompile_reason(head):
            warnings.append(f"It is a new recompile: {reason}")
        return Differences((), (*warnings, *_uncounted((), head.uncounted)), ())
    if base.error is not None:
        warnings.append("It failed in the base, so there is no count to hold it against.")
        return Differences((), tuple(warnings), ())

    warnings += [f"In the base: {text}" for text in base.warnings if text not in warnings]
    warnings += _uncounted(base.uncounted, head.uncounted)
    reasons, notes = list(_runs(base, head)), []
    if base.environment and head.environment:
        for sentence, matters in _environments(base.environment, head.environment):
            if not matters:
                notes.append(sentence)
            elif ignore_environment:
                warnings.append(f"{sentence} It is gated anyway.")
            else:
                reasons.append(f"{ENVIRONMENT} {sentence}")
    if None in (base.environment, head.environment, base.number_per_run, head.number_per_run):
        notes.append(
            "A result is of unknown origin, so the environments and numbers of runs are taken "
            "to be the same."
        )
    notes += _definitions(base, head)
    notes += (
        f"{name} changed: {_value(old)} -> {_value(new)}."
        for name, old, new in _changed(flatten(base.facts), flatten(head.facts))
    )
    if (base.call_tree is None) != (head.call_tree is None):
        side = "base" if base.call_tree is None else "head"
        notes.append(f"The {side} has no Python functions; --python-functions counts them.")
    return Differences(tuple(reasons), tuple(warnings), tuple(notes))


def recompile_reason(stats: CallgrindStats) -> str | None:
    """Why torch.compile compiled this graph's function again, if it did."""
    if "recompile_reason" not in stats.facts:
        return None
    return str(stats.facts["recompile_reason"] or "only a TORCH_TRACE says why")


def flatten(facts: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested facts under dotted names."""
    flat: dict[str, Any] = {}
    for name, value in facts.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def _runs(base: CallgrindStats, head: CallgrindStats) -> Iterator[str]:
    numbers = base.number_per_run, head.number_per_run
    warmups = tuple(side.definition and side.definition.warmup for side in (base, head))
    for name, (old, new) in {"number": numbers, "warmup": warmups}.items():
        if old is not None and new is not None and old != new:
            yield f"`{name}` differs: {old} -> {new}. Count both alike, or accept the head."


def _environments(base: Environment, head: Environment) -> Iterator[tuple[str, bool]]:
    """Each difference, and whether it makes counts incomparable."""
    for name, label in _PLATFORM.items():
        old, new = getattr(base, name), getattr(head, name)
        if old == new:
            continue
        sentence = f"The {label} differs: {old or 'none'} -> {new or 'none'}"
        if old and new and _PATCH_RELEASE.sub(r"\1", old) == _PATCH_RELEASE.sub(r"\1", new):
            yield f"{sentence}, a patch release.", False
        else:
            yield f"{sentence}.", bool(old and new)
    if base.cpu_features is not None and head.cpu_features is not None:
        had, has = set(base.cpu_features), set(head.cpu_features)
        if had != has:
            signed = [*(f"+{f}" for f in sorted(has - had)), *(f"-{f}" for f in sorted(had - has))]
            yield f"The CPU features differ: {' '.join(signed)}.", True
    for name, old, new in _changed(base.packages, head.packages):
        yield (
            f"The package {name} changed: {old or 'not imported'} -> {new or 'not imported'}.",
            False,
        )


def _definitions(base: CallgrindStats, head: CallgrindStats) -> Iterator[str]:
    if base.definition is None or head.definition is None:
        return
    for name, old, new in _changed(_definition(base), _definition(head)):
        values = _value(old), _value(new)
        short = max(map(len, values)) <= _SHORT_VALUE
        yield f"The definition changed: {name}{' {} -> {}'.format(*values) if short else ''}."


def _definition(stats: CallgrindStats) -> dict[str, Any]:
    spec, definition = stats.task_spec, stats.definition
    assert definition is not None
    return {
        **{name: getattr(spec, name) for name in ("stmt", "setup", "global_setup", "num_threads")},
        **{f.name: getattr(definition, f.name) for f in fields(definition) if f.name != "warmup"},
        "limit": stats.limit,
    }


def _uncounted(base: tuple[str, ...], head: tuple[str, ...]) -> Iterator[str]:
    added, gone = list(head), []
    for work in base:
        if work in added:
            added.remove(work)
        else:
            gone.append(work)
    if added:
        yield f"Work that is not counted appeared, and may hide a cost: {', '.join(added)}."
    if gone:
        yield f"Work that was not counted is gone, or is counted now: {', '.join(gone)}."


def _changed(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    for name in {**old, **new}:
        before, after = old.get(name), new.get(name)
        # A tuple that was measured just now equals the list that was loaded.
        if before != after and _value(before) != _value(after):
            yield name, before, after


def _value(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True, default=dict)
