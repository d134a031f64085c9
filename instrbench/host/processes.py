"""Processes that cannot outlive this one, however it ends."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Self

_Stream = int | IO[bytes]
TAIL_BYTES = 8192
# It drops output as /dev/null does, but grep and tar skip their work when they see that one.
DISCARD = "/dev/zero"


def start_watchdog(script: str, *arguments: str) -> subprocess.Popen[bytes]:
    """A shell in a new process group that runs `script` when this process dies, even by SIGKILL."""
    return subprocess.Popen(
        ["/bin/sh", "-c", f"read _; {script}", "instrbench", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env={"PATH": os.defpath},
        process_group=0,
    )


def stop_group(watchdog: subprocess.Popen[bytes]) -> None:
    """Kill a watchdog and the rest of its process group."""
    if watchdog.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(watchdog.pid, signal.SIGKILL)
        watchdog.communicate()


class Guarded:
    """A process whose whole group is killed when it is closed, or when this process dies."""

    def __init__(
        self,
        command: Sequence[str],
        *,
        env: Mapping[str, str],
        cwd: Path | str | None = None,
        stdin: _Stream = subprocess.DEVNULL,
        stdout: _Stream = subprocess.DEVNULL,
        stderr: _Stream = subprocess.DEVNULL,
    ) -> None:
        self._watchdog = start_watchdog("kill -KILL 0")
        try:
            self.process = subprocess.Popen(
                command,
                env=env,
                cwd=cwd,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                bufsize=0,
                process_group=self._watchdog.pid,
            )
        except BaseException:
            stop_group(self._watchdog)
            raise

    def close(self) -> None:
        if self.process.poll() is None:
            kill_tree(self.process.pid)
        stop_group(self._watchdog)
        self.process.wait()
        for pipe in (self.process.stdin, self.process.stdout, self.process.stderr):
            if pipe:
                pipe.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def kill_tree(pid: int) -> None:
    """Kill a process and its descendants, also those that have left its process group."""
    children: dict[int, list[int]] = {}
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{entry}/stat", "rb") as stat:
            parent = int(stat.read().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(entry))
    doomed = [pid]
    for victim in doomed:
        doomed += children.get(victim, ())
        with suppress(ProcessLookupError, PermissionError):
            os.kill(victim, signal.SIGKILL)


def drain(fd: int, tail: bytes) -> bytes:
    """`tail` with what is waiting in a non-blocking pipe. Only the end is kept, however much."""
    with suppress(BlockingIOError):
        tail += os.read(fd, 1 << 20)
    return tail[-TAIL_BYTES:]
