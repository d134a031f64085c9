"""Running a program without Valgrind, on a clock, perhaps with a library that times its parts."""

import os
import subprocess
import time
from collections.abc import Iterable
from concurrent import futures
from dataclasses import replace
from pathlib import Path

from instrbench.errors import InstrbenchError, MeasurementError
from instrbench.host.preload import preloading
from instrbench.host.processes import DISCARD
from instrbench.measure.benchmark import Benchmark, Reading, RunOptions
from instrbench.measure.program.invocation import Command, Invocation, prepare
from instrbench.toolchain.build import WORKER, compile_object, link
from instrbench.toolchain.compilers import find_compiler


def run(
    benchmark: Benchmark[Command], options: RunOptions, folder: Path, number: int = 1
) -> Reading:
    """Run it so many times, or raise why it failed. `folder` is for its files."""
    how = _prepare(benchmark, folder)
    return total(_run_once(how, benchmark, options, DISCARD) for _ in range(number))


def run_preloaded(
    benchmark: Benchmark[Command],
    options: RunOptions,
    folder: Path,
    library: Path,
    number: int = 1,
    output: Path | str = DISCARD,
) -> bytes:
    """Run it with a library from `build_preload`, and return the records which that wrote."""
    (records := folder / "times").touch()
    how = _prepare(benchmark, folder)
    preload = preloading(library, folder / "clock.so", how.environment)
    how = replace(how, environment=how.environment | preload | {"INSTRBENCH_TIMES": str(records)})
    for _ in range(number):
        _run_once(how, benchmark, options, output)
    return records.read_bytes()


def build_preload(source: str, *flags: str) -> Path:
    """The library of a file in worker/preload."""
    try:
        compiler = find_compiler("c")
        built = compile_object(
            compiler, WORKER / "preload" / source, ["-O2", "-fPIC", *flags], WORKER
        )
        return link(compiler, [built], ["-shared", "-pthread", "-ldl", "-Wl,-z,now"], WORKER)
    except InstrbenchError as error:
        raise MeasurementError("Timing it needs a C compiler: install gcc or clang.") from error


def total(readings: Iterable[Reading]) -> Reading:
    listed = list(readings)
    return Reading(sum(each.cpu for each in listed), sum(each.wall for each in listed))


def _prepare(benchmark: Benchmark[Command], folder: Path) -> Invocation:
    """As method 1 starts it. Later methods change how libraries run."""
    return prepare(replace(benchmark, definition=replace(benchmark.definition, method=1)), folder)


def _run_once(
    how: Invocation, benchmark: Benchmark[Command], options: RunOptions, output: Path | str
) -> Reading:
    deadline = options.deadline(benchmark.timeout, "The program")
    with (
        open(DISCARD, "wb") as stderr,
        futures.ThreadPoolExecutor(1) as thread,
        how.start(output=output, stderr=stderr) as guarded,
    ):
        ending = thread.submit(_reap, guarded.process, guarded.started)
        while not futures.wait([ending], timeout=0.05).done:
            deadline.check()
    if status := guarded.process.returncode:
        raise MeasurementError(how.explain(status))
    return ending.result()


def _reap(process: subprocess.Popen[bytes], started: float) -> Reading:
    """Popen's own wait would drop the CPU time."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return Reading(usage.ru_utime + usage.ru_stime, time.perf_counter() - started)
