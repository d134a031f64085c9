"""Where one benchmark changed, as lines of text: its functions, then their source lines."""

from collections.abc import Sequence

from instrbench.gate.explain.culprits import Culprit
from instrbench.gate.explain.functions import FunctionDelta
from instrbench.gate.explain.lines import LineDelta
from instrbench.gate.result import BenchmarkDiff
from instrbench.model.stats import CallgrindStats
from instrbench.report import cells
from instrbench.report.view import View

FUNCTIONS = 5
_NATIVE_UNDER_PYTHON = 3
_LINES = 5
_ALLOCATORS = 3


def explain(row: BenchmarkDiff, view: View) -> list[list[str]]:
    """Blocks of lines. The rows of each table of functions sum to the delta."""
    event = row.deciding.event
    native = row.functions if event == row.event else row.functions_in(event)
    if not native:
        return []
    python = row.python_functions if event == row.event else ()
    title = f"Where {cells.printable(row.name)} changed"
    if cells.unit(event) != "instructions":
        title += f" in {cells.printable(event)}"

    blocks = []
    delta = sum(f.delta for f in native)
    lead = row.culprit
    if lead and lead.own == (python or native)[0]:
        lead = None
    if lead:
        blocks.append(_culprit_block(title, lead, delta))
    if lead and not lead.python:
        blocks.append(_line_block(lead.own, row.lines(lead.own, event), view))
    if python:
        rest = delta - sum(f.delta for f in python)
        outside = [[cells.signed(rest), "the hook, and the rest", "", ""]]
        rows = _function_rows(python, None if view.all else FUNCTIONS) + (outside if rest else [])
        body = [*cells.table(rows, "rlll"), _hook(row)]
        blocks.append([f"{title}, by Python function", *cells.indented(body)])
    if python or lead:
        title += ", by native function"
    shown = None if view.all else _NATIVE_UNDER_PYTHON if python else FUNCTIONS
    body = cells.table(_function_rows(native, shown), "rlll")
    if calls := [f"{n} {old:,} -> {new:,}" for n, (old, new) in row.allocator_calls.items()]:
        body.append(cells.printable(f"Calls to the allocator: {', '.join(calls[:_ALLOCATORS])}."))
    if event == row.event:
        body += row.hints
    blocks.append([title, *cells.indented(body)])

    for rank, function in enumerate(native[: shown if view.lines else FUNCTIONS]):
        if lead and function == lead.own:
            continue
        lines = row.lines(function, event)
        has_text = any(line.text is not None for line in lines)
        edited = function.cause not in ("new", "gone") and any(line.edit for line in lines)
        if (view.lines and any(line.line for line in lines)) or (has_text and (edited or not rank)):
            blocks.append(_line_block(function, lines, view))
    return blocks


def hook_share(stats: CallgrindStats) -> str:
    """What the hook added to the second run, as a percentage of the gated total."""
    assert stats.call_tree is not None
    return cells.share(stats.call_tree.total - stats.costs.total, stats.costs.total)


def _hook(row: BenchmarkDiff) -> str:
    assert row.base_stats is not None and row.head_stats is not None
    return (
        f"From a second run, to which the hook added {hook_share(row.base_stats)} in the base "
        f"and {hook_share(row.head_stats)} in the head."
    )


def _function_rows(functions: Sequence[FunctionDelta], shown: int | None) -> list[list[str]]:
    if shown is None or len(functions) <= shown + 1:
        shown = len(functions)
    rows = [
        [cells.signed(f.delta), cells.shorten(f.function), cells.place(f.file, f.object), _cause(f)]
        for f in functions[:shown]
    ]
    if rest := functions[shown:]:
        others = cells.plural(len(rest), "other function")
        rows.append([cells.signed(sum(f.delta for f in rest)), others, "", ""])
    return rows


def _cause(function: FunctionDelta) -> str:
    cause = function.cause or ""
    if "called" in cause:
        return f"{cause} ({function.base_calls:,} -> {function.head_calls:,} calls)"
    return cause


def _culprit_block(title: str, culprit: Culprit, delta: int) -> list[str]:
    own = culprit.own
    in_calls = culprit.delta - own.delta
    rows = [
        [
            cells.signed(culprit.delta),
            cells.shorten(own.function),
            cells.place(own.file, own.object),
            f"{cells.signed(in_calls)} of it in what it calls" if in_calls else _cause(own),
        ]
    ]
    if rest := delta - culprit.delta:
        rows.append(
            [cells.signed(rest), "the hook, and the rest" if culprit.python else "the rest", "", ""]
        )
    kind = "Python caller" if culprit.python else "edited function"
    return [f"{title}, by {kind}", *cells.indented(cells.table(rows, "rlll"))]


def _line_block(function: FunctionDelta, lines: Sequence[LineDelta], view: View) -> list[str]:
    shown = len(lines) if view.lines or len(lines) <= _LINES + 1 else _LINES
    rows = [
        [
            cells.signed(line.delta),
            f"{_short_file(line.file)}:{line.line or '?'}",
            line.edit or "",
            cells.shorten(" ".join((line.text or "").split()), 100),
        ]
        for line in lines[:shown]
    ]
    if rest := lines[shown:]:
        others = cells.plural(len(rest), "other line")
        rows.append([cells.signed(sum(line.delta for line in rest)), others, "", ""])
    title = f"Lines of {cells.printable(cells.shorten(function.function))}"
    return [title, *cells.indented(cells.table(rows, "rlll"))]


def _short_file(file: str) -> str:
    """A file outside the project, such as an inlined header, by its last folder and name."""
    parts = file.split("/")
    return cells.shorten("/".join(["...", *parts[-2:]]) if not parts[0] and parts[4:] else file)
