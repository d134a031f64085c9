"""Writing files without ever damaging one."""

import errno
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from instrbench.errors import UsageError, WriteError
from instrbench.host.reading import StrPath

_DESCRIPTORS = {"/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}


def write_atomically(path: StrPath, content: str | bytes) -> None:
    """Replace the file whole or not at all, making its folder if need be. Text becomes UTF-8."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    with _explained(path):
        if (stream := _stream(path)) is not None:
            if sys.stdout:
                sys.stdout.flush()
            with open(stream, "wb", closefd=not isinstance(stream, int)) as file:
                file.write(data)
            return
        target = _target(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        with _temporary_in(target.parent) as temporary:
            with open(temporary, "wb") as file:
                with suppress(FileNotFoundError):
                    temporary.chmod(stat.S_IMODE(target.stat().st_mode))
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)


def check_writable(path: StrPath) -> None:
    """Raise now the WriteError that writing would raise after a slow run. Changes nothing."""
    with _explained(path):
        stream = _stream(path)
        if stream is None:
            folder = next(parent for parent in _target(path).parents if parent.exists())
            with _temporary_in(folder):
                pass
        elif isinstance(stream, int):
            os.fstat(stream)
        elif not os.access(stream, os.W_OK):
            raise _os_error(errno.EACCES)


def _stream(path: StrPath) -> int | str | None:
    """The descriptor, device or pipe at `path`. A rename would replace it, not write to it."""
    name = os.fspath(path)
    folder, _, number = _DESCRIPTORS.get(name, name).rpartition("/")
    if folder in ("/dev/fd", "/proc/self/fd") and number.isdecimal():
        return int(number)
    try:
        mode = os.stat(name).st_mode
    except FileNotFoundError:
        return None
    return None if stat.S_ISREG(mode) or stat.S_ISDIR(mode) else name


def _target(path: StrPath) -> Path:
    target = Path(os.path.realpath(path))
    if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
        raise _os_error(errno.EISDIR)
    # A rename needs no permission on the file, and would overwrite one that was made read-only.
    if target.exists() and not os.access(target, os.W_OK):
        raise _os_error(errno.EACCES)
    return target


@contextmanager
def _temporary_in(folder: Path) -> Iterator[Path]:
    # Not tempfile's, whose files only their owner can read.
    temporary = folder / f".instrbench-{os.urandom(8).hex()}.tmp"
    temporary.touch(exist_ok=False)
    try:
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def _explained(path: StrPath) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        remedy = {
            errno.ENOSPC: "Free some space, or choose another place.",
            errno.EISDIR: "Give the name of a file.",
        }.get(error.errno or 0, "Choose a place that you can write to.")
        raise WriteError(f"Cannot write {path}: {error.strerror or error}. {remedy}") from None


def _os_error(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def check_not_an_input(path: StrPath, inputs: Iterable[StrPath | None]) -> None:
    """Refuse one file in two roles, where writing would destroy what is read."""
    if os.path.realpath(path) in {os.path.realpath(each) for each in inputs if each}:
        raise UsageError(f"{path} is given twice, and would be overwritten. Use two files.")
