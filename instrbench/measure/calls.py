"""Choosing which calls of a benchmark to count. docs/counting.md explains it to users.

One warm call usually stands for them all. It does not where the warm-up has used up the input, or
where calls differ. The harness weighs every call in Valgrind's blocks, which costs next to nothing,
and that shows both. What it shows becomes the result's Plan, which the other side follows.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from instrbench.errors import MeasurementError
from instrbench.measure.benchmark import Benchmark, Purpose, RunOptions, UncountedWork, planned
from instrbench.measure.returns import sees_returns
from instrbench.results.costs import Costs
from instrbench.results.definition import Plan
from instrbench.results.stats import CallgrindStats
from instrbench.results.warnings import Coded

Events = Mapping[str, Sequence[int]]

_LONGEST_WINDOW = 1000
_MOST_TRIES = 30
_CALLS_TO_SPECIALISE = 8  # CPython 3.11 leaves a function's bytecode as it is for so long.
_BLOCK, _SHORT_BLOCK = 5, 3  # instructions: on average, and in the tightest loops
_USED_UP = Coded(
    "used-up",
    "The counted runs do a small part of the first run's work. If the warm-up uses up the input or "
    "fills a cache, renew that in `setup`. To count the warm path, say `first_run=False`.",
)
_UNREPEATABLE = (
    "Its first call does most of the work, and cannot be counted: it changes something outside "
    "the process, such as a pipe or a file, so that a second process no longer does that work. "
    "Make that input in the set-up."
)


class _Floors(NamedTuple):
    """Differences between calls, in blocks, that a language's runtime causes by itself."""

    first_call: int  # cold caches, unspecialised bytecode
    later_calls: int  # on average: CPython tries now and then to specialise again


_PYTHON, _COMPILED = _Floors(4000, 20), _Floors(1000, 1)


class Job(NamedTuple):
    """What one process has found. A job that only surveys has no result."""

    events: Events
    stats: CallgrindStats | None = None


def count_calls(
    benchmark: Benchmark[Any], options: RunOptions, run: Callable[[Benchmark[Any]], Job]
) -> CallgrindStats:
    """Count with the other side's plan, and with whatever more this side's calls need."""
    given = options.plans.get(benchmark.name, Plan())
    if "warmup" in benchmark.fixed or (given.warmup or 0) > benchmark.definition.warmup:
        given = replace(given, warmup=None)
    may_widen = may_survey(benchmark)
    purpose: Purpose = "count and survey" if may_widen and given.window == 1 else "count"
    plain = replace(planned(benchmark, Plan(warmup=given.warmup)), purpose=purpose)
    try:
        events, warm = run(plain)
    except UncountedWork:  # An idle server may have woken up by chance.
        events, warm = run(plain)
    assert warm is not None and warm.definition is not None
    plan = Plan(warmup=events["warm-up"][0])
    # A test may have chosen its own runs.
    own = warm.definition if "rounds" in events else benchmark.definition
    benchmark = replace(benchmark, number=warm.number_per_run or 1, definition=own, purpose="extra")

    def count(by: Plan) -> CallgrindStats:
        stats = run(planned(benchmark, by)).stats
        assert stats is not None
        return stats

    result, first_blocks = warm, events["first run"][0]
    wants_first = benchmark.settings.first_run and bool(plan.warmup)
    # The counted call may be the first that finds nothing left to do.
    later_blocks = min(events["warm runs"][0], warm.counts() / benchmark.number / _SHORT_BLOCK)
    is_used_up = wants_first and stands_out(benchmark, first_blocks, later_blocks, 1)
    if _can_be_fresh(benchmark, events):
        renewed = replace(plan, fresh=True)
        if given.fresh:
            result, plan = count(renewed), renewed
        elif is_used_up:
            with suppress(MeasurementError):  # A set-up need not bear repeating.
                if stands_out(benchmark, (fresh := count(renewed)).counts(), warm.counts()):
                    result, plan = fresh, renewed

    call = result.counts() / benchmark.number
    first: int | None = None
    includes: tuple[str, ...] = ()
    if is_used_up or (wants_first and given.first_run):
        first, includes = _count_first_run(benchmark, events, run)
        if first and not given.first_run and not stands_out(benchmark, first, call):
            first, includes = None, ()

    # No copy of the process could be made, or it surveyed calls on used-up input.
    if "wants survey" in events and ("surveying" not in events or plan.fresh):
        events = {name: each for name, each in events.items() if name != "survey"}
        with suppress(MeasurementError):
            events = {**events, **run(replace(planned(benchmark, plan), purpose="survey")).events}
    window = given.window if may_widen else 1
    if window == 1 and may_widen:
        window = _window(benchmark, events, call / _BLOCK, follows=given.warmup is not None)
    if window > 1:
        plan = replace(plan, window=window)
        if "rounds" in events:  # The test's last calls are counted, and no more are made.
            plan = replace(plan, warmup=own.warmup + benchmark.number - window)
        result = count(plan)

    is_misleading = first and "number" in benchmark.fixed and first >= 4 * call
    return replace(
        result,
        definition=benchmark.definition,
        plan=replace(plan, first_run=first is not None),
        first_run=first,
        first_run_blocks=first_blocks if wants_first else None,
        includes=tuple(sorted({*result.includes, *includes})),
        warnings=tuple(dict.fromkeys([*warm.warnings, *([_USED_UP] if is_misleading else [])])),
    )


def may_survey(benchmark: Benchmark[Any]) -> bool:
    """Whether the user's choices leave room for further calls, which may become a window."""
    return "number" not in benchmark.fixed and benchmark.definition.warmup > 0


def stands_out(benchmark: Benchmark[Any], first: float, later: float, unit: int = _BLOCK) -> bool:
    """Whether a first call does much that later ones do not. A block is `unit` of these counts."""
    return first - later >= max(later / 2, _floors(benchmark).first_call * unit)


def without_binding(costs: Costs) -> int:
    """The total without the dynamic loader, which looks a symbol up when it is first called."""
    if not sees_returns():  # The loader may have been given its caller's work.
        return costs.total
    main, functions = costs.selector(), costs.functions.items()
    return sum(main(cost.self) for name, cost in functions if "/ld-" not in name.object)


def _floors(benchmark: Benchmark[Any]) -> _Floors:
    return _PYTHON if benchmark.definition.language == "python" else _COMPILED


def _can_be_fresh(benchmark: Benchmark[Any], events: Events) -> bool:
    """Whether there is a set-up that could run again, and the user has not said when it runs."""
    is_free = not benchmark.fixed & {"number", "rerun_setup"} and "rounds" not in events
    return benchmark.has_one_setup and benchmark.settings.first_run and is_free


def _count_first_run(
    benchmark: Benchmark[Any], events: Events, run: Callable[[Benchmark[Any]], Job]
) -> tuple[int | None, tuple[str, ...]]:
    """Count the very first call, in a new process. Also return what that count `includes`."""
    first_blocks, later_blocks = events["first run"][0], events["warm runs"][0]
    once = replace(planned(benchmark, Plan(warmup=0)), number=1, purpose="first run")
    with suppress(MeasurementError):
        for _ in range(_MOST_TRIES):  # Random work may be small by chance, many times in a row.
            again, stats = run(once)
            if stats and again["first run"][0] >= first_blocks / 2:
                return without_binding(stats.costs), stats.includes
    if first_blocks >= 4 * later_blocks and stands_out(benchmark, first_blocks, later_blocks, 1):
        raise UncountedWork.of(benchmark, "first-run", _UNREPEATABLE)
    return None, ()


def _window(benchmark: Benchmark[Any], events: Events, counted: float, follows: bool) -> int:
    """How many calls to count: as many as were surveyed, if one of them is unlike their mean.

    `counted` is what the call that would be counted alone weighs. A side that `follows` a plan of
    one call leaves it only for a clear difference, so that a near thing stays comparable.
    """
    if "rounds" in events:  # A test has chosen its runs, and these are all that may be made.
        calls = min(events["rounds"][0], _LONGEST_WINDOW // benchmark.number * benchmark.number)
        usual, mean = map(float, events["warm runs"])
    elif "survey" in events:
        calls, total = events["survey"]
        usual, mean = events["usual run"][0], total / calls
    else:
        return 1
    least = max(max(usual, counted) / 200, _floors(benchmark).later_calls) * (2 if follows else 1)
    # Python goes on specialising for a while, which makes later calls a little cheaper. After a
    # short warm-up most of that is still to come.
    saved = usual / 2 if events["warm-up"][0] < _CALLS_TO_SPECIALISE else usual / 20
    fall = max(least, saved) if benchmark.definition.language == "python" else least
    return calls if calls > benchmark.number and not -fall <= mean - usual <= least else 1
