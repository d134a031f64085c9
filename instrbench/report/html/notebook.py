"""A diff as an HTML table, for Jupyter."""

from collections.abc import Iterable, Sequence
from html import escape

from instrbench.gate.result import Diff
from instrbench.report import cells, overview, remarks
from instrbench.report.explanation import explain
from instrbench.report.listing import View

_EXPLAINED = 10


def diff(result: Diff) -> str:
    view = View()
    rows = overview.listed(result, View(all=len(result) <= 30))
    body = "".join(_row("td", line) for row in rows for line in overview.row_cells(row))
    blocks = [
        overview.hidden(result, rows),
        *(b for row in overview.explained(rows, view)[:_EXPLAINED] for b in explain(row, view)),
        remarks.flat(remarks.of_diff(result, view)),
    ]
    return (
        f"<table><thead>{_row('th', overview.HEADERS)}</thead><tbody>{body}</tbody></table>"
        f"{_preformatted(blocks)}<p><strong>{escape(result.summary)}</strong></p>"
    )


def _row(tag: str, texts: Sequence[str]) -> str:
    sides = ("left" if letter == "l" else "right" for letter in overview.ALIGN)
    row = (
        f'<{tag} style="text-align:{side}">{escape(cells.printable(text))}</{tag}>'
        for side, text in zip(sides, texts, strict=True)
    )
    return f"<tr>{''.join(row)}</tr>"


def _preformatted(blocks: Iterable[Sequence[str]]) -> str:
    text = cells.screen(blocks).strip()
    return f"<pre>{escape(text)}</pre>" if text else ""
