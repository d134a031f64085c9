"""What a Python benchmark runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from instrbench.measure.python.launch import Launch
from instrbench.measure.python.under_pytest import RunningTest


@dataclass(frozen=True)
class PythonCode:
    stmt: str | None  # None for a callable
    setup: str | None
    prologue: str = ""  # CopyIfCallgrind's set-ups
    variables: tuple[str, ...] = ()  # the names in `globals`
    heap: str = "fresh"
    suite: Launch | None = None  # the worker that makes the callables and values itself...
    objects: Mapping[str, Any] = field(default_factory=dict)  # ...or else those, to be pickled
    test: RunningTest | None = None  # the test that they come from
    # Modules with these prefixes are imported for each job, so that more Timers share a worker.
    imported_late: tuple[str, ...] = ()
    # Where the suite's worker has a runner: which benchmark it is to run, and files for that.
    request: dict[str, Any] | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)
