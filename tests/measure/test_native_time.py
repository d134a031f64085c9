"""Running benchmarks natively. The clock is a preloaded one that only `work` moves, so that every
time is exact, whatever the machine is doing."""

import json
import os
import shutil
import subprocess
from dataclasses import replace

import pytest
from support import CLOCK, run_here

from instrbench import Timer
from instrbench.errors import MeasurementError
from instrbench.host.build import INCLUDE
from instrbench.host.scratch import built_library
from instrbench.measure.choices import from_spec
from instrbench.measure.program import native
from instrbench.measure.program.invocation import prepare
from instrbench.settings import Settings

DECLARED = """
#include <dlfcn.h>
#define work ((void (*)(int))dlsym(0, "work"))
"""
PROGRAM = r"""
#include <instrbench.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
__attribute__((weak)) void work(int microseconds);
static void spend(int microseconds) { if (work) work(microseconds); }
static void recurse(int depth) {
  INSTRBENCH_BEGIN("recursive");
  spend(5);
  if (depth) recurse(depth - 1);
  INSTRBENCH_END();
}
int main(int argc, char **argv) {
  double kept = argc * 1.5;
  spend(1000);
  INSTRBENCH_BEGIN("outer");
  spend(100);
  for (int i = 0; i < 3; i++) { INSTRBENCH_BEGIN("inner"); spend(7); kept *= 2; INSTRBENCH_END(); }
  INSTRBENCH_END();
  recurse(3);
  if (fork() == 0) { INSTRBENCH_BEGIN("child"); spend(9); INSTRBENCH_END(); _exit(0); }
  wait(0);
  return kept != 12;
}
"""
SUITE = """
import ctypes, os
from instrbench import Timer, benchmark

clock = dict(environ={"LD_PRELOAD": os.path.abspath("clock.so")})
WORK = "import ctypes; work = ctypes.CDLL(None).work; work(5000)"

statement = Timer("work(30)", WORK, number=4, **clock)
too_short = Timer("work(1)", WORK, **clock)
used_up = Timer("xs.pop(); work(2)", WORK + "; xs = [0] * 11", **clock)
COSTS = "; costs = iter([999] * 10 + [20, 40])"
counted_runs = Timer("work(next(costs))", WORK + COSTS, number=2, **clock)
broken = Timer("1 / 0", **clock)

@benchmark(number=3, **clock)
def fresh_input():
    work = ctypes.CDLL(None).work
    work(5000)
    return lambda: work(11)

program = Timer.command(["./program"], **clock)
static = Timer.command(["./static"])
inside = Timer.command(["./static"], "main")
only_once = Timer.command(["mkdir", "made"])
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("time")
    for name, text in {"clock.c": CLOCK, "program.c": PROGRAM, "bench_time.py": SUITE}.items():
        (folder / name).write_text(text)
    for command in (
        "cc -shared -fPIC clock.c -o clock.so",
        f"cc -O2 -fPIC -I{INCLUDE} program.c -o program",
        f"cc -O2 -static -I{INCLUDE} program.c -o static",
    ):
        subprocess.run(command.split(), cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def results(folder):
    (folder / "instrbench.toml").write_text("time = true")
    done = run_here(folder, "run", "-o", "run.json", "--format", "json")
    found = {each["name"]: each for each in json.loads(done.stdout)["benchmarks"]}
    assert [name for name in found if "error" in found[name]] == ["broken"]
    return found


@pytest.mark.parametrize(
    ("name", "microseconds"),
    [
        ("statement", 30),
        ("too_short", 1),
        ("used_up", 2),
        ("counted_runs", 30),
        ("fresh_input", 11),
        ("program/outer", 121),
        ("program/inner", 21),
        ("program/recursive", 20),
        ("program/child", 9),
    ],
)
def test_only_the_counted_runs_are_timed(results, name, microseconds):
    assert results[name]["time"] == pytest.approx({"median": microseconds / 1e6, "iqr": 0})


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("static/outer", "in a static program"),
        ("inside", "Only Valgrind can tell when the program is inside main"),
        ("only_once", "It failed without Valgrind: The program mkdir exited with status 1."),
    ],
)
def test_what_cannot_be_timed_says_why_in_a_sentence(results, name, reason):
    said = results[name]["not_timed"]
    assert "time" not in results[name] and reason in said and ". " not in said


def test_whole_programs_are_timed_and_failures_are_not(results):
    assert results["program"]["time"]["median"] > 0 and results["static"]["time"]["median"] > 0
    assert not results["broken"].keys() & {"time", "not_timed"}


def test_the_flag_comes_before_the_setting_and_moves_no_count(folder, results):
    words = "run", "--no-time", "-k", "program", "-o", "plain.json", "--format", "json"
    for each in json.loads(run_here(folder, *words).stdout)["benchmarks"]:
        assert "time" not in each and each["total"] == results[each["name"]]["total"]


@pytest.fixture
def no_valgrind(tmp_path, monkeypatch):
    (tmp_path / "valgrind").symlink_to(shutil.which("false"))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")


RUST = """
extern "C" { fn dlsym(handle: usize, name: *const u8) -> extern "C" fn(i32); }
fn work(microseconds: i32) { unsafe { dlsym(0, b"work\\0".as_ptr())(microseconds) } }
"""


@pytest.mark.parametrize(
    ("language", "declared", "options"),
    [
        ("c", DECLARED, {}),
        ("c", DECLARED, {"rerun_setup": True}),
        ("c", DECLARED, {"flags": ["-ldl"]}),  # a program of its own
        ("c++", DECLARED, {}),
        ("rust", RUST, {}),
    ],
    ids=["c", "fresh input", "program", "c++", "rust"],
)
def test_a_compiled_timer_needs_no_valgrind(folder, no_valgrind, language, declared, options):
    if language == "rust" and not shutil.which("rustc"):
        pytest.skip("needs rustc")
    environ = {"LD_PRELOAD": str(folder / "clock.so")}
    timer = Timer(
        "work(250);", "work(9999);", declared, language=language, environ=environ, **options
    )
    assert timer.timeit(8).raw_times == pytest.approx([0.002])
    if not options:
        result = timer.blocked_autorange(min_run_time=0.006)
        assert (result.number_per_run, result.times) == (10, pytest.approx([250e-6] * 3))
        assert len(timer.adaptive_autorange(min_run_time=0).times) == 4


def test_a_compiled_timer_that_crashes_or_hangs_says_so(no_valgrind):
    with pytest.raises(MeasurementError, match="SIGABRT"):
        Timer("abort();", global_setup="#include <stdlib.h>", language="c").timeit(1)
    with pytest.raises(MeasurementError, match="timed out"):
        Timer("sleep(60);", global_setup="#include <unistd.h>", language="c", timeout=0.1).timeit(1)


def test_a_command_is_started_once_for_each_run(no_valgrind, tmp_path):
    result = Timer.command(["sh", "-c", "echo >> starts"], cwd=tmp_path).timeit(3)
    assert (tmp_path / "starts").read_text() == "\n" * (2 + 3) and result.median > 0


def test_a_library_that_is_passed_on_stays_loaded_beside_the_clock(tmp_path, monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", "libm.so.6")
    output = tmp_path / "output"
    program = from_spec(Timer.command(["sh", "-c", f"echo $LD_PRELOAD > {output}"]).spec)
    program = replace(program, settings=Settings(pass_environ=("LD_PRELOAD",)), native=True)
    how = native.with_region_clock(prepare(program, tmp_path), built_library("pause"), tmp_path)
    with how.start() as started:
        started.wait()
    assert output.read_text().split() == [f"{tmp_path}/clock.so", "libm.so.6"]
