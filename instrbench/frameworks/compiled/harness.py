"""Running a framework's binary by a script, which decides what its clock reads.

A Harness knows which functions read the clock, and how many iterations follow from the answer.
`play` runs a Script in a fork of the started binary, under Valgrind or natively.
"""

import os
import re
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial
from typing import Any, ClassVar, NamedTuple

from instrbench.errors import MeasurementError, ToolError
from instrbench.host.scratch import built_library, new_folder, preloading, scratch_folder
from instrbench.measure.benchmark import Benchmark, RunOptions
from instrbench.measure.failures import explain
from instrbench.measure.forkserver import pool
from instrbench.measure.forkserver.server import Outcome, Server
from instrbench.measure.program.invocation import Command, prepare
from instrbench.measure.valgrind import MOST_THREADS, USUAL_THREADS

SECOND = 10**9
AGES = 10**6 * SECOND  # A loop that takes so long is any framework's last.
WINDOWS = (10, 20, 50, 100, 200, 500, 1000)  # of iterations
REPORT = 98  # the descriptor on which a framework can write a report
# The brackets of BM_sort(x): what has a meaning in POSIX's regular expressions, and in Rust's
_SPECIAL = re.compile(r"[.[\\()*+?{|^$]")
SURVEY_BLOCKS = 10_000_000  # A survey ends before its iterations weigh more.
# The parts of `struct script` in worker/preload/loops.c: what it is told, what it answers, a loop
_TOLD, _ANSWERED, _LOOP = struct.Struct("12q"), struct.Struct("8q"), struct.Struct("4q")
_OPTIONS = (
    "--compress-strings=no",  # A dump can be read without those before it.
    "--fn-skip=std::*chrono::*steady_clock::now*",  # It is the framework's where that calls it.
)


class Role(IntEnum):
    """What it means when a function reads the clock. As in worker/preload/loops.c."""

    OTHER = 0
    START = 1  # of a loop, or of its next stretch after a pause
    PAUSE = 2
    END = 3
    EITHER = 4  # the start and the end in turn
    AROUND = 5  # The function holds a whole loop, and its first and last readings time that.
    IGNORED = 6


class Loop(NamedTuple):
    iterations: int  # that the framework will run, given the loops before
    elapsed: int = AGES  # the nanoseconds that it is told the loop took
    skip: int = 0  # how many readings come first that do not start its clock


@dataclass(frozen=True)
class Script:
    """One run of a binary. Any loops after its `loops` take AGES."""

    arguments: Sequence[str]
    loops: Sequence[Loop] = ()
    counted: int = -1  # the place of the loop to count, if there is one
    first: int = 0  # The loops before this one are other benchmarks'.
    stops: bool = False  # The process ends with its last loop, as the framework would go on.
    threads: int = 1  # that each run the loop
    growth: int = 0  # in a survey, how many times longer than the last a loop is
    output: int = 1  # the descriptor whose output is kept
    same_sites: bool = False  # All loops after the first read the clock at the same two places.


class Played(NamedTuple):
    """What a run did."""

    script: Script
    outcome: Outcome
    output: str
    blocks: Sequence[int]  # of each loop, under Valgrind. It is 0 for one that was not run.
    sites: Sequence[int]  # at how many places in the code each loop read the clock
    begun: int  # loops
    ended: int
    readings: int  # that were taken for the framework's
    marked: bool  # whether a function with the role START read the clock
    hidden_pause: bool  # whether a timed loop read the wall clock and then the CPU's
    stray_reading: bool  # whether a loop read it elsewhere, in spite of `same_sites`
    cpu: int  # the counted loop's nanoseconds, in a native run
    wall: int


@dataclass(frozen=True, eq=False)  # A binary that is listed again may have been built again.
class Binary:
    command: Command  # without arguments
    variables: Mapping[str, str]  # that its tool would set. They hold paths, so no result has them.
    marks: bytes  # the addresses of the functions that have a role
    static: tuple[int, ...] = ()  # if it is, the addresses of its clock_gettime and its .eh_frame
    idle: Sequence[str] = ()  # arguments with which it starts its framework, but runs no benchmark
    warnings: tuple[str, ...] = ()
    compiler: str | None = None


@dataclass(frozen=True)
class Harness(ABC):
    """One benchmark of a binary. It is the `code` of a Benchmark."""

    binary: Binary
    name: str  # as the binary lists it
    given: tuple[str, ...] = ()  # those of the user's arguments that every run has

    signs: ClassVar[Sequence[bytes]]  # A binary of this framework holds one of these texts.
    library_signs: ClassVar[Sequence[bytes]] = ()  # Its shared library holds one of these.
    roles: ClassVar[Mapping[str, Role]] = {}  # by a pattern for the start of a function's name
    unmarked: ClassVar[Role] = Role.OTHER  # the role of all other readings
    near: ClassVar[bool] = True  # whether the functions with a role have small stack frames
    tick: ClassVar[int] = 0  # the least nanoseconds between two readings, until the first loop
    own: ClassVar[str]  # a pattern for `function object`, of those that only read its clock
    not_found: ClassVar[str]  # why its loop may not be found, with the remedy

    @abstractmethod
    def script(self, window: int) -> Script:
        """A warm-up, and then a counted loop of at least so many iterations."""

    @abstractmethod
    def survey(self) -> Script | None:
        """A warm-up, and then about 1,000 iterations. None if the user has fixed their number."""

    def rehearsal(self, window: int) -> tuple[Script, int] | None:
        """Where all readings of the clock look alike: a run, and how many the framework makes."""
        return None

    def review(self, played: Played) -> None:  # noqa: B027
        """Raise the failure or the skip that a run's output tells of."""

    def iterations(self, played: Played) -> int:
        """How many the counted loop has run."""
        return played.script.loops[played.script.counted].iterations

    def has_left_early(self, played: Played) -> bool:
        return played.begun == played.ended + 1 <= played.script.counted + 1


def growing(factor: int, window: int, too_short: int = 0) -> list[Loop]:
    """Loops from one iteration up to the window, for a framework that finds each too short."""
    loops = [Loop(1, too_short)]
    while loops[-1].iterations < window:
        loops.append(Loop(factor * loops[-1].iterations, too_short))
    return [*loops[:-1], loops[-1]._replace(elapsed=AGES)]


def clock_was_read(readings: int, expected: int, remedy: str = "") -> MeasurementError:
    return MeasurementError(
        f"It read the clock {readings:,} times, where its framework does so {expected:,} times, so "
        "the start and the end of its loop are not certain. Keep the clock out of the benchmark, "
        f"and time one loop in it. {remedy}".strip()
    )


def escaped(name: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", name)


@contextmanager
def play(benchmark: Benchmark[Harness], options: RunOptions, script: Script) -> Iterator[Played]:
    """Run it to its end, however that goes. Its files last until the `with` block ends."""
    binary, apart = benchmark.code.binary, script.threads > 1
    files = {
        "script": _encode(benchmark.code, script),
        "marks": binary.marks + b"\0",
        "output": b"",
    }
    for threads in (USUAL_THREADS, MOST_THREADS):  # Room for more makes each fork slower.
        start = partial(_start, benchmark, options, apart, threads, binary.idle)
        with (
            pool.borrow((binary, apart, threads), benchmark, start, start_once=True) as server,
            server.run(benchmark, options, files) as outcome,
        ):
            if threads == MOST_THREADS or not outcome.valgrind_failed:
                yield _decode(script, outcome)
                return


@contextmanager
def play_well(
    benchmark: Benchmark[Harness], options: RunOptions, script: Script
) -> Iterator[Played]:
    """Like `play`, but raise why it failed."""
    with play(benchmark, options, script) as played:
        benchmark.code.review(played)
        if status := played.outcome.status:
            raise MeasurementError(explain(status, played.outcome.log, played.outcome.stderr))
        if benchmark.code.has_left_early(played):
            raise MeasurementError("It left its timed loop early, by exit(), `break` or `return`.")
        if played.begun <= max(script.counted, script.first):
            raise MeasurementError(f"Its timed loop cannot be found. {benchmark.code.not_found}")
        yield played


def natively(benchmark: Benchmark[Harness]) -> Benchmark[Harness]:
    return replace(benchmark, definition=replace(benchmark.definition, simulate=()), native=True)


def _start(
    benchmark: Benchmark[Harness],
    options: RunOptions,
    apart: bool,
    threads: int,
    idle: Sequence[str],
) -> tuple[Server, None]:
    """Threads that each run the loop are counted `apart`. A single loop counts its helpers too."""
    binary, library = benchmark.code.binary, built_library("loops")
    if library is None:
        raise ToolError(
            "instrbench's library for benchmark binaries was not built when it was installed. "
            "Install a C compiler, and then instrbench again with `--force-reinstall "
            "--no-cache-dir`."
        )
    folder, made = new_folder(), benchmark.definition
    (folder / "idle").write_bytes(_words(idle))
    argv = (*binary.command.argv, "--instrbench-serve", str(folder))
    general: Benchmark[Any] = benchmark
    program = replace(
        general,
        code=replace(binary.command, argv=argv),
        definition=replace(made, environ={**binary.variables, **made.environ}),
    )
    how = prepare(program, folder)
    link = scratch_folder() / "loops.so"
    environment = how.environment | preloading(library, link, how.environment, last=True)
    valgrinds = [] if benchmark.native else [*_OPTIONS, *["--separate-threads=yes"] * apart]
    argv = how.argv
    if binary.static:  # It runs inside another program: see worker/preload/static_program.h.
        argv = ("/bin/false", *argv[1:], argv[0], *(f"{each:016x}" for each in binary.static))
    server = Server([*valgrinds, *argv], environment, folder, benchmark, options, threads)
    if not server.start_error:
        return server, None
    server.close()
    if idle:  # Not every main() can be undone: see worker/preload/rewind.h.
        return _start(benchmark, options, apart, threads, ())
    raise MeasurementError(how.storable(server.start_error))


def _encode(harness: Harness, script: Script) -> bytes:
    told = _TOLD.pack(
        *(len(script.loops), script.first, script.counted, script.stops, script.threads),
        *(harness.unmarked, harness.near, harness.tick, SURVEY_BLOCKS, script.growth),
        *(script.output, script.same_sites),
    )
    loops = b"".join(_LOOP.pack(loop.elapsed, loop.skip, 0, 0) for loop in script.loops)
    return told + bytes(_ANSWERED.size) + loops + _words(script.arguments) + b"\0"


def _decode(script: Script, outcome: Outcome) -> Played:
    written = (outcome.folder / "script").read_bytes()[_TOLD.size :]
    loops = list(_LOOP.iter_unpack(written[_ANSWERED.size :][: len(script.loops) * _LOOP.size]))
    blocks, sites = [each[2] for each in loops], [each[3] for each in loops]
    output = os.fsdecode((outcome.folder / "output").read_bytes())
    return Played(script, outcome, output, blocks, sites, *_ANSWERED.unpack_from(written))


def _words(arguments: Sequence[str]) -> bytes:
    return b"".join(os.fsencode(f" {word}\0") for word in arguments)
