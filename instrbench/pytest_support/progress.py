"""Showing that a slow count is still running, where pytest would show nothing."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import pytest

_STDERR = 2
_ON_A_TERMINAL, _IN_A_LOG = 1, 30  # seconds between two signs of life
_SAVE, _ERASE, _RESTORE = "\x1b7", "\x1b[K", "\x1b8"  # the cursor, and the rest of its line


@contextmanager
def showing_progress(config: pytest.Config, name: str) -> Iterator[None]:
    """A terminal shows the seconds behind pytest's own line. A log gets a line now and then."""
    capture = config.pluginmanager.get_plugin("capturemanager")
    uncaptured = capture.global_and_fixture_disabled if capture else nullcontext
    with uncaptured():
        # The workers of pytest-xdist share one terminal, and none knows where its cursor is.
        is_terminal = os.isatty(_STDERR) and not hasattr(config, "workerinput")
    started, ended = time.monotonic(), threading.Event()

    def write(text: str) -> None:
        with uncaptured():
            os.write(_STDERR, text.encode(errors="replace"))

    def show() -> None:
        while not ended.wait(_ON_A_TERMINAL if is_terminal else _IN_A_LOG):
            seconds = f"{time.monotonic() - started:.0f} s"
            if is_terminal:
                write(f"{_SAVE} counting, {seconds}{_ERASE}{_RESTORE}")
            else:
                write(f"\ninstrbench is still counting {name!r}, after {seconds}\n")
        if is_terminal:
            write(_ERASE)

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
