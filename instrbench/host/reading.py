"""Reading files as people save them: gzipped, with a BOM, or as UTF-16."""

import codecs
import gzip
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from io import BufferedReader
from itertools import chain

from instrbench.errors import ReadError

StrPath = str | os.PathLike[str]

MAX_SIZE = 1 << 30
MAX_UNPACKED = 1 << 30

_LARGEST_SOURCE = 16 << 20
_CHUNK = 1 << 16
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_BEST_RATIO = 1032


def read_whole(path: StrPath, chunks: Iterator[bytes] | None = None) -> bytearray:
    """All of a file that has to be in memory at once. Give its `chunks` if it is already open."""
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


def read_source(file: str) -> list[str]:
    """The lines of a source file that a profile names, or none where it is not on this machine."""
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
