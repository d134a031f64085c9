"""The processes that a worker's imports started, which may do work for a statement.

They are no children of the job's process, so it cannot see them. Their work is never counted.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from instrbench.host.processes import Deadline, TimedOut, wait

_SETTLING_SECONDS = 2


class Helpers:
    """The descendants that a process has now."""

    def __init__(self, pid: int) -> None:
        self._processes: list[psutil.Process] = []
        self._turn = threading.Lock()
        with suppress(psutil.Error):
            self._processes = psutil.Process(pid).children(recursive=True)

    @contextmanager
    def watching(self) -> Iterator[list[int]]:
        """After the block, the list holds the ids of those that ran during it.

        Jobs take turns, so that none is blamed for another, and none gets another's answer.
        """
        ran: list[int] = []
        if not self._processes:
            yield ran
            return
        with self._turn:
            with suppress(TimedOut):  # One may still be starting.
                wait(self._are_asleep, Deadline(_SETTLING_SECONDS), {})
            before = self._activity()
            yield ran
            ran += [pid for pid, now in self._activity().items() if now != before.get(pid)]

    def _are_asleep(self) -> bool:
        busy = psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP
        with suppress(psutil.Error):
            return all(each.status() not in busy for each in self._processes if each.is_running())
        return False

    def _activity(self) -> dict[int, object]:
        found: dict[int, object] = {}
        for process in self._processes:
            with suppress(psutil.Error):
                found[process.pid] = process.num_ctx_switches(), process.cpu_times()
        return found
