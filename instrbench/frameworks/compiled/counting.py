"""Choosing how many iterations of a benchmark to count, and counting, timing or tracking them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from instrbench.errors import MeasurementError
from instrbench.frameworks.compiled.harness import (
    SURVEY_BLOCKS,
    WINDOWS,
    Harness,
    Played,
    Script,
    clock_was_read,
    natively,
    play_well,
)
from instrbench.host.project import project_roots
from instrbench.host.scratch import full_disk_hint
from instrbench.measure.benchmark import (
    Benchmark,
    Reading,
    Results,
    RunOptions,
    Stopwatch,
    Target,
    make_result,
)
from instrbench.measure.calls import stands_out, without_binding
from instrbench.measure.detail import plain_file, plain_symbol, without_callers
from instrbench.measure.failures import log_warnings
from instrbench.measure.forkserver.results import (
    SURVEY_CPU_NS,
    other_processes,
    tracked_processes,
    with_tracker,
)
from instrbench.measure.memory.tracker import Tracked, Unseen
from instrbench.measure.returns import sees_returns, with_true_functions
from instrbench.measure.valgrind import machine_environment
from instrbench.results.costs import Costs, Symbol
from instrbench.results.definition import Plan
from instrbench.results.reader import Dump, dump_label, join_dumps, read_parts, split_dumps
from instrbench.results.reader.parser import Lines
from instrbench.results.warnings import Coded

_CLOCK_BLOCKS = 10, 100  # the least and the most that the readings add to a loop
_CLOCK_INSTRUCTIONS = 1000  # the most of one function, for one stretch of a loop
_USED_UP = Coded(
    "used-up",
    "The counted run does a small part of the first run's work. If the warm-up uses up its input "
    "or fills a cache, renew that before the loop. For the warm path, set `first-run = false`.",
)


class _Count(NamedTuple):
    played: Played
    number: int
    costs: Costs
    profile: bytes
    rep_turns: int
    warnings: list[str]


def count(benchmark: Benchmark[Harness], options: RunOptions) -> Results:
    """Count with the other side's plan, and with whatever more this side's iterations need."""
    harness, given = benchmark.code, options.plans.get(benchmark.name, Plan())
    _rehearse(benchmark, options, 1)
    script, survey = harness.script(1), harness.survey()
    window = given.window if survey else 1
    one = counted = _count(benchmark, options, script)
    is_light = one.played.blocks[script.counted] * WINDOWS[0] <= SURVEY_BLOCKS
    if survey and window == 1 and is_light:
        window = _window(benchmark, options, survey, follows=given.warmup is not None)
    if window > 1:
        _rehearse(benchmark, options, window)
        counted = _count(benchmark, options, harness.script(window))

    warmup = script.counted - script.first
    wants_first = benchmark.settings.first_run and warmup > 0
    first_run = _first_run(benchmark, options, one, given.first_run) if wants_first else None
    is_misleading = (first_run or 0) >= 4 * counted.costs.total / counted.number
    made = replace(benchmark.definition, warmup=warmup)
    stats = make_result(
        replace(benchmark, number=counted.number, definition=made),
        options,
        counted.costs,
        replace(machine_environment(), compiler=harness.binary.compiler),
        roots=project_roots(benchmark.home, Path(harness.binary.command.argv[0]).resolve().parent),
        warnings=[*harness.binary.warnings, *counted.warnings, *[_USED_UP] * is_misleading],
        profile=counted.profile,
        plan=Plan(window, first_run=first_run is not None, warmup=warmup),
        first_run=first_run,
        first_run_blocks=(one.played.blocks[script.first] or None) if wants_first else None,
        includes=("other processes",) if counted.played.outcome.helpers else (),
        repeated=counted.rep_turns or None,
    )
    return {benchmark.name: stats}


def _rehearse(benchmark: Benchmark[Harness], options: RunOptions, window: int) -> None:
    """Check, without Valgrind, that only the framework reads the clock."""
    if rehearsal := benchmark.code.rehearsal(window):
        script, expected = rehearsal
        with play_well(natively(benchmark), options, script) as played:
            if played.readings > expected:
                raise clock_was_read(played.readings, expected)


def _window(
    benchmark: Benchmark[Harness], options: RunOptions, survey: Script, follows: bool
) -> int:
    """How many iterations to count: 1, unless the first is unlike the mean of the `survey`.

    A side that `follows` another's plan leaves it only for twice the usual difference, so that a
    near thing stays comparable.
    """

    def weigh(script: Script) -> list[tuple[int, int]]:
        with play_well(benchmark, options, replace(script, counted=-1)) as played:
            ran = list(zip(script.loops, played.blocks, strict=True))[script.first :]
        return [(loop.iterations, blocks) for loop, blocks in ran if blocks]

    loops = weigh(survey)[1:]
    # A loop that is counted weighs more, since Valgrind has to translate its code anew.
    alone = dict(loops).get(1) or weigh(benchmark.code.script(1))[-1][1]
    if not differs(alone, loops, tolerance=max(alone / 200, 2) * (2 if follows else 1)):
        return 1
    surveyed = max(sum(n for n, _ in loops), WINDOWS[0])
    return max(window for window in WINDOWS if window <= surveyed)


def differs(alone: int, loops: Sequence[tuple[int, int]], tolerance: float) -> bool:
    """Whether a loop of one iteration is unlike the mean of these, each as iterations and blocks.

    Every loop also holds the readings of the clock. Two of different lengths show what those weigh.
    """
    if not (longer := [(n, blocks) for n, blocks in loops if n > 1]):
        return False
    least, most = _CLOCK_BLOCKS
    shown = [(a * m - b * n) / (m - n) for (n, a), (m, b) in pairwise(longer) if m != n]
    clocks = [min(max(each, least), most) for each in shown] or [least, most]
    iterations, blocks = map(sum, zip(*longer, strict=True))
    gaps = [(blocks - len(longer) * clock) / iterations - (alone - clock) for clock in clocks]
    return min(gaps) > tolerance or max(gaps) < -tolerance


def _first_run(
    benchmark: Benchmark[Harness], options: RunOptions, one: _Count, is_wanted: bool
) -> int | None:
    """What the first loop did beyond the counted one, with one iteration's own work."""
    script, total, each = one.played.script, one.costs.total, one.costs.total / one.number
    more = one.played.blocks[script.first] - one.played.blocks[script.counted]
    # A block has some ten instructions at most. The blocks of several threads are not known.
    if not (is_wanted or script.threads > 1 or stands_out(benchmark, each + 10 * more, each)):
        return None
    once = replace(benchmark, purpose="first run")
    first = _count(once, options, replace(script, counted=script.first))
    found = round(without_binding(first.costs) - total + each)
    return found if is_wanted or stands_out(benchmark, found, each) else None


def _count(benchmark: Benchmark[Harness], options: RunOptions, script: Script) -> _Count:
    harness = benchmark.code
    with play_well(benchmark, options, script) as played:
        outcome = played.outcome
        preamble, dumps = split_dumps(with_true_functions(outcome.profile.read_bytes()))
        others = other_processes(benchmark, outcome)
        if not (timed := _timed(dumps)):
            hint = full_disk_hint(outcome.folder) or f" {harness.not_found}"
            raise MeasurementError(f"Its timed loop cannot be found.{hint}")
    timed += (dump for each in others for dump in each.counted)
    profile = join_dumps(preamble, timed)
    whole = read_parts([Lines("its profile", [profile])], lambda _: "")[""]
    costs = _without_clock(whole, harness, len(timed))
    options.record(benchmark, harness.binary.command.argv)
    warnings = log_warnings(outcome.log)
    turns = sum(dump.rep_turns() for dump in timed)
    return _Count(played, harness.iterations(played), costs, profile, turns, warnings)


def _timed(dumps: list[Dump]) -> list[Dump]:
    """The dumps of the timed stretches. One that the program itself makes goes with the next."""
    timed, waiting = [], []
    for dump in dumps:
        waiting.append(dump)
        if (label := dump_label(dump.trigger)) in ("statement", "set-up"):
            timed += waiting if label == "statement" else []
            waiting = []
    return timed


def _without_clock(costs: Costs, harness: Harness, stretches: int) -> Costs:
    """Leave out the way from the loop to the clock and back."""

    def is_clocks(name: Symbol) -> bool:
        if not sees_returns():  # Then only lines are certain, and the framework's share stays in.
            return all("/instrbench/worker/" in line.file for line in costs.lines.get(name, ()))
        # Callgrind can take one function for another, and then it holds the benchmark's work.
        is_small = costs.functions[name].self[0] <= stretches * _CLOCK_INSTRUCTIONS
        is_frameworks = re.match(harness.own, f"{name.function} {name.object}")
        return "/_loops." in name.object or bool(is_small and is_frameworks)

    kept = {name: cost for name, cost in costs.functions.items() if not is_clocks(name)}
    return without_callers(replace(costs, functions=kept)).renamed(plain_symbol, plain_file)


def stopwatch(benchmark: Benchmark[Harness], options: RunOptions, counted: Results) -> Stopwatch:
    harness, stats = benchmark.code, counted[benchmark.name]

    def read(number: int) -> dict[str, Reading]:
        script, scale = _counted_script(benchmark, counted), number // benchmark.number
        if scale > 1:
            if not harness.survey():
                raise MeasurementError("Its iterations are fixed.")
            script = harness.script(scale * (stats.plan or Plan()).window)
        with play_well(benchmark, options, script) as played:
            seconds = scale * (stats.number_per_run or 1) / harness.iterations(played) / 1e9
            return {benchmark.name: Reading(played.cpu * seconds, played.wall * seconds)}

    return read


def track(
    benchmark: Benchmark[Harness], options: RunOptions, counted: Results
) -> dict[str, Tracked]:
    if benchmark.code.binary.static:
        raise Unseen("the tracker cannot be loaded into it. Build it without `-static`.")
    tracked = with_tracker(benchmark, counted[benchmark.name])
    with play_well(tracked, options, _counted_script(benchmark, counted)) as played:
        return {benchmark.name: Tracked(tracked_processes(played.outcome))}


def trace(benchmark: Benchmark[Harness], options: RunOptions) -> None:
    """Run at least the iterations that a count would. A late one may read a file."""
    harness = benchmark.code
    for window in (1, *WINDOWS[::3]):
        with play_well(benchmark, options, harness.script(window)) as played:
            if not harness.survey() or played.cpu >= SURVEY_CPU_NS:
                return


def _counted_script(benchmark: Benchmark[Harness], counted: Results) -> Script:
    plan = counted[benchmark.name].plan or Plan()
    script = benchmark.code.script(plan.window)
    return replace(script, counted=script.first) if plan.warmup == 0 else script


TARGET = Target(count, time=stopwatch, memory=track, trace=trace)
