"""Starting Python workers under Valgrind, and knowing when one has gone stale."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from instrbench.errors import MeasurementError
from instrbench.host.scratch import (
    built_library,
    full_disk_hint,
    new_folder,
    preloading,
    temporary_folder,
)
from instrbench.measure.benchmark import Benchmark, RunOptions
from instrbench.measure.forkserver import pool
from instrbench.measure.forkserver.server import Server, valgrind_failed
from instrbench.measure.python.launch import (
    Launch,
    configure,
    dry_run_imports,
    interpreter_environment,
    read_report,
)
from instrbench.measure.valgrind import MOST_THREADS


def borrow_worker(
    launch: Launch, benchmark: Benchmark[Any], options: RunOptions
) -> AbstractContextManager[Server]:
    start = partial(_start, launch, benchmark, options)
    return pool.borrow(launch, benchmark, start, start_once=launch.run is not None)


def _start(
    launch: Launch, benchmark: Benchmark[Any], options: RunOptions
) -> tuple[Server, Callable[[], bool] | None]:
    """A worker, and a test of whether what it imported is still as it was."""
    if launch.run is not None:
        return _start_server(launch, benchmark, options), None
    read, opened = _files_of_imports(launch, benchmark, options)
    watched = _stamps(read)
    server = _start_server(launch, benchmark, options)
    # The start may itself write to a database that it opens.
    watched = _stamps(opened | _libraries(server.pid)) | watched
    return server, lambda: _stamps(watched) == watched


def _files_of_imports(
    launch: Launch, benchmark: Benchmark[Any], options: RunOptions
) -> tuple[set[str], set[str]]:
    """Make a dry run. Return what Python read or looked for, and what libc opened."""
    environment, cwd = benchmark.process_environment, benchmark.cwd
    with temporary_folder() as folder:
        (folder / "opened").touch()
        environment["INSTRBENCH_OPENED"] = str(folder / "opened")
        environment |= _preloading("opened", folder, environment)
        report = dry_run_imports(launch, environment, cwd, options.deadline(None))
        opened = os.fsdecode((folder / "opened").read_bytes()).split("\0")[:-1]
    if "error" in report:
        raise MeasurementError(report["error"])
    return {os.path.join(cwd, p) for p in report["watched"]}, {os.path.join(cwd, p) for p in opened}


def _preloading(name: str, folder: Path, environment: Mapping[str, str]) -> dict[str, str]:
    library = built_library(name)
    assert library is not None  # The target's check has seen to that.
    return preloading(library, folder / f"{name}.so", environment)


def _start_server(
    launch: Launch, benchmark: Benchmark[Any], options: RunOptions, was_cold: bool = False
) -> Server:
    """Start a worker; again if it had to compile a module, which leaves another heap."""
    environment, aliases, folder = benchmark.process_environment, launch.aliases, new_folder()
    aliases.create()
    env = interpreter_environment(environment) | _preloading("pause", folder, environment)
    command = [*configure(launch, folder, environment, aliases), "serve"]
    server = Server(command, env, folder, benchmark, options, launch.most_threads)
    report = read_report(folder)
    if not server.start_error and (was_cold or not report.get("cold")):
        return server
    server.close()
    if not server.start_error:
        return _start_server(launch, benchmark, options, was_cold=True)
    if valgrind_failed(server.start_log) and launch.most_threads < MOST_THREADS:
        return _start_server(replace(launch, most_threads=MOST_THREADS), benchmark, options)
    reason = aliases.to_real_paths(report.get("error", server.start_error))
    raise MeasurementError(reason + full_disk_hint(folder.parent))


def _libraries(pid: int) -> set[str]:
    with suppress(OSError):
        lines = os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes()).splitlines()
        return {line[line.index("/") :] for line in lines if ".so" in line and "/" in line}
    return set()


def _stamps(paths: Iterable[str]) -> dict[str, object]:
    """What shows that a file was changed, made or removed."""
    stamps: dict[str, object] = {}
    for path in paths:
        if path.startswith(("/proc/", "/sys/", "/dev/")):
            continue
        try:
            stat = os.stat(path)
        except (OSError, ValueError):
            stamps[path] = None
        else:
            # A path with a final slash was only tested for being a folder.
            stamps[path] = path.endswith("/") or (stat.st_ino, stat.st_size, stat.st_ctime_ns)
    return stamps
