"""Catch2 binaries of known cost: Debian's version 2, and version 3 where it is installed."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from support import run_here

from instrbench.results.artifact import Artifact

pytestmark = pytest.mark.extra

SOURCE = Path(__file__).with_name("catch2.cc")
THIRD = Path(sys.prefix, "catch2")  # `make test-extra` installs it where there is micromamba
CASE = 'Loops [a], "b"'


def build(folder, version):
    if platform.machine() != "x86_64":
        pytest.skip("spin() is written for x86-64")
    if version == 3:
        if not THIRD.exists():
            pytest.skip("Catch2 3 is not installed")
        flags = [f"-I{THIRD}/include", f"-L{THIRD}/lib", f"-Wl,-rpath,{THIRD}/lib"]
        flags += ["-lCatch2Main", "-lCatch2"]
    else:
        if not Path("/usr/include/catch2/catch.hpp").exists() and not os.environ.get("CI"):
            pytest.skip("Catch2 2 is not installed")
        main = "-DCATCH_CONFIG_MAIN", "-DCATCH_CONFIG_ENABLE_BENCHMARKING", "-xc++", "/dev/null"
        command = ["g++", "-c", "-include", "catch2/catch.hpp", *main, "-o", "main.o"]
        subprocess.run(command, cwd=folder, check=True)
        flags = ["main.o"]
    subprocess.run(["g++", "-O2", SOURCE, *flags, "-o", "tests"], cwd=folder, check=True)


@pytest.fixture(scope="module", params=[2, 3])
def counted(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("catch2")
    build(folder, request.param)
    run_here(folder, "run", "-o", "out.json")
    return Artifact.load(folder / "out.json"), request.param


@pytest.mark.parametrize(
    ("name", "turns", "number"),
    [("plain", 500, 1), ("with <set-up>", 600, 1), ("inner/in turn", 500, 1024)],
)
def test_only_the_timed_loop_is_counted(counted, name, turns, number):
    stats = counted[0][f"{CASE}/{name}"]
    assert (stats.number_per_run, stats.definition.warmup) == (number, 1)
    assert 2 * turns < stats.counts() / number < 2 * turns + 30


def test_a_failing_test_case_fails_its_benchmarks_and_a_hidden_one_is_not_run(counted):
    assert "Its test case exited with status" in counted[0]["-1 fails/afterwards"].error
    assert len(counted[0]) == 5


def test_a_benchmark_that_reads_the_clock_is_counted_whole_or_refused(counted):
    stats = counted[0]["#1 clock/is read"]
    if counted[1] == 3:
        assert 100_000 < stats.counts() < 100_200
    else:
        assert "Keep the clock out of them" in stats.error
