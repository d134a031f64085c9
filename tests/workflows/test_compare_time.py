"""`compare --time` and `bisect --time`, on a preloaded clock that only the benchmarks move."""

import itertools
import json
import subprocess

import pytest
from git_projects import Repo
from support import run_here

CLOCK = r"""
#include <time.h>
long long now = 1000000000;
int clock_gettime(clockid_t clock, struct timespec *time) {
  time->tv_sec = now / 1000000000, time->tv_nsec = now % 1000000000;
  return 0;
}
"""
KERNEL = r"""
#include <dlfcn.h>
#include <stdio.h>
void spend(int steps, int microseconds) {{
  for (int i = 0; i < steps; i++) __asm__ volatile("");
  *(long long *)dlsym(0, "now") += 1000LL * microseconds;
}}
void note(void) {{ FILE *log = fopen("{log}", "a"); fputs("{side}", log); fclose(log); }}
void disagrees(void) {{ spend({steps}, {microseconds}); }}
"""
SUITE = """
from instrbench import Timer

common = dict(
    global_setup="void spend(int, int), note(void), disagrees(void);",
    language="c",
    sources=["kernel.c"],
    environ={{"LD_PRELOAD": "{clock}"}},
)
changed = Timer("disagrees();", "note();", **common)
same = Timer("spend(1000, 50);", **common)
"""


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clock")
    (folder / "clock.c").write_text(CLOCK)
    subprocess.run(["cc", "-shared", "-fPIC", "clock.c", "-o", "clock.so"], cwd=folder, check=True)

    def kernel(side, steps, microseconds):
        log = folder / "log"
        return {
            "kernel.c": KERNEL.format(log=log, side=side, steps=steps, microseconds=microseconds)
        }

    suite = {"bench_it.py": SUITE.format(clock=folder / "clock.so")}
    repo = Repo.create(folder / "project", kernel("b", 300_000, 530) | suite)
    repo.commit(kernel("h", 400_000, 100))
    return repo


def test_the_sides_take_turns_where_the_count_changed(repo):
    done = run_here(repo.top, "compare", "HEAD~", "--time", "--format", "json")
    changed, same = json.loads(done.stdout)["benchmarks"]
    assert (done.returncode, changed["verdict"]) == (3, "regressed")
    assert (changed["time"]["base"], changed["time"]["head"]) == pytest.approx((530e-6, 100e-6))
    assert changed["notes"] == ["33% more instructions, but 5.3 times faster here"]
    assert same["delta"] == 0 and "time" not in same
    turns = [len(list(run)) for _, run in itertools.groupby((repo.top.parent / "log").read_text())]
    assert len(turns) >= 7 and max(turns) <= 2


def test_bisect_times_the_diff_that_it_ends_with(repo):
    done = run_here(repo.top, "bisect", "HEAD~", "HEAD", "--time", "-k", "changed")
    assert "note: changed: 33% more instructions, but 5.3 times faster here\n" in done.stdout
    assert done.stderr.count("Timing") == 1
