"""The clock in `compare` and `bisect`, on a preloaded clock that only the benchmarks move."""

import json
import subprocess
from contextlib import chdir

import pytest
from click.testing import CliRunner
from git_projects import Repo
from support import run_here, unconfirmed

from instrbench.cli.main import main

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
void spend(int steps, int microseconds) {{
  for (int i = 0; i < steps; i++) __asm__ volatile("");
  *(long long *)dlsym(0, "now") += 1000LL * microseconds;
}}
void disagrees(void) {{ spend({steps}, {microseconds}); }}
"""
SUITE = """
from instrbench import Timer

common = dict(
    global_setup="void spend(int, int), disagrees(void);",
    language="c",
    sources=["kernel.c"],
    environ={{"LD_PRELOAD": "{clock}"}},
)
changed = Timer("disagrees();", **common)
same = Timer("spend(1000, 50);", **common)
"""


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clock")
    (folder / "clock.c").write_text(CLOCK)
    subprocess.run(["cc", "-shared", "-fPIC", "clock.c", "-o", "clock.so"], cwd=folder, check=True)

    def kernel(steps, microseconds):
        return {"kernel.c": KERNEL.format(steps=steps, microseconds=microseconds)}

    suite = {"bench_it.py": SUITE.format(clock=folder / "clock.so")}
    repo = Repo.create(folder / "project", kernel(300_000, 530) | suite)
    repo.commit(kernel(400_000, 100), "More instructions, far faster")
    repo.commit(kernel(400_000, 530), "As many instructions, far slower")
    return repo


@unconfirmed
def test_a_large_speed_up_does_not_block(repo):
    done = run_here(repo.top, "compare", "HEAD~2", "HEAD~", "--time", "--format", "json")
    changed, same = json.loads(done.stdout)["benchmarks"]
    assert (done.returncode, changed["verdict"], changed["decided_by"]) == (0, "improved", "time")
    assert (changed["time"]["base"], changed["time"]["head"]) == pytest.approx((530e-6, 100e-6))
    assert changed["time"]["cause"].startswith("No system call")
    assert (same["verdict"], same["time"]["ratio"]) == ("unchanged", 1)


@unconfirmed
def test_bisect_passes_the_speed_up_and_finds_the_slowdown(repo):
    done = run_here(repo.top, "bisect", "HEAD~2", "HEAD", "--time", "-k", "changed")
    assert done.returncode == 3 and done.stdout.endswith("As many instructions, far slower\n")
    assert "The clock decided on changed\n  It was 5.3 to 5.3 times slower" in done.stdout


def test_a_real_sleep_blocks_by_default(tmp_path):
    suite = """
        from instrbench import Timer
        spin = Timer("spin();", global_setup="void spin(void);", language="c", sources=["spin.c"])
    """
    source = """
        #include <unistd.h>
        void spin(void) {{ for (int i = 0; i < 50000; i++) __asm__ volatile(""); {} }}
    """
    repo = Repo.create(tmp_path / "project", {"bench_it.py": suite, "spin.c": source.format("")})
    repo.write({"spin.c": source.format("usleep(1000);")})
    with chdir(repo.top):
        done = CliRunner().invoke(main, ["compare", "HEAD"], catch_exceptions=False)
    assert done.exit_code == 3 and "The clock decided on spin" in done.stdout
    assert "The likely cause is waiting, in clock_nanosleep called by spin." in done.stdout
