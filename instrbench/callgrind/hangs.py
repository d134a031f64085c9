"""Telling a process that Valgrind has hung from one that is only slow."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from instrbench.callgrind.valgrind import find_valgrind
from instrbench.host.processes import TimedOut, valgrinds_of

_PATIENCE_SECONDS = 10
_IO_URING_ENTER = "426"  # the number of that system call, on every architecture
_KNOWN_GOOD = (3, 27)
_CAUSE = (
    "waiting on io_uring. This Valgrind stops all other threads and signals meanwhile, so the "
    "wait may never end. Use a newer one (3.27 works: `conda install -c conda-forge valgrind`), "
    "or make the program use epoll."
)


@contextmanager
def explaining_hangs(folder: Path, announce: Callable[[str], object] | None) -> Iterator[None]:
    """Give the true cause of a timeout of `valgrinds_of(folder)`, or announce it without one."""

    def look() -> None:
        if announce and _is_stuck(folder):
            announce(f"A benchmark is {_CAUSE}")

    timer = threading.Timer(_PATIENCE_SECONDS, look)
    timer.start()
    try:
        yield
    except TimedOut:
        if _is_stuck(folder):
            raise TimedOut(f"It timed out while {_CAUSE}") from None
        raise
    finally:
        timer.cancel()


def _is_stuck(folder: Path) -> bool:
    for pid in valgrinds_of(folder):
        with suppress(OSError):
            for thread in os.scandir(f"/proc/{pid}/task"):
                if Path(thread, "syscall").read_text().split()[0] == _IO_URING_ENTER:
                    return tuple(map(int, find_valgrind().version.split("."))) < _KNOWN_GOOD
    return False
