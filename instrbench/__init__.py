"""Exact instruction counts under Callgrind: what a change cost, and where."""

import sys

__version__ = "0.1.0"

# Suites import this package under Valgrind, where even `typing` is slow, so names load lazily.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from instrbench.errors import InstrbenchError
    from instrbench.gate.history import history
    from instrbench.report import diff
    from instrbench.report.measurements import Compare
    from instrbench.results.artifact import Artifact
    from instrbench.results.counts import FunctionCount, FunctionCounts
    from instrbench.results.definition import TaskSpec
    from instrbench.results.measurement import Measurement
    from instrbench.results.stats import CallgrindStats
    from instrbench.timer import CopyIfCallgrind, Timer, benchmark
    from instrbench.worker.language import Language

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
    "Artifact": "results.artifact",
    "CallgrindStats": "results.stats",
    "Compare": "report.measurements",
    "CopyIfCallgrind": "timer",
    "FunctionCount": "results.counts",
    "FunctionCounts": "results.counts",
    "InstrbenchError": "errors",
    "Language": "worker.language",
    "Measurement": "results.measurement",
    "TaskSpec": "results.definition",
    "Timer": "timer",
    "benchmark": "timer",
    "diff": "report",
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
