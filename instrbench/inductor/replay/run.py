"""Calls built kernels under Callgrind, on made-up data. replay.cpp is the other end."""

import os
import signal
import struct
import subprocess
import threading
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from instrbench.errors import MeasurementError
from instrbench.host.files import read_source
from instrbench.host.processes import Deadline, Guarded, Tail, available_cores, wait
from instrbench.host.scratch import full_disk_hint, temporary_folder
from instrbench.inductor.read.library import LibraryCall
from instrbench.inductor.read.module import Buffer, Call
from instrbench.inductor.read.values import DType
from instrbench.inductor.replay.library import DEFAULT_TIMEOUT, count_library_call
from instrbench.inductor.replay.toolchain import Built, Toolchain
from instrbench.inductor.sending import INSTALL_TORCH
from instrbench.measure.benchmark import Benchmark, RunOptions
from instrbench.measure.failures import explain
from instrbench.measure.valgrind import find_valgrind
from instrbench.results.costs import Costs
from instrbench.results.reader import read_dumps
from instrbench.results.reader.parts import dump_label
from instrbench.results.stats import CallgrindStats

_OPTIONS = (
    "--instr-atstart=no",  # Loading and filling buffers is quick.
    "--collect-atstart=no",
    "--toggle-collect=kernel",  # Per thread, and there is only one.
)
# `num_threads(N)` in a kernel beats OMP_NUM_THREADS, but not this.
_ENVIRON = {"OMP_THREAD_LIMIT": "1"}
# Exit statuses of replay.cpp's children. The dynamic linker uses the second too.
_THREW, _UNDEFINED_SYMBOL = 126, 127

# Positive, since a root or logarithm of a negative takes a slow path that real data does not.
_FLOATS = [(n * 37 % 61 + 1) / 62 for n in range(61)]
_STRUCT_CODES = {"float16": "e", "float32": "f", "float64": "d"}
_STRUCT_CODES |= {"complex32": "e", "complex64": "f", "complex128": "d"}


@dataclass(frozen=True)
class Replayed:
    """One counted call."""

    costs: Costs
    profile: bytes
    integers: int = 0  # what the integer buffers held
    used_torch: bool = True  # its headers or its library
    in_python: CallgrindStats | None = None  # a library call's whole result


class Replayer:
    """What the graphs of one run share: threads, the processes that replay, and library calls."""

    def __init__(
        self, toolchain: Toolchain, jobs: int | None, torch_state: Mapping[str, Any]
    ) -> None:
        self.toolchain, self._torch_state = toolchain, torch_state
        self._threads = ThreadPoolExecutor(jobs or available_cores())
        self._library_calls: dict[Hashable, Future[CallgrindStats]] = {}
        self._servers: dict[Hashable, _Server] = {}
        self._lock = threading.Lock()
        self._open = ExitStack()

    def close(self) -> None:
        self._open.close()
        self._threads.shutdown(cancel_futures=True)

    def start_build(self, source: str, options: RunOptions) -> Future[Built]:
        """The build cache sees to it that a kernel which graphs share is built once."""
        return self._threads.submit(self.toolchain.build, source, options.deadline(None))

    def start_library_call(
        self, call: LibraryCall, repeat: int, benchmark: Benchmark[Any], options: RunOptions
    ) -> Future[CallgrindStats]:
        """A call that graphs share is counted once in each repeat."""
        key = call, repeat
        with self._lock:
            if key not in self._library_calls:
                self._library_calls[key] = self._threads.submit(
                    count_library_call, call, self._torch_state, benchmark, options
                )
            return self._library_calls[key]

    def replay(
        self, built: Built, calls: Sequence[Call], benchmark: Benchmark[Any], options: RunOptions
    ) -> list[Replayed]:
        """Count each call of one kernel, or raise MeasurementError."""
        counted = {c: self._replay(built, c, benchmark, options) for c in dict.fromkeys(calls)}
        return [counted[call] for call in calls]

    def _replay(
        self, built: Built, call: Call, benchmark: Benchmark[Any], options: RunOptions
    ) -> Replayed:
        torch, seconds = self.toolchain.torch, benchmark.settings.timeout or DEFAULT_TIMEOUT
        libtorch, integers = None, 0
        while True:
            job = f"{built.library}\n{min(seconds, 1e8)} {_describe(call, integers)}"
            server = self._server(benchmark, libtorch)
            status, pid = server.run(job, options.deadline(None))
            if status == _UNDEFINED_SYMBOL and torch and not libtorch:
                libtorch = torch.library  # It loads slowly, so only the kernels that need it wait.
            elif status in (_THREW, -signal.SIGFPE) and not integers:
                integers = 1  # Zero is a valid index into anything, but no divisor.
            elif status:
                raise MeasurementError(server.explain(status, pid, seconds))
            else:
                return Replayed(*server.read(pid), integers, built.uses_torch or bool(libtorch))

    def _server(self, benchmark: Benchmark[Any], libtorch: Path | None) -> "_Server":
        env, simulate = benchmark.process_environment | _ENVIRON, benchmark.definition.simulate
        key = libtorch, simulate, tuple(env.items())
        with self._lock:
            if key not in self._servers:
                folder = self._open.enter_context(temporary_folder())
                command = [*find_valgrind().command(folder, simulate), *_OPTIONS]
                command += [str(self.toolchain.harness()), str(len(simulate)), str(libtorch or "")]
                pipe = subprocess.PIPE
                guarded = Guarded(command, env=env, cwd=folder, stdin=pipe, stdout=pipe)
                self._servers[key] = _Server(self._open.enter_context(guarded), folder)
            return self._servers[key]


class _Server:
    """One replay.cpp under Valgrind. It runs one job at a time."""

    def __init__(self, guarded: Guarded, folder: Path) -> None:
        self._guarded, self._folder = guarded, folder
        self._lock = threading.Lock()

    def run(self, job: str, deadline: Deadline) -> tuple[int, int]:
        """The exit status of the job's process, and its id."""
        process, answer = self._guarded.process, bytearray()
        assert process.stdin and process.stdout and process.stderr
        pipe, printed = process.stdout.fileno(), Tail(process.stderr.fileno())
        readers = {pipe: lambda: answer.extend(os.read(pipe, 64)), printed.fd: printed.read}
        with self._lock:
            deadline.check()
            (self._folder / "job").write_bytes(os.fsencode(job))
            with suppress(BrokenPipeError):
                process.stdin.write(b"\n")
            wait(lambda: answer or self._guarded.has_ended(), deadline, readers)
        if not answer:
            log = self._text(f"log.{process.pid}")
            why = explain(process.returncode, log, printed.text(), "The replay")
            raise MeasurementError(why + full_disk_hint(self._folder))
        pid, wait_status = map(int, answer.split())
        return os.waitstatus_to_exitcode(wait_status), pid

    def read(self, pid: int) -> tuple[Costs, bytes]:
        """The costs of a job that ended well, and its profile."""
        profile = self._folder / f"profile.{pid}"
        costs = read_dumps(profile, group=dump_label).get("kernel")
        if costs is None or not costs.total:
            raise MeasurementError("Callgrind did not see a whole call of `kernel`. Does it exit?")
        return costs, profile.read_bytes()

    def explain(self, status: int, pid: int, seconds: float) -> str:
        """Why a job failed."""
        said = self._text(f"output.{pid}").strip()
        if status == -signal.SIGALRM:
            return (
                f"The kernel was stopped after {seconds:g} s. Raise the timeout, or compile for "
                "smaller inputs."
            )
        if status == _THREW:
            return (
                f"The kernel threw: {said[:500]}\nIts integer inputs were made up, and it may need "
                "others. Count that part of the model with a Timer."
            )
        cause = explain(status, self._text(f"log.{pid}"), said, "The kernel")
        hint = f"\nIf that symbol is libtorch's, and torch is missing, run {INSTALL_TORCH}."
        return cause + (hint if status == _UNDEFINED_SYMBOL else "")

    def _text(self, name: str) -> str:
        return "\n".join(read_source(str(self._folder / name)))


def _describe(call: Call, integers: int) -> str:
    words: list[object] = [len(call.storages), *call.storages, len(call.arguments)]
    for value in call.arguments:
        if isinstance(value, Buffer):
            words += ["p", value.storage, value.start, value.size, _pattern(value.dtype, integers)]
        else:
            words += ["f" if isinstance(value, float) else "i", value]
    return " ".join(map(str, words))


def _pattern(dtype: DType, integers: int) -> str:
    """The bytes that a buffer repeats, in hexadecimal."""
    if dtype.name in _STRUCT_CODES:
        return struct.pack(f"<{len(_FLOATS)}{_STRUCT_CODES[dtype.name]}", *_FLOATS).hex()
    if dtype.name == "bfloat16":
        return b"".join(struct.pack("<f", number)[2:] for number in _FLOATS).hex()
    if dtype.name.startswith("float8"):
        return "30"  # between 0 and 1 in every layout
    return integers.to_bytes(dtype.size, "little").hex()
