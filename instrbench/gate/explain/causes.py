"""Deltas that lie in the allocator, in hash lookups or in `rep`, which a count shows poorly."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from instrbench.gate.explain.functions import FunctionDelta
from instrbench.model.costs import Costs
from instrbench.model.stats import CallgrindStats
from instrbench.model.symbols import is_noisy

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


def allocator_calls(base: Costs, head: Costs) -> dict[str, tuple[int, int]]:
    """Calls in base and head to each way of asking for memory, where they are known and differ."""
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


def hints(rows: Sequence[FunctionDelta], calls_changed: bool) -> tuple[str, ...]:
    """A sentence for each of the two kinds of function that holds a quarter of the delta."""
    delta = sum(row.delta for row in rows)
    found = []
    if amount := _share(sum(row.delta for row in rows if _in_allocator(row.function)), delta):
        why = "" if calls_changed else ", whose cost also moves with the heap's layout"
        found.append(f"{amount} of the delta lies in the allocator{why}.")
    if amount := _share(sum(row.delta for row in rows if _is_lookup(row.function)), delta):
        found.append(
            f"{amount} of the delta lies in hash lookups, whose collisions an unrelated edit "
            "can move."
        )
    return tuple(found)


def rep_hint(
    base: CallgrindStats, head: CallgrindStats, rows: Sequence[FunctionDelta]
) -> tuple[str, ...]:
    """A sentence if `rep movs`, `rep stos` and their like hold a quarter of the delta."""
    delta = sum(row.delta for row in rows)
    why = "which count once per byte or word, and cost far less than that"
    if min(base.method, head.method) >= 2:
        amount = _share((head.extras.repeated or 0) - (base.extras.repeated or 0), delta)
        return (f"{amount} of the delta lies in `rep` instructions, {why}.",) if amount else ()
    # Method 1 does not measure it. glibc's routines of these names use `rep` from 2 KiB on.
    copying = (row for row in rows if _bare(row.function).endswith("_erms"))
    large = (r for r in copying if max(r.base, r.head) > 2048 * max(r.base_calls, r.head_calls))
    if amount := _share(sum(row.delta for row in large), delta):
        return (f"{amount} of the delta lies in glibc's `rep` instructions, {why}.",)
    return ()


def _share(part: int, delta: int) -> str | None:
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
    """Without a symbol version or a compiler's suffix."""
    return function.partition("@")[0].partition(".")[0]
