"""Finds the graphs in torch's two logs: TORCH_TRACE's trace, and TORCH_LOGS=output_code's text."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

from instrbench.errors import ReadError
from instrbench.inductor.read.graphs import Frame, Graph, read_label

# V1225 05:12:11.621000 7146 torch/_inductor/graph.py:2722] {"inductor_output_code": ...
TRACE_HEADER = re.compile(r"(?:\[rank\d+\]:)?[VIWEC]\d{4} [\d:.]+ \d+ \S+:\d+\] (?=\{)")

_ABOUT_A_COMPILE = (
    "dynamo_start",
    "recompile_reasons",
    "inductor_output_code",
    "compilation_metrics",
)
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


class _CompileId(NamedTuple):
    rank: int | None
    compiled_autograd_id: int | None
    frame_id: int | None
    frame_compile_id: int | None


@dataclass
class _Compile:
    """What a trace says of one compile. Each attempt has modules: their code and origin."""

    origin: str
    attempts: dict[int, list[tuple[str, str]]] = field(default_factory=lambda: defaultdict(list))
    metrics: dict[str, Any] = field(default_factory=dict)
    function: str | None = None
    recompile_reason: str | None = None


def read_trace(lines: Iterable[str], name: str) -> list[Graph]:
    """The graphs in one trace file, in order. Every payload is checked against its hash."""
    compiles: dict[_CompileId, _Compile] = {}
    version = None
    for origin, fields, payload in _records(lines, name):
        try:
            kind, body = next(iter(fields.items()))
            kind = body["name"] if kind == "artifact" else kind
            if kind == "torch_version":
                version = str(json.loads(payload)["pytorch_version"])
            if kind not in _ABOUT_A_COMPILE:
                continue
            numbers = (fields.get(key) for key in _CompileId._fields)
            ids = _CompileId(*(None if n is None else int(n) for n in numbers))
            compile_ = compiles.setdefault(ids, _Compile(origin))
            if kind == "inductor_output_code":
                if "has_payload" not in fields:
                    raise KeyError("has_payload")
                compile_.attempts[int(fields.get("attempt", 0))].append((payload, origin))
            elif kind == "compilation_metrics":
                compile_.metrics = dict(body)
            elif kind == "recompile_reasons":
                compile_.recompile_reason = payload
            elif body["stack"]:
                compile_.function = str(body["stack"][-1]["name"])
        except (LookupError, TypeError, ValueError, OverflowError, StopIteration, RecursionError):
            raise _damaged(origin, "it lacks a field that torch writes") from None
    frames: dict[tuple[int | None, int | None], Frame] = {}
    graphs = []
    for ids, compile_ in compiles.items():
        frame = frames.setdefault((ids.rank, ids.frame_id), _frame(name, ids, compile_))
        graphs += _graphs(frame, ids.frame_compile_id or 0, compile_)
    return [replace(graph, torch_version=version) for graph in graphs]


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


def _graphs(frame: Frame, recompile: int, compile_: _Compile) -> list[Graph]:
    metrics = compile_.metrics
    reason = compile_.recompile_reason or metrics.get("recompile_reason")
    shared = {"function": frame.function}
    if recompile:
        shared["recompile_reason"] = steady_text(reason) if reason else None
    facts = shared | {key: metrics[key] for key in _STEADY_METRICS if metrics.get(key) is not None}
    if isinstance(restarts := metrics.get("restart_reasons"), list) and restarts:
        first_lines = (str(text).strip().partition("\n")[0] for text in restarts)
        facts["restart_reasons"] = steady_text("\n".join(sorted(first_lines)))
    if not compile_.attempts:
        matters = recompile or metrics.get("fail_type") or metrics.get("graph_op_count")
        return [Graph("", compile_.origin, frame, recompile, facts)] if matters else []
    # A restart throws the attempts before it away. A backward graph may carry any attempt's number.
    forward: list[Graph] = []
    backward: list[Graph] = []
    for _, modules in sorted(compile_.attempts.items()):
        graphs = [Graph(code, origin, frame, recompile, facts) for code, origin in modules]
        forward = [graph for graph in graphs if graph.kind != "backward"] or forward
        backward = [graph for graph in graphs if graph.kind == "backward"] or backward
    return forward + [g if frame.compiled_autograd else replace(g, facts=shared) for g in backward]


def steady_text(text: object) -> str:
    """Put a reason on one line, and remove what changes from run to run."""
    lines = []
    for line in str(text).splitlines():
        line = line[:2000]
        for pattern, stand_in in _VOLATILE:
            line = pattern.sub(stand_in, line)
        lines.append(line.strip())
    return "; ".join(dict.fromkeys(filter(None, lines)))


def _records(lines: Iterable[str], name: str) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Yield each record's origin, fields and payload. The lines of a payload start with a tab."""
    origin, header = name, ""
    payload: list[str] = []
    for number, line in enumerate(chain(lines, ["the end"]), 1):
        if line.startswith("\t") and header:
            payload.append(line[1:].removesuffix("\r\n" if header.endswith("\r\n") else "\n"))
        elif line.strip():
            if header:
                text = "\n".join(payload)
                yield origin, _checked_fields(origin, header, text), text
            origin, header, payload = f"{name}:{number}", line, []


def _checked_fields(origin: str, header: str, payload: str) -> dict[str, Any]:
    if not (prefix := TRACE_HEADER.match(header)):
        raise _damaged(origin, "it is neither a record nor part of a payload")
    try:
        fields: dict[str, Any] = json.loads(header[prefix.end() :])
    except (ValueError, RecursionError):
        raise _damaged(origin, "its JSON is not whole") from None
    if "has_payload" in fields and digest(payload) != fields["has_payload"]:
        raise _damaged(origin, "its payload does not match its MD5 hash")
    return fields


def digest(payload: str) -> str:
    """The hash that torch gives a payload."""
    return hashlib.md5(payload.encode(), usedforsecurity=False).hexdigest()


def _damaged(origin: str, why: str) -> ReadError:
    return ReadError(
        f"The trace is damaged at {origin}: {why}. It was cut short or edited. Record it "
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
