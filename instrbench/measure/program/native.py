"""Running a program without Valgrind, on a clock, perhaps with a library that times its parts."""

import os
import platform
import struct
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterable
from concurrent import futures
from dataclasses import replace
from pathlib import Path

from instrbench.errors import InstrbenchError, MeasurementError
from instrbench.host.build import WORKER, compile_object, link
from instrbench.host.compilers import find_compiler
from instrbench.host.processes import DISCARD
from instrbench.host.scratch import preloading, temporary_folder
from instrbench.measure.benchmark import Benchmark, Reading, Results, RunOptions, Stopwatch
from instrbench.measure.program.invocation import Command, Invocation, prepare, region_prefix

_RECORD = struct.Struct("2q208s")  # worker/preload/region_clock.c's: CPU time, wall time and name
_UNSEEN = (
    "Without Valgrind its entries were not all seen, as happens in a static program, in a library "
    "that is loaded later, or where threads overlap."
)


def run(
    benchmark: Benchmark[Command], options: RunOptions, folder: Path, number: int = 1
) -> Reading:
    """Run it so many times, or raise why it failed. `folder` is for its files."""
    how = prepare(benchmark, folder)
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
    how = prepare(benchmark, folder)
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


def _run_once(
    how: Invocation, benchmark: Benchmark[Command], options: RunOptions, output: Path | str
) -> Reading:
    deadline = options.deadline(benchmark.settings.timeout, "The program")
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
    """Wait for the process, and keep the CPU time that Popen's own wait would drop."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return Reading(usage.ru_utime + usage.ru_stime, time.perf_counter() - started)


def stopwatch(benchmark: Benchmark[Command], options: RunOptions, counted: Results) -> Stopwatch:
    if function := benchmark.definition.function:
        raise MeasurementError(
            f"Only Valgrind can tell when the program is inside {function}: put a region there."
        )
    entries = {name: s.facts["entries"] for name, s in counted.items() if "entries" in s.facts}
    wants_whole = not counted or len(entries) < len(counted)
    prefix = region_prefix(benchmark)
    library, reason = None, _UNSEEN
    try:
        library = _region_library() if entries else None
    except MeasurementError as error:
        reason = str(error)

    def read(number: int) -> dict[str, Reading]:
        found = dict.fromkeys(entries, Reading(0, 0, reason))
        with temporary_folder() as folder:
            # The library slows the program's start, so the whole is timed in runs without it.
            if wants_whole:
                found[benchmark.name] = run(benchmark, options, folder, number)
            if library:
                records = run_preloaded(benchmark, options, folder, library, number)
                for region, readings in _by_region(records).items():
                    if len(readings) == entries.get(prefix + region):
                        found[prefix + region] = total(readings)
        return found

    return read


def _region_library() -> Path:
    if platform.machine() != "x86_64":
        raise MeasurementError("Regions can be timed only on x86-64.")
    return build_preload("region_clock.c", "-mgeneral-regs-only", "-fno-builtin")


def _by_region(records: bytes) -> dict[str, list[Reading]]:
    entries = defaultdict(list)
    whole = len(records) - len(records) % _RECORD.size  # The disk may have filled.
    for cpu, wall, name in _RECORD.iter_unpack(records[:whole]):
        entries[os.fsdecode(name.rstrip(b"\0")).strip()].append(Reading(cpu / 1e9, wall / 1e9))
    return entries
