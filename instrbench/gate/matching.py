"""Which benchmark of the base is which benchmark of the head."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from instrbench.results.artifact import Artifact
from instrbench.results.stats import CallgrindStats

T = TypeVar("T", bound=Hashable)

_TOP_FUNCTIONS = 3


@dataclass(frozen=True)
class Pair:
    """One benchmark in the base and in the head. A side that lacks it is None."""

    name: str
    base_name: str | None
    base: CallgrindStats | None
    head: CallgrindStats | None
    renamed: bool = False  # by the user; a part whose name only shifted is not
    decided_by: str | None = None  # the graph or model that is gated in place of this part


def pair_up(base: Artifact, head: Artifact, renames: Mapping[str, str]) -> list[Pair]:
    """Match parts by their keys, and everything else by name, after `renames`."""
    if (base.is_profile or head.is_profile) and len(base) == len(head) == 1:
        (old,), (new,) = base, head
        name = old if head.is_profile and not base.is_profile else new
        return [Pair(name, old, base[old], head[new])]

    def current(name: str) -> str:
        # A rename may still be in the settings after the baseline has taken the new name.
        new = renamed_to(name, renames)
        return name if name in head or new in base else new

    old_parts, new_parts = _parts(base, current), _parts(head, str)
    origins: dict[str, str] = {}
    for whole, names in new_parts.items():
        origins |= _match_parts(base, old_parts.get(whole, []), head, names)
    by_key, taken = set(origins), set(origins.values())
    for old in base:
        if old not in taken and (new := current(old)) in head and new not in origins:
            origins[new] = old
            taken.add(old)

    reshaped = {
        whole
        for whole in {*old_parts, *new_parts} & {*head, *map(current, base)}
        if not taken.issuperset(old_parts.get(whole, ()))
        or any(name not in origins for name in new_parts.get(whole, ()))
    }

    outer = {part: whole for whole, parts in new_parts.items() for part in parts}
    outer |= {current(part): whole for whole, parts in old_parts.items() for part in parts}

    def decider(whole: str | None, is_matched: bool) -> str | None:
        """The outermost whole whose parts came or went: a model before its graph."""
        above = outer.get(whole or "")
        # A whole that only one side has cannot be compared, so it cannot replace a matched part.
        if above in reshaped and above in origins:
            return above
        return whole if whole in reshaped and (whole in origins or not is_matched) else None

    pairs = []
    for name, stats in head.items():
        origin = origins.get(name)
        before = None if origin is None else base[origin]
        renamed = origin not in (None, name) and name not in by_key
        whole_name = stats.part.whole if stats.part else None
        decided_by = decider(whole_name, is_matched=origin is not None)
        pairs.append(Pair(name, origin, before, stats, renamed, decided_by))
    used = set(head)
    for old, stats in base.items():
        if old not in taken:
            name = old if current(old) in used else current(old)
            while name in used:
                name += " (removed)"
            used.add(name)
            whole_name = current(stats.part.whole) if stats.part else None
            decided_by = decider(whole_name, is_matched=False)
            pairs.append(Pair(name, old, stats, None, name == current(old) != old, decided_by))
    return pairs


def likely_renames(pairs: Sequence[Pair]) -> dict[str, str]:
    """Guess the new name of each missing benchmark: a new one that looks like the same work."""
    gone = {p.name: p.base for p in pairs if p.base and not p.head and not p.decided_by}
    new = {p.name: p.head for p in pairs if p.head and not p.base and not p.decided_by}
    stats = {name: s for name, s in (gone | new).items() if s.error is None}

    def code(name: str) -> Hashable:
        spec, definition = stats[name].task_spec, stats[name].definition
        return spec.stmt, spec.setup, definition and tuple(definition.params.items())

    def hottest(name: str) -> Hashable:
        costs = stats[name].costs.functions
        top = sorted(costs, key=lambda symbol: costs[symbol].self)[-_TOP_FUNCTIONS:]
        return frozenset(symbol.function for symbol in top), name.partition("[")[2]

    def total(name: str) -> Hashable:
        return stats[name].costs.total

    def alike(old: str, name: str) -> bool:
        low, high = sorted((stats[old].costs.total, stats[name].costs.total))
        return code(old) == code(name) or 4 * high <= 5 * low

    keys = (lambda name: (code(name), total(name)), code, total, hottest)
    found = match_unique(gone.keys() & stats, new.keys() & stats, keys)
    return {old: name for old, name in found.items() if alike(old, name)}


def match_unique(
    old: Iterable[T], new: Iterable[T], keys: Iterable[Callable[[T], Hashable]]
) -> dict[T, T]:
    """Pair an old item with a new one where only these two share a key. Try each key in turn."""
    found: dict[T, T] = {}
    sides = set(old), set(new)
    for key in keys:
        if not all(sides):
            break
        groups: dict[Hashable, tuple[list[T], list[T]]] = defaultdict(lambda: ([], []))
        for index, side in enumerate(sides):
            for item in side:
                groups[key(item)][index].append(item)
        for olds, news in groups.values():
            if len(olds) == len(news) == 1:
                found[olds[0]] = news[0]
                sides[0].remove(olds[0])
                sides[1].remove(news[0])
    return found


def renamed_to(name: str, renames: Mapping[str, str]) -> str:
    """Follow a chain of renames. Renaming `sort` renames `sort[n=100]` too."""
    seen: set[str] = set()
    while name not in seen and len(seen) <= len(renames):
        seen.add(name)
        stem, bracket, parameters = name.partition("[")
        name = renames.get(name) or renames.get(stem, stem) + bracket + parameters
    return name


def _parts(artifact: Artifact, current: Callable[[str], str]) -> dict[str, list[str]]:
    parts: dict[str, list[str]] = {}
    for name, stats in artifact.items():
        if stats.part:
            parts.setdefault(current(stats.part.whole), []).append(name)
    return parts


def _match_parts(
    base: Artifact, old: Sequence[str], head: Artifact, new: Sequence[str]
) -> dict[str, str]:
    """Map new parts to old ones by their keys. Ties go to an equal name, then by order."""
    old_keys = {name: part.keys for name in old if (part := base[name].part)}
    new_keys = {name: part.keys for name in new if (part := head[name].part)}
    origins: dict[str, str] = {}
    for rank in range(max(map(len, new_keys.values()))):
        waiting = defaultdict(list)
        for name, keys in old_keys.items():
            if rank < len(keys):
                waiting[keys[rank]].append(name)
        seekers = {n: waiting[k[rank]] for n, k in new_keys.items() if rank < len(k)}
        for name in sorted(seekers, key=lambda name: name not in seekers[name]):
            if candidates := seekers[name]:
                origins[name] = name if name in candidates else candidates[0]
                candidates.remove(origins[name])
                del old_keys[origins[name]], new_keys[name]
    return origins
