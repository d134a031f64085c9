"""Unedited tests of pytest-benchmark and pytest-codspeed, counted under Valgrind."""

import re
import shutil

import pytest
from git_projects import Repo

from instrbench import Artifact

SHOP = """
    STRICT = False

    def add_tax(n):  # Negative numbers are not cached, so each costs the same.
        return sum(range(-n * {}, 0))

    def checkout(n):
        return sum(range(-n * (10 if STRICT else 1), 0)) + add_tax(n)
"""
FILES = {
    "pyproject.toml": """
        [tool.pytest.ini_options]
        addopts = '''-n2 --cov --strict-markers -m "not benchmark"
                     -pno:hypothesispytest -pno:timeout
                     --benchmark-skip --benchmark-columns min,max'''
        filterwarnings = ["error"]
        asyncio_default_fixture_loop_scope = "function"
    """,
    "shop.py": SHOP.format(1),
    "tests/conftest.py": """
        import os, pathlib, time, pytest

        @pytest.fixture(scope="session")
        def size():
            return 1000

        @pytest.fixture
        def only_one(request):
            # It waits for the other test, so that the two meet if they run side by side.
            lock, met = pathlib.Path("lock"), pathlib.Path("met")
            try:
                lock.mkdir()
            except FileExistsError:
                met.touch()
                raise
            for _ in range(600):
                time.sleep(0 if met.exists() else 0.1)
            yield
            lock.rmdir()

        @pytest.fixture
        def torn_down(request):
            yield
            pathlib.Path(f"{request.node.name}.down").touch()
    """,
    "tests/test_shop.py": """
        import pytest, shop
        from pytest_benchmark.fixture import BenchmarkFixture
        from pytest_codspeed import BenchmarkFixture

        @pytest.mark.parametrize("times", [1, 2])
        def test_call(benchmark: BenchmarkFixture, size, times):
            benchmark.extra_info["times"] = times
            assert benchmark(shop.checkout, n=size * times) == shop.checkout(size * times)

        def test_objects(codspeed_benchmark):
            class Item:
                pass

            @codspeed_benchmark
            def made():
                return len({Item() for _ in range(200)})

            assert made == 200
    """,
    "tests/test_more.py": """
        import ctypes, os, sqlite3, time, pytest, shop

        def test_first_of_two(benchmark, only_one):
            benchmark(shop.checkout, 1000)

        def test_second_of_two(benchmark, only_one):
            benchmark(shop.checkout, 1000)

        def test_patched(benchmark, monkeypatch, torn_down):
            monkeypatch.setattr(shop, "STRICT", True)
            benchmark(shop.checkout, 1000)

        @pytest.mark.benchmark(group="whole")
        def test_marker(size):
            shop.checkout(size)

        def test_pedantic(benchmark):
            log = []

            def setup():
                log.append("up")
                return (1000,), {}

            def target(n):
                shop.checkout(n)
                return len(log)

            last = benchmark.pedantic(
                target, setup=setup, teardown=log.append, rounds=2, warmup_rounds=1
            )
            assert (last, log) == (5, ["up", 1000] * 3)

        def test_iterations(benchmark):
            log = []
            benchmark.pedantic(log.append, args=(1,), rounds=2, iterations=3)
            assert len(log) == 6

        def test_open_file(benchmark, tmp_path):
            database = sqlite3.connect(tmp_path / "db")
            database.execute("create table t (n)")
            ids = []
            benchmark(lambda: ids.append(database.execute("insert into t values (1)").lastrowid))
            assert database.execute("select count(*) from t").fetchone() == (len(ids),)
            database.close()

        def test_sees_every_call(benchmark):
            calls = []
            benchmark(calls.append, 1)
            assert len(calls) == 11

        def test_used_up(benchmark):
            numbers = iter(range(10_000))
            benchmark(sum, numbers)

        def test_lazy(benchmark):
            assert sum(benchmark(map, abs, [-1, 2])) == 3

        def test_cannot_repeat(benchmark):
            assert benchmark([7].pop) == 7

        def test_instructions(instructions):
            small = instructions.count(shop.checkout, 1000)
            with instructions.checking("block") as block:
                shop.checkout(2000)
            assert block.stats.counts() > small.counts()

        def test_wrong(benchmark, torn_down):
            assert benchmark(shop.checkout, 3) == 7

        def test_stats(benchmark):
            benchmark(shop.checkout, 3)
            assert benchmark.stats.stats.mean < 1

        def test_twice(benchmark):
            benchmark(int)
            benchmark(int)

        def test_no_fixture(benchmark, absent):
            pass

        def test_exits(benchmark):
            benchmark(int)
            os._exit(0)

        def test_crashes(benchmark):
            benchmark(ctypes.string_at, 1)

        @pytest.mark.instrbench(timeout=0.5)
        def test_hangs(benchmark):
            benchmark(time.sleep, 600)

        @pytest.mark.skipif(True, reason="needs a GPU")
        def test_skipped(benchmark):
            pass

        def test_not_a_benchmark():
            open("ran", "w").close()
    """,
}


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    return Repo.create(tmp_path_factory.mktemp("pytest") / "shop", FILES)


@pytest.fixture(scope="module")
def run(repo):
    # In a process of its own, as `compare` is below: this one has more on its import path.
    with repo.start("run", "tests/test_more.py", "tests", "-j4", "-o", "../run.json") as done:
        done.out, done.err = done.communicate()
    stored = Artifact.load(repo.top.parent / "run.json")
    done.results = {name.partition("::")[2]: stats for name, stats in stored.items()}
    return done


def test_the_call_is_counted_with_its_fixtures_and_parameters(run):
    one = run.results["test_call[1]"].counts()
    assert run.results["test_call[2]"].counts() == pytest.approx(2 * one, rel=0.1)
    assert run.results["test_patched"].counts() == pytest.approx(5.5 * one, rel=0.15)
    for name in ("test_marker", "test_pedantic", "test_instructions"):
        assert run.results[name].counts() == pytest.approx(one, rel=0.03), name
    assert run.results["test_instructions::block"].counts() == pytest.approx(2 * one, rel=0.1)


def test_only_the_tests_that_fail_are_failed_and_only_benchmarks_run(run, repo):
    failed = {name.removeprefix("test_") for name, stats in run.results.items() if stats.error}
    assert failed == {"wrong", "stats", "twice", "no_fixture", "exits", "crashes", "hangs", "lazy"}
    assert run.returncode == 1
    assert not (repo.top / "ran").exists()
    warned = {name for name, stats in run.results.items() if stats.warnings}
    assert warned == {"test_cannot_repeat"}


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("test_wrong", "assert -12 == 7"),
        ("test_stats", "reads `benchmark.stats`"),
        ("test_twice", "only be used once"),
        ("test_no_fixture", "fixture 'absent' not found"),
        ("test_exits", "exit"),
        ("test_crashes", "SIGSEGV"),
        ("test_hangs", "timed out"),
        ("test_lazy", "lazy iterator"),
    ],
)
def test_a_failure_gives_its_cause_without_our_frames(run, name, said):
    assert said in run.results[name].error.partition("\n")[0]
    assert not re.search(r"instrbench/\S+\.py", run.results[name].error)


def test_teardown_runs_whether_the_test_passes_or_not(run, repo):
    assert {path.stem for path in repo.top.glob("*.down")} == {"test_patched", "test_wrong"}


def test_a_skip_is_named_and_gives_no_result(run):
    assert "test_skipped" not in run.results
    assert "Skipped tests/test_more.py::test_skipped: needs a GPU" in run.err


def test_two_tests_that_conflict_are_counted_alone(run, repo):
    assert (repo.top / "met").exists()
    assert run.results["test_first_of_two"].counts() == run.results["test_second_of_two"].counts()


def test_pedantic_keeps_its_own_numbers(run):
    stats = run.results["test_iterations"]
    assert (stats.number_per_run, stats.definition.warmup) == (3, 3)


def test_a_call_that_changes_its_input_cannot_hide(run):
    assert run.results["test_used_up"].counts() > 10_000 * 50  # The input was made afresh.
    assert run.results["test_cannot_repeat"].definition.warmup == 0


def test_compare_names_the_function_and_no_path_or_selection_moves_a_count(run, repo, tmp_path):
    copy = Repo(shutil.copytree(repo.top, tmp_path / "a much longer path to the checkout"))
    copy.commit({"tests/stray.txt": ""})
    copy.write({"shop.py": SHOP.format(2)})
    names = "test_objects", "test_call[1]"
    paths = (f"--suite=tests/test_shop.py::{name}" for name in names)
    done = copy.run("compare", "main", "--all", "--no-time", *paths)
    assert done.returncode == 3, done.out + done.err
    assert re.search(r"by Python function\n +\+[\d,]+ +add_tax", done.out)
    objects = f"{run.results['test_objects'].counts():,}"
    assert re.search(rf"test_objects\s+{objects} +{objects} ", done.out)
