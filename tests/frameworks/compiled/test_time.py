"""`--time` for benchmark binaries. They are linked with a clock that only `work` moves."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from support import run_here

# A thread's own clock stands still, as if helper threads did all the work.
CLOCK = r"""
#include <time.h>
static long long now = 1000000000;
void work(int microseconds) {
  for (volatile int i = 0; i < 1000 * microseconds; i++) {}
  now += 1000LL * microseconds;
}
int clock_gettime(clockid_t clock, struct timespec *time) {
  long long read = clock == CLOCK_THREAD_CPUTIME_ID ? 1 : now;
  time->tv_sec = read / 1000000000, time->tv_nsec = read % 1000000000;
  return 0;
}
"""
GOOGLE = """
#include <benchmark/benchmark.h>
extern "C" void work(int);
static void loop(benchmark::State &state) {
  work(300);
  for (auto _ : state) { work(20); state.PauseTiming(); work(7); state.ResumeTiming(); }
}
BENCHMARK(loop);
BENCHMARK(loop)->Iterations(3)->Unit(benchmark::kMillisecond);
BENCHMARK_MAIN();
"""
LIBTEST = """
#![feature(test)]
extern crate test;
#[link(name = "clock")]
extern "C" { fn work(microseconds: i32); }
#[bench] fn long(b: &mut test::Bencher) { unsafe { work(300); b.iter(|| work(100)); work(500) } }
#[bench] fn short(b: &mut test::Bencher) { b.iter(|| unsafe { work(1) }) }
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "clock.c").write_text(CLOCK)
    command = ["cc", "-shared", "-fPIC", "clock.c", "-o", "libclock.so"]
    subprocess.run(command, cwd=tmp_path, check=True)
    return tmp_path


def timed(folder, *paths):
    done = run_here(folder, "run", *paths, "--time", "-o", "run.json", "--format", "json")
    assert done.returncode == 0, done.stdout
    return {row["name"]: row for row in json.loads(done.stdout)["benchmarks"]}


@pytest.mark.skipif(
    not Path("/usr/include/benchmark/benchmark.h").exists(), reason="needs Google Benchmark"
)
def test_google_benchmark(folder):
    (folder / "loops.cc").write_text(GOOGLE)
    libraries = ["-L.", "-lclock", f"-Wl,-rpath={folder}", "-lbenchmark", "-pthread"]
    subprocess.run(["c++", "loops.cc", "-o", "loops", *libraries], cwd=folder, check=True)
    medians = {name: row["time"]["median"] for name, row in timed(folder, "loops").items()}
    assert medians == pytest.approx({"loop": 20e-6, "loop/iterations:3": 20e-6})


@pytest.mark.skipif(not shutil.which("cargo"), reason="needs cargo")
def test_libtest(folder, monkeypatch):
    monkeypatch.setenv("RUSTC_BOOTSTRAP", "1")
    monkeypatch.setenv("RUSTFLAGS", f"-L{folder} -Clink-arg=-Wl,-rpath={folder}")
    (folder / "Cargo.toml").write_text(
        '[package]\nname = "it"\nversion = "1.0.0"\nedition = "2021"'
    )
    (folder / "src").mkdir()
    (folder / "src" / "lib.rs").write_text(LIBTEST)
    rows = timed(folder)
    assert rows["long"]["time"]["median"] == pytest.approx(100e-6)
    assert rows["short"]["time"]["median"] == pytest.approx(1e-6)
