"""Where one benchmark changed, as lines of text: its functions, then their source lines."""

import textwrap
from collections.abc import Iterator, Sequence

from instrbench.gate.explain.edits import Culprit, LineDelta
from instrbench.gate.explain.functions import FunctionDelta
from instrbench.gate.result import BenchmarkDiff, Diff, Verdict
from instrbench.host.messages import some
from instrbench.report import cells, clock, listing, names, overview
from instrbench.report.cells import Table
from instrbench.report.listing import View
from instrbench.results.costs import INSTRUCTIONS
from instrbench.results.figures import MEMORY_FIGURES, SIDE_FIGURES, MemoryFunction
from instrbench.results.names import without_parameters
from instrbench.results.stats import CallgrindStats

FUNCTIONS = 5
_CAUSES = 10
_NATIVE_UNDER_PYTHON = 3
_LINES = 5
_ALLOCATORS = 3

_Functions = Sequence[FunctionDelta]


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
    leading: Sequence[FunctionDelta | MemoryFunction] = ()
    is_interpreter = False
    if change.figure in MEMORY_FIGURES:
        leading = row.memory_functions
    elif change.figure == change.event:
        python, native = changed_functions(row, change.event)
        leading = [row.culprit.own] if row.culprit else python or native
        environment = row.head_stats and row.head_stats.environment
        is_interpreter = bool(environment and environment.python) and not row.python_functions
    if not leading:
        return row.name
    function, file = leading[0].function, leading[0].file
    # Every Python benchmark runs in the interpreter's functions, and each has its own `<stmt>`.
    # Those are one cause only for the sizes of one benchmark.
    family = without_parameters(row.name) if is_interpreter or file.startswith("<") else None
    return change.figure, (change.delta or 0) > 0, function, file, family


def changed_functions(row: BenchmarkDiff, event: str) -> tuple[_Functions, _Functions]:
    """The Python functions and the native functions whose cost in this event changed."""
    if event == row.event:
        return row.python_functions, row.functions
    return (), row.functions_in(event)


def explain(row: BenchmarkDiff, view: View) -> list[list[str]]:
    """Say where a benchmark changed, in blocks of lines. Each table's rows sum to the delta."""
    others = list(_side_figures(row, None if view.all else FUNCTIONS))
    if row.deciding.figure not in SIDE_FIGURES:
        return [*_explain_event(row, view), *others]
    return [*others, *(_explain_event(row, view) if view.all or view.lines else ())]


def _side_figures(row: BenchmarkDiff, shown: int | None) -> Iterator[list[str]]:
    """Blocks on what the clock found, on system calls if gated ones changed, and on memory."""
    name = cells.heading_name(row.name)
    if said := clock.finding(row):
        title = "The clock decided on" if row.time is row.deciding else "The clock agrees on"
        lines = (line for text in said for line in textwrap.wrap(cells.printable(text), 98))
        yield [f"{title} {name}", *cells.indented(lines)]
    callers = clock.changed_callers(row)
    if any(call["gated"] or shown is None for call in callers):
        yield from clock.caller_table(callers, shown).titled(f"System calls per run of {name}")
    title, table = listing.memory_changes(row, shown)
    yield from table.titled(f"{title} in {name}")


def _explain_event(row: BenchmarkDiff, view: View) -> list[list[str]]:
    event = row.deciding.event
    python, native = changed_functions(row, event)
    if not native:
        return []
    title = f"Where {cells.heading_name(row.name)} changed"
    if event != INSTRUCTIONS:
        title += f" in {cells.printable(event)}"

    blocks = []
    delta = sum(f.delta for f in native)
    culprit = row.culprit
    if culprit and culprit.own == (python or native)[0]:
        culprit = None
    if culprit:
        kind = "Python caller" if culprit.python else "edited function"
        blocks += _culprit_table(culprit, delta).titled(f"{title}, by {kind}")
        blocks += _line_block(culprit.own, row.lines(culprit.own, event), view)
    if python:
        rows = _function_rows(python, None if view.all else FUNCTIONS)
        rows += _rest(delta - sum(f.delta for f in python), is_python=True)
        origin = f"From {second_run([row.base_stats, row.head_stats])}."
        blocks += Table(rows, "rfpl").titled(f"{title}, by Python function", origin)
        blocks += _line_blocks(row, python, culprit, view)
    if python or culprit:
        title += ", by native function"
    shown = None if view.all else _NATIVE_UNDER_PYTHON if python else FUNCTIONS
    notes = *allocator_calls(row, _ALLOCATORS), *(row.hints if event == row.event else ())
    blocks += Table(_function_rows(native, shown), "rfpl").titled(title, *notes)
    return [*blocks, *_line_blocks(row, native[: shown if view.lines else None], culprit, view)]


def _line_blocks(
    row: BenchmarkDiff, functions: _Functions, told: Culprit | None, view: View
) -> Iterator[list[str]]:
    """The lines of the first function, and of those that were edited."""
    for rank, function in enumerate(functions[: None if view.all and view.lines else FUNCTIONS]):
        if told and function == told.own:
            continue
        lines = row.lines(function, row.deciding.event)
        has_text = any(line.text is not None for line in lines)
        edited = function.on_both_sides and any(line.edit for line in lines)
        leads = not rank and not (told and told.python)  # Else it is only that one's callee.
        if (view.lines and any(line.line for line in lines)) or (has_text and (edited or leads)):
            yield from _line_block(function, lines, view)


def second_run(sides: Sequence[CallgrindStats | None]) -> str:
    """Describe the run that measured the Python functions of a result, or of two sides."""
    added = [
        cells.share(side.call_tree.total - side.costs.total, side.costs.total)
        for side in sides
        if side and side.call_tree
    ]
    amount = added[0] if len(added) == 1 else "{} in the base and {} in the head".format(*added)
    return f"an ungated run, where profiling added {amount}"


def allocator_calls(row: BenchmarkDiff, most: int | None = None) -> list[str]:
    """A sentence on the calls to `malloc` and its like, if their number changed."""
    calls = [f"{name} {old:,} -> {new:,}" for name, (old, new) in row.allocator_calls.items()]
    return [cells.printable(f"Calls to the allocator: {', '.join(calls[:most])}.")] if calls else []


def _function_rows(functions: _Functions, shown: int | None) -> list[list[str]]:
    rows = [[f.delta, f.function, cells.place(f.file, f.object), cause(f)] for f in functions]
    return listing.summed(rows, shown, "other function", cells.signed)


def _rest(delta: int, is_python: bool) -> list[list[str]]:
    """The row that brings a table's sum to the benchmark's delta, if one is needed."""
    others = "profiling and the rest" if is_python else "the rest"
    return [[cells.signed(delta), others, "", ""]] if delta else []


def cause(function: FunctionDelta) -> str:
    by_calls, _ = function.effects
    calls = f" ({function.base_calls:,} -> {function.head_calls:,} calls)" if by_calls else ""
    return function.describe() + calls


def _culprit_table(culprit: Culprit, delta: int) -> Table:
    own = culprit.own
    in_calls = culprit.delta - own.delta
    if not in_calls:
        how = cause(own)
    elif in_calls * own.delta >= 0:
        how = f"{cells.signed(in_calls)} of it in what it calls"
    else:
        how = f"{cells.signed(in_calls)} in what it calls, {cells.signed(own.delta)} in itself"
    rows = [[cells.signed(culprit.delta), own.function, cells.place(own.file, own.object), how]]
    return Table(rows + _rest(delta - culprit.delta, culprit.python), "rfpl")


def _line_block(function: FunctionDelta, lines: Sequence[LineDelta], view: View) -> list[list[str]]:
    rows = [
        [
            line.delta,
            f"{_short_file(line.file)}:{line.line or '?'}",
            line.edit or "",
            cells.shorten(" ".join((line.text or "").split()), 100),
        ]
        for line in lines
    ]
    shown = listing.summed(rows, None if view.lines else _LINES, "other line", cells.signed)
    title = f"Lines of {names.function(cells.printable(function.function), 90)}"
    return Table(shown, "rpls").titled(title)


def _short_file(file: str) -> str:
    """Shorten a file outside the project, such as a header, to its last folder and name."""
    parts = file.split("/")
    return cells.shorten("/".join(["...", *parts[-2:]]) if not parts[0] and parts[4:] else file)
