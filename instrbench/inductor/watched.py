"""What the process that compiles reports to `count_kernels`. compile_watch.py fills it in."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any


@dataclass
class WatchedGraph:
    counters: dict[str, Any] = field(default_factory=dict)  # Inductor's
    # How often it ran, by its inputs: an integer, a tensor's (sizes, strides, dtype), or None.
    runs: Counter[tuple[Any, ...]] = field(default_factory=Counter)


@dataclass
class Watched:
    # By Dynamo's frame, the number of the recompile, and the hash of the code.
    graphs: dict[tuple[Any, ...], WatchedGraph] = field(default_factory=dict)
    eager: Counter[str] = field(default_factory=Counter)
    graph_breaks: list[str] = field(default_factory=list)
