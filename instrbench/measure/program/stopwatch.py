"""Timing a program natively: as a whole, and region by region."""

import os
import platform
import struct
from collections import defaultdict
from pathlib import Path

from instrbench.errors import MeasurementError
from instrbench.host.scratch import temporary_folder
from instrbench.measure.benchmark import Benchmark, Reading, Results, RunOptions, Stopwatch
from instrbench.measure.program import native
from instrbench.measure.program.invocation import Command, region_prefix

_RECORD = struct.Struct("2q208s")  # worker/preload/region_clock.c's: CPU time, wall time and name
_UNSEEN = (
    "Without Valgrind its entries were not all seen, as happens in a static program, in a library "
    "that is loaded later, or where threads overlap."
)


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
                found[benchmark.name] = native.run(benchmark, options, folder, number)
            if library:
                records = native.run_preloaded(benchmark, options, folder, library, number)
                for region, readings in _by_region(records).items():
                    if len(readings) == entries.get(prefix + region):
                        found[prefix + region] = native.total(readings)
        return found

    return read


def _region_library() -> Path:
    if platform.machine() != "x86_64":
        raise MeasurementError("Regions can be timed only on x86-64.")
    return native.build_preload("region_clock.c", "-mgeneral-regs-only", "-fno-builtin")


def _by_region(records: bytes) -> dict[str, list[Reading]]:
    entries = defaultdict(list)
    whole = len(records) - len(records) % _RECORD.size  # The disk may have filled.
    for cpu, wall, name in _RECORD.iter_unpack(records[:whole]):
        entries[os.fsdecode(name.rstrip(b"\0")).strip()].append(Reading(cpu / 1e9, wall / 1e9))
    return entries
