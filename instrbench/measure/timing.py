"""The pass that runs benchmarks natively, on the wall clock.

The other passes run beside other benchmarks' Valgrinds. This one runs when all counting has
ended, one process at a time, and two sides take turns so that other load slows both alike.
"""

import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median
from typing import Any, NamedTuple

from instrbench.errors import InstrbenchError
from instrbench.host.messages import plural
from instrbench.host.secrets import Secrets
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
from instrbench.results import syscalls
from instrbench.results.definition import Plan
from instrbench.results.figures import PAIRS, Time
from instrbench.results.names import owner_of
from instrbench.results.stats import CallgrindStats

_ROUNDS_ALONE = 7, 21  # the least and the most, for a result that is timed by itself
_ROUNDS_OF_A_PAIR = 3, 7  # for a pair of processes whose sides differ
_MOST_PAIRS = 10  # where the rounds are noisy, so that fewer might agree by chance
_ENOUGH_SECONDS = 1  # for one benchmark, once it has had the least rounds
_MARGINS = 1.3, 1.15  # How far inside the bounds clears a benchmark: in one round, and in several.
_LEAST_DIFFERENCE = 10e-6  # seconds in a round. One page fault can make a smaller one.
_LEAST_SECONDS = 1e-10  # per run
# Short runs are repeated up to so many instructions, but no further than counting has looked.
_BATCH, _MOST_RUNS = 1_000_000, 1000
_SYSTEM_CALL = 5000  # instructions that take as long


class Counted(NamedTuple):
    """One side: the benchmarks, and the results of those that were counted."""

    benchmarks: Sequence[Benchmark[Any]]
    results: Mapping[str, CallgrindStats]


Names = tuple[str, ...]  # of one result on each side
Bounds = tuple[float, float]  # Ratios of head to base between these two decide nothing.


def add_times(counted: Counted, options: RunOptions) -> Results:
    """The results, each with its time or the reason why it has none."""
    names = [(name,) for name, stats in counted.results.items() if stats.error is None]
    timed = dict(counted.results)
    for group in _groups([counted], names, options):
        for _ in _rounds(*_ROUNDS_ALONE):
            group.read(options)
        group.samples = group.rounds
        timed |= group.finished(session="")[0]
    pool.close_idle()
    return timed


def add_times_in_turns(
    sides: Sequence[Counted],
    wanted: Mapping[Names, Bounds],
    first_runs: Mapping[Names, Bounds],
    options: RunOptions,
) -> list[Results]:
    """Time the base and the head, and return the results that are `wanted` or in `first_runs`.

    Each gets one pair of processes, and more for as long as every pair is beyond the same bound.
    """
    groups = [(group, wanted) for group in _groups(sides, wanted, options)]
    firsts = [(g.of_first_run(), first_runs) for g, _ in groups if g.open <= first_runs.keys()]
    # By name, so that the benchmarks of one file come together and share their started processes.
    ordered = sorted([*groups, *firsts], key=lambda each: each[0].sides[-1].benchmark.name)
    try:
        for _ in range(_MOST_PAIRS):
            for group, bounds in ordered:
                if group.open:
                    options.activity(f"timing {group.sides[-1].benchmark.name}")
                    group.time_a_pair(bounds, options)
            pool.close_idle()  # The next pair's processes lie at other addresses.
    finally:
        pool.close_idle()
        options.activity("")
    session = uuid.uuid4().hex[:12]
    timed: list[Results] = [{} for _ in sides]
    for group, _ in groups:
        for results, found in zip(timed, group.finished(session), strict=True):
            results |= found
    for group, _ in firsts:
        for results, found in zip(timed, group.finished(session), strict=True):
            for name, first in found.items():
                if warm := results[name].time:
                    results[name] = replace(results[name], time=replace(warm, first_run=first.time))
    return timed


@dataclass
class _Side:
    """One side's benchmark, and those of its results that are to be timed."""

    benchmark: Benchmark[Any]
    results: Results
    stopwatch: Stopwatch | None = None

    def prepare(self, options: RunOptions) -> None:
        """Build and start what `read` needs. If that fails, `read` tries again and says why."""
        if self.stopwatch is None and (make := self.benchmark.target.time):
            self.stopwatch = make(as_native(self.benchmark, self.results), options, self.results)

    def read(self, scale: int, options: RunOptions) -> Mapping[str, Reading]:
        """Make `scale` times the counted runs. Whatever goes wrong here, the counts stand."""
        doing = ""
        try:
            self.prepare(options)
            if self.stopwatch is None:
                return self._unfit("instrbench can run this kind of benchmark only under Valgrind.")
            doing = "It failed without Valgrind: "
            return self.stopwatch(as_native(self.benchmark, self.results).number * scale)
        except (InstrbenchError, OSError) as error:
            return self._unfit(f"{doing}{error}")
        except Exception as error:
            return self._unfit(f"instrbench itself failed, so please report {error!r}")

    def _unfit(self, reason: str) -> dict[str, Reading]:
        reason = Secrets(self.benchmark.settings.pass_environ).out_of(reason)
        sentence = reason.strip().splitlines()[0].partition(". ")[0].rstrip(".:") + "."
        return dict.fromkeys(self.results, Reading(0, 0, sentence))

    def most_scale(self) -> int:
        """How many times the counted runs it takes to be long enough for the clock."""
        stats = next(iter(self.results.values()))
        calls = syscalls.by_name(stats.system_calls or ())
        waits = calls.keys() & (syscalls.WAITS | syscalls.SYNCS)
        if waits or not _may_run_more(self.benchmark, stats):
            return 1
        work = stats.costs.total + _SYSTEM_CALL * calls.total()
        return max(min(_BATCH // (work or 1), _MOST_RUNS // (stats.number_per_run or 1)), 1)


@dataclass
class _Group:
    """One benchmark on every side, and what the clock has said of its results so far."""

    sides: list[_Side]
    open: set[Names]  # the results that need more time
    scale: int = 0  # how many times the counted runs every side makes, once that is chosen
    turns: int = 0
    samples: dict[Names, list[list[Reading]]] = field(default_factory=lambda: defaultdict(list))
    rounds: dict[Names, list[list[Reading]]] = field(default_factory=lambda: defaultdict(list))
    unfit: dict[Names, list[Reading]] = field(default_factory=dict)

    def of_first_run(self) -> "_Group":
        """The same benchmark, with its very first call in place of the counted ones."""
        first = partial(replace, number_per_run=1, plan=Plan(warmup=0))
        sides = [
            _Side(side.benchmark, {name: first(stats) for name, stats in side.results.items()})
            for side in self.sides
        ]
        return _Group(sides, set(self.open), scale=1)

    def read(self, options: RunOptions) -> dict[Names, list[Reading]]:
        """Run each side once. Going first or second may matter, so that alternates."""
        if not self.open:
            return {}
        if not self.turns and self.sides[1:]:  # Only the runs need the machine to themselves.
            with ThreadPoolExecutor(options.jobs) as threads:
                for side in self.sides:
                    threads.submit(side.prepare, options)
        self.scale = self.scale or min(side.most_scale() for side in self.sides)
        self.turns += 1
        order = 1 if self.turns % 2 else -1
        found = [side.read(self.scale, options) for side in self.sides[::order]][::order]
        absent = Reading(0, 0, "It gave no such result without Valgrind.")
        readings = {
            names: [side.get(name, absent) for side, name in zip(found, names, strict=True)]
            for names in self.open
        }
        unfit = {names: each for names, each in readings.items() if any(r.unfit for r in each)}
        if unfit and self.scale > 1 and self.turns == 1:  # It may not bear running more often.
            self.scale = 1
            return self.read(options)
        self.unfit |= unfit
        self.open -= unfit.keys()
        for names in self.open:
            self.rounds[names].append(readings[names])
        return {names: readings[names] for names in self.open}

    def time_a_pair(self, bounds: Mapping[Names, Bounds], options: RunOptions) -> None:
        """Add a sample: each side's least time, since other load only ever adds to one."""
        least: dict[Names, list[Reading]] = {}
        for done in _rounds(*_ROUNDS_OF_A_PAIR):
            for names, readings in self.read(options).items():
                both = zip(readings, least.get(names, readings), strict=True)
                least[names] = [min(each, key=lambda reading: reading.wall) for each in both]
            margin = _MARGINS[done > 0]
            is_clear = not any(_direction(least[n], bounds[n], margin) for n in self.open)
            # One slow round of the other side must not clear a suspect.
            if is_clear and (not self.samples or done + 1 >= _ROUNDS_OF_A_PAIR[0]):
                break
        for names in set(self.open):
            self.samples[names].append(least[names])
            if self._is_settled(names, bounds[names]):
                self.open.remove(names)

    def _is_settled(self, names: Names, bounds: Bounds) -> bool:
        """Whether a pair has disagreed, or enough pairs agree and were no stroke of luck."""
        found = {_direction(pair, bounds) for pair in self.samples[names]}
        if found not in ({1}, {-1}):
            return True
        # The faster side must be so in most of its rounds, and not only in its best.
        sides = zip(*self.rounds[names], strict=True)
        old, new = (sorted(side, key=lambda reading: reading.wall) for side in sides)
        usual = 3 * len(old) // 4
        least_clear = (old[usual], new[0]) if found == {1} else (old[0], new[usual])
        return len(self.samples[names]) >= PAIRS and {_direction(least_clear, bounds)} == found

    def finished(self, session: str) -> list[Results]:
        """Each side's results, with their time or the reason why they have none."""
        done: list[Results] = [{} for _ in self.sides]
        for index, (side, results) in enumerate(zip(self.sides, done, strict=True)):
            for names, samples in self.samples.items():
                stats = side.results[names[index]]
                runs = (stats.number_per_run or 1) * self.scale
                taken = _time([sample[index] for sample in samples], runs, session)
                results[names[index]] = replace(stats, time=taken)
            for names, readings in self.unfit.items():
                reason = readings[index].unfit or None
                results[names[index]] = replace(side.results[names[index]], untimed=reason)
        return done


def _groups(sides: Sequence[Counted], wanted: Iterable[Names], options: RunOptions) -> list[_Group]:
    by_name = [by_result(side.benchmarks) for side in sides]
    groups: dict[Names, _Group] = {}
    for names in wanted:
        benchmarks = list(map(owner, names, by_name))
        key = tuple(benchmark.name for benchmark in benchmarks)
        group = groups.setdefault(key, _Group([_Side(each, {}) for each in benchmarks], set()))
        group.open.add(names)
        for timed, side, name in zip(group.sides, sides, names, strict=True):
            timed.results[name] = side.results[name]
    if count := sum(len(group.open) for group in groups.values()):
        options.announce(f"Timing {plural(count, 'benchmark')} natively")
    return list(groups.values())


def owner(result: str, benchmarks: Mapping[str, Benchmark[Any]]) -> Benchmark[Any]:
    """Find a result's benchmark. Under `exec` there is only one, which no region's name holds."""
    return benchmarks[owner_of(result, benchmarks) or next(iter(benchmarks))]


def _rounds(least: int, most: int) -> Iterable[int]:
    enough = time.monotonic() + _ENOUGH_SECONDS
    return (done for done in range(most) if done < least or time.monotonic() < enough)


def _direction(pair: Sequence[Reading], bounds: Bounds, margin: float = 1) -> int:
    """1 where the head is slower than the bounds allow, -1 where it is faster, else 0."""
    (old, new), (low, high) = (reading.wall for reading in pair), bounds
    if abs(new - old) < _LEAST_DIFFERENCE:
        return 0
    return 1 if new * margin > old * high else -1 if new < old * low * margin else 0


def _time(readings: Sequence[Reading], runs: int, session: str) -> Time:
    def per_run(seconds: float) -> float:
        return float(f"{seconds / runs:.4g}")

    samples = tuple(max(per_run(each.wall), _LEAST_SECONDS) for each in readings)
    waiting = median(max(each.wall - each.cpu, 0) for each in readings)
    return Time(samples, session, per_run(waiting))


def _may_run_more(benchmark: Benchmark[Any], stats: CallgrindStats) -> bool:
    """Whether counting has found its calls alike, and they need no set-up between them."""
    made, plan = stats.definition, stats.plan
    if not (made and plan and plan.warmup) or plan.fresh or plan.window > 1:
        return False
    has_own_rounds = made.language == "python" and made.warmup != benchmark.definition.warmup
    is_chosen = "number" in benchmark.fixed or has_own_rounds
    return (benchmark.in_a_row or not made.rerun_setup) and not is_chosen
