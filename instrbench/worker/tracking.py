"""Readies a job for the memory pass. Only such a job imports this, before its set-up."""

import gc
import sys

from instrbench.worker import _python_tracker

# Frozen modules, and the methods that dataclasses and named tuples generate, are not the user's.
_GENERATED = ("<frozen ", "<string>")


def start(folder: bytes) -> None:
    installed = sys.modules["instrbench.worker.boot"].config["installed"]
    # Threads then run until they wait, and not for a time that depends on the machine.
    sys.setswitchinterval(1)
    _python_tracker.start(folder, (*installed, *_GENERATED), gc.collect)
