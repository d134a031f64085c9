"""Exact instruction counts under Callgrind: what a change cost, and where."""

import sys

__version__ = "0.1.0"

# Suites import this package under Valgrind, where even `typing` is slow, so names load lazily.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from instrbench.errors import InstrbenchError
    from instrbench.gate.diff import diff
    from instrbench.gate.history import history
    from instrbench.measure.decorator import benchmark
    from instrbench.measure.language import Language
    from instrbench.measure.timer import CopyIfCallgrind, Timer
    from instrbench.model.counts import FunctionCount, FunctionCounts
    from instrbench.model.stats import CallgrindStats, TaskSpec
    from instrbench.store.artifact import Artifact

__all__ = [
    "Artifact",
    "CallgrindStats",
    "CopyIfCallgrind",
    "FunctionCount",
    "FunctionCounts",
    "InstrbenchError",
    "Language",
    "TaskSpec",
    "Timer",
    "benchmark",
    "diff",
    "history",
]

_HOMES = {
    "Artifact": "store.artifact",
    "CallgrindStats": "model.stats",
    "CopyIfCallgrind": "measure.timer",
    "FunctionCount": "model.counts",
    "FunctionCounts": "model.counts",
    "InstrbenchError": "errors",
    "Language": "measure.language",
    "TaskSpec": "model.stats",
    "Timer": "measure.timer",
    "benchmark": "measure.decorator",
    "diff": "gate.diff",
    "history": "gate.history",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'instrbench' has no attribute {name!r}")
    home = f"instrbench.{_HOMES[name]}"
    __import__(home)
    return getattr(sys.modules[home], name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
