"""`--format github-benchmark`: github-action-benchmark's `customSmallerIsBetter`."""

from instrbench.report import cells, listing, memory
from instrbench.report.export.json import dumps
from instrbench.report.view import View
from instrbench.store.artifact import Artifact


def show(artifact: Artifact, view: View) -> str:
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
