"""`--format html`: one offline page with the table, flame graphs, source and growth plots."""

from collections.abc import Iterable, Sequence

from instrbench.gate.result import BenchmarkDiff, Diff, Verdict
from instrbench.report import cells, listing, origin
from instrbench.report.html import growth as html_growth
from instrbench.report.html.detail import Details
from instrbench.report.html.page import Cell, Names, Row, render
from instrbench.report.text import diff as text_diff
from instrbench.report.text import show as text_show
from instrbench.report.view import View
from instrbench.store.artifact import Artifact

# The functions and frames of a page are shared out among its benchmarks, so that it stays small.
_ROWS_OF_A_PAGE = 50_000
_LEAST_ROWS = 50


def show(artifact: Artifact, view: View) -> str:
    details = _details(len(artifact), view)
    headers, align, table = text_show.total_cells(artifact, view)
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
        summary=cells.plural(len(artifact), "benchmark") + (f", {failed:,} failed" * bool(failed)),
        mood="bad" if failed else "plain",
        origins=[_origin("", artifact)],
        notes=(),
        columns=list(zip(headers, align, strict=True)),
        rows=rows,
        remarks=_remarks(text_show.remark_groups(artifact)),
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
        origins=[_origin("base", result.base), _origin("head", result.head)],
        notes=result.notes,
        columns=list(zip(text_diff.HEADERS, text_diff.ALIGN, strict=True)),
        rows=rows,
        remarks=_remarks(text_diff.remark_groups(result, View(all=True))),
        growth=html_growth.plots(sides, event),
        names=[cells.printable(name) for name in details.names],
    )


def _details(benchmarks: int, view: View) -> Details:
    most = max(_ROWS_OF_A_PAGE // max(benchmarks, 1), _LEAST_ROWS)
    return Details(Names(), None if view.all else most)


def _origin(side: str, artifact: Artifact) -> tuple[str, ...]:
    return side, origin.file_name(artifact), origin.commit(artifact), origin.environment(artifact)


def _diff_cells(row: BenchmarkDiff) -> list[Cell]:
    """The line of the text report that has the verdict; the details have the other events'."""
    change = row.deciding
    _, *texts, word = next(line for line in text_diff.row_cells(row) if line[-1])
    if cells.unit(change.event) != "instructions":
        word += f" ({change.event})"
    limit = float(change.limit.amount) if change.limit else None
    values = change.base, change.head, change.delta, change.percent, limit
    return [
        *(Cell(text, value) for text, value in zip(texts, values, strict=True)),
        Cell(word, list(Verdict).index(row.verdict), f"badge {row.verdict}"),
    ]


def _remarks(groups: Iterable[Sequence[str]]) -> list[tuple[str, str]]:
    return [("\n".join(lines).partition(": ")[::2]) for lines in groups]
