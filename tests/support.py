"""Helpers that tests in every folder share."""

import os
import shutil
import sys
import time
from contextlib import chdir
from pathlib import Path
from subprocess import CompletedProcess

import pytest
from click.testing import CliRunner

from instrbench.cli.main import main
from instrbench.frameworks.find import find_benchmarks
from instrbench.frameworks.search import Search
from instrbench.results.costs import Costs, FunctionCost, Symbol
from instrbench.results.definition import Definition, TaskSpec
from instrbench.results.environment import Environment
from instrbench.results.stats import CallgrindStats
from instrbench.settings import Settings

ROOT = Path(__file__).resolve().parent.parent
SAMPLES = ROOT.parent / "shared" / "data"
# The lines of a .pth file, by which a test's venv borrows the packages that are installed here.
INSTALLED = "".join(f"{entry}\n" for entry in sys.path if entry.endswith("-packages"))

# A pytest that a test starts imports every installed plugin, and then again under Valgrind.
PLUGINS = ("asyncio", "codspeed", "hypothesispytest", "pytest_cov", "timeout", "xdist")

needs_rustc = pytest.mark.skipif(not shutil.which("rustc"), reason="needs rustc")
# For a test of exact counts, where confirming would take no road that other tests do not take.
unconfirmed = pytest.mark.usefixtures("_unconfirmed")

ENVIRONMENT = Environment(
    architecture="x86_64",
    cpu_features=("avx2", "sse2"),
    valgrind="3.19.0",
    libc="glibc 2.36",
    compiler="gcc 12.2.0",
)

# A library to preload: a clock that only `work` moves, so that every time is exact.
CLOCK = r"""
#include <time.h>
static long long now = 1000000000;
void work(int microseconds) { now += 1000LL * microseconds; }
int clock_gettime(clockid_t clock, struct timespec *time) {
  time->tv_sec = now / 1000000000, time->tv_nsec = now % 1000000000;
  return 0;
}
"""


def outside_data(name):
    """A path among the public sample files, which may not be copied into the project."""
    path = SAMPLES / name
    if not path.exists():
        # A clone elsewhere has no samples. Where CI has them, none may go missing unnoticed.
        must_exist = os.environ.get("CI") and SAMPLES.exists()
        (pytest.fail if must_exist else pytest.skip)(f"the public sample {path} is missing")
    return path


def without_plugins(*kept):
    """pytest's flags that turn off the installed plugins, but for ours and those `kept`."""
    unwanted = [name for name in PLUGINS if name not in kept]
    unwanted += ["xdist.looponfail"]
    return " ".join(f"-pno:{name}" for name in unwanted)


def wait_until(condition):
    give_up = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < give_up, "It did not happen in two minutes."
        time.sleep(0.02)


def without_clock(arguments):
    """A command's words, with the clock off in `compare` and `bisect` unless they ask for it."""
    words = list(map(str, arguments))
    is_timed = words[:1] in (["compare"], ["bisect"]) and "--time" not in words
    return [words[0], "--no-time", *words[1:]] if is_timed else words


def run_here(folder, *arguments, **variables):
    """Run instrbench in this process, which saves the half second that its imports take."""
    with chdir(folder):
        words = without_clock(arguments)
        done = CliRunner().invoke(main, words, env=variables, catch_exceptions=False)
    return CompletedProcess(arguments, done.exit_code, done.stdout, done.stderr)


def load_suite(path, cwd=None, **settings):
    """The benchmarks of a suite, or of a folder."""
    return find_benchmarks([path], Search(cwd or path.parent, Settings(**settings)))


def make_stats(rows, number=1, **fields):
    """A result with these self costs: a total, or {"file:function": count}."""
    rows = {"kernel.c:kernel": rows} if isinstance(rows, int) else rows
    functions = {Symbol.from_row(row): FunctionCost((n,), (n,), 1) for row, n in rows.items()}
    defaults = {
        "task_spec": TaskSpec("kernel();", ""),
        "costs": Costs(functions=functions),
        "definition": Definition("c", warmup=10),
        "environment": ENVIRONMENT,
    }
    return CallgrindStats(number_per_run=number, **defaults | fields)
