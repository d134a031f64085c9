"""Loading a file, whose content tells whether it is an artifact, PyTorch's JSON or a profile."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

import msgspec

from instrbench.errors import ReadError, UsageError
from instrbench.host.files import read_chunks, read_whole
from instrbench.results.counts import FunctionCounts
from instrbench.results.definition import TaskSpec
from instrbench.results.document import RESTORE, read_document
from instrbench.results.json_text import MAX_DEPTH, decode, is_too_deep
from instrbench.results.profiles import files_in, read_run, threads_of
from instrbench.results.reader.parser import MAX_LINE, Lines
from instrbench.results.schema import FORMAT
from instrbench.results.stats import CallgrindStats

_NOT_OURS = "is not an instrbench artifact, PyTorch's counts or a Callgrind profile"
_MAKE_ONE = "Check the path, or make an artifact with `instrbench run -o FILE`."
_JSON_STARTS = (b"{", b"[")
# `# callgrind format`, `version: 1`, `fl=a.c`, or Xdebug's `==== NEW PROFILING FILE`
_PROFILE_START = re.compile(rb"#|====|[A-Za-z][\w-]*[:=]")
_KINDS = ("_inclusive", "_exclusive")
_BASELINE = "baseline"
# 8959166 /tmp/Objects/dictobject.c:lookdict_unicode
_ROW = re.compile(r"\s*(-?[0-9]{1,30}) +(.+)", re.DOTALL)


# The results in a file, and the attributes of their Artifact.
Loaded = tuple[dict[str, CallgrindStats], dict[str, object]]


class _Signature(msgspec.Struct):
    format: object = None
    version: object = None


def load(paths: Sequence[Path]) -> Loaded:
    files = [file for path in paths for file in (files_in(path) if os.path.isdir(path) else [path])]
    if len(files) == 1:
        files = threads_of(files[0]) or files
    seen = set()
    for file in files:
        if (real := os.path.realpath(file)) in seen:
            raise UsageError(f"{file} is given twice, and would count twice. Give it once.")
        seen.add(real)
    first = _peek(files[0])
    if len(files) == 1 and first[0].startswith(_JSON_STARTS):
        return _read_json(str(files[0]), read_whole(files[0], first[1]))
    opened = map(_profile_lines, files, chain([first], map(_peek, files[1:])))
    return read_run(files, opened), {"is_profile": True}


def is_profile_file(path: Path) -> bool:
    """Whether this is a regular file that is not JSON. A pipe is not read, and gives False."""
    return os.path.isfile(path) and not _peek(path)[0].startswith(_JSON_STARTS)


def _peek(path: Path) -> tuple[bytes, Iterator[bytes]]:
    """Return a file's first bytes after any blank space, and all of its content in chunks."""
    chunks = read_chunks(path)
    seen, size = [], 0
    for chunk in chunks:
        seen.append(chunk)
        size += len(chunk)
        if chunk.strip():
            break
        if size > MAX_LINE:
            raise ReadError(
                f"{path} {_NOT_OURS}: it begins with more blank space than the limit of "
                f"{MAX_LINE >> 20} MiB. {_MAKE_ONE}"
            )
    return b"".join(seen).lstrip()[:100], chain(seen, chunks)


def _profile_lines(path: Path, peeked: tuple[bytes, Iterator[bytes]]) -> Lines:
    start, chunks = peeked
    if start.startswith(_JSON_STARTS):
        raise ReadError(
            f"{path} is JSON, but only the profiles of one run can be read together. "
            "Name one artifact, or join several with `instrbench merge`."
        )
    if start.startswith(b"version https://git-lfs"):
        raise ReadError(f"{path} is only a Git LFS pointer. Fetch the file with `git lfs pull`.")
    if start and not _PROFILE_START.match(start):
        raise ReadError(f"{path} {_NOT_OURS}. {_MAKE_ONE}")
    return Lines(str(path), chunks)


def _read_json(name: str, data: bytes | bytearray) -> Loaded:
    if is_too_deep(data):
        raise ReadError(
            f"{name} is JSON nested deeper than the limit of {MAX_DEPTH} levels. {_MAKE_ONE}"
        )
    try:
        signature = decode(data, _Signature)
        if signature.format == FORMAT:
            document, results = read_document(name, data, signature.version)
            return results, {key: getattr(document, key) for key in ("created", "partial", "shard")}
        stored = decode(data, dict[str, object])
        if any(key.endswith(_KINDS) for key in stored):
            return _read_pytorch(name, stored), {}
    except msgspec.ValidationError:
        pass
    except (msgspec.DecodeError, ValueError) as error:
        raise ReadError(_why_not_json(name, data, error)) from None
    raise ReadError(f"{name} is JSON, but {_NOT_OURS.removeprefix('is ')}. {_MAKE_ONE}")


def _why_not_json(name: str, data: bytes | bytearray, error: Exception) -> str:
    if (conflict := data.find(b"\n<<<<<<< ")) >= 0:
        line = data.count(b"\n", 0, conflict + 1) + 1
        return (
            f"{name}:{line}: the file has a merge conflict. "
            "Take either side whole, then count again."
        )
    try:
        json.loads(data.decode())  # Unlike msgspec's, its error has a field for the place.
    except UnicodeError:
        return f"{name} is neither UTF-8 nor UTF-16 text. Save it as UTF-8, or count again."
    except json.JSONDecodeError as found:
        return f"{name}:{found.lineno}: the file is cut short or damaged: {found.msg}. {RESTORE}"
    except ValueError:  # A number with thousands of digits.
        pass
    return f"{name} is damaged: {error}. {RESTORE}"


def _read_pytorch(name: str, stored: Mapping[str, object]) -> dict[str, CallgrindStats]:
    """Make a benchmark of each pair of tables. The pair named `baseline` is their empty loop."""

    def damaged(problem: str) -> ReadError:
        return ReadError(f"{name} looks like PyTorch's counts, but {problem}. Export them again.")

    def table(key: str) -> FunctionCounts:
        try:
            texts = msgspec.convert(stored.get(key), list[str])
        except (msgspec.ValidationError, ValueError):
            raise damaged(f"has no list of strings under {key!r}") from None
        rows = []
        for text in texts:
            if not (row := _ROW.fullmatch(text)):
                raise damaged(f"the row {text[:60]!r} of {key!r} is not a count and a name")
            rows.append((int(row[1]), row[2]))
        return FunctionCounts.from_rows(rows, inclusive=key.endswith("_inclusive"))

    labels = dict.fromkeys(key.rpartition("_")[0] for key in stored if key.endswith(_KINDS))
    pairs = {label: (table(label + _KINDS[0]), table(label + _KINDS[1])) for label in labels}
    empty = pairs.pop(_BASELINE, (None, None))
    if not pairs:
        raise damaged("holds only the baseline")
    return {
        label: CallgrindStats(
            TaskSpec("", "", label=label), None, True, empty[0], empty[1], inclusive, own
        )
        for label, (inclusive, own) in pairs.items()
    }
