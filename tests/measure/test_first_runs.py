"""A warm-up that uses up the input must not hide a regression, and sound code gets no warning."""

from dataclasses import replace
from pathlib import Path

import pytest
from support import load_suite, needs_rustc

from instrbench import Timer, diff
from instrbench.errors import MeasurementError
from instrbench.measure.benchmark import RunOptions, narrowed
from instrbench.measure.run import count_all

SUITE = Path(__file__).with_name("suites") / "bench_first_runs.py"


def count(benchmarks, **environ):
    changed = [replace(b, definition=replace(b.definition, environ=environ)) for b in benchmarks]
    return count_all(changed, RunOptions(jobs=1))


@pytest.fixture(scope="module")
def benchmarks():
    return load_suite(SUITE)


@pytest.fixture(scope="module")
def base(benchmarks, tmp_path_factory):
    return count(benchmarks, FOLDER=str(tmp_path_factory.mktemp("outside")))


def warnings_of(results, group):
    return {name: " ".join(s.warnings) for name, s in results.items() if name.startswith(group)}


def test_used_up_input_fails_the_gate_when_its_work_triples(benchmarks, base):
    head = count(narrowed(benchmarks, lambda name: name.startswith("used_up")), WORK="3")
    found = diff(base, head, selected=head.__contains__)
    assert [row.verdict for row in found.benchmarks] == ["regressed"] * 9
    assert all(row.first_run.delta > 2 * 100 * 1000 for row in found.benchmarks)
    assert all("`first_run=False`" in said for said in warnings_of(base, "used_up").values())


def test_an_iterator_that_nobody_consumes(base):
    assert ["did not run it" in said for said in warnings_of(base, "lazy").values()] == [True] * 5


def test_runs_that_keep_growing(base):
    assert "Each run does more than the one before" in base["growing"].warnings[0]


def test_a_first_run_that_cannot_be_repeated(base):
    assert base["outside"].first_run is None
    assert "outside the process" in base["outside"].warnings[0]


def test_sound_benchmarks_get_no_warning(base):
    assert set(warnings_of(base, "sound").values()) == {""}
    assert {stats.first_run for name, stats in base.items() if name.startswith("sound")} == {None}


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


def test_a_process_that_an_import_started_is_pointed_out_where_it_works(tmp_path):
    suite = tmp_path / "bench_helper.py"
    suite.write_text("""
from subprocess import PIPE, Popen
from instrbench import Timer
helper = Popen(["cat"], stdin=PIPE, stdout=PIPE, bufsize=0)
asks = Timer(lambda: (helper.stdin.write(b"?"), helper.stdout.read(1)), rerun_setup=False)
works_alone = Timer(lambda: sorted(range(9)))
""")
    found = count_all(load_suite(suite), RunOptions(jobs=2))
    assert "A child process is left out" in found["asks"].warnings[0]
    assert found["works_alone"].warnings == ()
