"""One artifact as text: totals, then functions, then annotated source."""

import json
from collections import Counter
from collections.abc import Sequence

from instrbench.gate.differences import flatten, recompile_reason
from instrbench.model.stats import CallgrindStats
from instrbench.model.symbols import standard_file
from instrbench.report import cells, listing, origin, remarks
from instrbench.report.explanation import hook_share
from instrbench.report.listing import FunctionRow
from instrbench.report.view import View
from instrbench.store.artifact import Artifact

_DETAILED = 12
_FUNCTIONS_OF_ONE, _FUNCTIONS_OF_EACH = 20, 5
_FILES, _LINES_WITHOUT_TEXT = 5, 10


def show(artifact: Artifact, view: View) -> str:
    headers, align, rows = total_cells(artifact, view)
    blocks = [
        [] if view.brief else header(artifact),
        cells.table(rows, align, headers) or ["It holds no benchmarks."],
    ]
    if not view.brief and (view.all or view.lines or len(artifact) <= _DETAILED):
        shown = _FUNCTIONS_OF_ONE if len(artifact) == 1 else _FUNCTIONS_OF_EACH
        for name, stats in artifact.items():
            blocks += details(name, stats, view, None if view.all else shown)
    elif not view.brief:
        blocks.append(["Give a benchmark's name to see its functions (--all shows every one's)."])
    return cells.screen([*blocks, remarks.flat(remark_groups(artifact))])


def header(artifact: Artifact) -> list[str]:
    parts = origin.file_name(artifact), origin.commit(artifact), origin.environment(artifact)
    return [cells.printable("  ".join(filter(None, parts)))]


def total_cells(artifact: Artifact, view: View) -> tuple[list[str], str, list[list[str]]]:
    """The headers, alignment and rows of the table of totals."""
    events = {listing.event_of(s, view.event) for s in artifact.values() if s.error is None}
    rows = []
    for name, stats in artifact.items():
        total, number = listing.total(stats, view.event), stats.number_per_run
        each = cells.NOTHING
        if total is not None and number:
            each = f"{total / number:,.1f}" if total % number else cells.count(total // number)
        text = cells.count(total) if stats.error is None else "FAILED"
        rows.append([name, text, cells.count(number), each])
    title = " or ".join(sorted(map(cells.unit, events))) or "instructions"
    return ["benchmark", title, "number", "per run"], "lrrr", rows


def details(name: str, stats: CallgrindStats, view: View, shown: int | None) -> list[list[str]]:
    """Blocks of lines on one benchmark, with its `shown` dearest functions."""
    total = listing.total(stats, view.event)
    if total is None:
        return []
    name = cells.printable(name)
    blocks = []
    if python := listing.python_functions(stats, view.event):
        assert stats.call_tree is not None
        body = _functions(python, stats, stats.call_tree.total, shown)
        body.append(f"From a second run, to which the hook added {hook_share(stats)}.")
        blocks.append([f"Python functions of {name}", *cells.indented(body)])
    if native := listing.native_functions(stats, view.event):
        title = f"{'Native functions' if python else 'Functions'} of {name}"
        blocks.append([title, *cells.indented(_functions(native, stats, total, shown))])
    if len(stats.events) > 1:
        rows = ([event, cells.count(value)] for event, value in stats.events.items())
        blocks.append([f"Events of {name}", *cells.indented(cells.table(rows, "lr"))])
    if facts := flatten(stats.facts):
        rows = ([key, _fact(value)] for key, value in facts.items())
        blocks.append([f"Facts of {name}", *cells.indented(cells.table(rows, "ll"))])
    if view.lines:
        blocks += _annotated(name, stats, view, total)
    return blocks


def remark_groups(artifact: Artifact) -> list[list[str]]:
    items, size = artifact.items(), len(artifact)
    uncounted = ((name, ", ".join(s.uncounted)) for name, s in items if s.uncounted)
    recompiles = ((name, reason) for name, s in items if (reason := recompile_reason(s)))
    return [
        *remarks.grouped("error", ((name, s.error) for name, s in items if s.error), size),
        *remarks.grouped("warning", ((n, t) for n, s in items for t in s.warnings), size),
        *remarks.grouped("not counted", uncounted, size),
        *remarks.grouped("recompile", recompiles, size),
        *remarks.grouped(
            "note",
            (
                (name, f"All {len(s.repeats)} repeats agree: the spread is 0.")
                for name, s in items
                if len(s.repeats) > len(set(s.repeats)) == 1
            ),
            size,
        ),
    ]


def _fact(value: object) -> str:
    if value is None:
        return "unknown"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=dict)


def _functions(
    functions: Sequence[FunctionRow], stats: CallgrindStats, total: int, shown: int | None
) -> list[str]:
    if shown is None or len(functions) <= shown + 1:
        shown = len(functions)
    rows = [
        [
            cells.count(row.self),
            cells.share(row.self, total),
            cells.count(row.inclusive),
            cells.count(row.calls or None),
            cells.shorten(row.function),
            cells.place(standard_file(row.file, stats.roots), row.object),
        ]
        for row in functions[:shown]
    ]
    if rest := functions[shown:]:
        cost, others = sum(row.self for row in rest), cells.plural(len(rest), "other function")
        rows.append([cells.count(cost), cells.share(cost, total), "", "", others, ""])
    return cells.table(rows, "rrrrll", ["self", "share", "inclusive", "calls", "function", "file"])


def _annotated(name: str, stats: CallgrindStats, view: View, total: int) -> list[list[str]]:
    files = {
        file: costs
        for file, costs in listing.lines_by_file(stats, view.event).items()
        if any(costs.keys())
    }
    if not files:
        return [[f"{name} has no source lines: they need compiled code with debug information."]]
    bare = [file for file in files if not stats.source_text.get(file)]
    slight = (file for file in bare if len(bare) < len(files) and 100 * files[file].total() < total)
    left_out = set() if view.all else {*bare[_FILES:], *slight}
    blocks = [
        _source(name, file, costs, stats, total, view.all)
        for file, costs in files.items()
        if file not in left_out
    ]
    if left_out:
        blocks.append(
            [f"{cells.plural(len(left_out), 'more file')} without source text (--all lists them)"]
        )
    return blocks


def _source(
    name: str, file: str, costs: Counter[int], stats: CallgrindStats, total: int, everything: bool
) -> list[str]:
    text = stats.source_text.get(file, {})
    title = f"Lines of {name} in {cells.printable(standard_file(file, stats.roots))}"
    if text:
        # Lines without a cost give context, but not across the functions that did not run.
        near = {number + step for number in costs for step in range(-2, 3)}
        numbers = sorted(costs.keys() | (text.keys() if everything else near & text.keys()))
    else:
        numbers = sorted(
            n for n, _ in costs.most_common(None if everything else _LINES_WITHOUT_TEXT)
        )
        title += f" (no source text; the dearest {len(numbers):,} of {len(costs):,})"
    rows = [
        [cells.count(costs[n]), cells.share(costs[n], total), str(n or "?")]
        if costs[n]
        else ["", "", str(n)]
        for n in numbers
    ]
    heading, *margins = cells.table(rows, "rrr", ["self", "share", "line"])
    lines = [heading]
    for index, (number, margin) in enumerate(zip(numbers, margins, strict=True)):
        if text and index and number > numbers[index - 1] + 1:
            lines.append("...".rjust(len(margin)))
        lines.append(f"{margin}  {cells.printable(text.get(number, '').expandtabs(4))}".rstrip())
    return [title, *cells.indented(lines)]
