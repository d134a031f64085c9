"""Reads Inductor's generated code, logs and traces, which it tells apart by their content."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

from instrbench.errors import ReadError
from instrbench.host.files import read_chunks
from instrbench.inductor.read.graphs import Frame, Graph, name_graphs, read_label
from instrbench.inductor.read.logs import TRACE_HEADER, read_text_log, read_trace

# async_compile = AsyncCompile()      from torch._inductor.utils import ...      # AOT ID: [...]
_MODULE = re.compile(r"^(?:async_compile = |from torch\._inductor\.|# AOT ID: )", re.MULTILINE)
_HOW_TO_RECORD = (
    "Record the compile with `TORCH_TRACE=trace python model.py`, or with "
    "`TORCH_LOGS=output_code python model.py 2> compile.log`, and check that the program calls "
    "the compiled function with the default backend."
)


def read_graphs(paths: Iterable[Path]) -> dict[str, Graph]:
    """The graphs in output_code.py files, text logs, traces and folders of them, by name."""
    graphs = []
    for path in {path.resolve(): path for path in paths}.values():
        found = read_folder(path) if path.is_dir() else _read_file(path)
        if not any(graph.code for graph in found):
            raise ReadError(
                f"{path} holds no code that Inductor generated, so no CPU kernel. {_HOW_TO_RECORD}"
            )
        graphs += _with_unknown_calls(found)
    return name_graphs(_pair_files(graphs))


def _with_unknown_calls(graphs: list[Graph]) -> list[Graph]:
    """Mark that how often these graphs ran is unknown, which matters if a model is in pieces."""
    has_break = any(g.frame.resumes or "restart_reasons" in g.facts for g in graphs)
    # A text log has no names and no reasons: there, a second frame is the only sign.
    logged = {g.frame for g in graphs if g.frame.key and not g.frame.function}
    ranks = Counter(frame.rank for frame in logged if not frame.compiled_autograd)
    is_cut = has_break or max(ranks.values(), default=0) > 1
    return [
        replace(g, facts={**g.facts, "calls_per_model": None}, may_repeat=is_cut) for g in graphs
    ]


def read_folder(folder: Path) -> list[Graph]:
    # A trace's name is random, and its first line starts with the time.
    if logs := sorted(
        filter(Path.is_file, folder.glob("*.log")), key=lambda p: next(_lines(p), "")
    ):
        return [graph for log in logs for graph in _read_file(log)]
    # TORCH_COMPILE_DEBUG=1 writes a folder per graph, with numbers that do not sort as text.
    graphs = (g for file in sorted(folder.rglob("output_code.py")) for g in _read_file(file))
    return sorted(graphs, key=lambda g: (read_label(g.code)[0] or 0, g.kind == "backward"))


def _lines(path: Path) -> Iterator[str]:
    """Yield the lines with their line ends. The file may be gzipped, UTF-16, or have a BOM."""
    rest = b""
    for chunk in read_chunks(path):
        *whole, rest = (rest + chunk).split(b"\n")
        yield from (line.decode(errors="replace") + "\n" for line in whole)
    if rest:
        yield rest.decode(errors="replace")


def _read_file(path: Path) -> list[Graph]:
    lines = _lines(path)
    first = next((line for line in lines if line.strip()), "")
    if TRACE_HEADER.match(first):
        return read_trace(chain([first], lines), str(path))
    text = first + "".join(lines)
    graphs = read_text_log(text.split("\n"), str(path))
    if graphs or not _MODULE.search(text):
        return graphs
    return [Graph(text.replace("\r\n", "\n"), str(path), Frame(None))]


def _pair_files(graphs: list[Graph]) -> list[Graph]:
    """Give each output_code.py a frame. A forward and its backward graph share a frame."""
    paired = []
    taken: set[tuple[object, str | None]] = set()
    for graph in graphs:
        if graph.frame.key is None:
            number, kind = read_label(graph.code)
            keys = ((number, kind == "inference", copy) for copy in count())
            key = next(key for key in keys if (key, kind) not in taken)
            taken.add((key, kind))
            graph = replace(graph, frame=Frame(key))
        paired.append(graph)
    return paired
