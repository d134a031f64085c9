"""Finds the generated modules in what TORCH_LOGS=output_code printed."""

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from instrbench.errors import ReadError
from instrbench.inductor.read.graphs import Frame, Graph, read_label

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
            graphs.append(_graph(reading.pop(writer), name))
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
        graphs.append(_graph(module, name))
    return graphs


def _graph(module: _OpenModule, name: str) -> Graph:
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
