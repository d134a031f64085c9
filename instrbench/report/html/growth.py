"""Growth plots: benchmarks that differ only in one numeric parameter."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

from instrbench.errors import UsageError
from instrbench.gate.growth import CLASSES, classify
from instrbench.host.words import some
from instrbench.report import cells, listing
from instrbench.results.stats import CallgrindStats

_Family = tuple[str, str]  # the name without the parameter's value, and the parameter
_Points = dict[float, tuple[str, float]]  # by size: the benchmark, and its count per run

# The numbers in `test_sort[list-100]`, `BM_find/100/threads:4` and `longest/10`
_UNNAMED_SIZE = re.compile(
    r"(?<=[-/\[])(?:(?P<name>\w+):)?(?P<size>\d+(?:\.\d+)?(?:e[-+]?\d+)?)(?=[-/\]]|$)"
)
_LEAST_FALL, _LEAST_STEADY_FALL = 0.1, 0.01  # A constant count wobbles, as with hash collisions.


def plots(
    sides: Mapping[str, Mapping[str, CallgrindStats]], event: str | None
) -> list[dict[str, Any]]:
    """Make a plot for each benchmark that has two sizes or more, with a line for each side."""
    families: dict[_Family, dict[str, _Points]] = defaultdict(lambda: defaultdict(dict))
    units = {}
    for side, results in sides.items():
        for name, stats in results.items():
            if (total := listing.total(stats, event)) is not None:
                for family, size in _sizes(name, stats):
                    families[family][side][size] = name, total / (stats.number_per_run or 1)
                    units[family] = cells.unit(listing.event_of(stats, event))
    return [
        {
            "title": cells.printable(family[0]),
            "x": cells.printable(family[1]),
            "y": f"{cells.printable(units[family])} per run",
            "lines": [
                _line(side, family[1], points, sides[side], event) for side, points in lines.items()
            ],
        }
        for family, lines in families.items()
        if any(len(points) > 1 for points in lines.values())
    ]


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


def _growth(
    parameter: str,
    results: Mapping[float, CallgrindStats],
    counts: Mapping[float, float],
    event: str | None,
) -> dict[str, str]:
    """Name the growth class for a plot's legend, or say why there is none."""
    # No class is defined at a size of 0, but the other sizes may be enough.
    usable = [size for size in results if size >= 1]
    sizes = sorted(usable if len(usable) >= 3 else results)
    try:
        if all(event in (None, stats.costs.main_event) for stats in results.values()):
            found = classify(
                {n: results[n].counts() / (results[n].number_per_run or 1) for n in sizes}
            )
        else:
            found = classify({size: counts[size] for size in sizes})
    except UsageError as error:
        return {"reason": f"No growth class. {error}"}
    if found != CLASSES[0]:
        # The `n`s of `n log n` and `worse than n^3`
        named = re.sub(r"\bn\b", lambda _: parameter, found)
        return {"growth": f"grows {named}" if found == CLASSES[-1] else f"grows as {named}"}
    steps = [counts[larger] / (counts[size] or 1) for size, larger in pairwise(sizes)]
    fall = 1 - counts[sizes[-1]] / counts[sizes[0]] if counts[sizes[0]] else 0
    falls = fall > (_LEAST_STEADY_FALL if max(steps) <= 1 else _LEAST_FALL)
    return {"growth": f"falls as {parameter} grows" if falls else "does not grow"}


def _line(
    side: str,
    parameter: str,
    points: _Points,
    results: Mapping[str, CallgrindStats],
    event: str | None,
) -> dict[str, Any]:
    by_size = {size: results[name] for size, (name, _) in points.items()}
    counts = {size: count for size, (_, count) in points.items()}

    def caption(name: str) -> str:
        total, number = listing.total(results[name], event), results[name].number_per_run
        runs = f" in {number:,} runs" if number and number > 1 else ""
        return f"{cells.printable(name)}: {cells.count(total)}{runs}"

    return {
        "side": side,
        **_growth(cells.printable(parameter), by_size, counts, event),
        "points": [
            {"x": size, "y": count, "name": cells.printable(name), "text": caption(name)}
            for size, (name, count) in sorted(points.items())
        ],
    }
