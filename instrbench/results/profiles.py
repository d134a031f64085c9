"""Profiles as benchmarks, and the files that Callgrind splits one run into."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from instrbench.errors import InstrbenchError, ReadError
from instrbench.host.files import read_chunks
from instrbench.host.words import some
from instrbench.results.definition import TaskSpec
from instrbench.results.reader import read_parts
from instrbench.results.reader.parser import Header, Lines
from instrbench.results.reader.parts import END
from instrbench.results.stats import CallgrindStats
from instrbench.results.warnings import Coded

# NAME.2 is a dump, NAME-01 a thread, NAME.2-01 both.
_ENDING = r"(?:\.\d+)?(?:-\d\d+)?(?:\.gz)?"
# pid: 1234
# cmd: ./a.out input
_RUN = re.compile(rb"^pid: *(\d+)\s*\ncmd: *(.*?)\s*$", re.MULTILINE)


def read_run(paths: Sequence[Path], files: Iterable[Lines]) -> dict[str, CallgrindStats]:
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


def files_in(folder: Path) -> list[Path]:
    """The files of the run that a folder holds."""
    try:
        files = [p for p in folder.iterdir() if not p.name.startswith(".") and p.is_file()]
    except OSError as error:
        raise ReadError(f"Cannot read {folder}: {error.strerror}. Check its permissions.") from None
    if not files:
        raise ReadError(f"{folder} is a folder with no files. Name an artifact or a profile.")
    return sorted(files)


def threads_of(path: Path) -> list[Path]:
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
