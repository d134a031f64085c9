"""Running a program without Valgrind: under the tracer, on a clock, or with the heap tracker."""

import os
import platform
import struct
import subprocess
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent import futures
from dataclasses import replace
from functools import partial
from pathlib import Path

from instrbench.errors import InstrbenchError, MeasurementError
from instrbench.host import binaries
from instrbench.host.build import WORKER, compile_object, link
from instrbench.host.compilers import find_compiler
from instrbench.host.processes import DISCARD
from instrbench.host.scratch import preloading, temporary_folder
from instrbench.measure.benchmark import Benchmark, Reading, Results, RunOptions, Stopwatch
from instrbench.measure.memory import Record, read_records
from instrbench.measure.memory.tracker import (
    Tracked,
    Tracking,
    Unseen,
    calls_of_malloc,
    tracker_variable,
)
from instrbench.measure.program.invocation import Command, Invocation, prepare, region_prefix
from instrbench.measure.program.names import Wanted
from instrbench.results.stats import CallgrindStats

_RECORD = struct.Struct("2q208s")  # worker/preload/region_clock.c's: CPU time, wall time and name
_UNSEEN = (
    "Without Valgrind its entries were not all seen, as happens in a static program, in a library "
    "that is loaded later, or where threads overlap."
)


def trace(benchmark: Benchmark[Command], options: RunOptions) -> None:
    """Trace as many runs as a count makes: a run may read files that an earlier one wrote."""
    assert options.tracer is not None
    with temporary_folder() as folder:
        how = prepare(benchmark, folder)
        under = options.tracer.prefix(folder, how.environment)
        options.tracer.assign(benchmark.name, folder)
        for _ in range(benchmark.definition.warmup + benchmark.number):
            how.run(options.deadline(benchmark.settings.timeout, "The program"), under)


def stopwatch(benchmark: Benchmark[Command], options: RunOptions, counted: Results) -> Stopwatch:
    """Time the whole program, and each of its regions."""
    if function := benchmark.definition.function:
        raise MeasurementError(
            f"Only Valgrind can tell when the program is inside {function}: put a region there."
        )
    entries, prefix = _entries(counted), region_prefix(benchmark)
    wants_whole = not counted or len(entries) < len(counted)
    library, reason = None, _UNSEEN
    try:
        library = _region_library() if entries else None
    except MeasurementError as error:
        reason = str(error)

    def read(number: int) -> dict[str, Reading]:
        found = dict.fromkeys(entries, Reading(0, 0, reason))
        with temporary_folder() as folder:
            how, run = prepare(benchmark, folder), partial(_time, benchmark, options)
            # The library slows the program's start, so the whole is timed in runs without it.
            if wants_whole:
                found[benchmark.name] = _total([run(how) for _ in range(number)])
            if library:
                how = with_region_clock(how, library, folder)
                for _ in range(number):
                    run(how)
                for region, times in _by_region((folder / "times").read_bytes()).items():
                    if len(times) == entries.get(prefix + region):
                        found[prefix + region] = _total(times)
        return found

    return read


def _time(benchmark: Benchmark[Command], options: RunOptions, how: Invocation) -> Reading:
    """Time one run. The program's stderr is dropped, since a pipe would slow it down."""
    deadline = options.deadline(benchmark.settings.timeout, "The program")
    with (
        open(DISCARD, "wb") as discard,
        futures.ThreadPoolExecutor(1) as thread,
        how.start(stderr=discard) as guarded,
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
    cpu, wall = usage.ru_utime + usage.ru_stime, time.perf_counter() - started
    # Ending counts as one wait. A program with no other has only lost time to other programs.
    return Reading(cpu, min(cpu, wall) if usage.ru_nvcsw == 1 else wall)


def _total(readings: Sequence[Reading]) -> Reading:
    return Reading(sum(each.cpu for each in readings), sum(each.wall for each in readings))


def _region_library() -> Path:
    if platform.machine() != "x86_64":
        raise MeasurementError("Regions can be timed only on x86-64.")
    flags = "-O2", "-fPIC", "-mgeneral-regs-only", "-fno-builtin"
    try:
        compiler = find_compiler("c")
        built = compile_object(compiler, WORKER / "preload" / "region_clock.c", flags, WORKER)
        return link(compiler, [built], ["-shared", "-pthread", "-ldl", "-Wl,-z,now"], WORKER)
    except InstrbenchError as error:
        raise MeasurementError("Timing it needs a C compiler: install gcc or clang.") from error


def with_region_clock(how: Invocation, library: Path, folder: Path) -> Invocation:
    """Preload the `library` that times regions. It writes to the file `times` in `folder`."""
    (records := folder / "times").touch()
    preload = preloading(library, folder / "clock.so", how.environment)
    return replace(how, environment=how.environment | preload | {"INSTRBENCH_TIMES": str(records)})


def _by_region(records: bytes) -> dict[str, list[Reading]]:
    entries = defaultdict(list)
    whole = len(records) - len(records) % _RECORD.size  # The disk may have filled.
    for cpu, wall, name in _RECORD.iter_unpack(records[:whole]):
        entries[os.fsdecode(name.rstrip(b"\0")).strip()].append(Reading(cpu / 1e9, wall / 1e9))
    return entries


def track_command(
    benchmark: Benchmark[Command], options: RunOptions, counted: Results
) -> dict[str, Tracking]:
    """Track the heap of the whole program, of one function, or of each region."""
    if function := benchmark.definition.function:
        return {name: _track_inside(benchmark, options, function, s) for name, s in counted.items()}
    entries = _entries(counted)
    variables = {"INSTRBENCH_MEMORY_REGIONS": "1"} if entries else {}
    records = track_run(benchmark, options, variables, number=benchmark.number)
    found: dict[str, Tracking] = dict.fromkeys(counted, Tracked(records))
    for name in entries:
        found[name] = region = Tracked(records, name.removeprefix(region_prefix(benchmark)))
        if platform.machine() != "x86_64":
            found[name] = Unseen(
                "the tracker finds regions only on x86-64. Count the whole program."
            )
        elif sum(scope.entries for scope in region.scopes()) != entries[name]:
            found[name] = Unseen(
                "without Valgrind the region's entries were not all seen, as happens in a library "
                "that is loaded later. Link that library to the program, or count the whole "
                "program."
            )
    return found


def _track_inside(
    benchmark: Benchmark[Command], options: RunOptions, function: str, counted: CallgrindStats
) -> Tracking:
    """Track the blocks that are allocated while `function` is on the stack."""
    wanted, ran = Wanted(function), counted.costs.functions
    objects = {os.path.realpath(name.object) for name in ran if wanted.means(name.function)}
    symbols = "".join(
        f"{each.address:x} {each.address + each.size:x} {path}\n"
        for path in objects
        for each in binaries.functions(path)
        if wanted.means(each.name.replace(".cold", ""))
    )
    variables = {"INSTRBENCH_MEMORY_INSIDE": symbols}
    tracked = Tracked(track_run(benchmark, options, variables, number=benchmark.number))
    if sum(tally.allocations for tally in tracked.tallies()) < calls_of_malloc(counted.costs):
        return Unseen(
            f"not all of its allocations were seen to lie inside {function}, which may end in a "
            "jump or call very deeply. Put a region around its call."
        )
    return tracked


def track_run(
    benchmark: Benchmark[Command],
    options: RunOptions,
    variables: Mapping[str, str],
    number: int = 1,
) -> list[Record]:
    """Run the program with the heap tracker and these variables for it, and read its records.

    The warm-up is not repeated: its effects lie outside the process.
    """
    with temporary_folder() as folder:
        how = prepare(benchmark, folder)
        # Python's own allocator would hide its objects, if the program is Python.
        environ = {"PYTHONMALLOC": "malloc", **how.environment, **tracker_variable(how.environment)}
        how = replace(how, environment={**environ, **variables, "INSTRBENCH_MEMORY": str(folder)})
        for _ in range(number):
            how.run(options.deadline(benchmark.settings.timeout, "The program"))
        if records := read_records(folder):
            return records
    raise Unseen(
        "the tracker could not be loaded into the program, as happens in a static one. "
        "Link it dynamically."
    )


def _entries(counted: Results) -> dict[str, int]:
    """How often each region was entered under Valgrind, by the name of its result."""
    return {name: s.facts["entries"] for name, s in counted.items() if "entries" in s.facts}
