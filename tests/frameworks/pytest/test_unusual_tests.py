"""Benchmarks that a project's own fixtures, flags or marks could hide."""

import pytest
from support import run_here

from instrbench import Artifact

FILES = {
    "pytest.ini": "[pytest]\naddopts = --benchmark-disable",
    "test_it.py": """
        import os, pytest

        def work(size=1000):
            return sum(range(size))

        @pytest.fixture(scope="module")
        def when_asked(request):
            if not request.config.getoption("codspeed"):
                pytest.skip("only for benchmarks")

        def test_plain(benchmark):
            benchmark(work)

        def test_skipped_by_a_fixture(benchmark, when_asked):
            benchmark(work)

        def test_shrunk(benchmark, request):
            benchmark(work, 1 if request.config.getoption("benchmark_disable") else 1000)

        @pytest.mark.xfail
        def test_wrong_answer(benchmark):
            assert benchmark(work) == 0

        def test_both(benchmark, instructions):
            assert benchmark(work) == 499_500
            instructions.count(work)

        def test_needs_a_variable(benchmark):
            if not os.getenv("RUN_THEM"):
                pytest.skip("not asked for")
            benchmark(work)

        class TestOwn:
            @pytest.fixture
            def instructions(self):
                return 1000

            def test_own(self, benchmark, instructions):
                benchmark(work, instructions)
    """,
}


def test_each_is_counted(project, monkeypatch):
    monkeypatch.setenv("RUN_THEM", "1")
    project.write(FILES)
    done = run_here(project.root, "run", "-j1", "-o", "run.json")
    stored = dict(Artifact.load(project.root / "run.json"))
    assert "variables RUN_THEM" in stored.pop("test_it.py::test_needs_a_variable").error
    counts = {name.partition("test_it.py::")[2]: stats.counts() for name, stats in stored.items()}
    names = ["plain", "skipped_by_a_fixture", "shrunk", "wrong_answer", "both", "both::benchmark"]
    expected = pytest.approx(counts["test_plain"], rel=0.02)
    assert counts == dict.fromkeys([*(f"test_{n}" for n in names), "TestOwn::test_own"], expected)
    assert "Skipped" not in done.stderr
