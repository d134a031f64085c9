"""The run loop, with targets that stand in for counting."""

import signal
import threading
from pathlib import Path

import pytest
from support import make_stats

from instrbench.errors import WriteError
from instrbench.measure.benchmark import Benchmark, RunOptions, Target
from instrbench.measure.run import Interrupted, count_all
from instrbench.model.definition import Definition, TaskSpec


def giving(name, count):
    target = Target(lambda benchmark, options: count(options))
    return Benchmark(name, target, None, Path(), Path(), TaskSpec("", ""), Definition("c"))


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
        count_all([GOOD, giving("slow", hangs)], RunOptions(), lambda _: first_is_done.set())
    assert (list(caught.value.artifact), caught.value.artifact.partial) == (["good"], True)
