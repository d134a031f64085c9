"""How soon a result arrives, against bare Valgrind and against other tools. Times are wall-clock,
of whole processes."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

SORTED = """
from {module} import Timer
setup = "import random; xs = [random.random() for _ in range(1000)]"
Timer("sorted(xs)", setup).collect_callgrind(100)
"""
STD_SORT = """
from {module} import Timer
Timer(
    "w = v; std::sort(w.begin(), w.end());",
    "std::vector<int> v(1000), w; for (int i = 0; i < 1000; i++) v[i] = i * 7919 % 1009;",
    "#include <algorithm>\\n#include <vector>",
    language="c++",
).collect_callgrind(100)
"""
SUITE = """
from instrbench import benchmark

@benchmark(params=dict(n=range({count})))
def small(n):
    words = [str(i * 7919 % 1009) for i in range(100 + n % 50)]
    return lambda: sorted(words)
"""
C_SUITE = """
from instrbench import Timer

small = [Timer(f"for (int i = 0; i < {{n}}; i++) keep(i);", language="c") for n in range({count})]
"""
CODSPEED = """
import pytest

@pytest.mark.parametrize("n", range(50))
def test_small(benchmark, n):
    words = [str(i * 7919 % 1009) for i in range(100 + n % 50)]
    benchmark(lambda: sorted(words))
"""
CALLGRIND = ["valgrind", "-q", "--tool=callgrind", "--instr-atstart=no"]


def timed(command, folder, watch=None, **env):
    """The seconds that `command` takes. `watch` is called with its process id meanwhile."""
    env = os.environ | {"INSTRBENCH_CACHE_DIR": str(folder / "cache")} | env
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)
        while watch and process.poll() is None:
            watch(process.pid)
            time.sleep(0.25)
        if process.wait():
            log.seek(0)
            raise RuntimeError(log.read()[-3000:])
    return time.perf_counter() - started


def median(command, folder, **env):
    return statistics.median(timed(command, folder, **env) for _ in range(3))


def suite(folder, count, *options, text=SUITE):
    (folder / f"bench_{count}.py").write_text(text.format(count=count))
    return [sys.executable, "-m", "instrbench", "run", f"bench_{count}.py", "-o", "out", *options]


def megabytes(pid):
    """The proportional set size of a process and its descendants."""
    total = 0
    with suppress(OSError, IndexError):
        total = (
            int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) / 1024
        )
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(map(megabytes, children.read_text().split()))
    return total


def row(work, figure):
    return {"work": work, "figure": figure}


def sooner(work, ours, theirs):
    figure = f"{theirs / ours:.1f}x sooner ({ours:.2f} s against {theirs:.1f} s)"
    return row(work, figure)


def against_bare_valgrind(folder):
    bare = median([*CALLGRIND, sys.executable, "-c", "pass"], folder)
    timed(suite(folder, 1), folder)
    one = median(suite(folder, 1), folder)
    figure = f"{one / bare:.2f}x ({one:.2f} s against {bare:.2f} s)"
    yield row("`run` of one small Python benchmark", figure)
    for language, text in (("Python", SUITE), ("C", C_SUITE)):
        few, many = (median(suite(folder, n, "-j1", text=text), folder) for n in (1, 51))
        each = (many - few) / 50
        figure = f"{each / bare:.3f}x ({each:.3f} s)"
        yield row(f"each further {language} benchmark, `-j1`", figure)


def scaling(folder, kind="small Python benchmarks", write=None):
    """`write(count)` makes so many benchmarks, and returns the command that counts them."""

    def cost(count):
        peaks = [0]
        command = write(count) if write else suite(folder, count)
        return timed(command, folder, lambda pid: peaks.append(megabytes(pid))), max(peaks)

    (few, low), (many, high) = cost(100), cost(1000)
    figure = f"{many / few:.1f}x ({many:.1f} s against {few:.1f} s)"
    yield row(f"1,000 {kind} against 100", figure)
    yield row("their peak memory, all processes", f"{high:.0f} MB against {low:.0f} MB")


def against_codspeed(folder):
    (folder / "test_small.py").write_text(CODSPEED)
    pytest = [sys.executable, "-m", "pytest", "-p", "pytest_codspeed.plugin", "--codspeed"]
    command = [*CALLGRIND, "--callgrind-out-file=codspeed.out", *pytest, "test_small.py"]
    theirs = median(command, folder, CODSPEED_ENV="local", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    if len(list(folder.glob("codspeed.out.*"))) < 50:
        raise RuntimeError("pytest-codspeed did not count its 50 benchmarks")
    ours = median(suite(folder, 50), folder)
    yield sooner("50 small Python benchmarks, against pytest-codspeed", ours, theirs)


def against_pytorch(folder):
    for work, script in (("`sorted`", SORTED), ("`std::sort`", STD_SORT)):
        ours, theirs = (
            [sys.executable, "-c", script.format(module=module)]
            for module in ("instrbench", "torch.utils.benchmark")
        )
        caches = (tempfile.mkdtemp(dir=folder) for _ in range(3))
        cold = statistics.median(timed(ours, folder, INSTRBENCH_CACHE_DIR=each) for each in caches)
        yield sooner(f"{work}, cold cache, against PyTorch's Timer", cold, timed(theirs, folder))


def measure():
    parts = [against_bare_valgrind, scaling]
    for peer, part in (("pytest_codspeed", against_codspeed), ("torch", against_pytorch)):
        if find_spec(peer):
            parts.append(part)
        else:
            print(f"{peer} is not installed, so it is not compared.", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        return [each for part in parts for each in part(Path(folder))]
