"""The JSON formats: our own, which hides nothing, and those of services that keep a history."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

from instrbench.gate.explain.edits import LineDelta
from instrbench.gate.explain.functions import FunctionDelta
from instrbench.gate.history import History
from instrbench.gate.result import BenchmarkDiff, Diff
from instrbench.report import cells, clock, listing
from instrbench.report.explanation import FUNCTIONS
from instrbench.report.listing import View
from instrbench.results.artifact import Artifact
from instrbench.results.schema import Spread, lay_out
from instrbench.results.stats import CallgrindStats
from instrbench.results.warnings import code_of

_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")  # größe
_FUNCTION_KEYS = ("function", "file", "delta", "base", "head", "base_calls", "head_calls", "cause")


def show(artifact: Artifact, view: View) -> str:
    benchmarks = [_result(name, stats, view) for name, stats in artifact.items()]
    shard = artifact.shard and asdict(artifact.shard)
    return dumps({"partial": artifact.partial, "shard": shard, "benchmarks": benchmarks})


def diff(result: Diff, view: View) -> str:
    return dumps(
        {
            "passed": result.passed,
            "exit_status": result.exit_status,
            "summary": result.summary,
            "notes": result.notes,
            **({"accept_lines": result.accept_lines} if result.accept_lines else {}),
            "not_run": [each._asdict() for each in result.not_run],
            "benchmarks": [_comparison(row, view) for row in result.benchmarks],
        }
    )


def history(result: History, view: View) -> str:
    return dumps({"notes": result.notes, "points": result.records()})


def bencher(artifact: Artifact, view: View) -> str:
    """The Bencher Metric Format."""
    return dumps({name: _measures(stats) for name, stats in _counted(artifact)})


def bencher_v1(artifact: Artifact, view: View) -> str:
    """Bencher's newer format, in which a benchmark's results for all parameters share a name."""
    document: dict[str, list[dict[str, Any]]] = {}
    for name, stats in _counted(artifact):
        parameters = dict(stats.definition.params) if stats.definition else {}
        entry = {"parameters": parameters, "measures": _measures(stats)}
        document.setdefault(name.partition("[")[0] if parameters else name, []).append(entry)
    return dumps(document)


def _counted(artifact: Artifact) -> Iterator[tuple[str, CallgrindStats]]:
    return ((cells.printable(name), s) for name, s in artifact.items() if s.error is None)


def _measures(stats: CallgrindStats) -> dict[str, dict[str, int]]:
    totals = stats.events | listing.memory_figures(stats)
    return {cells.unit(name): {"value": total} for name, total in totals.items()}


def github_benchmark(artifact: Artifact, view: View) -> str:
    """The custom format of github-action-benchmark."""
    entries = []
    for name, stats in artifact.items():
        if (total := listing.total(stats, view.event)) is None:
            continue
        unit = cells.unit(listing.event_of(stats, view.event))
        entry = {"name": cells.printable(name), "unit": unit, "value": total}
        if stats.repeats and view.event is None:
            entry["range"] = f"{min(stats.repeats)}..{max(stats.repeats)}"
        entries.append(entry)
        entries += (
            {"name": f"{entry['name']} ({figure})", "unit": figure.split("_")[-1], "value": value}
            for figure, value in listing.memory_figures(stats).items()
        )
    return dumps(entries)


def dumps(document: object) -> str:
    """ASCII JSON, with each innermost record on one line."""
    text = lay_out(_spread(document)).decode()
    return _NOT_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], text) + "\n"


def _spread(value: object) -> object:
    if isinstance(value, list):
        return Spread([_spread(item) for item in value])
    if isinstance(value, dict) and not {dict, list}.isdisjoint(map(type, value.values())):
        return Spread({key: _spread(item) for key, item in value.items()})
    return value


def _result(name: str, stats: CallgrindStats, view: View) -> dict[str, Any]:
    total = listing.total(stats, view.event)
    record: dict[str, Any] = {
        "name": name,
        "number": stats.number_per_run,
        "event": listing.event_of(stats, view.event),
        "total": total,
        "events": listing.events(stats),
        "warnings": tuple(map(str, stats.warnings)),
        "warning_codes": tuple(map(code_of, stats.warnings)),
    }
    if stats.error is not None:
        record["error"] = stats.error
    optional = {
        "method": stats.definition and stats.method,
        "first_run": stats.first_run,
        "limit": stats.limit,
        "repeats": stats.repeats,
        "whole": stats.part and stats.part.whole,
        "uncounted": stats.uncounted,
        "facts": dict(stats.facts),
        "environment": stats.environment and asdict(stats.environment),
        "memory": listing.memory_figures(stats),
        "memory_functions": stats.memory and [asdict(each) for each in stats.memory.functions],
        "time": stats.time and {"median": stats.time.median, "iqr": stats.time.iqr},
        "not_timed": stats.untimed,
        "hooked_total": stats.call_tree and stats.call_tree.total,
        "python_functions": [r._asdict() for r in listing.python_functions(stats, view.event)],
    }
    record |= {key: value for key, value in optional.items() if value}
    if stats.system_calls is not None:
        record["syscalls"] = stats.syscalls
        record["syscall_callers"] = clock.callers(stats)
    record["functions"] = [row._asdict() for row in listing.native_functions(stats, view.event)]
    if view.lines:
        lines = () if total is None else stats.lines(event=view.event)
        record["lines"] = [line._asdict() for line in lines]
        if lines := listing.python_lines(stats, view.event):
            record["python_lines"] = [line._asdict() for line in lines]
    return record


def _comparison(row: BenchmarkDiff, view: View) -> dict[str, Any]:
    record: dict[str, Any] = {
        "name": row.name,
        **row.record(),
        "verdict": row.verdict.value,
        "decided_by": cells.unit(row.deciding.figure),
        "gated": row.gated,
        "warnings": tuple(map(str, row.warnings)),
        "warning_codes": tuple(map(code_of, row.warnings)),
        "notes": row.notes,
    }
    if row.error is not None:
        record["error"] = row.error
    optional = {
        "base_name": row.base_name != row.name and row.base_name,
        "whole": row.whole,
        "reasons": row.reasons,
        "other_events": [change.record() for change in row.other_events],
        "first_run": row.first_run and row.first_run.sides(),
        "syscalls": row.syscalls and row.syscalls.sides(),
        "syscall_callers": clock.changed_callers(row),
        "memory": {name: each.sides() for name, each in row.memory.items()},
        "memory_functions": [asdict(each) for each in row.memory_functions],
        "time": _times(row),
        "not_timed": clock.why_untimed(row),
        "hints": row.hints,
        "allocator_calls": [
            {"function": name, "base": base, "head": head}
            for name, (base, head) in row.allocator_calls.items()
        ],
        "python_functions": _functions(row, row.python_functions, view),
    }
    record |= {key: value for key, value in optional.items() if value}
    if row.python_functions:
        sides = {"base": row.base_stats, "head": row.head_stats}
        record["hooked_total"] = {
            k: s.call_tree.total for k, s in sides.items() if s and s.call_tree
        }
    record["functions"] = _functions(row, row.functions, view)
    if culprit := row.culprit:
        record["culprit"] = {**_function(culprit.own), "inclusive_delta": culprit.delta}
        if lines := row.lines(culprit.own, row.deciding.event):
            record["culprit"]["lines"] = _lines(lines)
    return record


def _functions(
    row: BenchmarkDiff, functions: Sequence[FunctionDelta], view: View
) -> list[dict[str, Any]]:
    entries = [_function(function) for function in functions]
    with_lines = functions if view.lines else functions[:FUNCTIONS]
    for entry, function in zip(entries, with_lines, strict=False):
        if lines := row.lines(function):
            entry["lines"] = _lines(lines)
    return entries


def _times(row: BenchmarkDiff) -> dict[str, Any] | None:
    base, head = clock.times(row)
    record: dict[str, Any] = {"base": base and base.median, "head": head and head.median}
    if head and (time := row.time) and time.base and time.head:
        record |= {**time.sides(), "ratio": time.head / time.base}
        if time.direction and time.bounds:
            record |= {"low": time.bounds[0], "high": time.bounds[1], "cause": head.cause}
    return record if base or head else None


def _lines(lines: Iterable[LineDelta]) -> list[dict[str, Any]]:
    return [{"line": n.line, "delta": n.delta, **n._asdict()} for n in lines]


def _function(row: FunctionDelta) -> dict[str, Any]:
    return {name: getattr(row, name) for name in _FUNCTION_KEYS}
