"""The diff screen: worst first, and the verdict last."""

from collections.abc import Sequence

from instrbench.gate.result import BenchmarkDiff, Change, Diff, Verdict
from instrbench.report import cells, origin, remarks
from instrbench.report.explanation import explain
from instrbench.report.view import View

HEADERS = ("benchmark", "base", "head", "delta", "change", "limit", "verdict")
ALIGN = "lrrrrrl"

_EXPLAINED = 10
_WITHIN_LIMIT = 10
_NOTES = 20


def diff(result: Diff, view: View | None = None) -> str:
    view = view or View()
    rows = listed(result, view)
    wanted = explained(rows, view)
    shown = wanted if view.all else wanted[:_EXPLAINED]
    blocks = [
        header(result),
        [*totals(rows, view), *hidden(result, rows)],
        *(block for row in shown for block in explain(row, view)),
    ]
    if rest := len(wanted) - len(shown):
        blocks.append([f"{rest:,} more not explained (--all or -k NAME explains them)"])
    verdict = cells.paint(result.summary, cells.GREEN if result.passed else cells.RED, view.colour)
    return cells.screen([*blocks, remarks.flat(remark_groups(result, view)), [verdict]])


def header(result: Diff) -> list[str]:
    same = origin.same_environment(result.base, result.head)
    rows = [
        [
            side,
            origin.file_name(artifact),
            origin.commit(artifact),
            "same environment" if same and side == "head" else origin.environment(artifact),
        ]
        for side, artifact in (("base", result.base), ("head", result.head))
    ]
    if not any(row[2] for row in rows):
        rows = [[side, name, environment] for side, name, _, environment in rows]
    return cells.table(rows, "l" * len(rows[0]))


def listed(result: Diff, view: View) -> list[BenchmarkDiff]:
    """The rows of the table: what crossed its limit, or else what moved within it."""
    if view.all or len(result) == 1:
        return list(result.benchmarks)
    crossed = [row for row in result.benchmarks if row.verdict is not Verdict.UNCHANGED]
    # A whole that decides for its pieces is shown beside them, even if it is unchanged.
    wholes = {row.whole for row in crossed if not row.gated}
    crossed += [r for r in result.benchmarks if r.name in wholes and r.verdict is Verdict.UNCHANGED]
    return crossed or [row for row in result.benchmarks if row.delta][:_WITHIN_LIMIT]


def explained(rows: Sequence[BenchmarkDiff], view: View) -> list[BenchmarkDiff]:
    """The rows whose functions are shown: those that fail, or else those that moved."""
    compared = [row for row in rows if row.delta is not None]
    failing = [row for row in compared if not row.passed and row.deciding.delta]
    return compared if view.all else failing or [row for row in compared if row.deciding.delta]


def hidden(result: Diff, rows: Sequence[BenchmarkDiff]) -> list[str]:
    rest = len(result) - len(rows)
    return [f"{rest:,}{' more' if rows else ''} unchanged (--all lists them)"] if rest else []


def headline(row: BenchmarkDiff) -> str:
    """One benchmark's verdict and its cause, on one line."""
    change, causes = row.deciding, list(filter(None, (row.error, *row.reasons)))
    if causes:
        return f"{row.verdict}: {cells.printable_lines(causes[0])[0]}"
    if change.delta is None:
        return row.verdict.value
    event = cells.printable(cells.unit(change.event))
    share = "" if change.percent is None else f" ({cells.percent(change.percent)})"
    return f"{row.verdict}: {cells.signed(change.delta)} {event}{share}, limit {change.limit}"


def row_cells(row: BenchmarkDiff) -> list[list[str]]:
    """A benchmark's line of the table, and a line for each other event that has a limit."""

    def line(change: Change, verdict: str) -> list[str]:
        event = cells.unit(change.event)
        named = row.other_events or event != "instructions"
        return [
            f"{row.name} ({event})" if named else row.name,
            cells.count(change.base),
            cells.count(change.head),
            cells.signed(change.delta),
            cells.percent(change.percent),
            str(change.limit or cells.NOTHING),
            verdict,
        ]

    word = row.verdict.value if row.passed else row.verdict.upper()
    if row.passed and not row.gated:
        word += ", not gated"
    changes = (row, *row.other_events)
    return [line(change, word if change is row.deciding else "") for change in changes]


def totals(rows: Sequence[BenchmarkDiff], view: View) -> list[str]:
    owned = [(row, line) for row in rows for line in row_cells(row)]
    lines = cells.table((line for _, line in owned), ALIGN, HEADERS)
    for index, (row, (*_, word)) in enumerate(owned, start=1):
        if word:
            painted = cells.paint(word, _colour(row), view.colour)
            lines[index] = lines[index].removesuffix(word) + painted
    return lines


def remark_groups(result: Diff, view: View) -> list[list[str]]:
    """Errors, reasons, warnings and notes. Only notes are ever cut short."""
    rows, size = result.benchmarks, len(result)
    groups = [
        *remarks.grouped("error", ((r.name, r.error) for r in rows if r.error), size),
        *remarks.grouped("incomparable", ((r.name, t) for r in rows for t in r.reasons), size),
        *remarks.grouped("warning", ((r.name, t) for r in rows for t in r.warnings), size),
    ]
    notes = remarks.grouped("note", ((r.name, t) for r in rows for t in r.notes), size)
    if not view.all and len(notes) > _NOTES + 1:
        notes[_NOTES:] = [[f"{len(notes) - _NOTES:,} more notes (--all lists them)"]]
    return [*groups, *notes, *([f"note: {note}"] for note in result.notes)]


def _colour(row: BenchmarkDiff) -> int | None:
    if row.passed:
        return cells.GREEN if row.verdict is Verdict.IMPROVED else None
    return cells.YELLOW if row.verdict is Verdict.INCOMPARABLE else cells.RED
