"""Finds the graphs in torch's two logs: TORCH_TRACE's trace, and TORCH_LOGS=output_code's text."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

from instrbench.errors import ReadError
from instrbench.inductor.read.graphs import Frame, Graph, read_label

# V1225 05:12:11.621000 7146 torch/_inductor/graph.py:2722] {"inductor_output_code": ...
TRACE_HEADER = re.compile(r"(?:\[rank\d+\]:)?[VIWEC]\d{4} [\d:.]+ \d+ \S+:\d+\] (?=\{)")

# The metrics that depend only on the program. The others are times, paths, hashes, cache hits, or
# totals over the whole process, as `num_graph_breaks` and `ir_count` are.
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

_START = "Output code:"
_END = "Output code written to:"

# torch puts this before every line. A launcher or a CI service may put more before it.
# [rank1]:V1225 05:12:11.621000 7146 torch/_inductor/graph.py:2722] [3/1_1] [__output_code]
# [2024-02-01 10:00:00,123] [0/0] torch._inductor.graph.__output_code: [DEBUG]
_PREFIX = re.compile(
    r"(?:\[rank(?P<rank>\d{1,9})\]: ?)?"
    r"(?:[VIWEC]\d{4} [\d:.]+ (?P<process>\d+) \S+:\d+\]|\[\d{4}-\d\d-\d\d [\d:,]+\])"
    r"(?: \[(?P<autograd>!\d+/?)?(?:(?P<frame>\d+)/(?P<recompile>\d{1,9}))?(?:_\d+)?\])?"
    r" (?:\[__output_code\]|torch\._inductor\.\w+\.__output_code: \[[A-Z]+\]) ?"
)
# Python's basic format, as in logs from 2024: only a record's first line has a prefix.
# DEBUG:torch._inductor.graph.__output_code:Output code:
_RECORD_START = re.compile(rf"__output_code: ?{_START}\s*$")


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
                _add_record(compiles, record, kind, body)
        except (LookupError, TypeError, ValueError, OverflowError, StopIteration, RecursionError):
            raise _damaged(name, record.line, "it lacks a field that torch writes") from None
    frames: dict[tuple[int | None, int | None], Frame] = {}
    graphs = []
    for ids, compile_ in compiles.items():
        frame = frames.setdefault((ids.rank, ids.frame_id), _frame(name, ids, compile_))
        graphs += _graphs(name, frame, ids.frame_compile_id or 0, compile_)
    return [replace(graph, torch_version=version) for graph in graphs]


def _add_record(
    compiles: dict[_CompileId, _Compile], record: _Record, kind: str, body: Any
) -> None:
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
        shared["recompile_reason"] = steady_text(reason) if reason else None
    facts = shared | {key: metrics[key] for key in _STEADY_METRICS if metrics.get(key) is not None}
    if isinstance(restarts := metrics.get("restart_reasons"), list) and restarts:
        first_lines = (str(text).strip().partition("\n")[0] for text in restarts)
        facts["restart_reasons"] = steady_text("\n".join(sorted(first_lines)))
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


def steady_text(text: object) -> str:
    """Put a reason on one line, and remove what changes from run to run."""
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
    prefix = TRACE_HEADER.match(header)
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


@dataclass
class _OpenModule:
    origin: str
    prefix: re.Match[str] | None
    lines: list[str] = field(default_factory=list)


def read_text_log(lines: Iterable[str], name: str) -> list[Graph]:
    """The graphs in a log, in order. Lines of several processes may be mixed."""
    graphs: list[Graph] = []
    reading: dict[Hashable, _OpenModule] = {}
    for number, line in enumerate(lines, 1):
        line = line.rstrip("\r\n")
        prefix = _PREFIX.search(line) if "__output_code" in line else None
        writer = prefix and (prefix["rank"], prefix["process"])
        text = line[prefix.end() :] if prefix else line
        if text.strip() == _START if prefix else _RECORD_START.search(line):
            if writer in reading:
                raise _cut_short(reading[writer])
            reading[writer] = _OpenModule(f"{name}:{number}", prefix)
        elif writer in reading and _END in text:
            graphs.append(_logged_graph(reading.pop(writer), name))
        elif writer in reading:
            reading[writer].lines.append(text)
        elif prefix and "async_compile" in text:
            raise ReadError(
                f"{name}:{number} is in the middle of a module whose start is missing. "
                "Save the whole log: TORCH_LOGS=output_code python model.py 2> compile.log"
            )
    for module in reading.values():
        # Some versions log the path first, so the last line of code is all that marks the end.
        if not any("compiled_module_main(" in line for line in module.lines[-5:]):
            raise _cut_short(module)
        graphs.append(_logged_graph(module, name))
    return graphs


def _logged_graph(module: _OpenModule, name: str) -> Graph:
    code = "\n".join(module.lines)
    ids = module.prefix.groupdict() if module.prefix else {}
    label, _ = read_label(code)
    if ids.get("frame"):
        key: Hashable = (ids["process"], ids["frame"])
    else:
        key = module.origin if label is None else label
    frame = Frame(
        (name, key),
        rank=int(ids["rank"]) if ids.get("rank") else None,
        compiled_autograd=bool(ids.get("autograd")),
    )
    recompile = int(ids.get("recompile") or 0)
    facts = {"recompile_reason": None} if recompile else {}  # Only a trace says why.
    return Graph(code, module.origin, frame, recompile, facts)


def _cut_short(module: _OpenModule) -> ReadError:
    return ReadError(
        f"The module that starts at {module.origin} is cut short: no line says {_END!r}. "
        "Let the program finish, and save the whole log."
    )
