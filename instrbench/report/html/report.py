"""`--format html`: one offline page with the table, flame graphs, source and growth plots."""

from instrbench.gate.result import BenchmarkDiff, Diff, Verdict
from instrbench.model.costs import INSTRUCTIONS
from instrbench.model.words import plural
from instrbench.report import cells, listing, origin, overview, remarks
from instrbench.report.html import growth as html_growth
from instrbench.report.html.detail import Details
from instrbench.report.html.page import Cell, Names, Row, render
from instrbench.report.view import View
from instrbench.store.artifact import Artifact

# The functions and frames of a page are shared out among its benchmarks, so that it stays small.
_ROWS_OF_A_PAGE = 50_000
_LEAST_ROWS = 50


def show(artifact: Artifact, view: View) -> str:
    details = _details(len(artifact), view)
    headers, align, table = overview.of_artifact(artifact, view)
    rows = []
    for (name, stats), texts in zip(artifact.items(), table, strict=True):
        total, number = listing.total(stats, view.event), stats.number_per_run
        values = total, number, total / number if total is not None and number else None
        row = [Cell(text, value) for text, value in zip(texts[1:], values, strict=True)]
        if stats.error is not None:
            row[0] = row[0]._replace(style="badge failed")
        detail = details.of_result(stats, listing.event_of(stats, view.event))
        rows.append(Row(name, row, detail, len(stats.warnings) + bool(stats.uncounted)))
    failed = sum(stats.error is not None for stats in artifact.values())
    return render(
        "report.html",
        title=origin.file_name(artifact),
        summary=plural(len(artifact), "benchmark") + (f", {failed:,} failed" * bool(failed)),
        mood="bad" if failed else "plain",
        origins=[("", *origin.describe(artifact))],
        notes=(),
        kind="results",
        columns=list(zip(headers, align, strict=True)),
        rows=rows,
        remarks=remarks.of_artifact(artifact),
        growth=html_growth.plots({"": artifact}, view.event),
        names=[cells.printable(name) for name in details.names],
    )


def diff(result: Diff, view: View) -> str:
    details = _details(len(result), view)
    rows = [
        Row(row.name, _diff_cells(row), details.of_change(row), len(row.warnings))
        for row in result.benchmarks
    ]
    sides = {
        "base": {row.name: row.base_stats for row in result.benchmarks if row.base_stats},
        "head": {row.name: row.head_stats for row in result.benchmarks if row.head_stats},
    }
    event = next((row.event for row in result.benchmarks), None)
    return render(
        "report.html",
        title=f"{origin.file_name(result.base)} → {origin.file_name(result.head)}",
        summary=result.summary,
        mood="good" if result.passed else "bad",
        origins=[("base", *origin.describe(result.base)), ("head", *origin.describe(result.head))],
        notes=result.notes,
        kind="changes",
        columns=list(zip(overview.HEADERS, overview.ALIGN, strict=True)),
        rows=rows,
        remarks=remarks.of_diff(result, View(all=True)),
        growth=html_growth.plots(sides, event),
        names=[cells.printable(name) for name in details.names],
    )


def _details(benchmarks: int, view: View) -> Details:
    most = max(_ROWS_OF_A_PAGE // max(benchmarks, 1), _LEAST_ROWS)
    return Details(Names(), None if view.all else most)


def _diff_cells(row: BenchmarkDiff) -> list[Cell]:
    """The line of the text report that has the verdict; the details have the other events'."""
    change = row.deciding
    _, *texts, word = next(line for line in overview.row_cells(row) if line[-1])
    if change.event != INSTRUCTIONS:
        word += f" ({change.event})"
    limit = float(change.limit.amount) if change.limit else None
    values = change.base, change.head, change.delta, change.percent, limit
    return [
        *(Cell(text, value) for text, value in zip(texts, values, strict=True)),
        Cell(word, list(Verdict).index(row.verdict), f"badge {row.verdict}"),
    ]
