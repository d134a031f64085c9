"""Where one benchmark changed, as lines of text: its functions, then their source lines."""

import textwrap
from collections.abc import Iterator, Sequence

from instrbench.gate.explain.culprits import Culprit
from instrbench.gate.explain.functions import FunctionDelta
from instrbench.gate.explain.lines import LineDelta
from instrbench.gate.result import BenchmarkDiff, Diff, Verdict
from instrbench.host.words import plural, some
from instrbench.report import cells, clock, listing, memory, names, overview
from instrbench.report.listing import View
from instrbench.results.costs import INSTRUCTIONS
from instrbench.results.figures import MEMORY_FIGURES, SIDE_FIGURES
from instrbench.results.names import without_parameters
from instrbench.results.stats import CallgrindStats

FUNCTIONS = 5
_CAUSES = 10
_NATIVE_UNDER_PYTHON = 3
_LINES = 5
_ALLOCATORS = 3


def explain_all(result: Diff, view: View) -> Iterator[list[str]]:
    """Explain each cause of a diff's losses and gains once, by the worst benchmark that has it."""
    causes: dict[object, list[BenchmarkDiff]] = {}
    for row in overview.listed(result, view):
        if row.delta is not None and (view.all or _is_worth_explaining(row, result, view)):
            causes.setdefault(row.name if view.all else _cause_of(row), []).append(row)
    groups = list(causes.values())
    shown = groups if view.all else groups[:_CAUSES]
    for first, *alike in shown:
        blocks = explain(first, view)
        if alike and blocks:
            named = some((cells.heading_name(row.name, 40) for row in alike), 2)
            sentence = f"The same function leads in {named} (-k NAME explains one)."
            blocks.append(textwrap.wrap(sentence, 100, break_on_hyphens=False))
        yield from blocks
    if rest := sum(map(len, groups[len(shown) :])):
        yield [f"{rest:,} more not explained (--all or -k NAME explains them)"]


def _is_worth_explaining(row: BenchmarkDiff, result: Diff, view: View) -> bool:
    """A change within its limit is explained only to a reader who has asked about it."""
    is_asked = len(result) == 1 or view.lines or view.event is not None
    if not row.passed:
        return bool(row.deciding.delta)
    has_moved = bool(row.deciding.delta or row.memory_functions)
    return has_moved and row.gated and (is_asked or row.verdict is not Verdict.UNCHANGED)


def _cause_of(row: BenchmarkDiff) -> object:
    """A key that is the same for benchmarks that one function has moved in one direction."""
    change = row.deciding
    if change.figure in MEMORY_FIGURES and row.memory_functions:
        function, file, *_ = row.memory_functions[0]
        is_own = True
    elif change.figure == change.event and (found := _leading_function(row)):
        function, file, is_own = found.function, found.file, not _is_interpreted(row)
    else:
        return row.name
    # Every Python benchmark runs in the interpreter's functions, and each has its own `<stmt>`.
    # Those are one cause only for the sizes of one benchmark.
    family = None if is_own and not file.startswith("<") else without_parameters(row.name)
    return change.figure, (change.delta or 0) > 0, function, file, family


def _leading_function(row: BenchmarkDiff) -> FunctionDelta | None:
    if row.culprit:
        return row.culprit.own
    event = row.deciding.event
    rows = (
        (row.python_functions or row.functions) if event == row.event else row.functions_in(event)
    )
    return rows[0] if rows else None


def _is_interpreted(row: BenchmarkDiff) -> bool:
    """Whether only native functions explain a Python benchmark."""
    environment = row.head_stats and row.head_stats.environment
    return bool(environment and environment.python) and not row.python_functions


def explain(row: BenchmarkDiff, view: View) -> list[list[str]]:
    """Say where a benchmark changed, in blocks of lines. Each table's rows sum to the delta."""
    shown = None if view.all else FUNCTIONS
    others = [*clock.of_change(row, shown), *memory.of_change(row, shown)]
    if row.deciding.figure not in SIDE_FIGURES:
        return [*_explain_event(row, view), *others]
    return [*others, *(_explain_event(row, view) if view.all or view.lines else ())]


def _explain_event(row: BenchmarkDiff, view: View) -> list[list[str]]:
    event = row.deciding.event
    native = row.functions if event == row.event else row.functions_in(event)
    if not native:
        return []
    python = row.python_functions if event == row.event else ()
    title = f"Where {cells.heading_name(row.name)} changed"
    if event != INSTRUCTIONS:
        title += f" in {cells.printable(event)}"

    blocks = []
    delta = sum(f.delta for f in native)
    culprit = row.culprit
    if culprit and culprit.own == (python or native)[0]:
        culprit = None
    if culprit:
        blocks.append(_culprit_block(title, culprit, delta))
        if lines := row.lines(culprit.own, event):
            blocks.append(_line_block(culprit.own, lines, view))
    if python:
        rest = delta - sum(f.delta for f in python)
        outside = [[cells.signed(rest), "the hook, and the rest", "", ""]]
        rows = _function_rows(python, None if view.all else FUNCTIONS) + (outside if rest else [])
        body = [*cells.table(rows, "rfpl"), f"From {second_run([row.base_stats, row.head_stats])}."]
        blocks.append([f"{title}, by Python function", *cells.indented(body)])
        blocks += _line_blocks(row, python, culprit, view)
    if python or culprit:
        title += ", by native function"
    shown = None if view.all else _NATIVE_UNDER_PYTHON if python else FUNCTIONS
    body = cells.table(_function_rows(native, shown), "rfpl")
    body += allocator_calls(row, _ALLOCATORS)
    if event == row.event:
        body += row.hints
    blocks.append([title, *cells.indented(body)])
    return blocks + _line_blocks(row, native[: shown if view.lines else None], culprit, view)


def _line_blocks(
    row: BenchmarkDiff, functions: Sequence[FunctionDelta], told: Culprit | None, view: View
) -> list[list[str]]:
    """The lines of the first function, and of those that were edited."""
    blocks = []
    for rank, function in enumerate(functions[: None if view.all and view.lines else FUNCTIONS]):
        if told and function == told.own:
            continue
        lines = row.lines(function, row.deciding.event)
        has_text = any(line.text is not None for line in lines)
        edited = function.on_both_sides and any(line.edit for line in lines)
        leads = not rank and not (told and told.python)  # Else it is only that one's callee.
        if (view.lines and any(line.line for line in lines)) or (has_text and (edited or leads)):
            blocks.append(_line_block(function, lines, view))
    return blocks


def second_run(sides: Sequence[CallgrindStats | None]) -> str:
    """Describe the run that measured the Python functions of a result, or of two sides."""
    added = [
        cells.share(side.call_tree.total - side.costs.total, side.costs.total)
        for side in sides
        if side and side.call_tree
    ]
    amount = added[0] if len(added) == 1 else "{} in the base and {} in the head".format(*added)
    return f"a second run, to which the hook added {amount}"


def allocator_calls(row: BenchmarkDiff, most: int | None = None) -> list[str]:
    """A sentence on the calls to `malloc` and its like, if their number changed."""
    calls = [f"{name} {old:,} -> {new:,}" for name, (old, new) in row.allocator_calls.items()]
    return [cells.printable(f"Calls to the allocator: {', '.join(calls[:most])}.")] if calls else []


def _function_rows(functions: Sequence[FunctionDelta], shown: int | None) -> list[list[str]]:
    first, rest = listing.split(functions, shown)
    rows = [
        [cells.signed(f.delta), f.function, cells.place(f.file, f.object), cause(f)] for f in first
    ]
    if rest:
        others = plural(len(rest), "other function")
        rows.append([cells.signed(sum(f.delta for f in rest)), others, "", ""])
    return rows


def cause(function: FunctionDelta) -> str:
    by_calls, _ = function.effects
    calls = f" ({function.base_calls:,} -> {function.head_calls:,} calls)" if by_calls else ""
    return function.describe() + calls


def _culprit_block(title: str, culprit: Culprit, delta: int) -> list[str]:
    own = culprit.own
    in_calls = culprit.delta - own.delta
    if not in_calls:
        how = cause(own)
    elif in_calls * own.delta >= 0:
        how = f"{cells.signed(in_calls)} of it in what it calls"
    else:
        how = f"{cells.signed(in_calls)} in what it calls, {cells.signed(own.delta)} in itself"
    rows = [[cells.signed(culprit.delta), own.function, cells.place(own.file, own.object), how]]
    if rest := delta - culprit.delta:
        others = "the hook, and the rest" if culprit.python else "the rest"
        rows.append([cells.signed(rest), others, "", ""])
    kind = "Python caller" if culprit.python else "edited function"
    return [f"{title}, by {kind}", *cells.indented(cells.table(rows, "rfpl"))]


def _line_block(function: FunctionDelta, lines: Sequence[LineDelta], view: View) -> list[str]:
    first, rest = listing.split(lines, None if view.lines else _LINES)
    rows = [
        [
            cells.signed(line.delta),
            f"{_short_file(line.file)}:{line.line or '?'}",
            line.edit or "",
            cells.shorten(" ".join((line.text or "").split()), 100),
        ]
        for line in first
    ]
    if rest:
        others = plural(len(rest), "other line")
        rows.append([cells.signed(sum(line.delta for line in rest)), others, "", ""])
    title = f"Lines of {names.function(cells.printable(function.function), 90)}"
    return [title, *cells.indented(cells.table(rows, "rpls"))]


def _short_file(file: str) -> str:
    """Shorten a file outside the project, such as a header, to its last folder and name."""
    parts = file.split("/")
    return cells.shorten("/".join(["...", *parts[-2:]]) if not parts[0] and parts[4:] else file)
