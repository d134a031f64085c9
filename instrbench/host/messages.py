"""Talking to the user: lists and amounts in a sentence, and signs that slow work is going on."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

ERASE = "\x1b[K"  # the rest of the cursor's line
_SAVE, _RESTORE = "\x1b7", "\x1b8"  # the cursor's place
_ON_A_TERMINAL, _IN_A_LOG = 1, 30  # seconds between two signs of life
_LONGEST = 60  # characters, so that a terminal does not wrap the line


def some(names: Iterable[str], most: int = 5) -> str:
    """List the first few names, as in `a, b, c and 4 more`."""
    listed = list(names)
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more


def plural(number: int, noun: str) -> str:
    """Join a number and a noun, as in `1 run` or `2,000 runs`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@contextmanager
def progress(write: Callable[[str], object], is_terminal: bool) -> Iterator[Callable[[str], None]]:
    """Give a function that sets the current activity, such as "counting sort". "" means none.

    A terminal shows the activity at the cursor, which stays in its place. A log gets a line now
    and then.
    """
    started, ended, activity = time.monotonic(), threading.Event(), ""

    def set_activity(text: str) -> None:
        nonlocal activity
        activity = repr(text)[1:-1]
        if is_terminal:
            show()

    def show() -> None:
        seconds = f"{time.monotonic() - started:.0f} s"
        if is_terminal:
            text = f" {activity[:_LONGEST]}, {seconds}" if activity else ""
            write(f"{_SAVE}{text}{ERASE}{_RESTORE}")
        else:
            write(f"instrbench is still {activity}, after {seconds}\n")

    def keep_showing() -> None:
        while not ended.wait(_ON_A_TERMINAL if is_terminal else _IN_A_LOG):
            if activity:
                show()
        if is_terminal:
            write(ERASE)

    thread = threading.Thread(target=keep_showing, daemon=True)
    thread.start()
    try:
        yield set_activity
    finally:
        ended.set()
        thread.join()
