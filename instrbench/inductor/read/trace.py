"""Reads the structured trace that TORCH_TRACE writes."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

from instrbench.errors import ReadError
from instrbench.inductor.read.graphs import Frame, Graph

# V1225 05:12:11.621000 7146 torch/_inductor/graph.py:2722] {"inductor_output_code": ...
HEADER = re.compile(r"(?:\[rank\d+\]:)?[VIWEC]\d{4} [\d:.]+ \d+ \S+:\d+\] (?=\{)")

# The metrics that the program decides. The others are times, paths, hashes, cache hits, or totals
# over the whole process, as `num_graph_breaks` and `ir_count` are.
_STEADY_METRICS = (
    "graph_op_count",
    "graph_node_count",
    "graph_input_count",
    "guard_count",
    "shape_env_guard_count",
    "cache_size",
    "fail_type",
)
# What changes from run to run in the reason for a recompile, and what stands in for it.
_VOLATILE = (
    # - 3/0: tensor 'x' size mismatch      (the number of the compile whose guard failed)
    (re.compile(r"^[-\s]*!?\d+(?:/\d+)+(?:_\d+)?: "), ""),
    # n == 2  # return x * n      (the source line behind a guard)
    (re.compile(r"\s+#.*"), ""),
    # /home/me/model.py:12
    (re.compile(r"(?<![\w.])(?:[A-Za-z]:)?(?:[/\\][\w.+@-]+){2,}(?::\d+)?"), "<path>"),
    # 0x7f3a2c001e50      ___check_obj_id(fn, 94823104)      139887654321232
    (re.compile(r"\b0x[0-9a-f]{6,}\b"), "<address>"),
    (re.compile(r"(___check_\w+_id\(.*?, )\d+"), r"\1<address>"),
    (re.compile(r"\b\d{14,15}\b"), "<address>"),
)


class _Record(NamedTuple):
    line: int
    fields: dict[str, Any]
    payload: str


class _CompileId(NamedTuple):
    rank: int | None
    compiled_autograd_id: int | None
    frame_id: int | None
    frame_compile_id: int | None


@dataclass
class _Compile:
    line: int = 0
    modules: dict[int, list[_Record]] = field(default_factory=lambda: defaultdict(list))
    metrics: dict[str, Any] = field(default_factory=dict)
    function: str | None = None
    recompile_reason: str | None = None


def read_trace(lines: Iterable[str], name: str) -> list[Graph]:
    """The graphs in one trace file, in order. Every payload is checked against its hash."""
    compiles: dict[_CompileId, _Compile] = defaultdict(_Compile)
    version = None
    for record in _records(lines, name):
        try:
            kind, body = next(iter(record.fields.items()))
            if kind == "artifact" and body["name"] == "torch_version":
                version = str(json.loads(record.payload)["pytorch_version"])
            else:
                _note(compiles, record, kind, body)
        except (LookupError, TypeError, ValueError, OverflowError, StopIteration, RecursionError):
            raise _damaged(name, record.line, "it lacks a field that torch writes") from None
    frames: dict[tuple[int | None, int | None], Frame] = {}
    graphs = []
    for ids, compile_ in compiles.items():
        frame = frames.setdefault((ids.rank, ids.frame_id), _frame(name, ids, compile_))
        graphs += _graphs(name, frame, ids.frame_compile_id or 0, compile_)
    return [replace(graph, torch_version=version) for graph in graphs]


def _note(compiles: dict[_CompileId, _Compile], record: _Record, kind: str, body: Any) -> None:
    def compile_() -> _Compile:
        ids = (record.fields.get(key) for key in _CompileId._fields)
        found = compiles[_CompileId(*(None if n is None else int(n) for n in ids))]
        found.line = found.line or record.line
        return found

    if kind == "inductor_output_code":
        if "has_payload" not in record.fields:
            raise KeyError("has_payload")
        compile_().modules[int(record.fields.get("attempt", 0))].append(record)
    elif kind == "compilation_metrics":
        compile_().metrics = dict(body)
    elif kind == "dynamo_start" and body["stack"]:
        compile_().function = str(body["stack"][-1]["name"])
    elif kind == "artifact" and body["name"] == "recompile_reasons":
        compile_().recompile_reason = record.payload


def _frame(name: str, ids: _CompileId, compile_: _Compile) -> Frame:
    metrics = compile_.metrics
    function = metrics.get("co_name") or compile_.function
    file = PureWindowsPath(str(metrics.get("co_filename") or "")).name  # It takes / and \ alike.
    line = metrics.get("co_firstlineno")
    autograd = ids.compiled_autograd_id is not None
    return Frame(
        (name, ids.frame_id),
        str(function) if function else None,
        (file, line) if isinstance(line, int) and not autograd else ("", 0),
        ids.rank,
        autograd,
    )


def _graphs(name: str, frame: Frame, recompile: int, compile_: _Compile) -> list[Graph]:
    metrics = compile_.metrics
    reason = compile_.recompile_reason or metrics.get("recompile_reason")
    shared = {"function": frame.function}
    if recompile:
        shared["recompile_reason"] = steady(reason) if reason else None
    facts = shared | {key: metrics[key] for key in _STEADY_METRICS if metrics.get(key) is not None}
    if isinstance(restarts := metrics.get("restart_reasons"), list) and restarts:
        first_lines = (str(text).strip().partition("\n")[0] for text in restarts)
        facts["restart_reasons"] = steady("\n".join(sorted(first_lines)))
    if not compile_.modules:
        matters = recompile or metrics.get("fail_type") or metrics.get("graph_op_count")
        return [Graph("", f"{name}:{compile_.line}", frame, recompile, facts)] if matters else []
    # A restart throws the attempts before it away. A backward graph may carry any attempt's number.
    attempts = {
        attempt: [Graph(r.payload, f"{name}:{r.line}", frame, recompile, facts) for r in records]
        for attempt, records in sorted(compile_.modules.items())
    }
    forward = [[g for g in graphs if g.kind != "backward"] for graphs in attempts.values()]
    backward = [[g for g in graphs if g.kind == "backward"] for graphs in attempts.values()]
    if not frame.compiled_autograd:
        backward = [[replace(graph, facts=shared) for graph in graphs] for graphs in backward]
    return [g for kind in (forward, backward) for g in next(filter(None, reversed(kind)), [])]


def steady(text: object) -> str:
    """A reason, on one line, without what changes from run to run."""
    lines = []
    for line in str(text).splitlines():
        line = line[:2000]
        for pattern, stand_in in _VOLATILE:
            line = pattern.sub(stand_in, line)
        lines.append(line.strip())
    return "; ".join(dict.fromkeys(filter(None, lines)))


def _records(lines: Iterable[str], name: str) -> Iterator[_Record]:
    start, header, ending = 0, "", "\n"
    payload: list[str] = []
    for number, line in enumerate(lines, 1):
        if line.startswith("\t") and header:
            payload.append(line[1:].removesuffix(ending))
        elif line.strip():
            if header:
                yield _record(name, start, header, payload)
            start, header, payload = number, line, []
            ending = "\r\n" if line.endswith("\r\n") else "\n"
    if header:
        yield _record(name, start, header, payload)


def _record(name: str, line: int, header: str, lines: list[str]) -> _Record:
    prefix = HEADER.match(header)
    if prefix is None:
        raise _damaged(name, line, "it is neither a record nor part of a payload")
    try:
        fields = json.loads(header[prefix.end() :])
    except (ValueError, RecursionError):
        raise _damaged(name, line, "its JSON is not whole") from None
    payload = "\n".join(lines)
    if "has_payload" in fields and digest(payload) != fields["has_payload"]:
        raise _damaged(name, line, "its payload does not match its MD5 hash")
    return _Record(line, fields, payload)


def digest(payload: str) -> str:
    """The hash that torch gives a payload."""
    return hashlib.md5(payload.encode(), usedforsecurity=False).hexdigest()


def _damaged(name: str, line: int, why: str) -> ReadError:
    return ReadError(
        f"The trace is damaged at {name}:{line}: {why}. It was cut short or edited. Record it "
        "again, and copy the file unchanged: TORCH_TRACE=trace python model.py"
    )
