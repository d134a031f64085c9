"""The pass that runs benchmarks natively on a clock.

The other passes run beside other benchmarks' Valgrinds. This one runs when all counting has
ended, one process at a time, and two sides take turns so that other load slows both alike.
"""

import hashlib
import math
import platform
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from instrbench.errors import InstrbenchError
from instrbench.host.words import plural
from instrbench.measure.benchmark import (
    Benchmark,
    Reading,
    Results,
    RunOptions,
    Stopwatch,
    as_native,
    by_result,
)
from instrbench.measure.forkserver import pool
from instrbench.measure.variables import passed_variables, without_values
from instrbench.results.figures import LEAST_ROUNDS, Time
from instrbench.results.names import owner_of
from instrbench.results.stats import CallgrindStats

_MOST_ROUNDS = 21
_ENOUGH_SECONDS = 1  # for one benchmark on each side, once it has had the least rounds
_SHORTEST_BATCH = 20e-6  # seconds: starting and stopping the clock disturbs a shorter one
_LEAST_SECONDS = 1e-10  # per run


class Counted(NamedTuple):
    """One side: the benchmarks, and the results of those that were counted."""

    benchmarks: Sequence[Benchmark[Any]]
    results: Mapping[str, CallgrindStats]


def add_times(counted: Counted, options: RunOptions) -> Results:
    """The results, each with its time or the reason why it has none."""
    names = [name for name, stats in counted.results.items() if stats.error is None]
    return _time_sides([counted], [(name,) for name in names], options)[0]


def add_times_in_turns(
    base: Counted, head: Counted, pairs: Sequence[tuple[str, str]], options: RunOptions
) -> list[Results]:
    """Both sides' results, with times for these pairs of a base's name and a head's."""
    return _time_sides([base, head], pairs, options)


@dataclass
class _Timed:
    """One side's benchmark, and what the clock has said of its wanted results so far."""

    benchmark: Benchmark[Any]
    results: Results
    stopwatch: Stopwatch | None = None  # until there is nothing left that it can time
    scale: int = 1  # how many times the counted runs it makes
    samples: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    reasons: dict[str, str] = field(default_factory=dict)  # why a result has no time

    def prepare(self, options: RunOptions) -> None:
        if (make := self.benchmark.target.time) is None:
            self._give_up("instrbench can run this kind of benchmark only under Valgrind.")
            return
        try:
            self.benchmark = as_native(self.benchmark, self.results)
            self.stopwatch = make(self.benchmark, options, self.results)
        except Exception as error:  # Whatever goes wrong here, the counts and the verdict stand.
            self._give_up(_cause(error))
        first = self._read()  # It finds the caches cold, so it is no sample.
        if first and all(map(_may_run_more, self.results.values())):
            self._lengthen(min(reading.wall for reading in first.values()))

    def sample(self) -> None:
        for name, reading in self._read().items():
            runs = (self.results[name].number_per_run or 1) * self.scale
            self.samples[name].append(float(f"{max(reading.cpu / runs, _LEAST_SECONDS):.4g}"))

    def finished(self, session: str) -> Iterator[tuple[str, CallgrindStats]]:
        for name, stats in self.results.items():
            reason = self.reasons.get(name)
            taken = None if reason else Time(tuple(self.samples[name]), _machine(), session)
            yield name, replace(stats, time=taken, untimed=reason)

    def _lengthen(self, seconds: float) -> None:
        """Make more runs than were counted, where those are too short for the clock.

        They need not be the same work, where each changes the data of the next, so this adds as
        few as it can, and none if the statement cannot run that often.
        """
        assert self.stopwatch is not None
        try:
            while seconds < _SHORTEST_BATCH and self.scale < _SHORTEST_BATCH / _LEAST_SECONDS:
                self.scale *= min(math.ceil(_SHORTEST_BATCH / max(seconds, _LEAST_SECONDS)), 30)
                found = self.stopwatch(self.benchmark.number * self.scale).values()
                seconds = min(each.wall for each in found)
        except Exception:
            self.scale = 1

    def _read(self) -> dict[str, Reading]:
        if self.stopwatch is None:
            return {}
        try:
            found = self.stopwatch(self.benchmark.number * self.scale)
        except Exception as error:
            self._give_up(f"It failed without Valgrind: {_cause(error)}")
            return {}
        readings = {}
        for name in self.results.keys() - self.reasons.keys():
            reading = found.get(name) or Reading(0, 0, "It gave no such result without Valgrind.")
            if reading.unfit:
                self.reasons[name] = reading.unfit
            else:
                readings[name] = reading
        if not readings:
            self.stopwatch = None
        return readings

    def _give_up(self, reason: str) -> None:
        self.stopwatch = None
        reason = without_values(reason, passed_variables(self.benchmark.settings.pass_environ))
        sentence = reason.strip().splitlines()[0].partition(". ")[0].rstrip(".:") + "."
        self.reasons = dict.fromkeys(self.results, sentence) | self.reasons


def _time_sides(
    sides: Sequence[Counted], wanted: Sequence[tuple[str, ...]], options: RunOptions
) -> list[Results]:
    """Each of `wanted` names one result on every side."""
    by_name = [by_result(side.benchmarks) for side in sides]
    groups: dict[tuple[str, ...], list[_Timed]] = {}
    for names in wanted:
        benchmarks = list(map(_owner, names, by_name))
        key = tuple(benchmark.name for benchmark in benchmarks)
        timed_sides = groups.setdefault(key, [_Timed(benchmark, {}) for benchmark in benchmarks])
        for timed_side, side, name in zip(timed_sides, sides, names, strict=True):
            timed_side.results[name] = side.results[name]

    if wanted:
        options.announce(f"Timing {plural(len(wanted), 'benchmark')} natively")
    timed = [dict(side.results) for side in sides]
    try:
        for timed_sides in groups.values():
            _take_turns(timed_sides, options)
            session = uuid.uuid4().hex[:12] if len(sides) > 1 else ""
            for results, timed_side in zip(timed, timed_sides, strict=True):
                results.update(timed_side.finished(session))
    finally:
        pool.close_idle()
    return timed


def _owner(result: str, benchmarks: Mapping[str, Benchmark[Any]]) -> Benchmark[Any]:
    """Under `exec` a region's name does not hold its program's, but there is only one."""
    return benchmarks[owner_of(result, benchmarks) or next(iter(benchmarks))]


def _take_turns(timed_sides: Sequence[_Timed], options: RunOptions) -> None:
    for timed_side in timed_sides:
        timed_side.prepare(options)
    enough = time.monotonic() + _ENOUGH_SECONDS * len(timed_sides)
    for done in range(_MOST_ROUNDS):
        if done >= LEAST_ROUNDS and time.monotonic() > enough:
            break
        # Going first or second may matter, so that alternates too.
        for timed_side in timed_sides[:: -1 if done % 2 else 1]:
            timed_side.sample()


def _cause(error: Exception) -> str:
    is_expected = isinstance(error, InstrbenchError | OSError)
    return str(error) if is_expected else f"instrbench itself failed, so please report {error!r}"


def _may_run_more(stats: CallgrindStats) -> bool:
    """Whether its runs are one loop. Without a warm-up, it is the first run that is wanted."""
    made = stats.definition
    return bool(made and made.warmup and not made.rerun_setup and made.language != "command")


def _machine() -> str:
    return hashlib.sha256(repr(platform.uname()).encode()).hexdigest()[:12]
