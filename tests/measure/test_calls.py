"""The count is of the work that a benchmark means, and both sides count the same calls."""

from dataclasses import replace
from pathlib import Path

import pytest
from support import load_suite, make_stats, needs_rustc

from instrbench import Timer, diff
from instrbench.errors import MeasurementError
from instrbench.measure.benchmark import RunOptions, narrowed
from instrbench.measure.calls import Job, count_calls
from instrbench.measure.run import count_all

SUITE = Path(__file__).with_name("suites") / "bench_calls.py"


def count(benchmarks, plans=None, **environ):
    changed = [replace(b, definition=replace(b.definition, environ=environ)) for b in benchmarks]
    return count_all(changed, RunOptions(jobs=1, plans=plans or {}))


@pytest.fixture(scope="module")
def benchmarks():
    return load_suite(SUITE)


@pytest.fixture(scope="module")
def base(benchmarks, tmp_path_factory):
    return count(benchmarks, FOLDER=str(tmp_path_factory.mktemp("outside")))


@pytest.fixture(scope="module")
def tripled(benchmarks, base):
    wanted = narrowed(benchmarks, lambda name: name.startswith(("used_up", "differ", "other")))
    plans = {name: stats.plan for name, stats in base.items() if stats.plan}
    return diff(base, count(wanted, plans, WORK="3"))


@pytest.mark.parametrize(("group", "size"), [("used_up", 9), ("differ", 3), ("other", 2)])
def test_work_that_triples_fails_the_gate(tripled, group, size):
    rows = [row for row in tripled.benchmarks if row.name.startswith(group)]
    assert [row.verdict for row in rows] == ["regressed"] * size
    assert all(row.deciding.delta > 2 * 100 * 1000 for row in rows)


def test_input_is_made_afresh_where_a_set_up_can_make_it(base):
    fresh = {name for name, stats in base.items() if stats.plan and stats.plan.fresh}
    assert fresh == {"used_up[last_warm_up]"}
    assert base["used_up[memo]"].first_run > 100 * 1000 > base["used_up[memo]"].counts()


def of_group(results, group):
    return [stats for name, stats in results.items() if name.startswith(group)]


def test_an_iterator_that_nobody_consumes_fails(base):
    assert ['leave_out=["iterator"]' in s.error for s in of_group(base, "lazy")] == [True] * 5


def test_a_first_run_that_cannot_be_repeated_fails(base):
    assert 'leave_out=["first-run"]' in base["outside"].error


def test_a_first_run_that_is_often_cheap_by_chance_is_still_counted(benchmarks):
    first_runs = iter([10**6, *[1000] * 20, 10**6])

    def run(benchmark):
        first = next(first_runs)
        events = {"warm-up": [10], "first run": [first // 5], "warm runs": [200, 200]}
        return Job(events, make_stats(first if benchmark.purpose == "first run" else 1000))

    (benchmark,) = narrowed(benchmarks, "outside".__eq__)
    assert count_calls(benchmark, RunOptions(), run).first_run == 10**6


def test_calls_that_differ_are_counted_in_a_window(base):
    assert [stats.plan.window >= 50 for stats in of_group(base, "differ")] == [True] * 3
    assert base["growing"].number_per_run == base["growing"].plan.window >= 10


def test_sound_benchmarks_keep_their_one_call(base):
    sound = of_group(base, "sound")
    assert {(s.error, s.warnings, s.first_run, s.plan.window) for s in sound} == {
        (None, (), None, 1)
    }
    assert base["sound[appending]"].number_per_run == 100


def test_an_import_is_the_first_run(base):
    assert base["importing"].first_run > 20 * base["importing"].counts()


def test_the_first_run_of_compiled_code():
    stmt = "for (; done < 100000; done++) keep(done);"
    stats = Timer(stmt, "int done = 0;", language="c").collect_callgrind(1)
    assert stats.counts() < 100 < 300_000 < stats.first_run < 1_000_000


@pytest.mark.parametrize(
    ("timer", "is_later"),
    [
        (Timer("items.pop()", "items = [1, 2]"), True),
        (Timer("items.pop()", "items = []"), False),
        (Timer("if (runs++) abort();", "int runs = 0;", language="c"), True),
        pytest.param(
            Timer("v.pop().unwrap();", "let mut v = vec![1];", language="rust"),
            True,
            marks=needs_rustc,
        ),
    ],
)
def test_an_error_says_when_only_a_later_run_fails(timer, is_later):
    with pytest.raises(MeasurementError) as failure:
        timer.collect_callgrind(1)
    assert ("`rerun_setup=True`" in str(failure.value)) is is_later


def test_a_very_long_statement_is_warmed_up_twice_unless_it_says_otherwise(tmp_path):
    def runs(**options):
        (log := tmp_path / "log").write_text("")
        stmt = 'for (long i = 0; i < 11000000; i++) keep(i); keep(write(log, "r", 1));'
        setup = f'int log = open("{log}", O_WRONLY);'
        headers = "#include <fcntl.h>\n#include <unistd.h>"
        Timer(stmt, setup, headers, language="c", **options).collect_callgrind(1)
        return len(log.read_text())

    assert (runs(), runs(warmup=4)) == (3, 5)


def test_work_in_another_program_fails_unless_it_is_left_out(tmp_path):
    suite = tmp_path / "bench_helper.py"
    suite.write_text("""
from subprocess import PIPE, Popen
from instrbench import Timer
helper = Popen(["cat"], stdin=PIPE, stdout=PIPE, bufsize=0)
asks = Timer(lambda: (helper.stdin.write(b"?"), helper.stdout.read(1)), rerun_setup=False)
only_asks = Timer(
    lambda: (helper.stdin.write(b"?"), helper.stdout.read(1)),
    rerun_setup=False,
    leave_out="processes",
)
works_alone = Timer(lambda: sorted(range(9)))
""")
    found = count_all(load_suite(suite), RunOptions(jobs=1))
    assert "Work in another process cannot be counted" in found["asks"].error
    assert found["only_asks"].error is found["works_alone"].error is None
