"""A started Valgrind that forks once per job. worker/harness/server.c is the other end."""

import itertools
import os
import re
import shutil
import struct
import subprocess
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from instrbench.errors import MeasurementError
from instrbench.host.processes import (
    DISCARD,
    Deadline,
    Guarded,
    Tail,
    TimedOut,
    is_valgrind_of,
    kill_tree,
    wait,
)
from instrbench.host.scratch import full_disk_hint
from instrbench.measure.benchmark import Benchmark, RunOptions
from instrbench.measure.failures import explain, is_valgrinds_doing
from instrbench.measure.forkserver.helpers import Helpers, descendants
from instrbench.measure.valgrind import MOST_THREADS, find_valgrind

COUNTED = ("statement", "garbage")  # the labels of the dumps that make up a job's count
# A forked child starts with a copy of its parent's counts. A dump just before leaves none to copy.
_DUMP_AT_FORKS = tuple(f"--dump-before={name}" for name in ("_Fork", "fork", "vfork", "clone"))
_SURVEYS = {"count and survey": 1, "survey": 2}  # as in worker/harness/jobs.h
_LOG_BYTES = 1 << 16
_EVENT = struct.Struct("16s2q")  # a name and two numbers


@dataclass(frozen=True)
class Outcome:
    """How a job ended. Its files last until the `with` block does."""

    folder: Path
    status: int
    events: Mapping[str, Sequence[int]]
    stderr: str
    log: str
    valgrind_failed: bool  # in any of the job's processes, as when it has no room for a thread
    profile: Path
    seconds: float  # without those of a survey
    # The profiles, written or not, of the processes that were started inside a region; and for
    # each, whether it still runs its parent's program.
    children: Mapping[Path, bool]
    helpers: Sequence[Path]  # the profiles of forks that were alive before a run, or after it
    uncounted: Collection[str]  # the names of other processes that worked during a run


RunJob = Callable[[Benchmark[Any]], AbstractContextManager[Outcome]]
"""Runs code that is ready, with this benchmark's numbers of runs and its variables."""


class _Channel:
    """A job's folder, with the pipes on which it reports and prints."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.events: dict[str, list[int]] = {}
        folder.mkdir()
        self._events_fd = self._pipe("events")
        self._resume_fd = self._pipe("resume")
        self.stderr = Tail(self._pipe("stderr"))

    def _pipe(self, name: str) -> int:
        os.mkfifo(self.folder / name)
        return os.open(self.folder / name, os.O_RDWR | os.O_NONBLOCK)

    def wait(self, done: Callable[[], object], deadline: Deadline) -> None:
        wait(done, deadline, {self._events_fd: self._read, self.stderr.fd: self.stderr.read})
        self._read()

    def _read(self) -> None:
        with suppress(BlockingIOError):
            for name, *numbers in _EVENT.iter_unpack(os.read(self._events_fd, 1 << 16)):
                self.events[name.rstrip(b"\0").decode()] = numbers

    def resume(self) -> None:
        """Let a job go on that has stopped before or after a run."""
        os.write(self._resume_fd, b".")

    def close(self) -> None:
        for fd in (self._events_fd, self._resume_fd, self.stderr.fd):
            os.close(fd)
        shutil.rmtree(self.folder, ignore_errors=True)


class Server:
    """Runs `command` under Valgrind, or natively, until it is closed. It owns `folder`."""

    def __init__(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        folder: Path,
        benchmark: Benchmark[Any],
        options: RunOptions,
        most_threads: int = MOST_THREADS,
    ) -> None:
        self.folder = folder
        self._ids = itertools.count(1)
        self._is_native, made = benchmark.native, benchmark.definition
        valgrind = []
        if not self._is_native:
            valgrind = [*find_valgrind().command(folder, made.simulate), *_DUMP_AT_FORKS]
            valgrind.append(f"--max-threads={most_threads}")
        if options.tracer:
            command = [*options.tracer.prefix(folder, env), *command]
        channel = _Channel(folder / f"{0:08x}")
        try:
            with open(DISCARD, "wb") as stdout, open(channel.folder / "stderr", "wb") as stderr:
                self._guard = Guarded(
                    [*valgrind, *command],
                    env=env,
                    cwd=benchmark.cwd,
                    stdin=subprocess.PIPE,
                    stdout=stdout,
                    stderr=stderr,
                )
            try:
                self._wait(channel, options.deadline(None), "ready")
                printed = channel.stderr.text()
            except BaseException:
                self._guard.close()
                raise
        finally:
            channel.close()
        self.forks = channel.events.get("ready") == [1, 0]
        # Processes that the imports started serve every job, so jobs then have to take turns.
        self._helpers = descendants(self.pid)
        self._turn = threading.Lock() if self._helpers else nullcontext()
        self.start_log = self._log(self.pid)
        self.start_error = None
        if "ready" not in channel.events:
            status = self._guard.process.wait()
            self.start_error = explain(status, self.start_log, printed, "The benchmark's process")

    @property
    def pid(self) -> int:
        return self._guard.process.pid

    @property
    def alive(self) -> bool:
        return not self._guard.has_ended()

    def close(self) -> None:
        self._guard.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    @contextmanager
    def run(
        self, benchmark: Benchmark[Any], options: RunOptions, files: Mapping[str, bytes | Path]
    ) -> Iterator[Outcome]:
        """Run one job, with these files or links in its folder. Threads may do so side by side."""
        job = next(self._ids)
        channel = _Channel(self.folder / f"{job:08x}")
        events, helpers = channel.events, Helpers(channel.folder, channel.events, self._helpers)
        try:
            for name, content in files.items():
                if isinstance(content, Path):
                    (channel.folder / name).symlink_to(content)
                else:
                    (channel.folder / name).write_bytes(content)
            with self._turn:
                deadline = options.deadline(benchmark.settings.timeout)
                self._request(job, benchmark)
                self._attend(channel, helpers, deadline, "surveying")
                seconds = time.monotonic() - deadline.started
                if "surveying" in events:  # It has a time limit of its own, beside the `timeout`.
                    later = deadline.started + events["surveying"][0]
                    self._attend(channel, helpers, replace(deadline, started=later))
            if "unforked" in events:
                reason = os.strerror(events["unforked"][0])
                raise MeasurementError(f"The worker could not fork: {reason}. Try a lower -j.")
            pid = events.get("pid", [self.pid])[0]
            if options.tracer:
                options.tracer.assign(benchmark.name, self.folder, pid)
            others = {pid, *events.get("copy", ())[:1], *helpers.forks}
            logs = self._family(pid, *helpers.forks)
            yield Outcome(
                folder=channel.folder,
                status=events["status"][0] if "status" in events else self._guard.process.wait(),
                events=events,
                stderr=channel.stderr.text(),
                log=logs[pid] + (self.start_log if self.forks else ""),
                valgrind_failed=any(map(valgrind_failed, logs.values())),
                profile=self.folder / f"profile.{pid}",
                seconds=seconds,
                children={
                    self.folder / f"profile.{child}": _is_fork(logs[child], logs)
                    for child in logs
                    if child not in others
                },
                helpers=helpers.profiles,
                uncounted=helpers.uncounted.values(),
            )
        finally:
            self._end(channel, helpers)

    def _attend(self, channel: _Channel, helpers: Helpers, deadline: Deadline, *also: str) -> None:
        """Wait for a job's end or one of the events `also`, and see to its helpers meanwhile."""
        while True:
            self._wait(channel, deadline, "status", "unforked", "before", "after", *also)
            if channel.events.pop("before", None):
                helpers.before_run(deadline)
            elif channel.events.pop("after", None):
                helpers.after_run(deadline)
            else:
                return
            channel.resume()

    def _request(self, job: int, benchmark: Benchmark[Any]) -> None:
        """Send the fields of `struct instrbench_job`."""
        made, watched = benchmark.definition, not self._is_native
        counts_helpers = watched and "processes" not in benchmark.leave_out
        fields = (
            *(job, benchmark.number, made.warmup, made.rerun_setup, bool(made.simulate)),
            *(benchmark.in_a_row, watched, watched and "warmup" not in benchmark.fixed),
            *(self._is_native, _SURVEYS.get(benchmark.purpose, 0)),
            counts_helpers and 1 + bool(self._helpers),
        )
        assert self._guard.process.stdin is not None
        with suppress(BrokenPipeError, ValueError):  # Waiting then finds that it has died.
            self._guard.process.stdin.write(struct.pack(f"{len(fields)}q", *fields))

    def _wait(self, channel: _Channel, deadline: Deadline, *events: str) -> None:
        """Wait for one of these events, or for the server's death."""
        channel.wait(lambda: channel.events.keys() & events or not self.alive, deadline)

    def _end(self, channel: _Channel, helpers: Helpers) -> None:
        """Stop whatever is left of a job, and remove its files."""
        events = channel.events
        with suppress(TimedOut):
            self._wait(channel, Deadline(5), "pid", "unforked")
        shared = {each.pid for each in self._helpers}
        for pid in set(self._family(*events.get("pid", ())[:1], *helpers.forks)) - shared:
            # One that has ended leaves its id to another.
            is_running = self._is_native and "status" not in events and self.alive
            if is_running or is_valgrind_of(self.folder, pid):
                kill_tree(pid)
            for name in (f"profile.{pid}", f"log.{pid}"):
                (self.folder / name).unlink(missing_ok=True)
        channel.close()

    def _family(self, *pids: int) -> dict[int, str]:
        """The logs of these processes and of their descendants."""
        started = sorted(int(log.suffix[1:]) for log in self.folder.glob("log.*"))
        logs = {pid: self._log(pid) for pid in started}
        children: dict[str, list[int]] = {}
        for pid, log in logs.items():
            children.setdefault(_logged(log, "Parent PID"), []).append(pid)
        family = list(pids)
        for member in family:
            family += children.pop(str(member), ())
        return {pid: logs.get(pid, "") for pid in family}

    def _log(self, pid: int) -> str:
        """The start and the end of a process's log."""
        with suppress(FileNotFoundError), open(self.folder / f"log.{pid}", "rb") as log:
            start = log.read(_LOG_BYTES)
            log.seek(max(log.tell(), os.fstat(log.fileno()).st_size - _LOG_BYTES))
            return (start + log.read(_LOG_BYTES)).decode(errors="replace")
        return ""


def _logged(log: str, field: str) -> str:
    found = re.search(f"== {field}: (.*)", log)  # ==12== Parent PID: 11
    return found[1] if found else ""


def _is_fork(log: str, logs: Mapping[int, str]) -> bool:
    """Whether the process that wrote `log` still runs its parent's program."""
    parent = logs.get(int(_logged(log, "Parent PID") or 0), "")
    return _logged(log, "Command") == _logged(parent, "Command")


def valgrind_failed(log: str) -> bool:
    return "please report this bug" in log  # Valgrind's last words, whatever the cause


def raise_if_unfinished(outcome: Outcome, reported: bool = True) -> None:
    """Raise the reason why a job did not reach its end, if it did not. A survey may end anyhow."""
    is_survey = "surveying" in outcome.events and "statement" not in outcome.events
    if is_survey or ("empty" in outcome.events and outcome.status == 0 and reported):
        return
    reason = explain(outcome.status, outcome.log, outcome.stderr)
    if outcome.status >= 0 and not is_valgrinds_doing(outcome.log):
        first, _, rest = reason.partition("\n")
        remedy = "It must return to be counted, so it cannot call exit()."
        reason = f"{first} {remedy}\n{rest}".rstrip()
    raise failure(outcome, reason + full_disk_hint(outcome.folder))


class LaterRunError(MeasurementError):
    """The statement failed, though its first run had gone well."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]}\nThe first run went well, and a later one failed: a run probably uses "
            "up its input. Make that in `setup`, with `rerun_setup=True`; or run it only once, "
            "with `warmup=0, number=1`."
        )


def failure(outcome: Outcome, reason: str) -> MeasurementError:
    is_later = "first run" in outcome.events and "statement" not in outcome.events
    return LaterRunError(reason) if is_later else MeasurementError(reason)
