"""Reading files as people save them: gzipped, with a BOM, or as UTF-16."""

import codecs
import gzip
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


def read_text(path: StrPath) -> str:
    """The file's text with `\\n` line ends, be it gzipped, UTF-16 or UTF-8 with a BOM."""
    text = join_chunks(path, read_chunks(path)).decode(errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def join_chunks(path: StrPath, chunks: Iterator[bytes]) -> bytearray:
    """All of a file that has to be in memory at once."""
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > MAX_SIZE:
            raise ReadError(
                f"{path} is larger than the limit of {MAX_SIZE >> 20:,} MiB. "
                "Check that it is the right file, or split the work that it records."
            )
    return data


def read_source(file: str) -> list[str]:
    """The lines of a source file that a profile names, or none where it is not on this machine."""
    with suppress(OSError):
        if os.path.isfile(file) and 0 < os.path.getsize(file) < _LARGEST_SOURCE:
            with open(file, encoding="utf-8-sig", errors="replace") as source:
                return source.read().removesuffix("\n").split("\n")
    return []


def read_chunks(path: StrPath) -> Iterator[bytes]:
    """The file's content, piece by piece. It is opened once, so it may be a pipe."""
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
    if encoding := _wide_encoding(first):
        return map(str.encode, codecs.iterdecode(chain([first], chunks), encoding))
    return chain([first.removeprefix(codecs.BOM_UTF8)], chunks)


def _wide_encoding(start: bytes) -> str | None:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # Every format read here begins in ASCII, which shows UTF-16 without a BOM by its zeros.
    zeros = bytes(byte == 0 for byte in start[:4])
    return {b"\0\1\0\1": "utf-16-le", b"\1\0\1\0": "utf-16-be"}.get(zeros)
