"""The cache, which keeps builds and bytecode from one run to the next."""

import os
import time
from contextlib import suppress
from pathlib import Path

import platformdirs

from instrbench.errors import WriteError
from instrbench.host.scratch import scratch_folder

_DAY = 24 * 60 * 60
_UNUSED_DAYS = 30
# The folder that a user names may hold their own files. Ours go into this one inside it.
_OWN_FOLDER = "instrbench-files"


def cache_folder(name: str, *, for_programs: bool = False) -> Path:
    """A folder of the cache. Where the home folder cannot hold it, it is a temporary one."""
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
