"""The pass that divides a count among Python functions.

Callgrind sees only the interpreter's C. worker/native/frames.c shows it Python's calls as stubs.
"""

import sysconfig
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from instrbench.errors import InstrbenchError
from instrbench.measure.benchmark import Benchmark, Results, RunOptions, as_counted
from instrbench.measure.forkserver.results import dump_labels
from instrbench.measure.probes import LOSES_RETURNS, sees_returns
from instrbench.measure.python import search_path
from instrbench.measure.python.jobs import Finished, run_job
from instrbench.results.costs import CallCost
from instrbench.results.counts import CallTree, Context
from instrbench.results.reader import read_call_sums
from instrbench.results.symbols import Symbol, standard_file
from instrbench.results.warnings import Coded

# The context around each run. A built-in callable has no frame, so this holds all its cost.
_CALL = "<stmt>:<call>"
_GARBAGE = "<stmt>:<freeing cyclic garbage>"
_LEAST_ATTRIBUTED = 0.99
_HOOK_OVERHEAD = 200  # instructions a run, at most, between the region's ends and the first stub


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
            tree = _read_call_tree(finished)
        warnings = _warnings(tree, finished.benchmark.number, finished.report["overflowed"])
    except (InstrbenchError, OSError) as error:
        tree = None
        warnings = [
            "The count is right, but it could not be divided among Python functions: in that "
            f"second run, where calls use more stack, {str(error).splitlines()[0]}"
        ]
    coded = (Coded("python-functions", text) for text in warnings)
    return {benchmark.name: replace(stats, call_tree=tree, warnings=(*stats.warnings, *coded))}


def _read_call_tree(finished: Finished) -> CallTree:
    launch, outcome, report, *_ = finished

    def sums_of(wanted: str) -> tuple[int, dict[Symbol, CallCost]]:
        label_of = dump_labels(outcome.profile)
        return read_call_sums(outcome.profile, lambda trigger: label_of(trigger) == wanted)

    total, sums = sums_of("statement")
    stubs = {int(s.function, 16): cost for s, cost in sums.items() if s.function.startswith("0x")}
    edges = report["edges"]
    own: Counter[int] = Counter()
    calls: Counter[int] = Counter()
    for address, caller, callee, *_ in edges:
        if cost := stubs.get(address):
            calls[callee] += cost.calls
            own[callee] += cost.inclusive
            own[caller] -= cost.inclusive
    if not calls[0]:  # A block of a test has no stub around it. The rest is its own.
        calls[0], own[0] = 1, total + own[-1]

    places = [*launch.projects, *search_path.site_folders(), Path(sysconfig.get_path("stdlib"))]
    roots = tuple(str(search_path.real(place)) for place in places)
    real = launch.aliases.to_real_paths
    files = {file: standard_file(real(file), roots) for file in {edge[3] for edge in edges}}

    # Code objects of one name, such as two lambdas in a function, become one context.
    merged: dict[tuple[int, str], list[int]] = {}
    index_of = {-1: -1}
    recursive: Counter[tuple[int, int]] = Counter()
    for edge, (address, caller, callee, file, name) in enumerate(edges):
        if callee == edge:
            function = f"{files[file]}:{name}" if edge else _CALL
            entry = merged.setdefault((index_of[caller], function), [len(merged), 0, 0])
            index_of[edge] = entry[0]
            entry[1] += calls[edge]
            entry[2] += max(own[edge], 0)
        elif cost := stubs.get(address):
            recursive[index_of[caller], index_of[callee]] += cost.calls
    contexts = [Context(*key, count, cost) for key, (_, count, cost) in merged.items()]
    garbage, _ = sums_of("garbage")
    contexts.append(Context(-1, _GARBAGE, 1, garbage))
    back = tuple((*pair, count) for pair, count in recursive.items())
    return _without_idle(CallTree(tuple(contexts), total + garbage, back))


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
