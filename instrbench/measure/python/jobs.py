"""Starting Python workers, and sending a benchmark to one as a job until that ends or fails."""

import ast
import marshal
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from instrbench.errors import MeasurementError
from instrbench.host.processes import TimedOut
from instrbench.host.scratch import (
    built_library,
    full_disk_hint,
    new_folder,
    preloading,
    temporary_folder,
)
from instrbench.measure.benchmark import Benchmark, RunOptions, Skipped
from instrbench.measure.forkserver import pool
from instrbench.measure.forkserver.server import (
    LaterRunError,
    Outcome,
    Server,
    failure,
    raise_if_unfinished,
    valgrind_failed,
)
from instrbench.measure.python.imports import choose_worker, uses_torch_unbound
from instrbench.measure.python.launch import (
    Launch,
    PythonCode,
    configure,
    dry_run_imports,
    interpreter_environment,
    read_report,
)
from instrbench.measure.valgrind import MOST_THREADS

if TYPE_CHECKING:
    from instrbench.worker.messages import Job, Report

_changed = threading.Condition()
_running = 0
_started = 0
_entry = threading.Lock()  # A job that runs alone holds this, so that no other starts.


class Finished(NamedTuple):
    """A job that reached its end."""

    launch: Launch
    outcome: Outcome
    report: "Report"
    at_start: "Report"  # the worker's
    benchmark: Benchmark[PythonCode]  # with the runs that were made, which a test may choose


def run_job(
    benchmark: Benchmark[PythonCode], options: RunOptions, **changes: Any
) -> AbstractContextManager[Finished]:
    """Run the benchmark in a worker, once, with these changes to its job."""
    return Jobs(benchmark, options, **changes).run(benchmark)


class Jobs:
    """Runs one benchmark's jobs. What one of them learns about the statement holds for the rest."""

    def __init__(
        self, benchmark: Benchmark[PythonCode], options: RunOptions, **changes: Any
    ) -> None:
        self.options = options
        self.launch, job = _make_job(benchmark)
        self.job: dict[str, Any] = {**job, "stand_in": not changes.get("hooked"), **changes}

    @contextmanager
    def run(self, benchmark: Benchmark[PythonCode], **changes: Any) -> Iterator[Finished]:
        """Make `benchmark`'s runs in a worker, and again where the worker finds that it must."""
        made, is_test = benchmark.definition, bool(self.job["request"])
        runs = {
            "number": benchmark.number,
            "warmup": made.warmup,
            "rerun_setup": made.rerun_setup,
            "fresh": benchmark.plan.fresh,
            "is_extra": not benchmark.purpose.startswith("count"),
        }
        was_cold = alone = False
        while True:
            launch, sent = self.launch, self.job | runs | changes
            files = {**benchmark.code.files, "job": marshal.dumps(sent, 2)}
            with borrow_worker(launch, benchmark, self.options) as server, ExitStack() as running:
                with turn(alone=alone) as overlapped:
                    try:
                        outcome = running.enter_context(server.run(benchmark, self.options, files))
                    except TimedOut:
                        if alone := is_test and overlapped():
                            continue
                        raise
                    may_conflict = is_test and overlapped()
                report = read_report(outcome.folder)
                has_failed = not report or "error" in report
                has_run = "first run" in outcome.events or "statement" in outcome.events
                if outcome.valgrind_failed and launch.most_threads < MOST_THREADS:
                    self.launch = replace(launch, most_threads=MOST_THREADS)
                elif benchmark.purpose == "survey":  # However it has ended, its events stand.
                    yield Finished(launch, outcome, report, {}, benchmark)
                    return
                elif sent | report.get("again", {}) != sent:
                    self.job |= report["again"]  # It needs an event loop, say, or the native heap.
                elif has_failed and "stand-in" in outcome.events:
                    self.job["stand_in"] = False  # A copy of the process could not end the test.
                elif has_failed and may_conflict:
                    alone = True  # Another test may have held its port or its file.
                elif has_failed and report.get("may_run_once") and has_run and not sent["once"]:
                    self.job["once"] = True  # The call may not bear repeating.
                else:
                    _raise_if_failed(outcome, report, launch)
                    if was_cold or not report["cold"]:
                        ran = _with_runs(benchmark, **report.get("runs", {}))
                        yield Finished(launch, outcome, report, read_report(server.folder), ran)
                        return
                    was_cold = True  # Compiling a module leaves another heap than loading it.


def _raise_if_failed(outcome: Outcome, report: "Report", launch: Launch) -> None:
    if "error" in report:
        reason = launch.aliases.to_real_paths(report["error"])
        error = failure(outcome, reason)
        if isinstance(error, LaterRunError) and "may_run_once" not in report:  # It advises a Timer.
            raise error
        raise FailedAssertion(reason) if report.get("asserted") else MeasurementError(reason)
    if "skipped" in report:
        raise Skipped(report["skipped"], report.get("skip_variables", ()))
    if "uncounted" in report:
        raise Uncounted(report["uncounted"])
    if "unconsumed" not in report:
        raise_if_unfinished(outcome, reported=bool(report))


def _with_runs(benchmark: Benchmark[PythonCode], **runs: Any) -> Benchmark[PythonCode]:
    """The benchmark with the `number`, `warmup` and `rerun_setup` that its test has chosen."""
    number = runs.pop("number", benchmark.number)
    return replace(benchmark, number=number, definition=replace(benchmark.definition, **runs))


def _make_job(benchmark: Benchmark[PythonCode]) -> tuple[Launch, "Job"]:
    code = benchmark.code
    if uses_torch_unbound(code):
        code = replace(code, prologue=f"import torch\n{code.prologue}")
    launch, payload, warnings = (
        (code.suite, None, ()) if code.suite else choose_worker(code, benchmark.home)
    )
    return launch, {
        "name": code.name if launch.suite else None,
        "stmt": code.stmt,
        "setup": code.setup,
        "prologue": code.prologue,
        "payload": payload,
        "restores": benchmark.definition.rerun_setup and code.stmt is None,
        "recursion_limit": None if code.suite else sys.getrecursionlimit(),
        "warnings": [("strided-array", text) for text in warnings],
        "heap": code.heap,
        "awaits": False,
        "hooked": False,
        "first_run": benchmark.settings.first_run,
        "unread": _unread_variables(code.stmt or ""),
        "probe": False,
        "request": code.request,
        "once": False,
        "stand_in": True,
        "inputs_stay": False,
    }


def _unread_variables(stmt: str) -> list[str]:
    """The variables that `stmt` assigns and never reads. An iterator in one is never run."""
    try:
        names = [node for node in ast.walk(ast.parse(stmt)) if isinstance(node, ast.Name)]
    except (SyntaxError, ValueError):
        return []
    read = {name.id for name in names if not isinstance(name.ctx, ast.Store)}
    return sorted({name.id for name in names} - read)


class FailedAssertion(MeasurementError):
    """A test's assert failed. The worker's asserts are Python's, which show no values."""


class Uncounted(MeasurementError):
    """A test ended before the count that the job was for, or stopped there to describe it."""

    def __init__(self, answer: Any = None) -> None:
        super().__init__("Under Valgrind, the test ended before it came to this count.")
        self.answer = answer


@contextmanager
def turn(*, alone: bool) -> Iterator[Callable[[], bool]]:
    """Wait for a job's turn. Two tests may hold the same port or file, so one may run `alone`.

    Gives a function that tells whether another job has run during this one.
    """
    global _running, _started
    _entry.acquire()
    try:
        with _changed:
            _changed.wait_for(lambda: not (alone and _running))
            _running += 1
            _started += 1
            joined_others, number = _running > 1, _started
    finally:
        if not alone:
            _entry.release()
    try:
        yield lambda: joined_others or _started != number
    finally:
        with _changed:
            _running -= 1
            _changed.notify_all()
        if alone:
            _entry.release()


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
