"""Growth plots: benchmarks that differ only in one numeric parameter."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from instrbench.errors import UsageError
from instrbench.gate.growth import classify, classify_results
from instrbench.model.stats import CallgrindStats
from instrbench.report import cells, listing

_Family = tuple[str, str]  # the name without the parameter's value, and the parameter
_Points = dict[float, tuple[str, float]]  # by size: the benchmark, and its count per run


def plots(
    sides: Mapping[str, Mapping[str, CallgrindStats]], event: str | None
) -> list[dict[str, Any]]:
    """A plot for each family that has two sizes or more, with a line for each side."""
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
            "lines": [_line(side, points, sides[side], event) for side, points in lines.items()],
        }
        for family, lines in families.items()
        if any(len(points) > 1 for points in lines.values())
    ]


def _sizes(name: str, stats: CallgrindStats) -> Iterator[tuple[_Family, float]]:
    stem, _, label = name.removesuffix("]").partition("[")
    values: dict[str, object] = dict(stats.definition.params) if stats.definition else {}
    if not values:
        # `n=10, kind=list` or `n=10 kind=list`
        pairs = (pair.partition("=") for pair in re.split(r"[,;]\s*|\s+(?=\w+=)", label))
        values = {key.strip(): value for key, _, value in pairs}
    for parameter, value in values.items():
        if (size := _number(value)) is not None:
            others = (k if v == "" else f"{k}={v}" for k, v in values.items() if k != parameter)
            rest = ", ".join(others)
            yield (f"{stem}[{rest}]" if rest else stem, parameter), size


def _number(value: object) -> float | None:
    try:
        size = float(str(value))
    except ValueError:
        return None
    return size if math.isfinite(size) else None


def _line(
    side: str, points: _Points, results: Mapping[str, CallgrindStats], event: str | None
) -> dict[str, Any]:
    by_size = {size: results[name] for size, (name, _) in points.items()}
    try:
        if all(event in (None, stats.costs.main_event) for stats in by_size.values()):
            growth = classify_results(by_size)
        else:
            growth = classify({size: count for size, (_, count) in points.items()})
    except UsageError:
        growth = None

    def caption(name: str) -> str:
        total, number = listing.total(results[name], event), results[name].number_per_run
        runs = f" in {number:,} runs" if number and number > 1 else ""
        return f"{cells.printable(name)}: {cells.count(total)}{runs}"

    return {
        "side": side,
        "growth": growth,
        "points": [
            {"x": size, "y": count, "name": cells.printable(name), "text": caption(name)}
            for size, (name, count) in sorted(points.items())
        ],
    }
