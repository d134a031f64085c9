"""The diff screen: worst first, and the verdict last."""

from collections.abc import Sequence
from dataclasses import replace

from instrbench.gate.result import BenchmarkDiff, Diff, Verdict
from instrbench.report import cells, overview, remarks
from instrbench.report.explanation import explain
from instrbench.report.listing import View
from instrbench.results.environment import same_environments

_EXPLAINED = 10


def diff(result: Diff, view: View | None = None) -> str:
    view = view or View()
    rows = overview.listed(result, view)
    wanted = overview.explained(rows, view)
    shown = wanted if view.all else wanted[:_EXPLAINED]
    blocks = [
        header(result),
        [*totals(rows, view), *overview.hidden(result, rows)],
        *(block for row in shown for block in explain(row, view)),
    ]
    if rest := len(wanted) - len(shown):
        blocks.append([f"{rest:,} more not explained (--all or -k NAME explains them)"])
    verdict = cells.paint(result.summary, cells.GREEN if result.passed else cells.RED, view.colour)
    return cells.screen([*blocks, remarks.flat(remarks.of_diff(result, view)), [verdict]])


def header(result: Diff) -> list[str]:
    rows = [["base", *overview.describe(result.base)], ["head", *overview.describe(result.head)]]
    if same_environments(overview.environments(result.base), overview.environments(result.head)):
        rows[1][-1] = "same environment"
    if not any(commit for _, _, commit, _ in rows):
        rows = [[side, name, environment] for side, name, _, environment in rows]
    return cells.table(rows, "l" * len(rows[0]))


def failure(row: BenchmarkDiff, result: Diff) -> list[list[str]]:
    """Blocks of lines on why one row of `result` did not pass, for a test's message."""
    said = remarks.of_diff(replace(result, benchmarks=(row,), notes=()), View())
    table = totals([row], View())
    return [[overview.headline(row)], table, *explain(row, View()), remarks.flat(said)]


def totals(rows: Sequence[BenchmarkDiff], view: View) -> list[str]:
    owned = [(row, line) for row in rows for line in overview.row_cells(row, view.all)]
    colours = [_colour(row) for row, _ in owned] if view.colour else []
    kinds = "b" + overview.ALIGN[1:]
    return cells.table((line for _, line in owned), kinds, overview.HEADERS, colours)


def _colour(row: BenchmarkDiff) -> int | None:
    if row.passed:
        return cells.GREEN if row.verdict is Verdict.IMPROVED else None
    return cells.YELLOW if row.verdict is Verdict.INCOMPARABLE else cells.RED
