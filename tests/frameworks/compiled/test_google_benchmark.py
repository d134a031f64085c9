"""Google Benchmark binaries of known cost: with the system's library, and with a newer one."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import load_suite, run_here

from instrbench.frameworks.compiled.counting import differs
from instrbench.frameworks.compiled.google_benchmark import FRAMEWORK
from instrbench.measure.benchmark import RunOptions
from instrbench.results.artifact import Artifact
from instrbench.results.definition import Plan
from instrbench.results.reader import read_profile

HERE = Path(__file__).parent
NEWER = Path(sys.prefix, "benchmark")  # `make test` installs it where there is micromamba
ODD = "odd (name) [a|b]+ {é} $\\/1000"

# The turns of spin() in one iteration, and the iterations.
KNOWN = {
    "plain/500": (500, 1),
    "plain/5000": (5000, 1),
    "plain/600/iterations:7": (600, 7),
    "plain/800/repeats:1": (800, 1),
    "plain/900/repeats:3": (900, 1),
    "plain/threads:510": (510, 1),
    "plain/repeats:520": (520, 1),
    ODD: (1000, 1),
    "paused/iterations:3/threads:1": (500, 3),
    "paused/iterations:3/threads:3": (1500, 9),
    "keep_running": (1100, 1),
    "batch": (1200, 64),
    "Fixture/method": (1300, 1),
    "memo": (1400, 1),
    "reads_the_clock/manual_time": (50000, 1),
    "helper_thread": (150000, 1),
    "child_process": (250000, 1),
    "plain/700/min_time:0.300": (700, 1),
    "in_turn": (500, 1000),
    "in_turn/iterations:4": (500, 4),
    "flushes": (1000, 1000),
    "server/60000/iterations:2": (60000, 2),
    "forks_astray": (1500, 1),
    "cleans_up": (1600, 1),
}


def build(folder, *flags):
    if platform.machine() != "x86_64":
        pytest.skip("spin() is written for x86-64")
    if not Path("/usr/include/benchmark").exists() and not os.environ.get("CI"):
        pytest.skip("Google Benchmark is not installed")
    (folder / "build").mkdir()
    command = ["g++", "-O2", "-g", "-w", HERE / "loops.cc", *flags, "-lbenchmark", "-pthread"]
    subprocess.run([*command, "-o", folder / "build/loops"], check=True)
    return folder


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    return build(tmp_path_factory.mktemp("system"))


@pytest.fixture(scope="module")
def newer(tmp_path_factory):
    if not NEWER.exists():
        pytest.skip("a second version of Google Benchmark is not installed")
    flags = f"-I{NEWER}/include", f"-L{NEWER}/lib", f"-Wl,-rpath,{NEWER}/lib"
    return build(tmp_path_factory.mktemp("newer"), *flags)


def count(folder, *arguments):
    done = run_here(folder, "run", "build", "-o", "out.json", *arguments)
    return Artifact.load(folder / "out.json"), done


@pytest.fixture(scope="module", params=["system", "newer"])
def counted(request):
    folder = request.getfixturevalue(request.param)
    return *count(folder, "--keep-profiles", "profiles"), folder


def is_known_cost(stats, turns):
    return 2 * turns < stats.counts() / stats.number_per_run < 1.03 * 2 * turns


def has_iterations_flag(folder):
    flags = "--benchmark_list_tests", "--benchmark_min_time=1x"
    return not subprocess.run([folder / "build/loops", *flags], capture_output=True).stderr


@pytest.mark.parametrize("name", KNOWN)
def test_only_the_timed_loop_is_counted(counted, name):
    stats, (turns, iterations) = counted[0][name], KNOWN[name]
    assert stats.number_per_run == iterations
    assert is_known_cost(stats, turns), stats.counts()
    assert stats.definition.warmup >= 1


def test_a_loop_that_cannot_be_warmed_up_is_counted_cold(counted):
    stats = counted[0]["reads_the_clock/repeats:1/manual_time"]
    assert stats.definition.warmup == 0
    assert 100_000 < stats.counts() / stats.number_per_run < 110_000  # with the loader's work


def test_what_cannot_be_counted_fails_alone_with_its_cause(counted):
    artifact, done, _ = counted
    assert done.returncode == 1
    assert "SIGABRT" in artifact["crashes"].error
    assert "no input" in artifact["skipped_before"].error
    assert "bad input" in artifact["skipped_inside"].error
    assert "wrong result" in artifact["skipped_after"].error
    assert "two benchmarks of this name" in artifact["twice/1"].error
    assert "left its timed loop early" in artifact["exits"].error
    assert "another process cannot be counted: `cat`" in artifact["server/0/iterations:2"].error
    assert "Loading the data" not in artifact


def test_the_code_after_the_last_loop_is_run(counted):
    assert not (counted[2] / "scratch").exists()


def test_what_depends_on_the_version(counted):
    artifact, done, folder = counted
    given = "-k", "in_turn", "--framework-args=--benchmark_min_time=6x --benchmark_repetitions=9"
    if has_iterations_flag(folder):
        fixed, asked = count(folder, *given)
        assert {stats.number_per_run for stats in fixed.values()} == {6, 4}
        assert is_known_cost(fixed["in_turn"], 500)
        assert "--benchmark_repetitions=9 has no effect" in asked.stderr
        assert "left_out" not in artifact
        assert "Skipped left_out: no such CPU" in done.stderr
    else:
        assert "older than 1.8" in run_here(folder, "run", "build", *given).stderr


def test_a_count_does_not_depend_on_the_selection(counted):
    artifact, _, folder = counted
    alone = count(folder, f"--framework-args=--benchmark_filter=allocates|{'x' * 30}")[0]
    assert alone["allocates"].counts() == artifact["allocates"].counts()


@pytest.mark.parametrize("flag", ["--move", "--thread"])
def test_what_main_does_is_done_afresh_for_each_benchmark(system, flag):
    artifact, done = count(system, "-k", "keep_running", f"--framework-args={flag}")
    assert done.returncode == 0, done.stderr
    assert is_known_cost(artifact["keep_running"], 1100)


def test_the_other_sides_plan_is_followed(system):
    (plain,) = (each for each in load_suite(system / "build") if each.name == "plain/500")
    plan = Plan(window=100, first_run=True, warmup=1)
    stats = plain.target.count(plain, RunOptions(plans={plain.name: plan}))[plain.name]
    assert (stats.plan, stats.number_per_run) == (plan, 100)
    assert is_known_cost(stats, 500)
    assert stats.first_run == pytest.approx(1011, abs=10)


def test_a_first_run_is_shown_where_it_does_far_more(counted):
    artifact = counted[0]
    assert 80000 < artifact["memo"].first_run < 80100
    assert [name for name, stats in artifact.items() if stats.warnings] == ["memo"]
    assert artifact["binds_a_symbol"].counts() < 300


def test_the_turns_of_a_rep_prefix_are_known(counted):
    assert counted[0]["fills"].repeated == pytest.approx(4000, abs=2)
    assert counted[0]["plain/5000"].repeated is None


def test_a_function_is_shown_in_its_own_file(counted):
    """Its count begins in code that was inlined from benchmark.h."""
    files = {name.function: name.file for name in counted[0]["allocates"].costs.functions}
    assert files["allocates(benchmark::State&)"] == str(HERE / "loops.cc")


def test_a_kept_profile_stands_alone(counted):
    artifact, _, folder = counted
    kept = read_profile(folder / "profiles/callgrind.out.plain_5000")
    (own,) = (cost for name, cost in kept.functions.items() if name.function.startswith("plain"))
    assert own.self[0] == artifact["plain/5000"].counts() == 10011
    assert kept.total < 10011 + 500  # with the readings of the clock


def test_a_selection_with_simulation_repeats_and_a_memory_manager(system):
    options = "--simulate=cache", "--repeats=2", "--framework-args=--memory"
    artifact, done = count(system, "-k", "odd or iterations:7", *options)
    assert done.returncode == 0, done.stdout
    assert set(artifact) == {ODD, "plain/600/iterations:7"}
    for name, stats in artifact.items():
        assert is_known_cost(stats, KNOWN[name][0])
        assert stats.repeats == (stats.counts(),) * 2
        assert "D1mr" in stats.events


def test_a_timeout_is_each_benchmarks_own(system):
    given = "--framework-args=--hang --benchmark_filter=hang|keep_running"
    artifact, _ = count(system, given, "--timeout=3")
    assert "timed out after 3 s" in artifact["hangs"].error
    assert is_known_cost(artifact["keep_running"], 1100)
    assert is_known_cost(artifact["after_the_hang"], 1100)


def test_binaries_that_share_a_name_are_told_apart(system, tmp_path):
    (tmp_path / "build").mkdir()
    for name in ("one", "two"):
        shutil.copy(system / "build/loops", tmp_path / "build" / name)
    artifact, _ = count(tmp_path, "-k", "two:keep")
    assert list(artifact) == ["build/two:keep_running"]
    assert is_known_cost(artifact["build/two:keep_running"], 1100)


def test_a_pause_in_a_library_of_its_own_is_seen(system, tmp_path):
    start = f'#include <benchmark/benchmark.h>\n#include "{HERE}/spin.h"\nusing benchmark::State;\n'
    library = "void renew(State &s) { s.PauseTiming(); spin(2000); s.ResumeTiming(); }"
    program = """
        void renew(State &);
        void loop(State &s) { for (auto _ : s) renew(s), spin(5000); }
        BENCHMARK(loop);
        BENCHMARK_MAIN();
    """
    (tmp_path / "build").mkdir()
    for text, flags in (
        (library, ["-shared", "-fPIC", "-o", "librenew.so"]),
        (program, ["-L.", "-lrenew", "-Wl,-rpath,$ORIGIN/..", "-lbenchmark", "-o", "build/loop"]),
    ):
        command = ["g++", "-xc++", "-", *flags]
        subprocess.run(command, input=start + text, text=True, cwd=tmp_path, check=True)
    stats = count(tmp_path)[0]["loop"]
    assert is_known_cost(stats, 5000)
    assert [warning.code for warning in stats.warnings] == ["unoptimised"]


def test_only_its_binaries_are_recognised(system, tmp_path):
    shutil.copy("/bin/true", tmp_path)
    shutil.copy(HERE / "loops.cc", tmp_path)
    assert FRAMEWORK.files(tmp_path) == []
    assert FRAMEWORK.files(system) == [system / "build/loops"]
    done = run_here(tmp_path, "run", "loops.cc", "--framework=google-benchmark")
    assert "loops.cc is not a binary. Build" in done.stderr


def test_a_binary_that_cannot_list_says_why(system):
    done = run_here(system, "run", "build", "--framework-args=--benchmark_filter=(")
    assert done.returncode == 1
    assert "Could not compile benchmark re" in done.stderr


@pytest.mark.parametrize(
    ("alone", "loops", "expected"),
    [
        (526, [(10, 5026), (100, 50026), (1000, 500026)], False),
        (526, [(10, 5026), (100, 50076), (1000, 500026)], False),  # One iteration met a cold path.
        (526, [(20, 10026)] * 50, False),
        (28, [(10, 246), (100, 2226), (1000, 22026)], True),  # 2 and 42 blocks in turn
        (526, [(10, 5026), (100, 50026), (1000, 550026)], True),
        (526, [(10, 1026), (100, 5526)], True),  # Only the first is expensive.
        (526, [], False),
    ],
)
def test_whether_iterations_differ(alone, loops, expected):
    assert differs(alone, loops, tolerance=2) is expected
