"""Exact instruction counts under Callgrind: what a change cost, and where."""

import sys

__version__ = "0.1.0"

# Suites import this package under Valgrind, where even `typing` is slow, so names load lazily.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from instrbench.define.decorator import benchmark
    from instrbench.define.language import Language
    from instrbench.define.timer import CopyIfCallgrind, Timer
    from instrbench.errors import InstrbenchError
    from instrbench.gate.diff import diff
    from instrbench.gate.history import history
    from instrbench.model.counts import FunctionCount, FunctionCounts
    from instrbench.model.measurement import Measurement
    from instrbench.model.stats import CallgrindStats, TaskSpec
    from instrbench.report.measurements import Compare
    from instrbench.store.artifact import Artifact

__all__ = [
    "Artifact",
    "CallgrindStats",
    "Compare",
    "CopyIfCallgrind",
    "FunctionCount",
    "FunctionCounts",
    "InstrbenchError",
    "Language",
    "Measurement",
    "TaskSpec",
    "Timer",
    "benchmark",
    "diff",
    "history",
]

_HOMES = {
    "Artifact": "store.artifact",
    "CallgrindStats": "model.stats",
    "Compare": "report.measurements",
    "CopyIfCallgrind": "define.timer",
    "FunctionCount": "model.counts",
    "FunctionCounts": "model.counts",
    "InstrbenchError": "errors",
    "Language": "define.language",
    "Measurement": "model.measurement",
    "TaskSpec": "model.stats",
    "Timer": "define.timer",
    "benchmark": "define.decorator",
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
