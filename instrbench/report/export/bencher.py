"""`--format bencher` and `bencher-v1`: the two layouts of Bencher's `json` adapter."""

from collections.abc import Iterator
from typing import Any

from instrbench.model.stats import CallgrindStats
from instrbench.report import cells, memory
from instrbench.report.export.json import dumps
from instrbench.report.view import View
from instrbench.store.artifact import Artifact


def show(artifact: Artifact, view: View) -> str:
    return dumps({name: _measures(stats) for name, stats in _counted(artifact)})


def show_v1(artifact: Artifact, view: View) -> str:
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
