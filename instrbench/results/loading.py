"""Loading a file, whose content tells whether it is an artifact, PyTorch's JSON or a profile.

Callgrind may split one run into a profile for each thread and dump. These are found and summed.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from instrbench.errors import InstrbenchError, ReadError, UsageError
from instrbench.host.files import read_chunks, read_whole
from instrbench.host.messages import some
from instrbench.results.counts import FunctionCounts
from instrbench.results.definition import TaskSpec
from instrbench.results.document import RESTORE, read_document
from instrbench.results.reader import END, read_parts
from instrbench.results.reader.parser import MAX_LINE, Header, Lines
from instrbench.results.schema import FORMAT, MAX_DEPTH, decode, is_too_deep
from instrbench.results.stats import CallgrindStats
from instrbench.results.warnings import Coded

_NOT_OURS = "is not an instrbench artifact, PyTorch's counts or a Callgrind profile"
_MAKE_ONE = "Check the path, or make an artifact with `instrbench run -o FILE`."
_JSON_STARTS = (b"{", b"[")
# `# callgrind format`, `version: 1`, `fl=a.c`, or Xdebug's `==== NEW PROFILING FILE`
_PROFILE_START = re.compile(rb"#|====|[A-Za-z][\w-]*[:=]")
_KINDS = ("_inclusive", "_exclusive")
_BASELINE = "baseline"
# 8959166 /tmp/Objects/dictobject.c:lookdict_unicode
_ROW = re.compile(r"\s*(-?[0-9]{1,30}) +(.+)", re.DOTALL)


# NAME.2 is a dump, NAME-01 a thread, NAME.2-01 both.
_ENDING = r"(?:\.\d+)?(?:-\d\d+)?(?:\.gz)?"
# pid: 1234
# cmd: ./a.out input
_RUN = re.compile(rb"^pid: *(\d+)\s*\ncmd: *(.*?)\s*$", re.MULTILINE)

# The results in a file, and the attributes of their Artifact.
Loaded = tuple[dict[str, CallgrindStats], dict[str, Any]]


class _Signature(msgspec.Struct):
    format: object = None
    version: object = None


def load(paths: Sequence[Path]) -> Loaded:
    files = [
        file for path in paths for file in (_files_in(path) if os.path.isdir(path) else [path])
    ]
    if len(files) == 1:
        files = _threads_of(files[0]) or files
    seen = set()
    for file in files:
        if (real := os.path.realpath(file)) in seen:
            raise UsageError(f"{file} is given twice, and would count twice. Give it once.")
        seen.add(real)
    first = _peek(files[0])
    if len(files) == 1 and first[0].startswith(_JSON_STARTS):
        return _read_json(str(files[0]), read_whole(files[0], first[1]))
    opened = map(_profile_lines, files, chain([first], map(_peek, files[1:])))
    return _read_run(files, opened), {"is_profile": True}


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


def _read_run(paths: Sequence[Path], files: Iterable[Lines]) -> dict[str, CallgrindStats]:
    """Sum `files`, which were opened from `paths`, into one benchmark."""
    commands: dict[str, None] = {}
    processes: dict[str, None] = {}
    is_whole = False

    def note(header: Header) -> str:
        nonlocal is_whole
        commands[header.command] = processes[header.pid] = None
        is_whole |= not header.from_callgrind or header.trigger in ("", END)
        return ""

    costs = read_parts(files, note)[""]
    warnings = []
    if left_out := _other_files(paths):
        warnings.append(
            "This is only a part of its run: it leaves out the dumps or threads in "
            f"{some((path.name for path in left_out), 3)}. "
            "Join all of the run's files with `instrbench merge FILE... -o run.json`."
        )
    elif not is_whole:
        warnings.append(
            "This is only a part of its run: the dump made when the program ended is not in it."
        )
    if len(paths) > 1 and len(processes) > 1:
        warnings.append(
            f"This is the sum of {len(processes)} processes in {len(paths)} files. "
            "If they are separate runs, give one at a time, or two to `instrbench diff`."
        )
    name = _name(paths)
    task = TaskSpec("; ".join(filter(None, commands)), "", label=name)
    coded = tuple(Coded("incomplete-profile", text) for text in warnings)
    return {name: CallgrindStats(task, None, costs=costs, warnings=coded)}


def _files_in(folder: Path) -> list[Path]:
    """The files of the run that a folder holds."""
    try:
        files = [p for p in folder.iterdir() if not p.name.startswith(".") and p.is_file()]
    except OSError as error:
        raise ReadError(f"Cannot read {folder}: {error.strerror}. Check its permissions.") from None
    if not files:
        raise ReadError(f"{folder} is a folder with no files. Name an artifact or a profile.")
    return sorted(files)


def _threads_of(path: Path) -> list[Path]:
    """Find the per-thread files, if `path` is the empty file that --separate-threads leaves."""
    if not os.path.isfile(path) or os.path.getsize(path):
        return []
    files = _beside(path, re.escape(path.name))
    threads = (file for file in files if re.fullmatch(r"-\d\d+", file.name[len(path.name) :]))
    runs = {_run_of(file) for file in threads} - {None}
    if len(runs) > 1:
        raise ReadError(
            f"{path} is empty, and the files {path.name}-* beside it come from several runs. "
            "Name the files of one, or delete those that are stale."
        )
    return [file for file in files if _run_of(file) in runs]


def _other_files(paths: Sequence[Path]) -> list[Path]:
    """Find the files that the same processes wrote beside `paths`, and that were not given."""
    given = set(paths)
    stems = {(path.parent, _stem(path.name)): path for path in paths}
    # The name alone cannot tell, since the number in callgrind.out.1234 may be a process's id.
    candidates = {
        file
        for (_, stem), path in stems.items()
        for file in _beside(path, re.escape(stem) + r"(?:\.\d+)?")
        if file not in given
    }
    if not candidates:
        return []
    runs = {_run_of(path) for path in paths} - {None}
    unpacked = {path.with_name(path.name.removesuffix(".gz")) for path in paths}
    return sorted(
        file
        for file in candidates
        if file.with_name(file.name.removesuffix(".gz")) not in unpacked and _run_of(file) in runs
    )


def _stem(name: str) -> str:
    return re.sub(r"(?:\.\d+){0,2}(?:-\d\d+)?(?:\.gz)?$", "", name) or name


def _beside(path: Path, stem: str) -> list[Path]:
    pattern = re.compile(stem + _ENDING)
    try:
        names = os.listdir(path.parent)
    except OSError:
        return []
    return sorted(path.parent / name for name in names if pattern.fullmatch(name))


def _run_of(path: Path) -> tuple[bytes, ...] | None:
    """The process id and command line in a profile's header."""
    try:
        match = _RUN.search(next(read_chunks(path))) if os.path.isfile(path) else None
    except (InstrbenchError, StopIteration):
        return None
    return match.groups() if match else None


def _name(paths: Sequence[Path]) -> str:
    """Name the benchmark after its file, or after the stem that several files share."""
    names = [path.name.removesuffix(".gz") or path.name for path in paths]
    shortest = min(names, key=len)
    if all(name.startswith(shortest) for name in names):
        return shortest
    return _stem(shortest)
