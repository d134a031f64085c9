"""Graphs, and names for them that stay the same from one compile to the next."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

# # AOT ID: ['2_backward']
_LABEL = re.compile(r"^# AOT ID: \['(\d{1,9})_(forward|backward|inference)'", re.MULTILINE)
# torch_dynamo_resume_in_forward_at_12      <resume in forward>
_RESUME = re.compile(r"(?:torch_dynamo_resume_in_|<resume in )+(.+?)(?:_at_\d+|>)+")


@dataclass(frozen=True)
class Frame:
    """One function that Dynamo compiled, perhaps several times."""

    key: Hashable  # tells frames apart, and never goes into a name
    function: str | None = None
    place: tuple[str, int] = ("", 0)  # file name and line, which order functions of one name
    rank: int | None = None
    compiled_autograd: bool = False

    @property
    def resumes(self) -> bool:
        """Whether it is the rest of a function, after a graph break."""
        return bool(_RESUME.fullmatch(self.function or ""))


@dataclass(frozen=True)
class Graph:
    """One module that Inductor generated. `code` is empty where a compile gave none."""

    code: str
    origin: str  # the file and line, for messages
    frame: Frame
    recompile: int = 0
    facts: Mapping[str, Any] = field(default_factory=dict)
    torch_version: str | None = None
    may_repeat: bool = False  # It follows a graph break, and how often it runs is unknown.

    @property
    def kind(self) -> str | None:
        """Forward, backward or inference; None for code from before Inductor said which."""
        return "backward" if self.frame.compiled_autograd else read_label(self.code)[1]


def read_label(code: str) -> tuple[int | None, str | None]:
    """The AOTAutograd number and the kind of graph that a module's first line gives."""
    match = _LABEL.search(code)
    return (int(match[1]), match[2]) if match else (None, None)


def name_graphs(graphs: Sequence[Graph], first: str | None = None) -> dict[str, Graph]:
    """Name each graph after its function, never after a path or a number that torch gave out.

    `first` stands in for the name of the function that was compiled first.
    """
    frames = _name_frames(list(dict.fromkeys(graph.frame for graph in graphs)), first)
    named: dict[str, Graph] = {}
    seen: Counter[str] = Counter()
    for graph in graphs:
        recompile = f"recompile{graph.recompile}" if graph.recompile else None
        name = ".".join(filter(None, (frames[graph.frame], recompile, graph.kind)))
        named[_numbered(name, seen)] = graph
    return named


def _name_frames(frames: list[Frame], first: str | None) -> dict[Frame, str]:
    names = {}
    seen: Counter[str] = Counter()
    unnamed: Counter[int | None] = Counter()
    for frame in sorted(frames, key=lambda frame: frame.place):
        if frame.compiled_autograd:
            name = "compiled_autograd"
        elif frame.function is None:
            unnamed[frame.rank] += 1
            name = f"graph{unnamed[frame.rank]}"
        else:
            name, resume = _split(frame.function)
            if first and name == _split(frames[0].function or "")[0]:
                name = first
            name += resume
        rank = "" if frame.rank is None else f"rank{frame.rank}."
        names[frame] = _numbered(rank + name, seen)
    return names


def _split(function: str) -> tuple[str, str]:
    """Split Dynamo's name into the function and ".resume" or "". Drop its line number."""
    resumed = _RESUME.fullmatch(function)
    return re.sub(r"[^\w<>]", "_", resumed[1] if resumed else function), ".resume" * bool(resumed)


def _numbered(name: str, seen: Counter[str]) -> str:
    seen[name] += 1
    return name if seen[name] == 1 else f"{name}#{seen[name]}"
