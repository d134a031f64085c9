"""The servers that this process has started, kept for the benchmarks that follow."""

import atexit
import os
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from instrbench.errors import MeasurementError
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.forkserver.server import Server

# A worker that has imported torch holds a gigabyte.
MOST_IDLE = 4

Start = Callable[[], tuple[Server, Callable[[], bool] | None]]
"""Starts a server, and returns it with a test of whether its code is still that on disk."""


@dataclass(eq=False)
class _Entry:
    key: Hashable
    native: bool
    server: Server | None = None
    is_current: Callable[[], bool] | None = None
    failure: str | None = None  # Not the error itself, to which each benchmark adds its advice.
    users: int = 0
    starting: threading.Lock = field(default_factory=threading.Lock)


_lock = threading.Lock()
_entries: list[_Entry] = []  # The last used comes last.


@contextmanager
def borrow(
    program: Hashable, benchmark: Benchmark[Any], start: Start, *, start_once: bool = False
) -> Iterator[Server]:
    """A server of `program` that suits `benchmark`. One that cannot fork is never shared.

    With `start_once`, a start that has failed is not tried again for each further benchmark.
    """
    key = program, _circumstances(benchmark)
    while True:
        entry = _enter(key, benchmark.native)
        try:
            with entry.starting:
                if entry.failure:
                    raise MeasurementError(entry.failure)
                if entry.server is None:
                    try:
                        entry.server, entry.is_current = start()
                    except MeasurementError as error:
                        entry.failure = str(error) if start_once else None
                        raise
                    usable = True
                else:
                    usable = entry.server.forks and entry.server.alive
                    usable = usable and (entry.is_current is None or entry.is_current())
                if not (usable and entry.server.forks):
                    entry.key = None
            if usable:
                yield entry.server
                return
        finally:
            _leave(entry)


def _circumstances(benchmark: Benchmark[Any]) -> Hashable:
    """What a server is started with, and cannot change for one job."""
    # It keeps the folder that it started in, even if another takes that name.
    stat = os.stat(benchmark.cwd)
    folder = benchmark.cwd, stat.st_dev, stat.st_ino
    variables = tuple(benchmark.process_environment.items())
    return folder, variables, benchmark.definition.simulate, benchmark.native, benchmark.worker


def _enter(key: Hashable, native: bool) -> _Entry:
    with _lock:
        entry = next((entry for entry in _entries if entry.key == key), None)
        if entry:
            _entries.remove(entry)
        entry = entry or _Entry(key, native)
        entry.users += 1
        _entries.append(entry)
        return entry


def _leave(entry: _Entry) -> None:
    with _lock:
        entry.users -= 1
    close_idle(keep=MOST_IDLE)


@atexit.register
def close_idle(keep: int = 0) -> None:
    """Stop the servers that nothing is using, but for the `keep` last used of each kind."""
    with _lock:
        idle = [entry for entry in _entries if not entry.users]
        reusable = [entry for entry in idle if entry.key and (entry.server or entry.failure)]
        # A native server starts at once, and must not push out one that is slow to start.
        kinds = ([e for e in reversed(reusable) if e.native is native] for native in (True, False))
        kept = [entry for kind in kinds for entry in kind[:keep]]
        closing = [entry for entry in idle if entry not in kept]
        _entries[:] = [entry for entry in _entries if entry not in closing]
    for entry in closing:
        if entry.server:
            entry.server.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_entries.clear)
