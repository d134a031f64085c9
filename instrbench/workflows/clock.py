"""Calling the clock as a second witness on two revisions, and finding the cause if it decides."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from instrbench.gate import clock
from instrbench.gate.diff import limits_for
from instrbench.gate.result import BenchmarkDiff
from instrbench.host.messages import plural
from instrbench.measure import timing
from instrbench.measure.benchmark import Results, RunOptions, by_result, narrowed
from instrbench.measure.forkserver import pool
from instrbench.measure.run import count_all
from instrbench.results.artifact import Artifact
from instrbench.results.limit import Limits
from instrbench.results.names import Selection
from instrbench.results.stats import CallgrindStats
from instrbench.workflows.baseline import Gate


def add_times(
    base: timing.Counted, head: timing.Counted, gate: Gate, selected: Selection, options: RunOptions
) -> list[Results]:
    """Time what both sides have counted alike. Return those results of the base and of the head."""
    sides = Artifact(base.results), Artifact(head.results)
    settings = replace(gate.settings, limit=gate.settings.limit | (gate.limit or Limits()))
    wanted, first_runs = {}, {}
    for row in gate.diff(*sides, selected).benchmarks:
        old, new = row.base_stats, row.head_stats
        if old and new and row.delta is not None and not row.reasons:
            limit = limits_for(row.name, new.limit, settings).events.get("time")
            wanted[_names(row)] = clock.undecided(limit, old.counts(), new.counts())
            if old.first_run and new.first_run:
                first_runs[_names(row)] = clock.undecided(limit, old.first_run, new.first_run)
    before, after = timing.add_times_in_turns([base, head], wanted, first_runs, options)
    rows = gate.diff(Artifact(before), Artifact(after)).benchmarks
    if decided := [row for row in rows if row.is_decided_by_time]:
        options.announce(f"Simulating {plural(len(decided), 'benchmark')}, to explain the time")
        after |= _with_causes(decided, base, head, options)
    return [before, after]


def _names(row: BenchmarkDiff) -> timing.Names:
    return row.base_name or row.name, row.name


def _with_causes(
    rows: Sequence[BenchmarkDiff], base: timing.Counted, head: timing.Counted, options: RunOptions
) -> Results:
    """The head's results of these rows, each with the likely cause of its change in time."""
    olds = {_names(row)[0]: row.base_stats for row in rows if row.base_stats}
    news = {row.name: row.head_stats for row in rows if row.head_stats}
    before, after = _simulated(base, olds, options), _simulated(head, news, options)
    explained = {}
    for row in rows:
        old, new = _names(row)
        taken, other = news[new].time, olds[old].time
        assert taken is not None and other is not None
        if row.times_first_run:
            cause = clock.first_run_cause(other, taken)
        else:
            cause = clock.cause(before[old], after[new], other, taken)
        taken = replace(taken, cause=cause, is_unexplained=cause is clock.UNEXPLAINED)
        explained[new] = replace(news[new], time=taken)
    return explained


def _simulated(
    side: timing.Counted, results: Mapping[str, CallgrindStats], options: RunOptions
) -> Results:
    """Count these results again with caches, branches and locks. One that fails stays as it is."""
    parts = by_result(side.benchmarks)
    owners = {(each := timing.owner(name, parts)).name: each for name in results}
    benchmarks = [
        replace(
            each,
            definition=replace(each.definition, simulate=("cache", "branch", "bus")),
            settings=replace(each.settings, memory=False, python_functions=False),
        )
        for each in narrowed(owners.values(), lambda name: name in results or name in owners)
    ]
    plans = {name: stats.plan for name, stats in results.items() if stats.plan}
    once = replace(options, plans=plans, repeats=1, keep_profile=False, record_files=None)
    try:
        again = count_all(benchmarks, once)
    finally:
        pool.close_idle()
    return {**results, **{name: stats for name, stats in again.items() if stats.error is None}}
