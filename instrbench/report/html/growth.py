"""Growth plots: benchmarks that differ only in one numeric parameter."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise

from instrbench.errors import UsageError
from instrbench.gate.growth import CLASSES, classify
from instrbench.host.messages import some
from instrbench.report import cells, listing
from instrbench.report.html import Data
from instrbench.results.stats import CallgrindStats

_Family = tuple[str, str]  # the name without the parameter's value, and the parameter

# The numbers in `test_sort[list-100]`, `BM_find/100/threads:4` and `longest/10`
_UNNAMED_SIZE = re.compile(
    r"(?<=[-/\[])(?:(?P<name>\w+):)?(?P<size>\d+(?:\.\d+)?(?:e[-+]?\d+)?)(?=[-/\]]|$)"
)
_LEAST_FALL, _LEAST_STEADY_FALL = 0.1, 0.01  # A constant count wobbles, as with hash collisions.


def plots(sides: Mapping[str, Mapping[str, CallgrindStats]], event: str | None) -> list[Data]:
    """Make a plot for each benchmark that has two sizes or more, with a line for each side."""
    families: dict[_Family, dict[str, dict[float, Data]]] = defaultdict(lambda: defaultdict(dict))
    units = {}
    for side, results in sides.items():
        for name, stats in results.items():
            if (total := listing.total(stats, event)) is None:
                continue
            runs, shown = stats.number_per_run or 1, cells.printable(name)
            text = f"{shown}: {total:,}" + (f" in {runs:,} runs" if runs > 1 else "")
            for family, x in _sizes(name, stats):
                families[family][side][x] = {"x": x, "y": total / runs, "name": shown, "text": text}
                units[family] = cells.unit(listing.event_of(stats, event))
    return [
        {
            "title": cells.printable(title),
            "x": cells.printable(x),
            "y": f"{cells.printable(units[title, x])} per run",
            "lines": [_line(side, cells.printable(x), points) for side, points in lines.items()],
        }
        for (title, x), lines in families.items()
        if any(len(points) > 1 for points in lines.values())
    ]


def _line(side: str, parameter: str, points: Mapping[float, Data]) -> Data:
    """One side's points, with their growth class or the reason why there is none."""
    line = {"side": side, "points": [points[size] for size in sorted(points)]}
    counts = {size: points[size]["y"] for size in sorted(points)}
    # No class is defined at a size of 0, but the other sizes may be enough.
    usable = {size: count for size, count in counts.items() if size >= 1}
    try:
        return line | {"growth": _growth(parameter, usable if len(usable) >= 3 else counts)}
    except UsageError as error:
        return line | {"reason": f"No growth class. {error}"}


def _growth(parameter: str, counts: Mapping[float, float]) -> str:
    """Say how counts grow, given them by rising size."""
    if (found := classify(counts)) != CLASSES[0]:
        # The `n`s of `n log n` and `worse than n^3`
        named = re.sub(r"\bn\b", lambda _: parameter, found)
        return f"grows {named}" if found == CLASSES[-1] else f"grows as {named}"
    first, *_, last = counts.values()
    never_rises = all(later <= count for count, later in pairwise(counts.values()))
    falls = first - last > first * (_LEAST_STEADY_FALL if never_rises else _LEAST_FALL)
    return f"falls as {parameter} grows" if falls else "does not grow"


def without_sizes(results: Mapping[str, CallgrindStats]) -> str:
    """Name the benchmarks that have several variants but no size, and so get no plot."""
    stems = Counter(
        n.partition("[")[0] for n, s in results.items() if "[" in n and not any(_sizes(n, s))
    )
    names = some(cells.printable(stem) for stem, variants in stems.items() if variants > 1)
    return names and f"No plot for {names}: no parameter in the name is a number."


def _sizes(name: str, stats: CallgrindStats) -> Iterator[tuple[_Family, float]]:
    stem, _, label = name.removesuffix("]").partition("[")
    values: dict[str, object] = dict(stats.definition.params) if stats.definition else {}
    if not values and "=" in label:
        # `n=10, kind=list` or `n=10 kind=list`
        pairs = (pair.partition("=") for pair in re.split(r"[,;]\s*|\s+(?=\w+=)", label))
        values = {key.strip(): value for key, _, value in pairs}
    for parameter, value in values.items():
        if (size := _number(value)) is not None:
            others = (k if v == "" else f"{k}={v}" for k, v in values.items() if k != parameter)
            rest = ", ".join(others)
            yield (f"{stem}[{rest}]" if rest else stem, parameter), size
    for found in () if values else _UNNAMED_SIZE.finditer(name, len(stem) if label else 0):
        parameter = found["name"] or "n"
        if (size := _number(found["size"])) is not None:
            yield (f"{name[: found.start()]}{parameter}{name[found.end() :]}", parameter), size


def _number(value: object) -> float | None:
    try:
        size = float(str(value))
    except ValueError:
        return None
    return size if math.isfinite(size) else None
