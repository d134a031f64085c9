"""A started Valgrind that forks once per job. worker/harness/server.c is the other end."""

import itertools
import os
import re
import select
import shutil
import struct
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from instrbench.callgrind.failures import explain
from instrbench.callgrind.valgrind import find_valgrind
from instrbench.errors import MeasurementError
from instrbench.host.cache import full_disk_hint
from instrbench.host.processes import DISCARD, Guarded, drain, kill_tree
from instrbench.measure.benchmark import Benchmark

_POLL_SECONDS = 0.02
_LOG_BYTES = 1 << 16


@dataclass(frozen=True)
class Outcome:
    """How a job ended. Its files last until the `with` block does."""

    folder: Path
    status: int
    events: Mapping[str, Sequence[int]]
    stderr: str
    log: str
    profile: Path
    # The profiles, written or not, of the processes that were started inside a region; and for
    # each, whether it still runs its parent's program.
    children: Mapping[Path, bool]
    seconds: float


class _Channel:
    """A job's folder, with the pipes on which it reports and prints."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.events: dict[str, list[int]] = {}
        self.stderr = b""
        folder.mkdir()
        self.events_fd, self.stderr_fd = map(self._pipe, ("events", "stderr"))

    def _pipe(self, name: str) -> int:
        os.mkfifo(self.folder / name)
        return os.open(self.folder / name, os.O_RDWR | os.O_NONBLOCK)

    def listen(self, seconds: float) -> None:
        poller = select.poll()
        poller.register(self.events_fd, select.POLLIN)
        poller.register(self.stderr_fd, select.POLLIN)
        poller.poll(seconds * 1000)
        for name, *numbers in struct.iter_unpack("16s2q", drain(self.events_fd, b"")):
            self.events[name.rstrip(b"\0").decode()] = numbers
        self.stderr = drain(self.stderr_fd, self.stderr)

    def close(self) -> None:
        os.close(self.events_fd)
        os.close(self.stderr_fd)
        shutil.rmtree(self.folder, ignore_errors=True)


class Server:
    """Runs `command` under Valgrind until it is closed. It owns `folder`."""

    def __init__(
        self, command: Sequence[str], env: Mapping[str, str], folder: Path, benchmark: Benchmark
    ) -> None:
        self.folder = folder
        self._ids = itertools.count(1)
        valgrind = find_valgrind().command(folder, benchmark.definition.simulate)
        channel = _Channel(folder / f"{0:08x}")
        try:
            with open(DISCARD, "wb") as stdout, open(channel.folder / "stderr", "wb") as stderr:
                self._guard = Guarded(
                    [*valgrind, *command],
                    env=env,
                    stdin=subprocess.PIPE,
                    stdout=stdout,
                    stderr=stderr,
                )
            try:
                self._wait(channel, benchmark, lambda: "ready" in channel.events, timed=False)
            except BaseException:
                self._guard.close()
                raise
        finally:
            channel.close()
        self.forks = channel.events.get("ready") == [1, 0]
        self.start_log = self._log(self.pid)
        self.start_error = None
        if "ready" not in channel.events:
            status, printed = self._guard.process.wait(), channel.stderr.decode(errors="replace")
            self.start_error = explain(status, self.start_log, printed, "The benchmark's process")

    @property
    def pid(self) -> int:
        return self._guard.process.pid

    @property
    def alive(self) -> bool:
        return self._guard.process.poll() is None

    def close(self) -> None:
        self._guard.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    @contextmanager
    def run(self, benchmark: Benchmark, files: Mapping[str, bytes | Path]) -> Iterator[Outcome]:
        """Run one job, with these files or links in its folder. Threads may do so side by side."""
        job = next(self._ids)
        channel = _Channel(self.folder / f"{job:08x}")
        events = channel.events
        family: list[int] = []
        try:
            for name, content in files.items():
                if isinstance(content, Path):
                    (channel.folder / name).symlink_to(content)
                else:
                    (channel.folder / name).write_bytes(content)
            started = time.monotonic()
            self._request(job, benchmark)
            self._wait(channel, benchmark, lambda: "status" in events or "unforked" in events)
            if "unforked" in events:
                reason = os.strerror(events["unforked"][0])
                raise MeasurementError(f"The worker could not fork: {reason}. Try a lower -j.")
            pid = events.get("pid", [self.pid])[0]
            family = self._family(pid)
            yield Outcome(
                folder=channel.folder,
                status=events["status"][0] if "status" in events else self._guard.process.wait(),
                events=events,
                stderr=channel.stderr.decode(errors="replace"),
                log=self._log(pid) + (self.start_log if self.forks else ""),
                profile=self.folder / f"profile.{pid}",
                children={self.folder / f"profile.{c}": self._is_fork(c) for c in family[1:]},
                seconds=time.monotonic() - started,
            )
        finally:
            self._end(channel, family)

    def _request(self, job: int, benchmark: Benchmark) -> None:
        made = benchmark.definition
        fields = job, benchmark.number, made.warmup, made.rerun_setup, bool(made.simulate)
        assert self._guard.process.stdin is not None
        with suppress(BrokenPipeError, ValueError):  # Waiting then finds that it has died.
            self._guard.process.stdin.write(struct.pack("5q", *fields))

    def _wait(
        self, channel: _Channel, benchmark: Benchmark, done: Callable[[], bool], timed: bool = True
    ) -> None:
        timeout = benchmark.timeout if timed else None
        started = time.monotonic()
        while not done() and self.alive:
            if benchmark.cancelled.is_set():
                raise MeasurementError("The run was interrupted.")
            if timeout and time.monotonic() - started > timeout:
                raise MeasurementError(
                    f"The benchmark timed out after {timeout:g} s and was stopped. Code runs about "
                    "50 times slower under Callgrind: raise `timeout`, or count less work."
                )
            channel.listen(_POLL_SECONDS)
        channel.listen(0)

    def _end(self, channel: _Channel, family: list[int]) -> None:
        """Stop whatever is left of a job, and remove its files."""
        events = channel.events
        give_up = time.monotonic() + 5
        while not {"pid", "unforked"} & events.keys() and self.alive and time.monotonic() < give_up:
            channel.listen(_POLL_SECONDS)
        for pid in family or (self._family(events["pid"][0]) if "pid" in events else ()):
            # A process that has ended may have left its number to another.
            with suppress(OSError):
                if os.fsencode(self.folder) in Path(f"/proc/{pid}/cmdline").read_bytes():
                    kill_tree(pid)
            for name in (f"profile.{pid}", f"log.{pid}"):
                (self.folder / name).unlink(missing_ok=True)
        channel.close()

    def _family(self, pid: int) -> list[int]:
        """`pid` and its descendants, as their logs tell."""
        children: dict[str, list[int]] = {}
        for log in self.folder.glob("log.*"):
            child = int(log.suffix[1:])
            children.setdefault(self._logged(child, "Parent PID"), []).append(child)
        family = [pid]
        for member in family:
            family += sorted(children.pop(str(member), ()))
        return family

    def _is_fork(self, pid: int) -> bool:
        parent = int(self._logged(pid, "Parent PID") or 0)
        return self._logged(pid, "Command") == self._logged(parent, "Command")

    def _logged(self, pid: int, field: str) -> str:
        found = re.search(f"== {field}: (.*)", self._log(pid))
        return found[1] if found else ""

    def _log(self, pid: int) -> str:
        """The start and the end of a process's log."""
        with suppress(FileNotFoundError), open(self.folder / f"log.{pid}", "rb") as log:
            start = log.read(_LOG_BYTES)
            log.seek(max(log.tell(), os.fstat(log.fileno()).st_size - _LOG_BYTES))
            return (start + log.read(_LOG_BYTES)).decode(errors="replace")
        return ""


def raise_if_unfinished(outcome: Outcome, reported: bool = True) -> None:
    """Raise the reason why a job did not reach its end, if it did not."""
    if "empty" in outcome.events and outcome.status == 0 and reported:
        return
    reason = explain(outcome.status, outcome.log, outcome.stderr)
    if outcome.status >= 0:
        first, _, rest = reason.partition("\n")
        remedy = "It must return to be counted, so it cannot call exit()."
        reason = f"{first} {remedy}\n{rest}".rstrip()
    raise MeasurementError(reason + full_disk_hint(outcome.folder))
