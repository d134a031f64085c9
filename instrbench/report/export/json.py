"""`--format json`: everything that the text shows, and hides nothing."""

import json
import re
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from instrbench.gate.explain.functions import FunctionDelta
from instrbench.gate.explain.lines import LineDelta
from instrbench.gate.history import History
from instrbench.gate.result import BenchmarkDiff, Diff
from instrbench.report import listing, memory, timing
from instrbench.report.explanation import FUNCTIONS
from instrbench.report.listing import View
from instrbench.results.artifact import Artifact
from instrbench.results.json_text import Spread, lay_out
from instrbench.results.stats import CallgrindStats
from instrbench.results.warnings import code_of

_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")  # größe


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
            "benchmarks": [_comparison(row, view) for row in result.benchmarks],
        }
    )


def history(result: History, view: View) -> str:
    return dumps({"notes": result.notes, "points": result.records()})


def dumps(document: object) -> str:
    """ASCII JSON, with each innermost record on one line."""
    text = b"".join(lay_out(_spread(document))).decode()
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
        **memory.result_record(stats),
        **timing.result_record(stats),
        "hooked_total": stats.call_tree and stats.call_tree.total,
        "python_functions": [r._asdict() for r in listing.python_functions(stats, view.event)],
    }
    record |= {key: value for key, value in optional.items() if value}
    record["functions"] = [row._asdict() for row in listing.native_functions(stats, view.event)]
    if view.lines:
        lines = () if total is None else stats.lines(event=view.event)
        record["lines"] = [line._asdict() for line in lines]
    return record


def _comparison(row: BenchmarkDiff, view: View) -> dict[str, Any]:
    record: dict[str, Any] = {
        "name": row.name,
        **row.record(),
        "verdict": row.verdict.value,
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
        **memory.row_record(row),
        **timing.row_record(row),
        "hints": row.hints,
        "allocator_calls": [
            {"function": name, "base": base, "head": head}
            for name, (base, head) in row.allocator_calls.items()
        ],
        "python_functions": [_function(function) for function in row.python_functions],
    }
    record |= {key: value for key, value in optional.items() if value}
    if row.python_functions:
        sides = {"base": row.base_stats, "head": row.head_stats}
        record["hooked_total"] = {
            k: s.call_tree.total for k, s in sides.items() if s and s.call_tree
        }
    record["functions"] = [_function(function) for function in row.functions]
    with_lines = row.functions if view.lines else row.functions[:FUNCTIONS]
    for entry, function in zip(record["functions"], with_lines, strict=False):
        if lines := row.lines(function):
            entry["lines"] = _lines(lines)
    if culprit := row.culprit:
        record["culprit"] = {**_function(culprit.own), "inclusive_delta": culprit.delta}
        if not culprit.python:
            record["culprit"]["lines"] = _lines(row.lines(culprit.own, row.deciding.event))
    return record


def _lines(lines: Iterable[LineDelta]) -> list[dict[str, Any]]:
    return [{"line": n.line, "delta": n.delta, **n._asdict()} for n in lines]


def _function(row: FunctionDelta) -> dict[str, Any]:
    return {
        "function": row.function,
        "file": row.file,
        "delta": row.delta,
        "base": row.base,
        "head": row.head,
        "base_calls": row.base_calls,
        "head_calls": row.head_calls,
        "cause": row.cause,
    }
