"""Which calls of a pytest benchmark are counted, where one warm call would mislead."""

import pytest
from support import run_here, without_plugins

from instrbench import Artifact

TESTS = """
    import pytest

    def work():
        return sum(range(-5000, 0))

    class Sink:
        calls = 0

        def once(self):
            self.calls += 1
            if self.calls == 1:
                work()

        def flush(self):
            self.calls += 1
            if self.calls % 20 == 0:
                work()

    @pytest.fixture
    def sink():
        return Sink()

    @pytest.fixture(scope="module")
    def shared():
        return Sink()

    def test_plain(benchmark):
        with open("started", "a") as log:
            log.write("once")
        benchmark(work)

    @pytest.mark.benchmark
    def test_marked(sink):
        sink.once()

    def test_made_in_the_test(benchmark):
        benchmark(Sink().once)

    def test_wider_fixture(benchmark, shared):
        benchmark(shared.once)

    def test_flush(benchmark, sink):
        benchmark(sink.flush)

    def test_rounds(benchmark, sink):
        benchmark.pedantic(sink.flush, rounds=40)
        assert sink.calls == 40

    def test_coroutine(benchmark):
        async def serve():
            work()

        benchmark(serve)
"""


@pytest.fixture(scope="module")
def project(new_project):
    return new_project()


@pytest.fixture(scope="module")
def results(project):
    project.write({"test_calls.py": TESTS})
    run_here(project.root, "run", "-o", "a.json", "--framework-args", without_plugins())
    found = Artifact.load(project.root / "a.json")
    return {name.partition("::test_")[2]: stats for name, stats in found.items()}


def works(results, instructions):
    return pytest.approx(instructions / results["plain"].counts(), rel=0.1)


def test_a_plain_test_is_counted_and_surveyed_from_one_set_up(results, project):
    assert (project.root / "started").read_text() == "once"


@pytest.mark.parametrize("name", ["marked", "made_in_the_test"])
def test_used_up_input_is_made_again(results, name):
    assert (results[name].plan.fresh, works(results, results[name].counts())) == (True, 1)


def test_the_first_run_stands_in_where_the_fixture_is_wider(results):
    stats = results["wider_fixture"]
    assert (stats.plan.fresh, works(results, stats.first_run)) == (False, 1)


@pytest.mark.parametrize(("name", "window"), [("flush", 1000), ("rounds", 40)])
def test_a_window_holds_every_flush(results, name, window):
    stats = results[name]
    assert (stats.number_per_run, works(results, stats.counts())) == (window, window / 20)


def test_a_coroutine_that_nothing_runs_fails(results):
    assert "asyncio.run" in results["coroutine"].error
