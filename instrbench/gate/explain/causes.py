"""Known causes that a count shows poorly: the allocator, hash lookups, `rep`, caches and so on."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from instrbench.gate.explain.functions import FunctionDelta
from instrbench.gate.matching import Pair
from instrbench.host.messages import some
from instrbench.results.costs import CYCLE_WEIGHTS, INSTRUCTIONS, Costs, is_noisy
from instrbench.results.stats import CallgrindStats

# `malloc`, `operator new(unsigned long)`, `__rust_alloc`, `PyMem_RawMalloc`
_ALLOCATES = re.compile(
    r"""(?:__libc_|__GI___libc_|je_|mi_|tc_)?
        (?:malloc|calloc|realloc|reallocarray|memalign|posix_memalign|aligned_alloc|p?valloc)
      | operator\ new(?:\[\])?\(.*
      | (?:__rustc(?:\[\w+\])?::)?__(?:rust|rdl|rg)_(?:alloc|alloc_zeroed|realloc)
      | _?Py(?:Object|Mem)_(?:Raw)?(?:Malloc|Calloc|Realloc)""",
    re.VERBOSE,
)
# `free`, `_int_malloc`, `tcache_put`
_REST_OF_ALLOCATOR = re.compile(
    r"""(?:__libc_|__GI___libc_|je_|mi_|tc_)?c?free | operator\ delete(?:\[\])?\(.*
      | _int_(?:malloc|free|realloc|memalign)\w* | _mid_memalign | malloc_consolidate
      | unlink_chunk | sys(?:malloc\w*|trim) | tcache_\w+ | alloc_perturb | m(?:un|re)map_chunk
      | (?:__rustc(?:\[\w+\])?::)?__(?:rust|rdl|rg)_dealloc
      | _?Py(?:Object|Mem)_(?:Raw)?Free | pymalloc_\w+ | allocate_from_new_pool | new_arena
      | insert_to_(?:used|free)pool | arena_map_\w+ | address_in_range | _?mi_(?:page|heap)_\w+
      | instrbench_heap_\w+""",
    re.VERBOSE,
)
# `_PyType_Lookup`, `set_lookkey`
_HASH_LOOKUP = re.compile(
    r"""_PyType_Lookup\w* | find_name_in_mro | update_cache\w* | assign_version_tag
      | lookdict\w* | _Py_dict_lookup\w* | _PyDict_GetItem\w*KnownHash\w* | _PyDictKeys_\w*Lookup\w*
      | dictkeys_generic_lookup | unicodekeys_lookup_\w+ | find_empty_slot | build_indices_\w+
      | set_(?:lookkey\w*|do_lookup|add_entry\w*|insert_clean) | _Py_hashtable_get\w*
      | long_hash  # an id() costs more to hash at a higher address
    """,
    re.VERBOSE,
)
_CYCLES = {**CYCLE_WEIGHTS, "Bcm": 15, "Bim": 15}  # roughly what one of each event adds
KINDS = {
    "mispredicted branches": {"Bcm", "Bim"},
    "first-level cache misses": {"I1mr", "D1mr", "D1mw"},
    "last-level cache misses": {"ILmr", "DLmr", "DLmw"},
}


def allocator_calls(base: Costs, head: Costs) -> dict[str, tuple[int, int]]:
    """Count the calls of `malloc` and its like on both sides. Equal numbers are left out."""
    if not all(any(cost.calls for cost in side.functions.values()) for side in (base, head)):
        return {}
    old, new = _requests(base), _requests(head)
    names = sorted(old | new, key=lambda name: (-abs(new[name] - old[name]), name))
    return {name: (old[name], new[name]) for name in names if old[name] != new[name]}


def _requests(costs: Costs) -> Counter[str]:
    calls: Counter[str] = Counter()
    for symbol, cost in costs.functions.items():
        # `malloc.part.0` is only ever called by `malloc`.
        if _in_allocator(symbol.function) and _ALLOCATES.fullmatch(
            name := symbol.function.partition("@")[0]
        ):
            calls[name.partition("(")[0]] += cost.calls
    return calls


def hints(rows: Sequence[FunctionDelta], calls_changed: bool, turns: int) -> tuple[str, ...]:
    """Name each known cause that holds a quarter of the delta or more.

    `turns` is the change in the turns of `rep movs`, `rep stos` and their like.
    """
    delta = sum(row.delta for row in rows)
    allocating = sum(row.delta for row in rows if _in_allocator(row.function))
    looking_up = sum(row.delta for row in rows if _is_lookup(row.function))
    layout = "" if calls_changed else ", whose cost also moves with the heap's layout"
    parts = {
        f"the allocator{layout}": allocating,
        "hash lookups, whose collisions an unrelated edit can move": looking_up,
        "`rep` instructions, which count once per byte or word, and cost far less than that": turns,
    }
    shares = {place: _share(part, delta) for place, part in parts.items()}
    return tuple(f"{part} of the delta lies in {place}." for place, part in shares.items() if part)


def _share(part: int, delta: int) -> str | None:
    """Write `part` as a share of `delta`; None if it is under a quarter, or has the other sign."""
    if part * delta <= 0 or 4 * abs(part) < abs(delta):
        return None
    return "All" if abs(part) >= abs(delta) else f"{100 * part // delta}%"


@lru_cache(maxsize=1 << 16)
def _in_allocator(function: str) -> bool:
    name = _bare(function)
    return bool(_ALLOCATES.fullmatch(name) or _REST_OF_ALLOCATOR.fullmatch(name))


@lru_cache(maxsize=1 << 16)
def _is_lookup(function: str) -> bool:
    return is_noisy(function) or _HASH_LOOKUP.fullmatch(_bare(function)) is not None


def _bare(function: str) -> str:
    """Drop a symbol's version and a compiler's suffix."""
    return function.partition("@")[0].partition(".")[0]


def contradictions(base: Mapping[str, int], head: Mapping[str, int]) -> Iterator[str]:
    """Say where simulated misses moved against the instructions, given the totals by event."""
    if INSTRUCTIONS not in base.keys() & head.keys():
        return
    instructions, delta = base[INSTRUCTIONS], head[INSTRUCTIONS] - base[INSTRUCTIONS]
    moved = 100 * abs(delta) > instructions
    for name, events in KINDS.items():
        if not events <= base.keys() & head.keys():
            continue
        cost = sum(_CYCLES[event] * (head[event] - base[event]) for event in events)
        # Some hundred cycles come and go with the layout of code and data.
        is_strong = abs(cost) >= max(abs(delta) / 2, instructions / 10, 1000)
        if is_strong and not (moved and cost * delta > 0):
            old, new = (sum(side[event] for event in events) for side in (base, head))
            yield (
                f"Instructions {_direction(delta) if moved else 'held still'}, but {name} "
                f"{_direction(cost)} ({old:,} -> {new:,}): it may really be "
                f"{'slower' if cost > 0 else 'faster'}."
            )


def _direction(delta: int) -> str:
    return "rose" if delta > 0 else "fell"


def graph_breaks(pairs: Sequence[Pair]) -> dict[str, str]:
    """Describe the graph breaks that came or went between two runs of torch.compile, by name.

    One break moves work among graphs and changes most of their facts. A diff names the break, and
    leaves those consequences out.
    """
    found = [(pair, sentence) for pair in pairs if (sentence := _break_sentence(pair))]
    # A model's own reasons say more than its graphs' do.
    return {pair.decided_by: text for pair, text in found if pair.decided_by} | {
        pair.name: text for pair, text in found if not pair.decided_by
    }


def _break_sentence(pair: Pair) -> str | None:
    old, new = _reasons(pair.base), _reasons(pair.head)
    if added := [reason for reason in new if reason not in old]:
        return f"A graph break appeared, which moves work among the graphs: {some(added, 3)}."
    if gone := [reason for reason in old if reason not in new]:
        return f"A graph break is gone, which moves work among the graphs: {some(gone, 3)}."
    return None


def _reasons(stats: CallgrindStats | None) -> list[str]:
    """The reasons for graph breaks: a model has a list, and a graph has one text."""
    facts = stats.facts if stats else {}
    reasons = facts.get("graph_breaks") or facts.get("restart_reasons") or []
    return [str(each).rstrip(".") for each in (reasons if isinstance(reasons, list) else [reasons])]
