"""Saying when simulated mispredictions or cache misses tell another story than the instructions."""

from collections.abc import Iterator, Mapping

from instrbench.model.costs import CYCLE_WEIGHTS, INSTRUCTIONS

_CYCLES = {**CYCLE_WEIGHTS, "Bcm": 15, "Bim": 15}  # roughly what one of each event adds
_KINDS = {
    "mispredicted branches": {"Bcm", "Bim"},
    "first-level cache misses": {"I1mr", "D1mr", "D1mw"},
    "last-level cache misses": {"ILmr", "DLmr", "DLmw"},
}


def contradictions(base: Mapping[str, int], head: Mapping[str, int]) -> Iterator[str]:
    """Notes, from both sides' totals by event."""
    if INSTRUCTIONS not in base.keys() & head.keys():
        return
    instructions, delta = base[INSTRUCTIONS], head[INSTRUCTIONS] - base[INSTRUCTIONS]
    moved = 100 * abs(delta) > instructions
    for name, events in _KINDS.items():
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
