"""Counting what other processes do for a statement: a pool, say, or a server.

A fork of the worker is still under Valgrind, and dumps its counts when it gets a signal. The job
waits before and after each counted run, so that those dumps can be taken. Any other program that
was started before the run is outside Valgrind: all that can be told is whether it ran.
"""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from instrbench.host.processes import Deadline, TimedOut, wait
from instrbench.results.reader import is_whole

_DUMP_SIGNAL = 62  # as in worker/harness/server.c
_SETTLING_SECONDS = 10
_BUSY = ("R", "D")  # running, or waiting for a disk

Activity = dict[int, str]  # by thread: a text that changes whenever that thread has run


def descendants(pid: int) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return psutil.Process(pid).children(recursive=True)
    return []


class Helpers:
    """The processes beside one job."""

    def __init__(
        self, folder: Path, events: Mapping[str, Sequence[int]], servers: list[psutil.Process]
    ) -> None:
        self.profiles: list[Path] = []  # of the work that they did during the counted runs
        self.forks: set[int] = set()  # whose work is in those
        self.uncounted: dict[int, str] = {}  # the names of others that worked
        self._folder, self._events = folder, events  # the job's
        self._servers = servers  # the processes that the worker's imports started
        self._before: dict[int, Activity] = {}

    def before_run(self, deadline: Deadline) -> None:
        """Reset the forks' counts, and note each process's activity, to see later which ran."""
        self._settle(deadline, self._job)
        for pid in self._processes():
            if self._is_fork(pid):
                self.forks.add(pid)
                self._dump(pid)
                self._profile(pid).unlink(missing_ok=True)
        self._before = self._settle(deadline, self._job)

    def after_run(self, deadline: Deadline) -> None:
        """Wait for the work that the run has handed out, and take the workers' dumps."""
        now = self._settle(deadline)
        for pid, activity in now.items():
            if activity == self._before.get(pid):
                continue
            if self._is_fork(pid) and not _is_busy(activity) and self._dump(pid):
                self._take(pid)
                if pid not in self._before:  # Asleep now, it may have the rest of its work to do.
                    self.uncounted[pid] = "a process that the call started and did not wait for"
            else:
                self.uncounted[pid] = _name(pid)
        for pid in self._before.keys() - now.keys() - {self._job}:  # It ended during the run.
            if pid in self.forks and is_whole(self._profile(pid)):
                self._take(pid)
            else:
                self.uncounted[pid] = "a process that has ended"
        self._before = {}

    @property
    def _job(self) -> int:
        return self._events["pid"][0]

    def _processes(self) -> list[int]:
        roots = [each.pid for each in self._servers if each.is_running()]
        below = (each.pid for root in (self._job, *roots) for each in descendants(root))
        copy = self._events.get("copy", [0])[0]  # It sleeps until the survey.
        return [pid for pid in dict.fromkeys([*roots, *below]) if pid != copy]

    def _settle(self, deadline: Deadline, *others: int) -> dict[int, Activity]:
        """Wait until the helpers and `others` stay asleep. Return the living ones' activity."""
        give_up, last = time.monotonic() + _SETTLING_SECONDS, None
        while True:
            now = {pid: found for pid in (*self._processes(), *others) if (found := _activity(pid))}
            is_quiet = now == last and not any(map(_is_busy, now.values()))
            if is_quiet or time.monotonic() > give_up:
                return now
            deadline.check()
            last = now
            time.sleep(0.002)

    def _is_fork(self, pid: int) -> bool:
        with suppress(OSError):
            return _command_line(pid) == _command_line(self._job)
        return False

    def _dump(self, pid: int) -> bool:
        """Have a fork add a dump to its profile. It cannot if it has blocked the signal."""
        profile = self._profile(pid)
        size = profile.stat().st_size if profile.exists() else 0
        with suppress(OSError, TimedOut):
            os.kill(pid, _DUMP_SIGNAL)
            wait(
                lambda: (is_whole(profile) and profile.stat().st_size > size) or not _activity(pid),
                Deadline(_SETTLING_SECONDS),
                {},
            )
        return is_whole(profile)

    def _take(self, pid: int) -> None:
        self.forks.add(pid)
        self.profiles.append(
            self._profile(pid).rename(self._folder / f"helper.{len(self.profiles)}")
        )

    def _profile(self, pid: int) -> Path:
        return self._folder.parent / f"profile.{pid}"


def _activity(pid: int) -> Activity:
    """The state of each living thread, and its numbers of context switches."""
    found = {}
    with suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                lines = (task / "status").read_text(errors="replace").splitlines()
                fields = dict(line.partition(":\t")[::2] for line in lines)
                if not fields["State"].startswith(("Z", "X")):
                    switches = (value for name, value in fields.items() if "ctxt_switches" in name)
                    found[int(task.name)] = " ".join([fields["State"], *switches])
    return found


def _is_busy(activity: Activity) -> bool:
    return any(thread.startswith(_BUSY) for thread in activity.values())


def _command_line(pid: int) -> bytes:
    return Path(f"/proc/{pid}/cmdline").read_bytes()


def _name(pid: int) -> str:
    with suppress(psutil.Error):
        # Valgrind's own words come before the program's.
        words = [word for word in psutil.Process(pid).cmdline() if not word.startswith("-")]
        programs = (os.path.basename(word) for word in words)
        return f"`{next((each for each in programs if 'valgrind' not in each), 'a program')}`"
    return "a process"
