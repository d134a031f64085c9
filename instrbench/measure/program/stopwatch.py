"""Timing a program natively: as a whole, and region by region."""

import os
import platform
import struct
import subprocess
import time
from collections import defaultdict
from concurrent import futures
from dataclasses import replace
from pathlib import Path

from instrbench.callgrind.failures import explain
from instrbench.errors import InstrbenchError, MeasurementError
from instrbench.host.processes import DISCARD, Guarded
from instrbench.host.scratch import temporary_folder
from instrbench.measure.benchmark import Benchmark, Reading, Results, RunOptions, Stopwatch
from instrbench.measure.program.invocation import Command, Invocation, Regions, prepare
from instrbench.toolchain.build import WORKER, compile_object, link
from instrbench.toolchain.compilers import find_compiler

_RECORD = struct.Struct("2q208s")  # worker/preload/region_clock.c's: CPU time, wall time and name
_FLAGS = ("-O2", "-fPIC", "-mgeneral-regs-only", "-fno-builtin")
_UNSEEN = Reading(
    0,
    0,
    "Without Valgrind its entries were not all seen, as happens in a static program, in a library "
    "that is loaded later, or where threads overlap.",
)


def stopwatch(benchmark: Benchmark[Command], options: RunOptions, counted: Results) -> Stopwatch:
    if function := benchmark.definition.function:
        raise MeasurementError(
            f"Only Valgrind can tell when the program is inside {function}: put a region there."
        )
    # Later methods change how libraries run.
    benchmark = replace(benchmark, definition=replace(benchmark.definition, method=1))
    entries = {name: s.facts["entries"] for name, s in counted.items() if "entries" in s.facts}
    wants_whole = not counted or len(entries) < len(counted)
    prefix = f"{benchmark.name}/" if benchmark.code.regions is Regions.BESIDE_WHOLE else ""
    library = _build_library() if entries else ""

    def read(number: int) -> dict[str, Reading]:
        found: dict[str, Reading] = {}
        with temporary_folder() as folder:
            invocation = prepare(benchmark, folder)

            def run(**variables: str) -> list[Reading]:
                return [_run(benchmark, options, invocation, variables) for _ in range(number)]

            # The library slows the program's start, so the whole is timed in runs without it.
            if wants_whole:
                found[benchmark.name] = _total(run())
            if isinstance(library, Path):
                (records := folder / "times").touch()
                (folder / "clock.so").symlink_to(library)  # LD_PRELOAD cannot hold a space.
                preload = f"{folder}/clock.so {invocation.environment.get('LD_PRELOAD', '')}"
                run(LD_PRELOAD=preload.strip(), INSTRBENCH_TIMES=str(records))
                seen = _read_records(records, prefix)
                for name, expected in entries.items():
                    found[name] = _total(seen[name]) if len(seen[name]) == expected else _UNSEEN
            else:
                found |= dict.fromkeys(entries, Reading(0, 0, library))
        return found

    return read


def _build_library() -> Path | str:
    """The library that times regions, or the reason why there is none."""
    if platform.machine() != "x86_64":
        return "Regions can be timed only on x86-64."
    try:
        compiler = find_compiler("c")
        built = compile_object(compiler, WORKER / "preload/region_clock.c", _FLAGS, WORKER)
        return link(compiler, [built], ["-shared", "-pthread", "-Wl,-z,now"], WORKER)
    except InstrbenchError:
        return "Timing a region needs a C compiler that works: install gcc or clang."


def _run(
    benchmark: Benchmark[Command],
    options: RunOptions,
    invocation: Invocation,
    variables: dict[str, str],
) -> Reading:
    deadline = options.deadline(benchmark.timeout, "The program")
    with (
        open(invocation.stdin, "rb") as stdin,
        open(DISCARD, "wb") as discard,
        futures.ThreadPoolExecutor(1) as thread,
        Guarded(
            invocation.argv,
            env=invocation.environment | variables,
            cwd=invocation.cwd,
            stdin=stdin,
            stdout=discard,
            stderr=discard,
        ) as guarded,
    ):
        ending = thread.submit(_reap, guarded.process, guarded.started)
        while not futures.wait([ending], timeout=0.05).done:
            deadline.check()
    if status := guarded.process.returncode:
        raise MeasurementError(explain(status, "", "", f"The program {invocation.program.name}"))
    return ending.result()


def _reap(process: subprocess.Popen[bytes], started: float) -> Reading:
    """Popen's own wait would drop the CPU time."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return Reading(usage.ru_utime + usage.ru_stime, time.perf_counter() - started)


def _read_records(path: Path, prefix: str) -> defaultdict[str, list[Reading]]:
    seen = defaultdict(list)
    data = path.read_bytes()
    for cpu, wall, name in _RECORD.iter_unpack(data[: len(data) - len(data) % _RECORD.size]):
        seen[prefix + os.fsdecode(name.rstrip(b"\0")).strip()].append(
            Reading(cpu / 1e9, wall / 1e9)
        )
    return seen


def _total(readings: list[Reading]) -> Reading:
    return Reading(sum(each.cpu for each in readings), sum(each.wall for each in readings))
