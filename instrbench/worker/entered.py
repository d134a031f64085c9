"""Tells the tracer which functions a job's calls enter. Only a traced job imports this.

It does so by looking for a file that is named after the function. That works from any thread or
forked process, and however the job ends. workflows/sides/edits.py reads these names.
"""

from __future__ import annotations

import os
import sys
import threading
from os import access

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection
    from types import FrameType

    from instrbench.worker.job import Call, Prepare

ENTERED = "/instrbench-entered/"  # then the first line, the last, the name, and the file's path
UNWATCHED = "/instrbench-unwatched"  # Any function that the job has loaded may have run.
_COMPILERS = ("numba", "torch._dynamo")  # They run a function without the interpreter.

_file_names: set[str] = set()
_seen: dict[int, object] = {}  # It keeps each code object alive, so that no other takes its id.


def start(files: Collection[str]) -> None:
    """Watch for the functions of these files in new threads and forks, which may serve a call."""
    _file_names.update(map(os.path.basename, files))
    if len(os.listdir("/proc/self/task")) > 1:
        access(UNWATCHED, os.F_OK)
    threading.settrace(_on_call)
    os.register_at_fork(after_in_child=lambda: sys.settrace(_on_call))


def watching(prepare: Prepare) -> Prepare:
    """Wrap `prepare`, to watch this thread from the end of each set-up to the start of the next."""

    def prepare_unwatched() -> Call:
        sys.settrace(None)
        call = prepare()
        _look_for_compilers()
        sys.settrace(_on_call)
        return call

    return prepare_unwatched


def _look_for_compilers() -> None:
    if not sys.modules.keys().isdisjoint(_COMPILERS):
        access(UNWATCHED, os.F_OK)


def _on_call(frame: FrameType, event: str, argument: object) -> None:
    if id(code := frame.f_code) in _seen:
        return
    _seen[id(code)] = code
    if code.co_filename.rpartition("/")[2] in _file_names:
        last = max((line or 0 for *_, line in code.co_lines()), default=0)
        file = os.path.realpath(code.co_filename)
        access(f"{ENTERED}{code.co_firstlineno}/{last}/{code.co_name}{file}", os.F_OK)
        _look_for_compilers()
