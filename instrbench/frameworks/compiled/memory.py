"""Tracking the timed loops of Google Benchmark, criterion and libtest.

Their harnesses are read as they are under Callgrind, with readings of the clock in place of its
dumps. A first run finds those readings, and a second counts between them.
"""

import re
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import cache

from instrbench.frameworks.compiled import google_benchmark, rust
from instrbench.frameworks.compiled.binary import Binary, as_program, with_arguments
from instrbench.frameworks.compiled.harness import Timed
from instrbench.frameworks.compiled.recording import Cut
from instrbench.host import binaries
from instrbench.host.processes import DISCARD
from instrbench.host.scratch import temporary_folder
from instrbench.measure.benchmark import Benchmark, Results, RunOptions
from instrbench.measure.memory.record import ClockReading, NativeFrame, Record
from instrbench.measure.memory.tracker import Tracked, Unseen
from instrbench.measure.program.native import track_run

_CHANGE = struct.Struct("3q")  # worker/memory/start.c's: a reading, a scope and a phase
# benchmark::State::PauseTiming()
_TIMER_FUNCTION = re.compile(r"benchmark::State::(Start|Finish|Resume|Pause)(?:KeepRunning|Timing)")
_NOT_FOUND = (
    "without Valgrind its loop is found by its harness's readings of the clock, and those are not "
    "certain here. Keep the clock out of the benchmark."
)


class _Phase(IntEnum):
    """As in worker/memory/tracker.h."""

    CLOSED = -1
    WARMING_UP = 0
    COUNTING = 1
    FREEING = 2  # A result that is dropped outside the timed loop is not retained.


def track_binary(
    benchmark: Benchmark[Binary], options: RunOptions, counted: Results
) -> dict[str, Tracked | Unseen]:
    binary = benchmark.code
    names = {binary.printed_as[name]: name for name in benchmark.members if name in counted}
    found: dict[str, Tracked | Unseen] = dict.fromkeys(counted, Unseen(_NOT_FOUND))
    for batch in binary.harness.batches(list(names)):
        records, printed = _run(benchmark, options, batch, b"")
        readings = _readings(records)
        is_google = isinstance(binary.harness, google_benchmark.GoogleBenchmark)
        cuts = list(_timer_cuts(readings) if is_google else _clock_cuts(readings))
        outcomes = binary.harness.read(batch, printed, cuts).outcomes
        loops = {name: loop for name, loop in outcomes.items() if isinstance(loop, Timed)}
        records, _ = _run(benchmark, options, batch, _plan(list(loops.values()), cuts))
        if len(_readings(records)) == len(readings):
            found |= {names[name]: Tracked(records, str(n)) for n, name in enumerate(loops)}
    return found


def _run(
    benchmark: Benchmark[Binary], options: RunOptions, names: Sequence[str], plan: bytes
) -> tuple[list[Record], bytes]:
    """The records of one run, and the harness's output."""
    harness = benchmark.code.harness
    with temporary_folder() as folder:
        output = folder / "output"
        (folder / "plan").write_bytes(plan)
        program = with_arguments(as_program(benchmark), *harness.arguments(names, output))
        variables = {
            "INSTRBENCH_MEMORY_PLAN": str(folder / "plan"),
            "INSTRBENCH_MEMORY_OUTPUT": str(output),
        }
        stdout = output if harness.prints_to_stdout else DISCARD
        return track_run(program, options, variables, stdout), output.read_bytes()


def _readings(records: Sequence[Record]) -> Sequence[ClockReading]:
    """The binary's own. A forked child begins with a copy of those made before it."""
    return max((record.readings for record in records), key=len)


def _clock_cuts(readings: Sequence[ClockReading]) -> Iterator[Cut]:
    for number, reading in enumerate(readings):
        for trigger in (rust.READING, rust.READ):
            yield Cut(number, trigger, 0, reading.printed)


def _timer_cuts(readings: Sequence[ClockReading]) -> Iterator[Cut]:
    """A cut wherever a thread's timer starts or stops. Each of those reads two clocks.

    StartKeepRunning ends by jumping to ResumeTiming, so only the loop's state tells them apart.
    """
    functions = cache(_timer_functions)
    last: dict[int, str] = {}
    for number, (printed, thread, stack) in enumerate(readings):
        inside = {
            name
            for frame in stack
            if isinstance(frame, NativeFrame)
            for addresses, name in functions(frame.object)
            if frame.returns_to - 1 in addresses
        }
        before = trigger = last.get(thread, google_benchmark.FINISH)
        if "Finish" in inside:
            trigger = google_benchmark.FINISH
        elif "Pause" in inside:
            trigger = google_benchmark.PAUSE
        elif inside and before == google_benchmark.FINISH:
            trigger = google_benchmark.START
        elif inside and before == google_benchmark.PAUSE:
            trigger = google_benchmark.RESUME
        if trigger != before:
            last[thread] = trigger
            yield Cut(number, trigger, thread, printed)


def _timer_functions(path: str) -> list[tuple[range, str]]:
    return [
        (range(each.address, each.address + each.size), found[1])
        for each in binaries.functions(path)
        if (found := _TIMER_FUNCTION.match(each.name))
    ]


def _plan(loops: Sequence[Timed], cuts: Sequence[Cut]) -> bytes:
    """A loop is counted while any of its threads is in a timed stretch, which a cut ends."""
    begins: dict[Cut, int] = {}
    last: dict[int, int] = {}
    for cut in cuts:
        begins[cut], last[cut.thread] = last.get(cut.thread, 0), cut.number
    changes: dict[int, tuple[int, _Phase]] = {}
    for scope, loop in enumerate(loops):
        for phase, ends in ((_Phase.WARMING_UP, loop.first_cuts), (_Phase.COUNTING, loop.cuts)):
            steps = Counter(begins[cut] for cut in ends)
            steps.subtract(cut.number for cut in ends)
            running = 0
            for reading, step in sorted(steps.items()):
                if not running and step:
                    changes[reading] = scope, phase
                running += step
                if not running and step:
                    is_counted = phase is _Phase.COUNTING
                    changes[reading] = scope, _Phase.FREEING if is_counted else _Phase.CLOSED
    return b"".join(_CHANGE.pack(reading, *changes[reading]) for reading in sorted(changes))
