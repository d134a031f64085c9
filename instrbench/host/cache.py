"""Where instrbench keeps files: the cache, which lasts, and the scratch folder, which does not."""

import atexit
import os
import shutil
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import platformdirs

from instrbench.errors import WriteError
from instrbench.host.processes import start_watchdog, stop_group

_DAY = 24 * 60 * 60
UNUSED_DAYS = 30

_lock = threading.Lock()
_scratch: dict[int, Path] = {}  # By process, so that a forked child makes its own.


def cache_folder(name: str) -> Path:
    """A folder of the cache. With a read-only home it lasts only as long as this process."""
    chosen = os.environ.get("INSTRBENCH_CACHE_DIR")
    folder = Path(chosen or platformdirs.user_cache_dir("instrbench")).absolute() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise PermissionError(13, "Permission denied")
    except OSError as error:
        if chosen:
            raise WriteError(
                f"The cache {folder} cannot be written: {error.strerror}. "
                "Set INSTRBENCH_CACHE_DIR to a folder that can."
            ) from None
        folder = scratch_folder() / "cache" / name
        folder.mkdir(parents=True, exist_ok=True)
    _prune(folder)
    return folder


def _prune(folder: Path) -> None:
    """Once a day, remove the entries that have not been read for a month."""
    stamp, now = folder / ".pruned", time.time()
    with suppress(OSError):
        if stamp.exists() and now - stamp.stat().st_mtime < _DAY:
            return
        stamp.touch()
        for entry in folder.iterdir():
            stat = entry.stat()
            if now - max(stat.st_atime, stat.st_mtime) > UNUSED_DAYS * _DAY:
                entry.unlink()


def scratch_folder() -> Path:
    """This process's own temporary folder, removed when it ends, however it ends.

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


def full_disk_hint(folder: Path) -> str:
    """A sentence to add to an error if the cause may be that `folder`'s disk is full."""
    with suppress(OSError):
        if shutil.disk_usage(folder).free < 1 << 20:
            return f" The disk that holds {folder} is full: free some space and try again."
    return ""
