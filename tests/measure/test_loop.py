"""The run loop, with targets that stand in for counting."""

import signal
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from support import make_stats

from instrbench.errors import MeasurementError, WriteError
from instrbench.measure.benchmark import Benchmark, RunOptions, Target
from instrbench.measure.forkserver import pool
from instrbench.measure.run import Interrupted, count_all
from instrbench.measure.timing import Counted, add_times
from instrbench.results.definition import Definition, TaskSpec
from instrbench.settings import Settings


def giving(name, count):
    target = Target(lambda benchmark, options: count(options))
    return Benchmark(
        name, target, None, Path(), Path(), TaskSpec("", ""), Definition("c"), Settings()
    )


GOOD = giving("good", lambda _: {"good": make_stats(5)})


@pytest.mark.parametrize(
    ("error", "said"),
    [
        (WriteError("The cache cannot be written."), "The cache cannot be written."),
        (PermissionError(13, "Permission denied"), "Permission denied"),
        (KeyError("a bug"), "KeyError: 'a bug'"),
    ],
)
def test_any_error_fails_its_benchmark_alone(error, said):
    def fails(_):
        raise error

    artifact = count_all([GOOD, giving("bad", fails)], RunOptions(jobs=1))
    assert (artifact["good"].counts(), artifact.partial) == (5, False)
    assert said in artifact["bad"].error


def test_each_of_many_results_gets_its_own_repeats():
    totals = iter([30, 10, 20])
    many = giving("a", lambda _: {"a": make_stats(100), "a/b": make_stats(next(totals))})
    artifact = count_all([many], RunOptions(repeats=3))
    assert {name: stats.counts() for name, stats in artifact.items()} == {"a": 100, "a/b": 20}
    assert [len(stats.warnings) for stats in artifact.values()] == [0, 1]


def test_a_new_name_never_replaces_another_benchmark():
    artifact = count_all([GOOD, giving("a", lambda _: {"good": make_stats(9)})], RunOptions())
    assert artifact["good"].counts() == 5
    assert "as another benchmark does" in artifact["a"].error


def test_an_interrupted_run_keeps_what_had_finished():
    first_is_done = threading.Event()

    def hangs(options):
        first_is_done.wait(10)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        options.cancelled.wait(10)
        return {}

    with pytest.raises(Interrupted) as caught:
        count_all(
            [GOOD, giving("slow", hangs)],
            RunOptions(activity=lambda text: "slow" in text and first_is_done.set()),
        )
    assert (list(caught.value.artifact), caught.value.artifact.partial) == (["good"], True)


def test_a_start_that_failed_gives_each_benchmark_the_same_error():
    starts = []

    def start():
        starts.append(1)
        raise MeasurementError("MemoryError")

    def count(_):
        with pool.borrow(start, GOOD, start, start_once=True):
            pass

    results = count_all([giving(name, count) for name in "abc"], RunOptions(jobs=1))
    pool.close_idle()
    assert [stats.error.count("60 GiB") for stats in results.values()] == [1, 1, 1]
    assert len(starts) == 1


def test_why_there_is_no_time_holds_no_passed_value(monkeypatch):
    def stopwatch(*_):
        raise MeasurementError("ValueError: hunter2. And more was refused")

    monkeypatch.setenv("ACME_TOKEN", "hunter2. And more")
    target = replace(GOOD.target, time=stopwatch)
    benchmark = replace(GOOD, target=target, settings=Settings(pass_environ=("ACME_*",)))
    timed = add_times(Counted([benchmark], {"good": make_stats(5)}), RunOptions())
    assert timed["good"].untimed == "ValueError: $ACME_TOKEN was refused."


def test_a_result_that_comes_with_the_interruption_is_kept_and_a_failure_is_not():
    all_started = threading.Barrier(2, lambda: signal.pthread_kill(main, signal.SIGINT))
    main = threading.main_thread().ident

    def late(options, name):
        all_started.wait(10)
        options.cancelled.wait(10)
        if name == "stopped":
            options.deadline(None).check()
        return {name: make_stats(5)}

    both = [giving(name, partial(late, name=name)) for name in ("done", "stopped")]
    with pytest.raises(Interrupted) as caught:
        count_all(both, RunOptions(jobs=2))
    assert list(caught.value.artifact) == ["done"]
