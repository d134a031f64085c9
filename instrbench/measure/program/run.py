"""One run of a program under Callgrind, with all the processes that it starts."""

import fcntl
import itertools
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from instrbench.errors import MeasurementError, ReadError
from instrbench.host.processes import (
    Deadline,
    Guarded,
    Tail,
    kill_valgrinds,
    leaving_no_valgrinds,
    valgrinds_of,
    wait,
)
from instrbench.host.scratch import full_disk_hint, temporary_folder
from instrbench.measure.benchmark import Benchmark, RunOptions
from instrbench.measure.failures import explain, is_valgrinds_doing, log_warnings
from instrbench.measure.program.invocation import Command, Invocation
from instrbench.measure.program.names import stem
from instrbench.measure.program.regions import Log, RegionTotals
from instrbench.measure.valgrind import find_valgrind
from instrbench.results.warnings import Coded

# A forked child starts with a copy of its parent's counts, and exec discards them. A dump just
# before either leaves nothing to copy or to lose.
_DUMP_BEFORE = ("_Fork", "fork", "vfork", "clone", "execve", "execveat", "fexecve")
_FILLER = f"--log-file={'_' * 400}"  # It only pads the log: see _Collector.
_OF_FILLER = b"_" * 8
_MOVING_SECONDS = 0.2
_MANY_ENTRIES = 5000
_GRACE_SECONDS = 2  # for children that are still running when the program ends
_STOPPED = (-signal.SIGKILL, -signal.SIGTERM, -signal.SIGINT)
_ONLY_UNDER_VALGRIND = (
    "If it works without Valgrind: there a program cannot reserve more than about 60 GiB of "
    "addresses, lacks the newest system calls, and is slow enough to miss its own deadlines."
)


@dataclass(frozen=True)
class Starter:
    """Runs one benchmark's program, as often as needed. Its timeout covers all the runs."""

    benchmark: Benchmark[Command]
    options: RunOptions
    invocation: Invocation
    deadline: Deadline

    def run(
        self, inside: Sequence[str] = (), by_region: bool = False, options: Sequence[str] = ()
    ) -> RegionTotals:
        """Run the program to its end, or raise why it failed.

        `inside` holds the patterns of the functions to count, and `options` more of Callgrind's.
        """
        totals = RegionTotals(Log(), by_region, self.options.keep_profile)
        toggles = [f"--toggle-collect={pattern}" for pattern in inside]
        with (
            temporary_folder() as folder,
            leaving_no_valgrinds(folder),
            closing(_Collector(folder, totals)) as collector,
            self._start(collector, [*options, *toggles]) as guarded,
        ):
            process = guarded.process
            try:
                printed, stopped = self._follow(process, collector)
                collector.finish()
            except ReadError as error:
                raise MeasurementError(
                    f"Callgrind did not write a whole profile.{full_disk_hint(folder)} {error}"
                ) from None
            self._raise_if_failed(process, totals.log, printed, full_disk_hint(folder))
        self.options.record(self.benchmark, totals.log.objects)
        totals.warnings += _warnings(totals, process.pid, stopped)
        return totals

    def _start(self, collector: "_Collector", options: Sequence[str]) -> Guarded:
        made = self.benchmark.definition
        options = [*(f"--dump-before={name}" for name in _DUMP_BEFORE), *options]
        command = [
            *find_valgrind().command(collector.folder, made.simulate),
            *collector.options(),
            *sorted(options, key=lambda option: (stem(option.partition("=")[2]), option)),
        ]
        return self.invocation.start(command)

    def _follow(
        self, process: subprocess.Popen[bytes], collector: "_Collector"
    ) -> tuple[str, set[int]]:
        """Wait for the end. Return the end of stderr, and the children that had to be stopped."""
        assert process.stderr is not None
        printed, log = Tail(process.stderr.fileno()), collector.totals.log

        def read_log() -> None:
            before = log.marks
            collector.step()
            if before < 2 * _MANY_ENTRIES <= log.marks:
                self.options.announce(
                    f"The program has entered regions {_MANY_ENTRIES:,} times, and Callgrind "
                    "writes its counts out twice each time. A region around the loop would be "
                    "much quicker."
                )

        readers = {collector.pipe: read_log, printed.fd: printed.read}
        wait(lambda: process.poll() is not None, self.deadline, readers)
        give_up = time.monotonic() + (0 if process.returncode else _GRACE_SECONDS)
        folder = collector.folder
        wait(lambda: time.monotonic() > give_up or not valgrinds_of(folder), self.deadline, readers)
        stopped = kill_valgrinds(folder)
        return printed.text(), stopped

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
        reasons = [self.invocation.explain(process.returncode, printed, log.text(process.pid))]
        reasons += (
            explain(-child.signal, log.text(pid), subject=f"Its child {child.name}")
            for pid, child in log.processes.items()
            if child.signal and child is not root
        )
        is_explained = any(is_valgrinds_doing(log.text(pid)) for pid in log.processes)
        is_explained = is_explained or bool(disk_hint) or process.returncode in _STOPPED
        del reasons[2:]
        if not is_explained:
            reasons.append(_ONLY_UNDER_VALGRIND)
        raise MeasurementError("\n".join(reasons) + disk_hint)


class _Collector:
    """Moves profiles out of Callgrind's way as they appear, and into the totals.

    After an exec, Callgrind starts its process's profile afresh. It first lists its options in the
    log, which is a pipe, and they are made longer than two pipefuls. So it cannot get that far
    until a whole step has passed here, which has moved the old profile. Other steps seldom move
    one, since Callgrind spells out every name again in the file that follows.
    """

    def __init__(self, folder: Path, totals: RegionTotals) -> None:
        self.folder = folder
        self.totals = totals
        self._serials = itertools.count()
        self._latest: dict[int, str] = {}  # Each process may still be writing to its latest.
        self._moved_at = time.monotonic()
        (folder / "moved").mkdir()
        os.mkfifo(folder / "log")
        self.pipe = os.open(folder / "log", os.O_RDWR | os.O_NONBLOCK)
        self._capacity = fcntl.fcntl(self.pipe, fcntl.F_SETPIPE_SZ, 1)

    def options(self) -> list[str]:
        # With %p in the path, a forked child announces itself. The detour leads to the one pipe.
        log = f"--log-file=/proc/%p/../..{str(self.folder).replace('%', '%%')}/log"
        return ["-v", *[_FILLER] * (2 * self._capacity // len(_FILLER) + 2), log]

    def step(self) -> None:
        if _OF_FILLER in self._read_log() or time.monotonic() > self._moved_at + _MOVING_SECONDS:
            self._move_profiles()

    def _read_log(self) -> bytes:
        with suppress(BlockingIOError):
            self.totals.log.feed(chunk := os.read(self.pipe, self._capacity))
            return chunk
        return b""

    def _move_profiles(self) -> None:
        self._moved_at = time.monotonic()
        for name in os.listdir(self.folder):
            if name.startswith("profile."):
                pid, moved = int(name.partition(".")[2]), f"moved/{next(self._serials)}"
                os.rename(self.folder / name, self.folder / moved)
                self._add_finished_profile(pid)
                self._latest[pid] = moved

    def finish(self) -> None:
        self._read_log()
        self._move_profiles()
        for pid in list(self._latest):
            self._add_finished_profile(pid)

    def close(self) -> None:
        os.close(self.pipe)

    def _add_finished_profile(self, pid: int) -> None:
        if name := self._latest.pop(pid, None):
            self.totals.add(pid, (self.folder / name).read_bytes())
            (self.folder / name).unlink()


def _warnings(totals: RegionTotals, root: int, stopped: set[int]) -> Iterator[str]:
    log = totals.log
    for pid, child in log.processes.items():
        yield from log_warnings(log.text(pid))
        if pid in stopped and not child.finished:
            yield Coded(
                "child-left-out",
                f"A child process ({child.name}) was still running when the program ended. It was "
                "stopped, and its work is left out of the count. Make the program wait for it.",
            )
        elif not child.finished:
            yield Coded(
                "child-left-out",
                f"A child process ({child.name}) was killed, or could not run under Valgrind, so "
                "its work is left out of the count.",
            )
        elif child.signal and pid != root:
            yield Coded(
                "unsteady",
                f"A child process ({child.name}) was stopped by {child.ending}. It is counted up "
                "to that moment, which may vary from run to run.",
            )
    for name in log.lost_at_exec:
        yield Coded(
            "child-left-out",
            f"The work of {name} before it called exec is left out: it has no execve symbol that "
            "Callgrind could watch. Link it dynamically, or do not strip it.",
        )
    if totals.unnoticed_forks():
        yield Coded(
            "counted-twice",
            "The count is too high: a process forked without a fork, vfork or clone symbol that "
            "Callgrind could watch, so its earlier work is counted again in the child. Link it "
            "dynamically, or do not strip it.",
        )
    if log.tampered:
        yield Coded(
            "own-requests",
            "The program zeroes or stops Callgrind's counts with client requests of its own, so "
            "work is left out. Use INSTRBENCH_BEGIN and INSTRBENCH_END in their place.",
        )
