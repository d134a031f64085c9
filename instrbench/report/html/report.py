"""`--format html`: one offline page with the table, flame graphs, source and growth plots."""

from collections.abc import Sequence
from html import escape

from instrbench.gate.figures import Change
from instrbench.gate.result import BenchmarkDiff, Diff, Verdict
from instrbench.host.messages import plural
from instrbench.report import cells, listing, overview, remarks
from instrbench.report.explanation import explain_all
from instrbench.report.html import Cell, Row, detail, growth, render
from instrbench.report.html.profile import Page
from instrbench.report.listing import View
from instrbench.results.artifact import Artifact
from instrbench.results.costs import INSTRUCTIONS

# The functions and frames of a page are shared out among its benchmarks, so that it stays small.
_ROWS_OF_A_PAGE = 50_000
_MOST_PROFILES = 1_000  # Further benchmarks get their figures and remarks, but no functions.
_SCRIPTS = ("flame.js", "profile.js")


def show(artifact: Artifact, view: View) -> str:
    page = _page(len(artifact), view)
    table, kinds, headers = overview.of_artifact(artifact, view)
    rows: list[Row] = []
    for (name, stats), texts in zip(artifact.items(), table, strict=True):
        total, number = listing.total(stats, view.event), stats.number_per_run
        values = [total, number, total / number if total is not None and number else None]
        if "first run" in headers:
            values.append(stats.first_run)
        if len(texts) > len(values) + 1:
            values += [stats.time.median, stats.time.spread] if stats.time else [None, None]
        row = [Cell(text, value) for text, value in zip(texts[1:], values, strict=True)]
        if stats.error is not None:
            row[0] = row[0]._replace(style="badge failed")
        event = listing.event_of(stats, view.event)
        data = detail.of_result(stats, event, page if _has_room(len(rows), view) else None)
        rows.append(Row(name, row, data, len(stats.warnings) + bool(stats.uncounted)))
    failed = sum(stats.error is not None for stats in artifact.values())
    return render(
        _SCRIPTS,
        title=overview.file_name(artifact),
        summary=plural(len(artifact), "benchmark") + (f", {failed:,} failed" if failed else ""),
        mood="bad" if failed else "plain",
        origins=[("", *overview.describe(artifact))],
        kind="results",
        columns=list(zip(headers, kinds, strict=True)),
        rows=rows,
        remarks=remarks.of_artifact(artifact),
        unplotted=growth.without_sizes(artifact),
        data={"shared": page.shared(), "growth-data": growth.plots({"": artifact}, view.event)},
    )


def diff(result: Diff, view: View) -> str:
    page = _page(len(result), view)
    drawn = [(row, _drawn(row, view)) for row in result.benchmarks]
    rows = [
        Row(
            row.name,
            _diff_cells(row, change),
            detail.of_change(row, change.event, page if _has_room(index, view) else None),
            len(row.warnings),
        )
        for index, (row, change) in enumerate(drawn)
    ]
    events = {change.event for _, change in drawn}
    unit = f" {cells.units(events)}" if len(events) == 1 and INSTRUCTIONS not in events else ""
    headers = [each + unit if each in ("base", "head") else each for each in overview.HEADERS]
    sides = {
        "base": {row.name: row.base_stats for row in result.benchmarks if row.base_stats},
        "head": {row.name: row.head_stats for row in result.benchmarks if row.head_stats},
    }
    event = next((row.event for row in result.benchmarks), None)
    return render(
        _SCRIPTS,
        title=f"{overview.file_name(result.base)} → {overview.file_name(result.head)}",
        summary=result.summary,
        mood="good" if result.passed else "bad",
        origins=[
            ("base", *overview.describe(result.base)),
            ("head", *overview.describe(result.head)),
        ],
        notes=result.notes,
        way_out=remarks.way_out(result),
        kind="changes",
        columns=list(zip(headers, overview.KINDS, strict=True)),
        rows=rows,
        remarks=remarks.of_diff(result, View(all=True)),
        unplotted=growth.without_sizes(sides["head"]),
        data={"shared": page.shared(), "growth-data": growth.plots(sides, event)},
    )


def notebook(result: Diff) -> str:
    """A diff as a plain table, for Jupyter."""

    def table_row(tag: str, texts: Sequence[str]) -> str:
        sides = ("right" if kind == "r" else "left" for kind in overview.KINDS)
        row = (
            f'<{tag} style="text-align:{side}">{escape(cells.printable(text))}</{tag}>'
            for side, text in zip(sides, texts, strict=True)
        )
        return f"<tr>{''.join(row)}</tr>"

    view = View()
    rows = overview.listed(result, View(all=len(result) <= 30))
    body = "".join(table_row("td", line) for line in overview.of_diff(rows, view).rows)
    blocks = explain_all(result, view)
    said = remarks.flat(remarks.of_diff(result, view))
    text = escape(cells.screen([overview.hidden(result, rows), *blocks, said]).strip())
    return (
        f"<table><thead>{table_row('th', overview.HEADERS)}</thead><tbody>{body}</tbody></table>"
        f"{text and f'<pre>{text}</pre>'}<p><strong>{escape(result.summary)}</strong></p>"
    )


def _page(benchmarks: int, view: View) -> Page:
    most = _ROWS_OF_A_PAGE // min(max(benchmarks, 1), _MOST_PROFILES)
    return Page(None if view.all else most)


def _has_room(index: int, view: View) -> bool:
    return view.all or index < _MOST_PROFILES


def _drawn(row: BenchmarkDiff, view: View) -> Change:
    """Choose the event to draw: the one asked for, or else the one behind the verdict."""
    stats = row.head_stats or row.base_stats
    asked = view.event is not None or (stats is not None and row.event != stats.costs.main_event)
    return row if asked else row.deciding


def _diff_cells(row: BenchmarkDiff, change: Change) -> list[Cell]:
    """One event's totals, and the verdict. The details have the other events' totals."""
    texts = [*overview.amounts(change)[:2], *overview.change_cells(change)]
    word = overview.verdict(row)
    if {change.figure, row.deciding.figure} != {INSTRUCTIONS}:
        word += f" ({cells.unit(row.deciding.figure)})"
    limit = float(change.limit.amount) if change.limit else None
    values = change.base, change.head, change.delta, change.percent, limit
    return [
        *(Cell(text, value) for text, value in zip(texts, values, strict=True)),
        Cell(word, list(Verdict).index(row.verdict), f"badge {row.verdict}"),
    ]
