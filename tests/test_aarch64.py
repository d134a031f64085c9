"""Work of known cost on aarch64, where Callgrind loses track of functions.

`make test-arm` runs this file by itself under emulation, so it shares no other test's helpers.
"""

import json
import platform
import subprocess
import sys
from pathlib import Path

import pytest

import instrbench
from instrbench import Artifact, Timer

pytestmark = pytest.mark.skipif(platform.machine() != "aarch64", reason="needs aarch64")

INCLUDE = Path(instrbench.__file__).parent / "worker/include"
# After `confuse` has returned, Callgrind still takes it for the running function.
WORK = """#include <stdlib.h>
static void confuse(void) { for (int i = 0; i < 3; i++) free(malloc(8)); }
static void work(long turns) {
    confuse();
    asm volatile("mov x9, %0\\n1: subs x9, x9, 1\\n b.ne 1b" : : "r"(turns) : "x9", "cc");
}
"""
SPIN_LINE = 5
REGION = """#include "instrbench.h"
#include "work.h"
int main(void) { work(9000); INSTRBENCH_BEGIN("it"); work(TURNS); INSTRBENCH_END(); work(9000); }
"""
GOOGLE = """#include <benchmark/benchmark.h>
#include "work.h"
static void loop(benchmark::State &state) { work(9000); for (auto _ : state) work(state.range(0)); }
BENCHMARK(loop)->Arg(1000)->Arg(6000);
BENCHMARK_MAIN();
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "work.h").write_text(WORK)
    return tmp_path


def command(folder, *arguments):
    argv = [sys.executable, "-m", "instrbench", *arguments]
    return subprocess.run(argv, cwd=folder, capture_output=True, text=True)


def build_region(folder, turns):
    (folder / "region.c").write_text(REGION)
    flags = "-g", f"-I{INCLUDE}", f"-DTURNS={turns}"
    subprocess.run(["gcc", *flags, "region.c", "-o", "region"], cwd=folder, check=True)


def own(stats, function):
    return sum(c.self[0] for s, c in stats.costs.functions.items() if s.function == function)


def test_a_c_timer():
    timers = (
        Timer(f"work({n});", global_setup=WORK, language="c", flags=["-fno-inline"])
        for n in (1000, 3000)
    )
    less, more = (timer.collect_callgrind(1) for timer in timers)
    assert more.counts() - less.counts() == 4000
    assert 2000 < less.counts() < 3000
    assert (more.as_standardized().delta(less.as_standardized()))[0].function.endswith(":work")


def test_a_region_and_its_diff(folder):
    for turns in (1000, 3000):
        build_region(folder, turns)
        command(folder, "exec", "-o", f"{turns}.json", "--", "./region")
    region = Artifact.load(folder / "1000.json")["it"]
    assert 2000 < region.counts() < 3000
    assert 2000 < own(region, "work") < 2030
    assert 0 < own(region, "main") < 60
    assert 0 < own(region, "confuse") < 100
    done = command(folder, "diff", "1000.json", "3000.json", "--format", "json")
    (row,) = json.loads(done.stdout)["benchmarks"]
    assert (done.returncode, row["delta"]) == (3, 4000)
    screen = command(folder, "diff", "1000.json", "3000.json").stdout
    assert f"work.h:{SPIN_LINE}" in screen
    assert "confuse" not in screen.partition("Lines of")[0]


def test_one_function_is_refused(folder):
    build_region(folder, 1000)
    done = command(folder, "exec", "--function", "work", "--", "./region")
    assert done.returncode == 1
    assert "does not see functions return" in done.stdout + done.stderr


def test_google_benchmark(folder):
    (folder / "loop.cc").write_text(GOOGLE)
    subprocess.run(["g++", "-g", "loop.cc", "-lbenchmark", "-o", "loop"], cwd=folder, check=True)
    done = command(folder, "run", "loop", "-o", "out.json")
    assert done.returncode == 0, done.stdout + done.stderr
    less, more = (Artifact.load(folder / "out.json")[f"loop/{n}"] for n in (1000, 6000))
    assert (less.number_per_run, more.counts() - less.counts()) == (1, 10_000)
    assert 2000 < less.counts() < 3200
    assert own(more, "work(long)") - own(less, "work(long)") == 10_000


def test_compare_blames_the_function_that_was_edited(folder):
    git = "git", "-c", "user.name=a", "-c", "user.email=a@example.com"
    (folder / "bench_it.py").write_text(
        "from instrbench import Timer\n"
        "it = Timer('work(1000);', '', '#include \"work.h\"', language='c', flags=['-O0'])\n"
    )
    for words in ("init", "-q"), ("add", "."), ("commit", "-qm", "start"):
        subprocess.run([*git, *words], cwd=folder, check=True)
    (folder / "work.h").write_text(WORK.replace('"r"(turns)', '"r"(turns + 500)'))
    done = command(folder, "compare", "HEAD", "--no-time", "--format", "json")
    assert done.returncode == 3, done.stdout + done.stderr
    (row,) = json.loads(done.stdout)["benchmarks"]
    assert row["delta"] == 1001
    assert [(each["function"], each["delta"]) for each in row["functions"]] == [("work", 1001)]


def test_python_counts_repeat_and_grow_with_the_work():
    timers = (
        Timer(f"for _ in repeat(0, {n}): pass", "from itertools import repeat") for n in (300, 600)
    )
    (less, again), (more, _) = (timer.collect_callgrind(1, repeats=2) for timer in timers)
    assert less.counts() == again.counts()
    assert more.counts() / less.counts() == pytest.approx(2, rel=0.1)


def test_pytests_benchmarks(folder):
    (folder / "test_it.py").write_text(
        "import pytest\n"
        "@pytest.mark.parametrize('n', [2000, 4000])\n"
        "def test_count(benchmark, n): benchmark(([0] * n).count, 1)\n"
    )
    done = command(folder, "run", "-o", "out.json")
    assert done.returncode == 0, done.stdout + done.stderr
    less, more = (stats.counts() for stats in Artifact.load(folder / "out.json").values())
    assert more / less == pytest.approx(2, rel=0.02)
