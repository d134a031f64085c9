"""Temporary folders, which are removed when this process ends, however it ends."""

import atexit
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from instrbench.host.processes import start_watchdog, stop_group

_lock = threading.Lock()
_scratch: dict[int, Path] = {}  # By process, so that a forked child makes its own.


def scratch_folder() -> Path:
    """This process's own temporary folder.

    Measured Python sees paths inside it, so it is under /tmp whatever $TMPDIR says.
    """
    with _lock:
        if (pid := os.getpid()) not in _scratch:
            parent = "/tmp" if os.access("/tmp", os.W_OK) else None
            folder = _scratch[pid] = Path(tempfile.mkdtemp(prefix="instrbench-", dir=parent))
            watchdog = start_watchdog('sleep 1; rm -rf -- "$1"', str(folder))

            @atexit.register
            def remove() -> None:
                if os.getpid() == pid:
                    shutil.rmtree(folder, ignore_errors=True)
                    stop_group(watchdog)

        return _scratch[pid]


def new_folder() -> Path:
    """An empty folder in the scratch folder. All of them have paths of one length."""
    return Path(tempfile.mkdtemp(prefix="", dir=scratch_folder()))


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """A `new_folder` that is removed when the block ends."""
    with tempfile.TemporaryDirectory("", "", scratch_folder(), ignore_cleanup_errors=True) as name:
        yield Path(name)


def full_disk_hint(folder: Path) -> str:
    """A sentence to add to an error if the cause may be that `folder`'s disk is full."""
    with suppress(OSError):
        if shutil.disk_usage(folder).free < 1 << 20:
            return f" The disk that holds {folder} is full: free some space and try again."
    return ""
