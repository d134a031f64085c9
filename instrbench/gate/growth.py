"""How a count grows with the size of its input.

Sizes are split into a lower and an upper stretch. If the count is `a + b * f(n)`, it rises by the
same amount per unit of `f` over both, whatever `a` is; one that grows faster rises more over the
upper stretch.
"""

import math
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from itertools import pairwise

from instrbench.errors import UsageError

CLASSES = ("1", "log n", "n", "n log n", "n^2", "n^3", "worse than n^3")

_CURVES: tuple[Callable[[float], float], ...] = (
    math.log2,
    lambda n: n,
    lambda n: n * math.log2(n),
    lambda n: n**2,
    lambda n: n**3,
    lambda n: n**4,
)
_SPELLINGS = {
    **{name.replace(" ", ""): name for name in CLASSES[:-1]},
    **dict(zip(("constant", "logarithmic", "linear"), CLASSES, strict=False)),
    **dict(zip(("linearithmic", "quadratic", "cubic"), CLASSES[3:], strict=False)),
    "nn": "n^2",
}
# How far toward the next class a count may lean, on a log scale. It is under a half because
# lower-order terms pull a count toward the class below its own.
_LEAN = 0.4
_WOBBLE = 0.1
_LEAST_SPAN, _LEAST_STRETCH = 4, 1.5


def parse_class(text: str) -> str:
    """Turn a spelling such as `O(n*log(n))`, `n**2` or `quadratic` into one of `CLASSES`."""
    key = str(text).lower().replace("**", "^").replace("²", "^2").replace("³", "^3")
    key = re.sub(r"[\s*()]", "", key).removeprefix("o")
    if key not in _SPELLINGS:
        raise UsageError(f"{text!r} is not a growth class. Use one of {', '.join(CLASSES[:-1])}.")
    return _SPELLINGS[key]


def is_worse(found: str, stated: str) -> bool:
    return CLASSES.index(found) > CLASSES.index(stated)


def classify(counts: Mapping[float, float]) -> str:
    """Find the slowest-growing of `CLASSES` that explains these counts per run, by size."""
    # One lumpy count, as just after a table is resized, must not make the class look worse.
    found = min((_classify(counts, middle) for middle in _middles(counts)), key=CLASSES.index)
    first, *_, before, last = (counts[size] for size in sorted(counts))
    if last > 2 * first and last <= before:
        # A count that rose and then stopped, as when an input is capped, is judged by its rise.
        with suppress(UsageError):
            rising = classify({size: counts[size] for size in sorted(counts)[:-1]})
            return max(found, rising, key=CLASSES.index)
    return found


def _classify(counts: Mapping[float, float], middle: float) -> str:
    low, high = min(counts), max(counts)
    if counts[middle] <= counts[low]:
        # Growth that sets in late is measured from where it does.
        middle = max(size for size in counts if size < high and counts[size] <= counts[low])
    lower, upper = counts[middle] - counts[low], counts[high] - counts[middle]
    steady = all(counts[a] < counts[b] for a, b in pairwise(sorted(counts)))
    # A constant count can wobble, as with hash collisions. A real rise, however small beside the
    # overhead, shows at every size, and is about an instruction per doubling at the very least.
    if upper < math.log2(high / middle) / 2 or (not steady and upper <= _WOBBLE * counts[middle]):
        return CLASSES[0]

    def steepening(curve: Callable[[float], float]) -> float:
        if lower <= 0:
            return curve(high) / curve(middle)
        return (curve(high) - curve(middle)) / (curve(middle) - curve(low))

    # Where the lower stretch does not rise, there is no slope to compare, only the counts.
    seen = upper / lower if lower > 0 else counts[high] / max(counts[middle], 1)
    for name, (own, following) in zip(
        CLASSES[1:], pairwise(map(steepening, _CURVES)), strict=False
    ):
        if seen <= own * (following / own) ** _LEAN:
            return name
    return CLASSES[-1]


def _middles(sizes: Collection[float]) -> list[float]:
    """Check the sizes, and return the one or two that are nearest their geometric middle."""
    advice = "Use sizes that double, such as 500, 1000, 2000, 4000 and 8000."
    for size in sizes:
        if not 1 <= size < 1e60:
            raise UsageError(f"A size must be a number of at least 1, not {size!r}. {advice}")
    if len(sizes) < 3:
        raise UsageError(f"Growth needs counts at 3 or more sizes, not {len(sizes)}. {advice}")
    low, *inner, high = sorted(sizes)
    between = [size for size in inner if min(size / low, high / size) >= _LEAST_STRETCH]
    if high < _LEAST_SPAN * low or not between:
        raise UsageError(
            f"These sizes are too close together to tell growth classes apart: the largest must be "
            f"{_LEAST_SPAN} times the smallest or more, with another well between them. {advice}"
        )
    return sorted(between, key=lambda size: max(size / low, high / size))[:2]
