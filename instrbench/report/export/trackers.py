"""The formats of services that keep a history: Bencher's two, and github-action-benchmark's."""

from collections.abc import Iterator
from typing import Any

from instrbench.report import cells, listing, memory
from instrbench.report.export.json import dumps
from instrbench.report.listing import View
from instrbench.results.artifact import Artifact
from instrbench.results.stats import CallgrindStats


def bencher(artifact: Artifact, view: View) -> str:
    return dumps({name: _measures(stats) for name, stats in _counted(artifact)})


def bencher_v1(artifact: Artifact, view: View) -> str:
    """A parametrised benchmark's results are listed under its one name."""
    document: dict[str, list[dict[str, Any]]] = {}
    for name, stats in _counted(artifact):
        parameters = dict(stats.definition.params) if stats.definition else {}
        entry = {"parameters": parameters, "measures": _measures(stats)}
        document.setdefault(name.partition("[")[0] if parameters else name, []).append(entry)
    return dumps(document)


def _counted(artifact: Artifact) -> Iterator[tuple[str, CallgrindStats]]:
    return ((cells.printable(name), s) for name, s in artifact.items() if s.error is None)


def _measures(stats: CallgrindStats) -> dict[str, dict[str, int]]:
    totals = stats.events | memory.figures(stats)
    return {cells.unit(name): {"value": total} for name, total in totals.items()}


def github_benchmark(artifact: Artifact, view: View) -> str:
    entries = []
    for name, stats in artifact.items():
        if (total := listing.total(stats, view.event)) is None:
            continue
        unit = cells.unit(listing.event_of(stats, view.event))
        entry = {"name": cells.printable(name), "unit": unit, "value": total}
        if stats.repeats and view.event is None:
            entry["range"] = f"{min(stats.repeats)}..{max(stats.repeats)}"
        entries.append(entry)
        entries += (
            {"name": f"{entry['name']} ({figure})", "unit": figure.split("_")[-1], "value": value}
            for figure, value in memory.figures(stats).items()
        )
    return dumps(entries)
