"""Letting a job run alone. Two tests may hold the same port, file or database name."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_changed = threading.Condition()
_running = 0
_started = 0
_door = threading.Lock()  # A job that is to run alone keeps it shut.


@contextmanager
def turn(*, alone: bool) -> Iterator[Callable[[], bool]]:
    """Gives a function that tells whether another job has run during this one."""
    global _running, _started
    _door.acquire()
    try:
        with _changed:
            _changed.wait_for(lambda: not (alone and _running))
            _running += 1
            _started += 1
            joined_others, number = _running > 1, _started
    finally:
        if not alone:
            _door.release()
    try:
        yield lambda: joined_others or _started != number
    finally:
        with _changed:
            _running -= 1
            _changed.notify_all()
        if alone:
            _door.release()
