"""Writing files without ever damaging one, and reading them gzipped, with a BOM or as UTF-16."""

import codecs
import errno
import gzip
import hashlib
import json
import os
import stat
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache, partial
from io import BufferedReader
from itertools import chain
from pathlib import Path
from typing import TypeVar

from instrbench.errors import ReadError, UsageError, WriteError

StrPath = str | os.PathLike[str]
T = TypeVar("T")

MAX_SIZE = 1 << 30
MAX_UNPACKED = 1 << 30

_DESCRIPTORS = {"/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}
_LARGEST_SOURCE = 16 << 20
_CHUNK = 1 << 16
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_BEST_RATIO = 1032
# A file's times only show an edit once the clock has moved on from them.
_SETTLED_NS = 2_000_000_000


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


@contextmanager
def locked_folder_of(path: StrPath) -> Iterator[None]:
    """Let one process at a time read and rewrite this file.

    The lock is on its folder: writing replaces the file, and a lock file would litter the project.
    """
    with ExitStack() as stack:
        with suppress(ImportError, OSError):  # Windows and some network drives have no such lock.
            import fcntl

            folder = _target(path).parent
            folder.mkdir(parents=True, exist_ok=True)
            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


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
    """Refuse to write a file that the command also reads."""
    if os.path.realpath(path) in {os.path.realpath(each) for each in inputs if each}:
        raise UsageError(f"{path} is given twice, and would be overwritten. Use two files.")


def read_whole(path: StrPath, chunks: Iterator[bytes] | None = None) -> bytearray:
    """Read all of a file into memory. Pass its `chunks` if it is already open."""
    too_large = ReadError(
        f"{path} is larger than the limit of {MAX_SIZE >> 20:,} MiB. "
        "Check that it is the right file, or split the work that it records."
    )
    if os.path.isfile(path) and os.path.getsize(path) > MAX_SIZE:
        raise too_large
    data = bytearray()
    for chunk in chunks or read_chunks(path):
        data += chunk
        if len(data) > MAX_SIZE:  # A pipe does not tell its size.
            raise too_large
    return data


def cached_per_version(read: Callable[[str], T]) -> Callable[[str], T]:
    """Make a function that reads a file remember its answer, until that file changes."""
    cached = lru_cache(maxsize=256)(lambda path, _version: read(path))

    def read_once(path: str) -> T:
        try:
            found = os.stat(path)
        except OSError:
            return read(path)
        return cached(path, (found.st_ino, found.st_ctime_ns, found.st_size))

    return read_once


@cached_per_version
def read_source(file: str) -> Sequence[str]:
    """Read the lines of a source file that a profile names; empty if it is not on this machine."""
    with suppress(OSError):
        if os.path.isfile(file) and 0 < os.path.getsize(file) < _LARGEST_SOURCE:
            with open(file, encoding="utf-8-sig", errors="replace") as source:
                return source.read().removesuffix("\n").split("\n")
    return []


def is_elf(path: StrPath) -> bool:
    """Whether this is a program, library or object file, and not a script."""
    with suppress(OSError), open(path, "rb") as file:
        return file.read(4) == b"\x7fELF"
    return False


def read_chunks(path: StrPath) -> Iterator[bytes]:
    """The file's content as UTF-8, a chunk at a time. It is opened once, so it may be a pipe."""
    try:
        with open(path, "rb") as file:
            packed = file.peek(2).startswith(_GZIP_MAGIC)
            chunks = _unpacked(file, path) if packed else iter(partial(file.read, _CHUNK), b"")
            yield from _as_utf8(chunks)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ReadError(
            f"{path} is a gzip file that is cut short or damaged ({error}). Copy or pack it again."
        ) from None
    except UnicodeError as error:
        raise ReadError(
            f"{path} begins like UTF-16 or UTF-32 text, but is cut short or damaged ({error}). "
            "Copy it again, or save it as UTF-8."
        ) from None
    except OSError as error:
        raise ReadError(
            f"Cannot read {path}: {error.strerror or error}. Check the path and its permissions."
        ) from None


def _unpacked(file: BufferedReader, path: StrPath) -> Iterator[bytes]:
    def chunks() -> Iterator[bytes]:
        size = 0
        with gzip.GzipFile(fileobj=file) as unpacker:
            while chunk := unpacker.read(_CHUNK):
                size += len(chunk)
                if size > MAX_UNPACKED:
                    raise ReadError(
                        f"{path} unpacks to more than the limit of {MAX_UNPACKED >> 20:,} MiB. "
                        "If it really is a profile, unpack it first: plain ones have no limit."
                    )
                yield chunk

    # Unpacking is many times faster than parsing, so a dry run refuses a huge file quickly.
    if file.seekable() and os.fstat(file.fileno()).st_size * _GZIP_BEST_RATIO > MAX_UNPACKED:
        for _ in chunks():
            pass
        file.seek(0)
    return chunks()


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(chunks, b"")
    # Like JSON, every format read here begins in ASCII, which shows UTF-16 by its zeros.
    encoding = json.detect_encoding(first)
    if encoding in ("utf-8", "utf-8-sig"):
        return chain([first.removeprefix(codecs.BOM_UTF8)], chunks)
    return map(str.encode, codecs.iterdecode(chain([first], chunks), encoding))


def digest(path: Path) -> str:
    """A hash of a file's content."""
    stat = path.stat()
    settled = time.time_ns() - stat.st_ctime_ns > _SETTLED_NS
    return (_digest if settled else _digest.__wrapped__)(path, stat.st_ino, stat.st_ctime_ns)


@lru_cache(maxsize=1 << 14)
def _digest(path: Path, *_stamp: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
