"""Our own files on this machine: temporary folders, the cache, and libraries to preload.

Temporary folders are removed when this process ends, however it ends.
"""

import atexit
import hashlib
import itertools
import os
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import platformdirs

from instrbench.errors import WriteError
from instrbench.host.processes import start_watchdog, stop_group

_lock = threading.Lock()
_scratch: dict[int, Path] = {}  # By process, so that a forked child makes its own.
_DAY = 24 * 60 * 60
_UNUSED_DAYS = 30
# The folder that a user names may hold their own files. Ours go into this one inside it.
_OWN_FOLDER = "instrbench-files"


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


@contextmanager
def steady_folder(purpose: str) -> Iterator[Path]:
    """A `temporary_folder` that has the same path in each run, for builds that remember theirs.

    While another process has that path, the next in a row is taken.
    """
    for number in itertools.count():
        name = hashlib.sha256(ascii((os.getuid(), purpose, number)).encode()).hexdigest()
        top = scratch_folder().with_name(f"instrbench-{name[:8]}")
        with suppress(FileExistsError):
            top.mkdir(0o700)
            break
    watchdog = start_watchdog('sleep 1; rm -rf -- "$1"', str(top))
    try:
        (folder := top / name[8:16]).mkdir()
        yield folder
    finally:
        # This removes read-only folders too.
        with temporary_folder() as bin:
            top.rename(bin / "old")
        stop_group(watchdog)


def is_temporary(path: Path) -> bool:
    """Whether this is in a scratch folder or a steady one."""
    parent = re.escape(os.path.realpath(scratch_folder().parent))
    return re.match(rf"{parent}/instrbench-\w{{8}}/", str(path)) is not None


def full_disk_hint(folder: Path) -> str:
    """A sentence to add to an error if the cause may be that `folder`'s disk is full."""
    with suppress(OSError):
        if shutil.disk_usage(folder).free < 1 << 20:
            return f" The disk that holds {folder} is full: free some space and try again."
    return ""


def cache_folder(name: str, *, for_programs: bool = False) -> Path:
    """Return a folder of the cache. If the home folder cannot hold it, it is temporary."""
    if chosen := os.environ.get("INSTRBENCH_CACHE_DIR"):
        roots = [Path(chosen).absolute() / _OWN_FOLDER]
    else:
        roots = [platformdirs.user_cache_path("instrbench"), scratch_folder() / "cache"]
    for root in roots:
        if (problem := _make_usable(root / name, for_programs)) is None:
            _prune(root)
            return root / name
    raise WriteError(f"The cache {root} {problem}. Set INSTRBENCH_CACHE_DIR to a folder that can.")


def _make_usable(folder: Path, for_programs: bool) -> str | None:
    """Make the folder, and say what is wrong with it, if anything."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        return f"cannot be written: {error.strerror}"
    if not os.access(folder, os.W_OK):
        return "cannot be written: Permission denied"
    if for_programs and os.statvfs(folder).f_flag & os.ST_NOEXEC:
        return "is on a file system that is mounted `noexec`, so it cannot run programs"
    return None


def _prune(root: Path) -> None:
    """Once a day, remove the files that have not been read for a month, and empty folders."""
    stamp, now = root / ".pruned", time.time()
    with suppress(OSError):
        if stamp.exists() and now - stamp.stat().st_mtime < _DAY:
            return
        stamp.touch()
        for parent, folders, files in os.walk(root, topdown=False):
            for path in (Path(parent, name) for name in files):
                stat = path.lstat()
                if now - max(stat.st_atime, stat.st_mtime) > _UNUSED_DAYS * _DAY:
                    path.unlink()
            # Another process may just have been given one of the top folders.
            for name in folders if parent != str(root) else ():
                with suppress(OSError):
                    Path(parent, name).rmdir()


def built_library(name: str) -> str | None:
    """Find a library that setup.py builds; None if there was no compiler at installation."""
    spec = find_spec(f"instrbench.worker._{name}")
    return spec.origin if spec else None


def preloading(
    library: Path | str, link: Path, environ: Mapping[str, str], *, last: bool = False
) -> dict[str, str]:
    """Make an LD_PRELOAD that has `library` before what `environ` preloads, or `last`.

    The library is named by a `link` in a scratch folder, because LD_PRELOAD cannot hold a space,
    and the length of a path would move counts.
    """
    with suppress(FileExistsError):
        link.symlink_to(library)
    given = environ.get("LD_PRELOAD", "")
    return {"LD_PRELOAD": (f"{given} {link}" if last else f"{link} {given}").strip()}
