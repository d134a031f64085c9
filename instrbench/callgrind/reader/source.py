"""A file's bytes as UTF-8, however it was saved: gzipped, with a BOM, or as UTF-16."""

import codecs
import gzip
import os
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from io import BufferedReader
from itertools import chain
from operator import length_hint

from instrbench.errors import ReadError

StrPath = str | os.PathLike[str]

MAX_LINE = 16 << 20
MAX_UNPACKED = 1 << 30

_CHUNK = 1 << 16
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_BEST_RATIO = 1032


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


class Lines:
    """The lines of a stream. It knows the current line's number without counting each one."""

    def __init__(self, name: str, chunks: Iterable[bytes]) -> None:
        self.name = name
        self._through_block = 0
        self._block: Iterator[bytes] = iter(())
        self._lines = chain.from_iterable(self._blocks(chunks))

    def __iter__(self) -> Iterator[bytes]:
        return self._lines

    @property
    def number(self) -> int:
        """The number of the line that was read last."""
        return self._through_block - length_hint(self._block)

    def _blocks(self, chunks: Iterable[bytes]) -> Iterator[Iterator[bytes]]:
        unfinished = bytearray()
        for chunk in chunks:
            block = chunk.split(b"\n")
            unfinished += block[0]
            if len(unfinished) > MAX_LINE:
                raise ReadError(
                    f"{self.name}:{self.number + 1}: this line is longer than the limit of "
                    f"{MAX_LINE >> 20} MiB. Check that the file is a Callgrind profile."
                )
            if len(block) > 1:
                block[0] = bytes(unfinished)
                unfinished = bytearray(block.pop())
                yield self._start(block)
        if unfinished:
            yield self._start([bytes(unfinished)])

    def _start(self, block: list[bytes]) -> Iterator[bytes]:
        self._through_block += len(block)
        self._block = iter(block)
        return self._block
