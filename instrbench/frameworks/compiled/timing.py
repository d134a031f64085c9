"""Timing a benchmark binary's loops natively, for `--time`.

Google Benchmark reports CPU time itself. Rust's harnesses know only the wall clock, so their one
run is timed between the same readings of the clock at which it is counted.
"""

import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

from instrbench.frameworks.compiled.binary import Binary, as_program, with_arguments
from instrbench.frameworks.compiled.google_benchmark import GoogleBenchmark, threads_of
from instrbench.frameworks.compiled.harness import Timed
from instrbench.frameworks.compiled.recording import Cut
from instrbench.frameworks.compiled.rust import READ, READING
from instrbench.host.scratch import temporary_folder
from instrbench.measure.benchmark import Benchmark, Reading, Results, RunOptions, Stopwatch
from instrbench.measure.program import native

# worker/preload/between_readings.c's: CPU time, wall time, and how many bytes had been printed
_RECORD = struct.Struct("3q")
_LEAST_INSTRUCTIONS = 200_000  # Fewer take less time than the page faults of a first run may.
_TOO_SHORT = Reading(0, 0, "Its one run is too short for a clock, but `cargo bench` can time it.")
_STATIC = Reading(0, 0, "The binary is static, so its clock cannot be made to include all threads.")
_NOT_FOUND = Reading(
    0, 0, "Only Valgrind can find a routine that reads the clock, or one in a static binary."
)


def stopwatch(benchmark: Benchmark[Binary], options: RunOptions, counted: Results) -> Stopwatch:
    binary = benchmark.code
    names = {binary.printed_as[name]: name for name in benchmark.members if name in counted}
    if isinstance(binary.harness, GoogleBenchmark):
        time_batch, source, short = _time_loops, "whole_cpu.c", []
    else:
        time_batch, source = _time_routines, "between_readings.c"
        short = [name for name in counted if counted[name].costs.total < _LEAST_INSTRUCTIONS]
    batches = list(binary.harness.batches([each for each in names if names[each] not in short]))
    library = native.build_preload(source)

    def read(_: int) -> dict[str, Reading]:
        found = dict.fromkeys(short, _TOO_SHORT)
        for batch in batches:
            for printed, (cpu, wall, unfit) in time_batch(benchmark, options, batch, library):
                runs = counted[names[printed]].number_per_run or 1
                found[names[printed]] = Reading(cpu * runs, wall * runs, unfit)
        return found

    return read


def _time_loops(
    benchmark: Benchmark[Binary], options: RunOptions, names: Sequence[str], library: Path
) -> Iterator[tuple[str, Reading]]:
    """One iteration of each. Threads that all run the loop add up their own clocks."""
    harness = benchmark.code.harness
    assert isinstance(harness, GoogleBenchmark)
    with temporary_folder() as folder:
        arguments = harness.timing_arguments(names, folder / "report")
        program = with_arguments(as_program(benchmark), *arguments)
        if threads_of(names[0]) > 1:
            native.run_native(program, options, folder)
        elif not native.run_preloaded(program, options, folder, library):
            yield from ((name, _STATIC) for name in names)
            return
        seconds = harness.seconds_per_iteration((folder / "report").read_bytes())
    yield from ((name, Reading(*seconds[name])) for name in names if name in seconds)


def _time_routines(
    benchmark: Benchmark[Binary], options: RunOptions, names: Sequence[str], library: Path
) -> Iterator[tuple[str, Reading]]:
    harness = benchmark.code.harness
    with temporary_folder() as folder:
        output = folder / "output"
        program = with_arguments(as_program(benchmark), *harness.arguments(names, output))
        data = native.run_preloaded(program, options, folder, library, output=output)
        printed = output.read_bytes()
    records = list(_RECORD.iter_unpack(data))
    # Callgrind cuts before and after each reading. All of a record's time lies before it.
    cuts = [
        Cut(number, trigger, 0, offset)
        for number, (_, _, offset) in enumerate(records)
        for trigger in (READING, READ)
    ]
    outcomes = harness.read(names, printed, cuts).outcomes
    for name in names:
        if isinstance(outcome := outcomes.get(name), Timed):
            spans = [records[cut.number] for cut in outcome.cuts if cut.trigger == READING]
            yield name, native.total(Reading(cpu / 1e9, wall / 1e9) for cpu, wall, _ in spans)
        else:
            yield name, _NOT_FOUND
