"""What has to be known of a framework: who reads its clock, and how it answers what they read."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar, NamedTuple

from instrbench.errors import MeasurementError
from instrbench.measure.forkserver.server import Outcome
from instrbench.measure.program.invocation import Command

SECOND = 10**9
AGES = 10**6 * SECOND  # A loop that takes so long is any framework's last.
WINDOWS = (10, 20, 50, 100, 200, 500, 1000)  # of iterations
REPORT = 98  # the descriptor on which a framework can write a report
# The brackets of BM_sort(x): what has a meaning in POSIX's regular expressions, and in Rust's
_SPECIAL = re.compile(r"[.[\\()*+?{|^$]")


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
