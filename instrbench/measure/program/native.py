"""Running a program without Valgrind, on a clock, perhaps with a library that times its parts."""

import os
import subprocess
import time
from collections.abc import Iterable
from concurrent import futures
from dataclasses import replace
from pathlib import Path

from instrbench.callgrind.failures import explain
from instrbench.errors import InstrbenchError, MeasurementError
from instrbench.host.processes import DISCARD, Guarded
from instrbench.measure.benchmark import Benchmark, Reading, RunOptions
from instrbench.measure.program.invocation import Command, prepare
from instrbench.toolchain.build import WORKER, compile_object, link
from instrbench.toolchain.compilers import find_compiler


def run(
    benchmark: Benchmark[Command],
    options: RunOptions,
    folder: Path,
    number: int = 1,
    output: Path | str = DISCARD,
) -> Reading:
    """Run it so many times, or raise why it failed. `folder` is for its files."""
    # Later methods change how libraries run.
    plain = replace(benchmark, definition=replace(benchmark.definition, method=1))
    how, readings = prepare(plain, folder), []
    for _ in range(number):
        deadline = options.deadline(benchmark.timeout, "The program")
        with (
            open(how.stdin, "rb") as stdin,
            open(output, "wb") as stdout,
            open(DISCARD, "wb") as stderr,
            futures.ThreadPoolExecutor(1) as thread,
            Guarded(
                how.argv,
                env=how.environment,
                cwd=how.cwd,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
            ) as guarded,
        ):
            ending = thread.submit(_reap, guarded.process, guarded.started)
            while not futures.wait([ending], timeout=0.05).done:
                deadline.check()
        if status := guarded.process.returncode:
            raise MeasurementError(explain(status, "", "", f"The program {how.program.name}"))
        readings.append(ending.result())
    return total(readings)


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
    (folder / "clock.so").symlink_to(library)  # LD_PRELOAD cannot hold a path with a space.
    given = benchmark.definition.environ
    inherited = os.environ.get("LD_PRELOAD", "") if benchmark.code.inherit_environ else ""
    preload = f"{folder}/clock.so {given.get('LD_PRELOAD', inherited)}".strip()
    environ = {**given, "LD_PRELOAD": preload, "INSTRBENCH_TIMES": str(records)}
    definition = replace(benchmark.definition, environ=environ)
    run(replace(benchmark, definition=definition), options, folder, number, output)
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


def _reap(process: subprocess.Popen[bytes], started: float) -> Reading:
    """Popen's own wait would drop the CPU time."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return Reading(usage.ru_utime + usage.ru_stime, time.perf_counter() - started)
