"""The time and the heap of pytest's and asv's benchmarks. Only `work` moves the clock."""

import subprocess
import sys

import pytest
from support import CLOCK, run_here, without_plugins

from instrbench import Artifact
from instrbench.measure.benchmark import Benchmark

SIZE = 10_000 + sys.getsizeof(b"")
# A call through ctypes would allocate, so Python reaches `work` through a function of libc.
MOVED_BY_ISATTY = "int isatty(int microseconds) { work(microseconds); return 0; }"
WORK = """
from os import isatty as work
cache = []

def load(microseconds):
    work(microseconds)
    return bytes(10_000)

def remember(n):
    cache.append(bytes(n))
"""
TESTS = """
from shop import load, remember, work

def test_call(benchmark):
    work(5000)
    assert len(benchmark(load, 3)) == 10_000

def test_pedantic(benchmark):
    assert len(benchmark.pedantic(load, (4,), warmup_rounds=1, rounds=2, iterations=3)) == 10_000

def test_counts(instructions):
    instructions.count(load, 5)
    remember(99_999)
    with instructions.counting() as block:
        work(6)
        remember(10_000)
    assert block.stats.memory.retained_bytes > 10_000
"""
ASV = """
from shop import load, work

def mem_result():
    return load(1)

class Suite:
    def setup_cache(self):
        return 7

    def setup(self, cost):
        work(5000)
        self.unrelated = bytes(99_999)

    def time_load(self, cost):
        load(cost)

    def peakmem_two(self, cost):
        load(cost)
        load(cost)
"""
# Microseconds a run; then allocations, and bytes allocated, at the peak and retained.
EXPECTED = {
    "test_it.py::test_call": (3, (1, SIZE, SIZE, 0)),
    "test_it.py::test_pedantic": (4, (3, 3 * SIZE, SIZE, 0)),
    "test_it.py::test_counts": (5, (1, SIZE, SIZE, 0)),
    "test_it.py::test_counts#2": (6, (1, SIZE, SIZE, SIZE)),
    "it.mem_result": (1, (1, SIZE, SIZE, 0)),
    "it.Suite.time_load": (7, (1, SIZE, SIZE, 0)),
    "it.Suite.peakmem_two": (14, (2, 2 * SIZE, SIZE, 0)),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frameworks")
    (folder / "benchmarks").mkdir()
    files = {"clock.c": CLOCK + MOVED_BY_ISATTY, "shop.py": WORK, "test_it.py": TESTS}
    files |= {"asv.conf.json": "{}", "benchmarks/__init__.py": "", "benchmarks/it.py": ASV}
    files |= {"pytest.ini": f"[pytest]\naddopts = {without_plugins()}"}
    for name, text in files.items():
        (folder / name).write_text(text)
    subprocess.run(["cc", "-shared", "-fPIC", "clock.c", "-o", "clock.so"], cwd=folder, check=True)
    usual = Benchmark.process_environment.fget

    def with_clock(benchmark):
        variables = usual(benchmark)
        preload = f"{variables.get('LD_PRELOAD', '')} {folder}/clock.so".strip()
        return variables | ({"LD_PRELOAD": preload} if benchmark.native else {})

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Benchmark, "process_environment", property(with_clock))
        done = run_here(folder, "run", "--time", "--memory", "-o", "run.json")
    assert done.returncode == 0, done.stdout + done.stderr
    return Artifact.load(folder / "run.json")


def test_only_the_counted_runs_are_timed(results):
    times = {name: stats.time.median * 1e6 for name, stats in results.items()}
    assert times == pytest.approx({name: time for name, (time, _) in EXPECTED.items()})


def test_only_their_heap_is_counted(results):
    figures = {name: tuple(stats.memory.figures().values()) for name, stats in results.items()}
    assert figures == {name: memory for name, (_, memory) in EXPECTED.items()}
