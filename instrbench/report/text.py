"""The terminal's screens for a diff and for an artifact."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from instrbench.gate.result import BenchmarkDiff, Diff, Verdict
from instrbench.host.messages import plural
from instrbench.report import cells, clock, listing, overview, remarks
from instrbench.report.cells import Table
from instrbench.report.explanation import explain, explain_all, second_run
from instrbench.report.listing import FunctionRow, View
from instrbench.results.artifact import Artifact
from instrbench.results.costs import standard_file
from instrbench.results.environment import same_environments
from instrbench.results.stats import CallgrindStats, LineCount, fact_text, flatten

_NEEDED_FOR_LINES = "they need debug information, or --python-functions"
_DETAILED = 12  # the most benchmarks whose functions `show` lists
_FUNCTIONS_OF_ONE, _FUNCTIONS_OF_EACH = 20, 5
_FILES, _LINES_WITHOUT_TEXT = 5, 10


def diff(result: Diff, view: View) -> str:
    """The diff screen: worst first, and the verdict last."""
    rows = overview.listed(result, view)
    table = [*totals(rows, view), *overview.hidden(result, rows)]
    blocks = [diff_header(result), table, *explain_all(result, view)]
    colour = cells.GREEN if result.passed else cells.RED
    verdict = cells.paint(result.summary, colour if view.colour else None)
    way_out = remarks.way_out(result)
    return cells.screen([*blocks, remarks.flat(remarks.of_diff(result, view)), way_out, [verdict]])


def diff_header(result: Diff) -> list[str]:
    rows = [["base", *overview.describe(result.base)], ["head", *overview.describe(result.head)]]
    if same_environments(overview.environments(result.base), overview.environments(result.head)):
        rows[1][-1] = "same environment"
    if not any(commit for _, _, commit, _ in rows):
        rows = [[side, name, environment] for side, name, _, environment in rows]
    return cells.table(rows, "l" * len(rows[0]))


def failure(row: BenchmarkDiff, result: Diff) -> list[list[str]]:
    """Say why one row of `result` did not pass, in blocks of lines for a test's message."""
    said = remarks.of_diff(replace(result, benchmarks=(row,), notes=()), View())
    table = totals([row], View())
    return [[overview.headline(row)], table, *explain(row, View()), remarks.flat(said)]


def totals(rows: Sequence[BenchmarkDiff], view: View) -> list[str]:
    colours = [_colour(r) for r in rows if view.colour for _ in overview.row_cells(r, view.all)]
    return cells.table(*overview.of_diff(rows, view), colours)


def _colour(row: BenchmarkDiff) -> int | None:
    if row.passed:
        return cells.GREEN if row.verdict is Verdict.IMPROVED else None
    return cells.YELLOW if row.verdict is Verdict.INCOMPARABLE else cells.RED


def show(artifact: Artifact, view: View) -> str:
    """The screen of one artifact: totals, then functions, then annotated source."""
    blocks = [
        [] if view.brief else artifact_header(artifact),
        cells.table(*overview.of_artifact(artifact, view)) or ["It holds no benchmarks."],
        cells.table(*overview.memory_totals(artifact)),
    ]
    if not view.brief and (view.all or view.lines or len(artifact) <= _DETAILED):
        shown = _FUNCTIONS_OF_ONE if len(artifact) == 1 else _FUNCTIONS_OF_EACH
        for name, stats in artifact.items():
            blocks += details(name, stats, view, None if view.all else shown)
    elif not view.brief:
        blocks.append(["Give a benchmark's name to see its functions (--all shows every one's)."])
    return cells.screen([*blocks, remarks.flat(remarks.of_artifact(artifact))])


def artifact_header(artifact: Artifact) -> list[str]:
    return [cells.printable("  ".join(filter(None, overview.describe(artifact))))]


def details(name: str, stats: CallgrindStats, view: View, shown: int | None) -> list[list[str]]:
    """Describe one benchmark in blocks of lines, with its `shown` most expensive functions."""
    total = listing.total(stats, view.event)
    if total is None:
        return []
    name = cells.heading_name(name, 80)
    hooked = stats.call_tree.total if stats.call_tree else total
    blocks = []
    if python := listing.python_functions(stats, view.event):
        table = _functions(python, stats, hooked, shown)
        blocks += table.titled(f"Python functions of {name}", f"From {second_run([stats])}.")
    native = _functions(listing.native_functions(stats, view.event), stats, total, shown)
    blocks += native.titled(f"{'Native functions' if python else 'Functions'} of {name}")
    blocks += clock.caller_table(clock.callers(stats), shown).titled(f"System calls of {name}")
    blocks += listing.who_allocates(name, stats, shown)
    events = [[event, cells.count(value)] for event, value in stats.events.items()]
    blocks += Table(events, "lr").titled(f"Events of {name}") if events[1:] else []
    facts = [[key, fact_text(value)] for key, value in flatten(stats.facts).items()]
    blocks += Table(facts, "ll").titled(f"Facts of {name}")
    if view.lines:
        annotated = _annotated(name, stats, view, listing.python_lines(stats, view.event), hooked)
        annotated += _annotated(name, stats, view, stats.lines(event=view.event), total)
        blocks += annotated or [[f"{name} has no source lines: {_NEEDED_FOR_LINES}."]]
    return blocks


def _functions(
    functions: Sequence[FunctionRow], stats: CallgrindStats, total: int, shown: int | None
) -> Table:
    first, rest = listing.split(functions, shown)
    rows = [
        [
            cells.count(row.self),
            cells.share(row.self, total),
            cells.count(row.inclusive),
            cells.count(row.calls or None),
            row.function,
            cells.place(standard_file(row.file, stats.roots), row.object),
        ]
        for row in first
    ]
    if rest:
        cost, others = sum(row.self for row in rest), plural(len(rest), "other function")
        rows.append([cells.count(cost), cells.share(cost, total), "", "", others, ""])
    return Table(rows, "rrrrfp", ["self", "share", "inclusive", "calls", "function", "file"])


def _annotated(
    name: str, stats: CallgrindStats, view: View, lines: Sequence[LineCount], total: int
) -> list[list[str]]:
    by_file: dict[str, Counter[int]] = defaultdict(Counter)
    for line in lines:
        by_file[line.file][line.line] += line.count
    ordered = sorted(by_file.items(), key=lambda item: (-item[1].total(), item[0]))
    files = {file: costs for file, costs in ordered if any(costs.keys())}  # Line 0 is unknown.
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
            [f"{plural(len(left_out), 'more file')} without source text (--all lists them)"]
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
        title += f" (no source text; the most expensive {len(numbers):,} of {len(costs):,})"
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
