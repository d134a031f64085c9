"""Python statements and callables, on the real Valgrind."""

import asyncio
import functools
import io
import random
import threading

import pytest

from instrbench import CopyIfCallgrind, Timer
from instrbench.errors import MeasurementError


def count(*args, number=1, **options):
    return Timer(*args, **options).collect_callgrind(number)


def busy(n):
    total = 0
    for i in range(n):
        total += i
    return total


@functools.cache
def one_busy():
    return count(lambda: busy(2000)).counts()


def shuffled():
    return random.Random(1).sample(range(500), 500)


def test_the_setup_is_not_counted_and_runs_add_up():
    ten = count("sorted(xs)", "xs = [3, 1, 2] * 50", number=10)
    twenty = count("sorted(xs)", "xs = [3, 1, 2] * 50; sum(range(10**6))", number=20)
    assert twenty.counts() == pytest.approx(2 * ten.counts(), rel=0.002)
    assert 0 < ten.baseline_exclusive_stats.sum() < ten.counts() / 20
    assert (ten.number_per_run, ten.environment.heap, ten.warnings) == (10, "fresh", ())


def test_linker_stubs_are_not_named_by_address():
    names = count("[0] * 999 + list(range(300_000))").costs.functions
    assert not [name for name in names if name.object == "???" and "@plt" not in name.function]


def test_number_and_warmup_are_the_runs_made(tmp_path):
    log = tmp_path / "log"
    setup = f"log = open({str(log)!r}, 'w', buffering=1)"
    Timer("print('run', file=log)", setup, number=9, warmup=2).collect_callgrind(3)
    assert log.read_text() == "run\n" * 5


def test_repeats_are_equal_with_random_input():
    setup = "import random; xs = [random.random() for _ in range(100)]"
    first, second = Timer("sorted(xs)", setup).collect_callgrind(repeats=2)
    assert first == second
    assert (first.number_per_run, first.warnings) == (100, ())


def test_an_earlier_timer_leaves_no_trace():
    first = count("{object() for _ in range(50)}")
    count("json.dumps(xs)", "import json; xs = list(range(999))")
    assert count("{object() for _ in range(50)}").counts() == first.counts()


def test_globals_come_bare_or_wrapped():
    values = {"xs": [2, 1], "n": CopyIfCallgrind(3, setup="import math"), "f": busy}
    assert count("n += 1; f(int(math.sqrt(n))); sorted(xs)", globals=values).counts() > 1000


def test_a_string_sorts_a_sorted_list_unless_the_setup_is_rerun():
    options = {"stmt": "xs.sort()", "globals": {"xs": shuffled()}}
    assert count(**options, rerun_setup=True).counts() > 5 * count(**options).counts()


UNSORTED = shuffled()


def used_up_by_closure():
    xs = shuffled()
    return lambda: xs.sort()


@pytest.mark.parametrize(
    "timer",
    [
        {"stmt": lambda xs: xs.sort(), "setup": shuffled},
        {"stmt": lambda: UNSORTED.sort()},
        {"stmt": used_up_by_closure()},
        {"stmt": shuffled().sort},
        {"stmt": functools.partial(list.sort, shuffled())},
    ],
    ids=["set-up", "global", "closure", "method", "partial"],
)
def test_a_callable_gets_fresh_input(timer):
    assert (
        count(**timer, number=3).counts() > 5 * count(**timer, number=3, rerun_setup=False).counts()
    )


@functools.cache
def three_sorts():
    return count(lambda: UNSORTED.sort(), number=3).counts()


def sorts_the_global():
    UNSORTED.sort()


def rebinds_the_global():
    global UNSORTED
    UNSORTED = sorted(UNSORTED)


class Store:
    __slots__ = ("__dict__", "first")

    def __init__(self):
        self.items = [shuffled()]
        self.first = self.items[0]

    def sort(self):
        assert self.first is self.items[0]
        self.first.sort()


@pytest.mark.parametrize(
    "timer",
    [
        {"stmt": lambda: sorts_the_global()},
        {"stmt": rebinds_the_global},
        {"stmt": lambda xs: xs.sort(), "setup": lambda: UNSORTED},
        {"stmt": lambda *, xs=UNSORTED: xs.sort()},
        {"stmt": Store().sort},
    ],
    ids=["helper", "rebinding", "shared by the set-up", "default", "aliases"],
)
def test_input_that_lies_further_away_is_put_back_too(timer):
    stats = count(**timer, number=3)
    assert stats.counts() == pytest.approx(three_sorts(), rel=0.1)
    assert stats.warnings == ()


TABLE = None
POSITION = 0


def test_what_is_computed_on_first_use_belongs_to_the_warmup():
    def looks_up():
        global TABLE
        TABLE = TABLE or busy(2000)

    stats = count(looks_up, first_run=False)
    assert (stats.counts() < one_busy() / 100, stats.warnings) == (True, ())
    assert count(looks_up).first_run == pytest.approx(one_busy(), rel=0.25)


def test_a_counter_that_is_not_put_back_is_pointed_out():
    def advances():
        global POSITION
        while POSITION < 100:
            POSITION += 1

    assert ["first run's work" in text for text in count(advances).warnings] == [True]


def test_an_object_that_is_only_read_counts_as_if_unwatched():
    store = Store()
    reads = {"stmt": lambda: store.items}
    assert count(**reads).counts() == count(**reads, rerun_setup=False).counts()


def test_an_array_is_put_back_in_place():
    import numpy

    array = numpy.array(shuffled())

    def sorts():
        assert array[0] > array.min()
        array.sort()

    # With the same imports the two share a worker.
    setup, view = "import numpy._core.multiarray, numpy._core.numeric", array[::2]
    assert count(sorts, setup).warnings == ()
    assert "strided view" in count(lambda: view.copy(), setup).warnings[0]


def test_numpy_is_exact_and_its_version_is_recorded():
    import numpy

    timer = Timer(lambda xs: numpy.sort(xs), lambda: numpy.random.rand(100), rerun_setup=False)
    first, second = timer.collect_callgrind(1, repeats=2)
    assert first.counts() == second.counts()
    assert first.environment.packages == {"numpy": numpy.__version__}


def test_a_thread_that_is_not_waited_for_is_an_error():
    with pytest.raises(MeasurementError, match="threads were still working"):
        count(lambda: threading.Thread(target=busy, args=(10**7,)).start(), warmup=0)


def test_a_spawned_process_works_and_a_copied_class_can_be_pickled():
    setup = "import multiprocessing as mp, pickle\n"
    setup += "with mp.get_context('spawn').Pool(1) as pool: assert pool.map(abs, [-1]) == [1]"
    options = {"globals": {"store": Store()}, "timeout": 120}
    assert count("pickle.loads(pickle.dumps(store))", setup, **options).counts() > 10_000


def test_a_stream_is_rewound():
    stream = io.StringIO("line\n" * 500)
    assert count(lambda: stream.readlines()).counts() > 500 * 100


def test_a_slow_repeated_setup_is_pointed_out(monkeypatch):
    monkeypatch.setattr("instrbench.measure.forkserver.results._SLOW_SETUP_SECONDS", 0.1)
    stats = count(
        "len(xs) + len(xs)", "import time; time.sleep(0.4); xs = []", rerun_setup=True, warmup=6
    )
    assert "repeating its set-up" in stats.warnings[0]


async def later():
    await asyncio.sleep(0)
    return busy(2000)


class Later:
    def __await__(self):
        return later().__await__()


@pytest.mark.parametrize(
    "timer",
    [
        {"stmt": later},
        {"stmt": lambda: later(), "warmup": 0},
        {"stmt": "await later()", "globals": {"later": later}},
        {"stmt": "later()", "globals": {"later": later}},
        {"stmt": lambda: Later()},
    ],
    ids=["async def", "lambda", "string", "string without await", "__await__"],
)
def test_a_coroutine_is_awaited_on_a_loop_made_before(timer):
    stats = count(**timer)
    assert stats.counts() > one_busy()
    assert not stats.stats().filter(lambda row: "socketpair" in row or "epoll_create" in row)


def test_python_threads_are_counted():
    def in_a_thread():
        thread = threading.Thread(target=busy, args=(2000,))
        thread.start()
        thread.join()

    assert count(in_a_thread).counts() > one_busy()


def test_a_child_process_is_counted():
    stats = count("subprocess.run(['/bin/true'])", "import subprocess", warmup=1)
    assert stats.stats().filter(lambda row: "ld-linux" in row).sum() > 10_000
    assert stats.warnings == ()


@pytest.mark.parametrize("stmt", [lambda: (x for x in range(9)), "map(abs, [1])"])
def test_a_generator_that_is_not_run_is_an_error(stmt):
    with pytest.raises(MeasurementError, match="does not run it"):
        count(stmt)


def test_a_memoised_function_is_pointed_out():
    assert "memoised" in count(functools.cache(lambda: busy(2000))).warnings[0]


def test_a_folded_constant_is_pointed_out():
    assert "as much as an empty one" in count("2 ** 8 + 1", number=10).warnings[0]


def test_the_native_heap_is_chosen_or_fallen_back_on():
    def uses_our_heap(stats):
        return bool(stats.stats().filter(lambda row: "instrbench_heap" in row))

    fresh, native = (count("[0] * 9", heap=heap) for heap in ("fresh", "native"))
    traced = count("[0] * 9", environ={"PYTHONTRACEMALLOC": "1"})
    assert [uses_our_heap(stats) for stats in (fresh, native, traced)] == [True, False, False]
    assert [stats.environment.heap for stats in (native, traced)] == ["native", "native"]


def test_the_fresh_heap_keeps_data_whole_at_every_size():
    stmt = """
        sizes = [0, 1, 15, 16, 17, 511, 512, 513, 640, 641, 65536, 2**21 - 1, 2**21, 2**21 + 1]
        blocks = [bytearray(bytes([n % 251]) * n) for n in sizes]
        for n, block in zip(sizes, blocks):
            block += b"end"
            assert block == bytes([n % 251]) * n + b"end"
            del block[n // 3:]
        assert all(b == bytes([n % 251]) * (n // 3) for n, b in zip(sizes, blocks))
        assert not any(bytes(70000))
    """
    assert count(stmt, warmup=2).environment.heap == "fresh"


def test_an_exception_shows_the_users_lines_only():
    def broken():
        return {}["missing"]

    with pytest.raises(MeasurementError) as failure:
        count(broken)
    lines = str(failure.value).splitlines()
    assert lines[0] == "KeyError: 'missing'"
    assert lines[1].startswith(f'  File "{__file__}"')
    assert lines[2].strip() == 'return {}["missing"]'
    assert "worker" not in str(failure.value)


@pytest.mark.parametrize(
    ("timer", "said"),
    [
        (
            {"setup": "x = 1\nx / 0"},
            'ZeroDivisionError: division by zero\n  File "<setup>", line 2',
        ),
        ({"stmt": "x = ("}, "SyntaxError: '(' was never closed"),
        ({"stmt": "exit(3)"}, "exit(3) was called"),
        ({"stmt": "import os; os._exit(0)"}, "exited with status 0"),
        ({"stmt": "import os; os.abort()"}, "aborted (SIGABRT)"),
        ({"stmt": "import time; time.sleep(60)", "timeout": 0.5}, "timed out after 0.5 s"),
        ({"setup": "import absent_module"}, "No module named 'absent_module'"),
        ({"globals": {"lock": threading.Lock()}}, "The global `lock`, a lock, cannot be sent"),
    ],
)
def test_failures_give_the_reason(timer, said):
    with pytest.raises(MeasurementError) as failure:
        count(**timer)
    assert said in str(failure.value)
