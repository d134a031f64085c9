"""The pass that divides a count among Python functions and their lines.

Callgrind sees only the interpreter's C. In worker/native/, frames.c shows it Python's calls as
stubs, and lines.c the lines.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from instrbench.errors import InstrbenchError
from instrbench.host.files import read_source
from instrbench.host.project import real, site_folders, standard_folder
from instrbench.measure.benchmark import Benchmark, Results, RunOptions, as_counted
from instrbench.measure.detail import LONGEST_LINE
from instrbench.measure.forkserver.results import dump_labels
from instrbench.measure.python.jobs import Finished, run_job
from instrbench.measure.returns import LOSES_RETURNS, sees_returns
from instrbench.results.costs import CallCost, standard_file
from instrbench.results.counts import CallTree, Context, python_text
from instrbench.results.definition import TaskSpec
from instrbench.results.reader import read_call_sums
from instrbench.results.warnings import Coded

# The context around each run. A built-in callable has no frame, so this holds all its cost.
_CALL = "<stmt>:<call>"
_GARBAGE = "<stmt>:<freeing cyclic garbage>"
_LEAST_ATTRIBUTED = 0.99
_HOOK_OVERHEAD = 200  # instructions a run, at most, between the region's ends and the first stub
# Instructions of lines.c: of the detour before each opcode, of the part of it that is inside a
# line's stub, and of the stub around a call.
_DETOUR, _DETOUR_IN_LINE, _OUTER_STUB = 22, 9, 4
_NO_CALLS = CallCost(0, 0)
_SMALLEST_LIBRARY_FUNCTION = 0.001  # of the total: a smaller one keeps no lines


def add_python_functions(
    benchmark: Benchmark[Any], options: RunOptions, results: Results
) -> Results:
    stats = results[benchmark.name]
    if not sees_returns():
        text = f"The count is right, but is not divided among Python functions: {LOSES_RETURNS}."
        said = [Coded("python-functions", text)] * benchmark.settings.python_functions
        return {benchmark.name: replace(stats, warnings=(*stats.warnings, *said))}
    try:
        with run_job(as_counted(benchmark, stats), options, hooked=True) as finished:
            tree, source_text = _read_call_tree(finished, options.full_detail)
        stats = replace(stats, source_text={**stats.source_text, **source_text})
        warnings = _warnings(tree, finished.benchmark.number, finished.report["overflowed"])
    except (InstrbenchError, OSError) as error:
        tree = None
        warnings = [
            "The count is right, but it could not be divided among Python functions: in that "
            f"second run, where calls use more stack, {str(error).splitlines()[0]}"
        ]
    coded = (Coded("python-functions", text) for text in warnings)
    return {benchmark.name: replace(stats, call_tree=tree, warnings=(*stats.warnings, *coded))}


def _read_call_tree(finished: Finished, full: bool) -> tuple[CallTree, dict[str, dict[int, str]]]:
    """The call tree, and the source text of its lines."""
    launch, outcome, report, *_ = finished

    def stubs_in(wanted: str) -> tuple[int, dict[int, CallCost]]:
        label_of = dump_labels(outcome.profile)
        total, sums = read_call_sums(outcome.profile, lambda trigger: label_of(trigger) == wanted)
        return total, {int(s.function, 16): c for s, c in sums.items() if s.function[:2] == "0x"}

    total, stubs = stubs_in("statement")
    edges = report["edges"]
    own: Counter[int] = Counter()
    calls: Counter[int] = Counter()
    for address, caller, callee, *_ in edges:
        if cost := stubs.get(address):
            calls[callee] += cost.calls
            own[callee] += cost.inclusive
            own[caller] -= cost.inclusive
    tracing, lines = _read_lines(report["lines"], stubs)
    own.subtract(tracing)
    if not calls[0]:  # A block of a test has no stub around it. The rest is its own.
        calls[0], own[0] = 1, total + own[-1]
    total -= tracing.total()

    libraries = [*site_folders(), standard_folder()]
    roots = tuple(str(real(place)) for place in (*launch.projects, *libraries))
    paths = {file: launch.aliases.to_real_paths(file) for file in {edge[3] for edge in edges}}
    files = {file: standard_file(path, roots) for file, path in paths.items()}

    # Code objects of one name, such as two lambdas in a function, become one context.
    merged: dict[tuple[int, str], list[int]] = {}
    index_of = {-1: -1}
    by_code: dict[tuple[str, int], list[int]] = defaultdict(list)
    homes: dict[str, str] = {}
    recursive: Counter[tuple[int, int]] = Counter()
    for edge, (address, caller, callee, file, name, first) in enumerate(edges):
        if callee == edge:
            function = f"{files[file]}:{name}" if edge else _CALL
            entry = merged.setdefault((index_of[caller], function), [len(merged), 0, 0])
            index_of[edge] = entry[0]
            entry[1] += calls[edge]
            entry[2] += max(own[edge], 0)
            if edge:
                by_code[function, first].append(edge)
                homes[function] = file
        elif cost := stubs.get(address):
            recursive[index_of[caller], index_of[callee]] += cost.calls
    contexts = [Context(*key, count, cost) for key, (_, count, cost) in merged.items()]
    garbage, stubs = stubs_in("garbage")
    garbage -= _read_lines(report["lines"], stubs)[0].total()
    contexts.append(Context(-1, _GARBAGE, 1, garbage))
    back = tuple((*pair, count) for pair, count in recursive.items())
    tree = _without_idle(CallTree(tuple(contexts), total + garbage, back))

    by_line: dict[str, Counter[int]] = defaultdict(Counter)
    for (function, first), alike in by_code.items():
        if whole := sum(max(own[edge], 0) for edge in alike):
            by_line[function].update(_whole([lines[edge] for edge in alike], whole, first))

    # The text of every library function that ran would be most of an artifact.
    folders = tuple(f"{root}/" for root in roots[len(launch.projects) :])
    least = 0 if full else total * _SMALLEST_LIBRARY_FUNCTION
    kept = {
        function: dict(sorted(costs.items()))
        for function, costs in sorted(by_line.items())
        if any(costs.keys())
        and (costs.total() >= least or not paths[homes[function]].startswith(folders))
    }
    source_text: dict[str, dict[int, str]] = {}
    texts = {file: _text(paths[file], finished.benchmark.task) for file in {*homes.values()}}
    for function, costs in kept.items():
        if text := python_text(costs, texts[homes[function]]):
            source_text.setdefault(files[homes[function]], {}).update(text)
    return replace(tree, lines=kept or None), source_text


def _text(path: str, task: TaskSpec) -> dict[int, str]:
    generated = {"<stmt>": task.stmt, "<setup>": task.setup}
    lines = generated[path].split("\n") if path in generated else read_source(path)
    return {number: line.rstrip()[:LONGEST_LINE] for number, line in enumerate(lines, 1)}


def _read_lines(
    rows: list[tuple[int, int, int, int]], stubs: Mapping[int, CallCost]
) -> tuple[Counter[int], dict[int, Counter[int]]]:
    """By context: what following the lines has cost, and each line's cost without that.

    The lines of a function are all under one of its contexts. Line 0 marks an unknown one.
    """
    tracing: Counter[int] = Counter()
    lines: dict[int, Counter[int]] = defaultdict(Counter)
    for outer, inner, context, number in rows:
        left_out, opcodes = stubs.get(outer, _NO_CALLS), stubs.get(inner, _NO_CALLS)
        if not number:
            tracing[context] = left_out.inclusive + _DETOUR * left_out.calls
        if opcodes.calls:
            called = left_out.inclusive - _OUTER_STUB * left_out.calls
            lines[context][number] = opcodes.inclusive - _DETOUR_IN_LINE * opcodes.calls - called
    return tracing, lines


def _whole(parts: list[Counter[int]], own: int, first: int) -> Mapping[int, int]:
    """Make a function's lines add up to its cost. Entering it goes to its `first` line."""
    known: Counter[int] = Counter()
    for lines in parts:
        known.update({number: cost for number, cost in lines.items() if number})
    if not known or known.total() > own:  # Another frame hook has run frames inside its lines.
        return {0: own}
    known[0 if any(0 in lines for lines in parts) else first] += own - known.total()
    return known


def _without_idle(tree: CallTree) -> CallTree:
    """Drop the contexts that only the warm-up entered."""
    busy = (index for index, cost in enumerate(tree.inclusive()) if cost)
    kept = {old: new for new, old in enumerate(busy)}
    contexts = (tree.contexts[old] for old in kept)
    return CallTree(
        tuple(context._replace(parent=kept.get(context.parent, -1)) for context in contexts),
        tree.total,
        tuple((kept[a], kept[b], n) for a, b, n in tree.recursive_calls or () if a in kept),
    )


def _warnings(tree: CallTree, number: int, overflowed: bool) -> list[str]:
    found = []
    if overflowed:
        found.append(
            "There were too many chains of Python calls to follow them all, so some functions' "
            "cost is shown in their callers. The count is right."
        )
    attributed = sum(context.self for context in tree.contexts)
    if attributed + _HOOK_OVERHEAD * number < _LEAST_ATTRIBUTED * tree.total:
        found.append(
            f"Only {attributed / tree.total:.0%} of the cost lies in Python functions: the rest is "
            "in threads that run no Python, or under another frame hook. The count is right."
        )
    return found
