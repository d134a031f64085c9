"""The heap of pytest's and asv's benchmarks, and the gate on it in a pytest run."""

import subprocess
import sys

import pytest
from support import run_here

from instrbench import Artifact

SIZE = 10_000 + sys.getsizeof(b"")
WORK = """
cache = []

def load(n):
    return bytes(n)

def remember(n):
    cache.append(bytes(n))
"""
BENCHMARKS = """
import work

def test_call(benchmark):
    assert len(benchmark(work.load, 10_000)) == 10_000

def test_pedantic(benchmark):
    assert len(benchmark.pedantic(work.load, (10_000,), warmup_rounds=1)) == 10_000

def test_block(instructions):
    work.remember(99_999)
    with instructions.counting() as block:
        work.remember(10_000)
    assert block.stats.memory.retained_bytes > 10_000
"""
ASV = """
def time_load():
    bytes(10_000)

def mem_result():
    return bytes(10_000)

class Peak:
    def setup(self):
        self.unrelated = bytes(99_999)

    def peakmem_two(self):
        bytes(10_000)
        bytes(10_000)
"""
CHECKS = """
import pytest
import work
from instrbench.testing import assert_no_allocations

pytestmark = pytest.mark.instrbench(memory=True, limit="50%", python_functions=False)

def test_load(instructions):
    instructions.check(work.load, 10_000)

def test_idle(instructions):
    assert_no_allocations(instructions.count(len, work.cache))
"""


def figures(folder, *arguments):
    done = run_here(folder, "run", *arguments, "--memory", "-o", "out.json")
    assert done.returncode == 0, done.stdout + done.stderr
    counted = Artifact.load(folder / "out.json").items()
    return {name: tuple(stats.memory.figures().values()) for name, stats in counted}


def test_pytests_benchmarks(tmp_path):
    (tmp_path / "work.py").write_text(WORK)
    (tmp_path / "test_it.py").write_text(BENCHMARKS)
    assert figures(tmp_path, "test_it.py", "--framework", "pytest") == {
        "test_it.py::test_call": (1, SIZE, SIZE, 0),
        "test_it.py::test_pedantic": (1, SIZE, SIZE, 0),
        "test_it.py::test_block": (1, SIZE, SIZE, SIZE),
    }


def test_asvs_benchmarks_of_memory(tmp_path):
    (tmp_path / "asv.conf.json").write_text("{}")
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "benchmarks/__init__.py").touch()
    (tmp_path / "benchmarks/heap.py").write_text(ASV)
    assert figures(tmp_path, ".") == {
        "heap.time_load": (1, SIZE, SIZE, 0),
        "heap.mem_result": (1, SIZE, SIZE, 0),
        "heap.Peak.peakmem_two": (2, 2 * SIZE, SIZE, 0),
    }


def test_a_leak_fails_a_check_by_its_function(tmp_path):
    def pytest_run(*arguments):
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "work.py").write_text(WORK.replace("    return bytes(n)", "    return [bytes(n)]"))
    (tmp_path / "test_it.py").write_text(CHECKS)
    assert (done := pytest_run("--instrbench-update")).returncode == 0, done.stdout
    leaking = WORK.replace("    return bytes(n)", "    cache.append(bytes(n))")
    (tmp_path / "work.py").write_text(leaking)
    done = pytest_run("-k", "load")
    assert done.returncode == pytest.ExitCode.TESTS_FAILED
    assert f"regressed: +{SIZE:,} retained_bytes" in done.stdout
    assert done.stdout.partition("Who allocates more")[2].splitlines()[2].split()[-2:] == [
        "load",
        "work.py",
    ]
