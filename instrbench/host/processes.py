"""Starting, waiting for and killing long-running processes.

Valgrind can run for hours, so nothing that is started here outlives instrbench, however that ends.
"""

import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import psutil

from instrbench.errors import MeasurementError

_Stream = int | IO[bytes]
# It drops output as /dev/null does, but grep and tar skip their work when they see that one.
DISCARD = "/dev/zero"

_TAIL_BYTES = 8192
_POLL_MS = 20
_CALLGRIND = "--tool=callgrind"
_KILL_VALGRINDS = f"""for file in $(grep -lsF -e "out-file=$1/" /proc/[0-9]*/cmdline); do
    pid=${{file#/proc/}}; grep -qzxF -e {_CALLGRIND} "$file" && kill -KILL "${{pid%/*}}"; done"""
_NOT_STARTED = 127  # A shell's status for a command that it cannot run.
# Tools answer in English, and binutils download no debug information.
_PLAIN = {"LC_ALL": "C", "DEBUGINFOD_URLS": ""}


class TimedOut(MeasurementError):
    """A Deadline has passed."""


@dataclass(frozen=True)
class Deadline:
    """When to stop waiting: `seconds` after this was made, or as soon as `cancelled` is set."""

    seconds: float | None = None
    cancelled: threading.Event | None = None
    subject: str = "The benchmark"
    started: float = field(default_factory=time.monotonic)

    def check(self) -> None:
        if self.cancelled and self.cancelled.is_set():
            raise MeasurementError("The run was interrupted.")
        if self.seconds and time.monotonic() - self.started > self.seconds:
            raise TimedOut(
                f"{self.subject} timed out after {self.seconds:g} s and was stopped. Code runs "
                "about 50 times slower under Callgrind: raise `timeout`, or count less work."
            )


class Tail:
    """Keeps the end of what a process writes to a pipe, reading so that it never blocks."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._kept = b""
        os.set_blocking(fd, False)

    def read(self) -> None:
        with suppress(BlockingIOError):
            self._kept = (self._kept + os.read(self.fd, 1 << 20))[-_TAIL_BYTES:]

    def text(self) -> str:
        self.read()
        return self._kept.decode(errors="replace")


def wait(
    done: Callable[[], object], deadline: Deadline, readers: Mapping[int, Callable[[], object]]
) -> None:
    """Wait until `done()`. Meanwhile call each pipe's reader whenever that pipe has data."""
    poller, pause = select.poll(), _POLL_MS
    for fd in readers:
        poller.register(fd, select.POLLIN)
    while not done():
        deadline.check()
        for fd, event in poller.poll(pause):
            if event & select.POLLIN:
                readers[fd]()
            else:  # The writer has closed it, and is most likely about to end.
                poller.unregister(fd)
                pause = 2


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
        stderr: _Stream = subprocess.PIPE,
    ) -> None:
        self._watchdog = start_watchdog("kill -KILL 0")
        self.started = time.perf_counter()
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

    def has_ended(self) -> bool:
        return self.process.poll() is not None

    def wait(self, deadline: Deadline | None = None) -> tuple[int, str]:
        """Wait for the exit status, and the end of what was written to stderr, or else stdout."""
        pipe = self.process.stderr or self.process.stdout
        assert pipe is not None
        printed = Tail(pipe.fileno())
        wait(self.has_ended, deadline or Deadline(), {printed.fd: printed.read})
        return self.process.returncode, printed.text()

    def close(self) -> None:
        if not self.has_ended():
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


def start_watchdog(script: str, *arguments: str) -> subprocess.Popen[bytes]:
    """Start a shell in a new process group, to run `script` when this process dies."""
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


def kill_tree(pid: int) -> None:
    """Kill a process and its descendants, also those that have left its process group."""
    with suppress(psutil.Error):
        parent = psutil.Process(pid)
        for process in (parent, *parent.children(recursive=True)):
            _kill(process.pid)


def is_valgrind_of(folder: Path, pid: int) -> bool:
    """Whether this process is a Callgrind that writes its profile to `folder`."""
    try:
        words = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")
    except OSError:
        return False
    return _CALLGRIND in words and any(f"out-file={folder}/" in word for word in words)


def valgrinds_of(folder: Path) -> set[int]:
    """Find the Callgrinds that write to `folder`, even daemons that left our process group."""
    return {pid for pid in psutil.pids() if is_valgrind_of(folder, pid)}


def kill_valgrinds(folder: Path) -> set[int]:
    """Kill `valgrinds_of(folder)`, and return their ids."""
    killed: set[int] = set()
    while running := valgrinds_of(folder) - killed:
        for pid in running:
            _kill(pid)
        killed |= running
    return killed


@contextmanager
def leaving_no_valgrinds(folder: Path) -> Iterator[None]:
    """Kill `valgrinds_of(folder)` when the block ends, or when this process dies inside it."""
    watchdog = start_watchdog(_KILL_VALGRINDS, str(folder))
    try:
        yield
    finally:
        kill_valgrinds(folder)
        stop_group(watchdog)


def terminate_as_interrupt() -> AbstractContextManager[None]:
    """Let SIGTERM raise KeyboardInterrupt, as Ctrl-C does."""
    return _handling(signal.SIGTERM, signal.default_int_handler)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Ignore Ctrl-C and SIGTERM, for a short step that saves what a long one has found."""
    with _handling(signal.SIGINT, signal.SIG_IGN), _handling(signal.SIGTERM, signal.SIG_IGN):
        yield


@contextmanager
def _handling(number: int, handler: Any) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)


def available_cores() -> int:
    """How many processes can run at once: the cores allowed, within a container's CPU quota."""
    return min([len(os.sched_getaffinity(0)), *cpu_quotas()])


def cpu_quotas(root: Path = Path("/")) -> Iterator[int]:
    """The quota, in whole cores, of this process's control group and of each group above it."""
    mount = root / "sys/fs/cgroup"
    try:
        groups = [
            line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()
        ]
    except OSError:
        return
    for _, controllers, name in groups:
        # Version 2 names no controllers. Its cpu.max holds `150000 100000`, or `max 100000`.
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        for group in (Path(name), *Path(name).parents):
            folder = mount / controllers / str(group).lstrip("/")
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((folder / f).read_text() for f in files).split())
                if quota > 0:
                    yield -(-quota // period)


@cache
def compiler_slots(jobs: int | None) -> threading.Semaphore:
    """What bounds the compilers of all benchmarks together, where each may start several."""
    return threading.Semaphore(jobs or available_cores())


def _kill(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signal.SIGKILL)


class Answer(NamedTuple):
    status: int
    output: str  # decoded as file names are, so that the paths in it can be opened
    errors: str


def run_tool(
    *command: str | Path,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
) -> Answer:
    """Run a short command to its end. `env` replaces this process's variables."""
    try:
        done = subprocess.run(
            command,
            cwd=cwd,
            env={**(os.environ if env is None else env), **_PLAIN},
            input=stdin.encode(),
            capture_output=True,
        )
    except OSError as error:
        return Answer(_NOT_STARTED, "", str(error))
    return Answer(done.returncode, os.fsdecode(done.stdout), done.stderr.decode(errors="replace"))


class BuildFailed(MeasurementError):
    """The build command exited with `status`, after it had printed `last_lines`."""

    def __init__(self, command: str, status: int, last_lines: list[str]) -> None:
        headline = f"The build failed: `{command}` exited with status {status}. Fix it first."
        super().__init__("\n  ".join([headline, *last_lines]))
        self.status, self.last_lines = status, last_lines


def run_build(command: str, folder: Path, env: Mapping[str, str]) -> None:
    """Run the project's own build command."""
    with Guarded(
        ["/bin/sh", "-c", command],
        env={**env, "PWD": str(folder)},
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as build:
        status, printed = build.wait()
    if status:
        raise BuildFailed(command, status, printed.splitlines()[-20:])
