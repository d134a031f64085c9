"""One run of a program under Callgrind, with all the processes that it starts."""

import fcntl
import itertools
import os
import select
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from instrbench.callgrind.failures import explain, log_warnings
from instrbench.callgrind.log import Log
from instrbench.callgrind.valgrind import find_valgrind
from instrbench.errors import MeasurementError, ReadError
from instrbench.host.cache import full_disk_hint, new_folder
from instrbench.host.processes import DISCARD, Guarded, drain, start_watchdog, stop_group
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.program.invocation import Invocation
from instrbench.measure.program.names import stem
from instrbench.measure.program.regions import Ledger

# A forked child starts with a copy of its parent's counts, and exec discards them. A dump just
# before either leaves nothing to copy or to lose.
_DUMP_BEFORE = ("_Fork", "fork", "vfork", "clone", "execve", "execveat", "fexecve")
_FILLER = f"--log-file={'_' * 400}"  # The last one holds.
_POLL_SECONDS = 0.02
_GRACE_SECONDS = 2
# For the day this process is killed: children may have left the group that dies with it.
_KILL_STRAYS = """for file in $(grep -lsF -e "out-file=$1/" /proc/[0-9]*/cmdline); do
    pid=${file#/proc/}; kill -KILL "${pid%/*}"; done"""


@dataclass(frozen=True)
class Run:
    ledger: Ledger
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Runner:
    """Runs one benchmark's program, as often as needed. Its timeout covers all the runs."""

    benchmark: Benchmark
    invocation: Invocation
    started: float
    watch: Callable[[Log], object]  # called as the log grows

    def run(self, inside: Sequence[str] = (), by_region: bool = False) -> Run:
        """Run to the end, or raise why the program failed. `inside` holds functions' patterns."""
        ledger = Ledger(Log(), by_region, self.benchmark.retain)
        folder = new_folder()
        with ExitStack() as stack:
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            stack.callback(stop_group, start_watchdog(_KILL_STRAYS, str(folder)))
            collector = _Collector(folder, ledger)
            stack.callback(collector.close)
            try:
                process = self._start(stack, collector, inside)
                printed, stopped = self._follow(process, collector)
                collector.finish()
            except ReadError as error:
                raise MeasurementError(
                    f"Callgrind did not write a whole profile.{full_disk_hint(folder)} {error}"
                ) from None
            self._raise_if_failed(process, ledger.log, printed, full_disk_hint(folder))
        return Run(ledger, tuple(_warnings(ledger, process.pid, stopped)))

    def _start(
        self, stack: ExitStack, collector: "_Collector", inside: Sequence[str]
    ) -> subprocess.Popen[bytes]:
        watched = [(name, f"--dump-before={name}") for name in _DUMP_BEFORE]
        watched += ((stem(pattern), f"--toggle-collect={pattern}") for pattern in inside)
        command = [
            *find_valgrind().command(collector.folder, self.benchmark.definition.simulate),
            *collector.options(),
            *(option for _, option in sorted(watched)),
            *self.invocation.argv,
        ]
        with open(self.invocation.stdin, "rb") as stdin, open(DISCARD, "wb") as stdout:
            guard = Guarded(
                command,
                env=self.invocation.environment,
                cwd=self.invocation.cwd,
                stdin=stdin,
                stdout=stdout,
                stderr=subprocess.PIPE,
            )
        stack.callback(_kill_all, collector.folder)
        return stack.enter_context(guard).process

    def _follow(
        self, process: subprocess.Popen[bytes], collector: "_Collector"
    ) -> tuple[str, set[int]]:
        """Wait for the end. Returns the last of stderr, and the children that had to be stopped."""
        assert process.stderr is not None
        stderr, printed = process.stderr.fileno(), b""
        os.set_blocking(stderr, False)
        poller = select.poll()
        poller.register(stderr, select.POLLIN)
        poller.register(collector.pipe, select.POLLIN)
        give_up = None
        while True:
            self._check_patience()
            for fd, event in poller.poll(_POLL_SECONDS * 1000):
                if fd == collector.pipe:
                    collector.step()
                    self.watch(collector.ledger.log)
                elif event & select.POLLIN:
                    printed = drain(stderr, printed)
                else:
                    poller.unregister(stderr)
            if process.poll() is not None:
                give_up = give_up or time.monotonic() + _GRACE_SECONDS * (not process.returncode)
                if not _running(collector.folder) or time.monotonic() > give_up:
                    stopped = _kill_all(collector.folder)
                    return drain(stderr, printed).decode(errors="replace"), stopped

    def _check_patience(self) -> None:
        timeout = self.benchmark.timeout
        if self.benchmark.cancelled.is_set():
            raise MeasurementError("The run was interrupted.")
        if timeout and time.monotonic() - self.started > timeout:
            raise MeasurementError(
                f"The program timed out after {timeout:g} s and was stopped. Code runs about "
                "50 times slower under Callgrind: raise the timeout, or count less work."
            )

    def _raise_if_failed(
        self, process: subprocess.Popen[bytes], log: Log, printed: str, disk_hint: str
    ) -> None:
        if log.setuid:
            raise MeasurementError(
                f"The program tried to start {log.setuid[0]}, which is setuid, setgid or has "
                "capabilities. Valgrind cannot run that: count the rest without it."
            )
        root = log.processes.get(process.pid)
        if process.returncode == 0 and root and root.finished and not disk_hint:
            return
        if process.returncode == 0:
            raise MeasurementError(f"Callgrind did not write a whole profile.{disk_hint}")
        subject = f"The program {self.invocation.program.name}"
        printed = self.invocation.storable(printed)
        reasons = [explain(process.returncode, log.text(process.pid), printed, subject)]
        reasons += (
            explain(-child.signal, log.text(pid), subject=f"Its child {child.name}")
            for pid, child in log.processes.items()
            if child.signal and child is not root
        )
        raise MeasurementError("\n".join(reasons[:2]) + disk_hint)


class _Collector:
    """Moves profiles out of Callgrind's way as they appear, and into a ledger.

    After an exec, Callgrind starts its process's profile afresh. It first lists its options in the
    log, which is a pipe, and they are made longer than two pipefuls. So it cannot get that far
    until a whole step has passed here, which has moved the old profile.
    """

    def __init__(self, folder: Path, ledger: Ledger) -> None:
        self.folder = folder
        self.ledger = ledger
        self._serials = itertools.count()
        self._latest: dict[int, str] = {}  # Each process may still be writing to its latest.
        (folder / "moved").mkdir()
        os.mkfifo(folder / "log")
        self.pipe = os.open(folder / "log", os.O_RDWR | os.O_NONBLOCK)
        self._capacity = fcntl.fcntl(self.pipe, fcntl.F_SETPIPE_SZ, 1)

    def options(self) -> list[str]:
        # With %p in the path, a forked child announces itself. The detour leads to the one pipe.
        log = f"--log-file=/proc/%p/../..{str(self.folder).replace('%', '%%')}/log"
        return ["-v", *[_FILLER] * (2 * self._capacity // len(_FILLER) + 1), log]

    def step(self) -> None:
        with suppress(BlockingIOError):
            self.ledger.log.feed(os.read(self.pipe, self._capacity))
        for name in os.listdir(self.folder):
            if name.startswith("profile."):
                pid, moved = int(name.partition(".")[2]), f"moved/{next(self._serials)}"
                os.rename(self.folder / name, self.folder / moved)
                self._book(pid)
                self._latest[pid] = moved

    def finish(self) -> None:
        self.step()
        for pid in list(self._latest):
            self._book(pid)

    def close(self) -> None:
        os.close(self.pipe)

    def _book(self, pid: int) -> None:
        if name := self._latest.pop(pid, None):
            self.ledger.add(pid, (self.folder / name).read_bytes())
            (self.folder / name).unlink()


def _running(folder: Path) -> set[int]:
    """The Valgrinds that write to `folder`."""
    option, found = os.fsencode(f"out-file={folder}/"), set()
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if option in Path(f"/proc/{entry}/cmdline").read_bytes():
                found.add(int(entry))
    return found


def _kill_all(folder: Path) -> set[int]:
    killed: set[int] = set()
    while running := _running(folder) - killed:
        for pid in running:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        killed |= running
    return killed


def _warnings(ledger: Ledger, root: int, stopped: set[int]) -> list[str]:
    log, found = ledger.log, []
    for pid, child in log.processes.items():
        found += log_warnings(log.text(pid))
        if pid in stopped and not child.finished:
            found.append(
                f"A child process ({child.name}) was still running when the program ended. It was "
                "stopped, and its work is left out of the count. Make the program wait for it."
            )
        elif not child.finished:
            found.append(
                f"A child process ({child.name}) was killed, or could not run under Valgrind, so "
                "its work is left out of the count."
            )
        elif child.signal and pid != root:
            found.append(
                f"A child process ({child.name}) was stopped by {child.ending}. It is counted up "
                "to that moment, which may vary from run to run."
            )
    found += (
        f"The work of {name} before it called exec is left out: it has no execve symbol that "
        "Callgrind could watch. Link it dynamically, or do not strip it."
        for name in log.lost_at_exec
    )
    if ledger.unnoticed_forks():
        found.append(
            "The count is too high: a process forked without a fork, vfork or clone symbol that "
            "Callgrind could watch, so its earlier work is counted again in the child. Link it "
            "dynamically, or do not strip it."
        )
    if log.tampered:
        found.append(
            "The program zeroes or stops Callgrind's counts with client requests of its own, so "
            "work is left out. Use INSTRBENCH_BEGIN and INSTRBENCH_END in their place."
        )
    return found
