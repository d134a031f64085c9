"""Saying when simulated mispredictions or cache misses tell another story than the instructions."""

from collections.abc import Iterator, Mapping

from instrbench.model.costs import INSTRUCTIONS

_MISPREDICTION_CYCLES = 15
# For each kind of event: its name, and roughly the cycles that one of each event adds.
_KINDS = (
    ("mispredicted branches", dict.fromkeys(("Bcm", "Bim"), _MISPREDICTION_CYCLES)),
    ("first-level cache misses", dict.fromkeys(("I1mr", "D1mr", "D1mw"), 4)),
    ("last-level cache misses", dict.fromkeys(("ILmr", "DLmr", "DLmw"), 30)),
)


def contradictions(base: Mapping[str, int], head: Mapping[str, int]) -> Iterator[str]:
    """Notes, from both sides' totals by event."""
    if INSTRUCTIONS not in base.keys() & head.keys():
        return
    instructions, delta = base[INSTRUCTIONS], head[INSTRUCTIONS] - base[INSTRUCTIONS]
    moved = 100 * abs(delta) > instructions
    for name, cycles in _KINDS:
        if not cycles.keys() <= base.keys() & head.keys():
            continue
        cost = sum(weight * (head[event] - base[event]) for event, weight in cycles.items())
        # Some hundred cycles come and go with the layout of code and data.
        is_strong = abs(cost) >= max(abs(delta) / 2, instructions / 10, 1000)
        if is_strong and not (moved and cost * delta > 0):
            old, new = (sum(side[event] for event in cycles) for side in (base, head))
            yield (
                f"Instructions {_direction(delta) if moved else 'held still'}, but {name} "
                f"{_direction(cost)} ({old:,} -> {new:,}): it may really be "
                f"{'slower' if cost > 0 else 'faster'}."
            )


def _direction(delta: int) -> str:
    return "rose" if delta > 0 else "fell"
