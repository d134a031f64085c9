"""Timer's timing methods. The clock is one that the statement moves, so every time is exact."""

import gc
import itertools
import os
import pickle
import subprocess
import sys
from types import SimpleNamespace

import pytest
from support import run_here

from instrbench import Compare, CopyIfCallgrind, Measurement, TaskSpec, Timer
from instrbench.errors import UsageError


class Clock:
    """Each reading costs `overhead` seconds, and each `work()` the next of `costs`."""

    def __init__(self, *costs, overhead=0):
        self.now, self.runs, self.setups = 0, 0, 0
        self.costs, self.overhead = itertools.cycle(costs), overhead

    def __call__(self):
        self.now += self.overhead
        return self.now

    def work(self, *_):
        self.runs += 1
        self.now += next(self.costs)

    def set_up(self):
        self.setups += 1
        self.now += 1000
        return [3, 1, 2]

    def timer(self, stmt="clock.work()", setup="clock.set_up()", **options):
        return Timer(stmt, setup, timer=self, globals={"clock": CopyIfCallgrind(self)}, **options)


@pytest.mark.parametrize(("number", "warm_ups"), [(1, 2), (299, 2), (1000, 10)])
def test_timeit_times_one_block_after_a_warm_up(number, warm_ups):
    clock = Clock(3)
    result = clock.timer(label="add", env="tag").timeit(number)
    assert (result.number_per_run, result.raw_times, result.times) == (number, [3 * number], [3])
    assert (clock.runs, clock.setups) == (number + warm_ups, 2)
    assert result.task_spec == TaskSpec("clock.work()", "clock.set_up()", label="add", env="tag")
    assert pickle.loads(pickle.dumps(result)) == result


def test_blocks_grow_until_the_clock_costs_nothing_and_then_fill_the_time():
    seen = []
    timer = Clock(2**-10, overhead=2**-20).timer()
    result = timer.blocked_autorange(lambda *block: seen.append(block), min_run_time=0.1)
    assert seen == [(10, 10 * 2**-10 + 2**-20)] * 11
    assert result.raw_times == [seconds for _, seconds in seen]


def test_a_slow_statement_makes_one_block_of_one_run():
    result = Clock(5, overhead=1).timer().blocked_autorange()
    assert (result.number_per_run, result.raw_times) == (1, [6])


def test_adaptive_autorange_stops_when_steady_or_out_of_time():
    assert Clock(1).timer().adaptive_autorange().raw_times == [1] * 4
    assert Clock(1).timer().adaptive_autorange(min_run_time=6).raw_times == [1] * 6
    unsteady = Clock(1, 2).timer().adaptive_autorange(max_run_time=20)
    assert sum(unsteady.raw_times) == 21 and unsteady.has_warnings
    assert len(Clock(1, 2).timer().adaptive_autorange(0.7).raw_times) == 4


def test_a_callable_gets_fresh_input_for_each_run_and_neither_that_nor_the_clock_is_timed():
    clock, seen = Clock(3, overhead=1), []

    def sort(xs):
        seen.append(list(xs))
        xs.sort()
        clock.work()

    assert Timer(sort, clock.set_up, timer=clock).timeit(5).raw_times == [15]
    assert all(xs == [3, 1, 2] for xs in seen) and gc.isenabled()
    Timer(sort, clock.set_up, timer=clock, rerun_setup=False).timeit(5)
    assert seen[-5:] == [[3, 1, 2]] + [[1, 2, 3]] * 4


def test_rerun_setup_copies_globals():
    clock, xs = Clock(1), [1]
    values = {"xs": xs, "sys": sys, "work": lambda: clock.work()}
    timer = Timer("xs.pop(); work()", timer=clock, globals=values, rerun_setup=True)
    assert (timer.timeit(4).raw_times, xs) == ([4], [1])


def test_what_has_to_be_awaited_is():
    clock = Clock(2)

    async def work():
        clock.work()

    assert Timer(work, timer=clock).timeit(3).times == [2]
    assert Timer("await work()", timer=clock, globals={"work": work}).timeit(3).times == [2]


def test_code_that_timeit_cannot_inline():
    assert Clock(2).timer("clock.work(pi)", "from math import *").timeit(3).times == [2]
    assert Clock(2).timer("\n    for _ in 'ab':\n        clock.work()\n", "").timeit(3).times == [4]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Timer().timeit(0), "`number` must be a whole number, 1 or more"),
        (lambda: Timer().blocked_autorange(1), "Give a time by name"),
        (lambda: Timer().adaptive_autorange(min_run_time="1"), "`min_run_time` must be a number"),
        (lambda: Timer(timer=3).timeit(1), "`timer` must be a function"),
        (lambda: Timer.command(["true"]).timeit(), "a million times"),
        (lambda: Compare([1.5]), "Compare takes Measurements"),
        (lambda: Measurement(1, [], TaskSpec("", "")).median, "has no times"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(UsageError, match=message):
        call()


def test_the_statements_own_error_is_raised():
    with pytest.raises(ZeroDivisionError):
        Timer("1 / 0").timeit(1)
    with pytest.raises(SyntaxError):
        Timer("1 +").timeit(1)


def test_a_table_needs_no_description_or_env_and_shows_less_than_a_nanosecond():
    results = [
        Measurement(10, [4e-9], TaskSpec("a", "")),
        Measurement(10, [12e-8, 13e-8, 17e-8], TaskSpec("b", "", env="new")),
    ]
    assert [line.rstrip() for line in str(Compare(results)).splitlines()] == [
        "[--------  -------]",
        "            |",
        "1 threads: --------",
        "         a  |   0.4",
        "  (new)  b  |  13.0",
        "",
        "Times are in nanoseconds (ns).",
    ]


SCRIPT = """
import os, sys
from instrbench import Timer

size, unsendable = 10, (each for each in ())
def f():
    return sum(range(size))

path, os.environ["PATH"] = os.environ["PATH"], ""
assert Timer("f()", "from __main__ import f").timeit(5).median > 0
assert "torch" not in sys.modules
os.environ["PATH"] = path

def count(stmt, setup):
    return Timer(stmt, setup).collect_callgrind(1).counts()

small = count("f()", "from __main__ import f")
assert 0.9 < count("f()", "from __main__ import *") / small < 1.1  # Names collide in other ways.
assert count("m.f()", "import __main__ as m; m.size = 1000") > 20 * small
try:
    count("pass", "from __main__ import unsendable")
except Exception as error:
    print(error)

"""


def test_a_set_up_imports_from_main_in_a_script_and_in_a_suite(tmp_path):
    def run(*words):
        done = subprocess.run(
            [sys.executable, *words], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert run("-c", SCRIPT).startswith("`__main__.unsendable`, a generator, cannot be sent")
    (tmp_path / "bench_main.py").write_text(
        "from instrbench import Timer\ndef f(): pass\ncall = Timer('f()', 'from __main__ import f')"
    )
    assert run_here(tmp_path, "run", "-o", "run.json").returncode == 0


def test_a_statement_runs_in_its_cwd(tmp_path):
    seen, before = set(), os.getcwd()
    Timer(lambda: seen.add(os.getcwd()), cwd=tmp_path).timeit(1)
    assert seen == {str(tmp_path)} and os.getcwd() == before


def test_a_torch_from_before_its_accelerator_module_is_waited_for(monkeypatch):
    threads, waits = [], []
    cuda = SimpleNamespace(is_available=lambda: True, synchronize=lambda: waits.append(1))
    torch = SimpleNamespace(get_num_threads=lambda: 8, set_num_threads=threads.append, cuda=cuda)
    monkeypatch.setitem(sys.modules, "torch", torch)
    Timer("pass").timeit(1)
    assert (threads, len(waits)) == ([1, 8], 4)
