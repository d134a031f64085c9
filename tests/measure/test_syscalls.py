"""Counting system calls, held against strace; and recognising a build without optimisation."""

import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from support import needs_rustc, run_here

from instrbench import Artifact
from instrbench.host.build import INCLUDE
from instrbench.results.warnings import code_of

PROGRAM = Path(__file__).parent / "programs" / "system_calls.c"
SUITE = """
from instrbench import Timer

shared = Timer.command(["./shared", "3"])
static = Timer.command(["./static", "3"])
beside_a_thread = Timer.command(["./shared", "3", "thread"])
inside = Timer.command(["./shared", "3"], "buffered")
fresh_input = Timer(
    "getppid(); syscall(SYS_getuid);", "getppid(); getpid();",
    "#include <sys/syscall.h>\\n#include <unistd.h>", language="c", number=4, rerun_setup=True,
)
own_names = Timer(
    "keep(link(5));", "", "__attribute__((noipa)) int link(int n) { return n; }", language="c"
)
"""
LOOP = """
int main(int argc, char **argv) {
  long sum = 0;
  for (volatile int i = 0; i < 300000; i++) sum += i * argc;
  return sum == 7;
}
"""


def counted(folder, suite):
    (folder / "bench_it.py").write_text(suite)
    done = run_here(folder, "run", "-o", "run.json")
    assert done.returncode == 0, done.stdout
    return Artifact.load(folder / "run.json")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("syscalls")
    for name, flags in {"shared": [], "static": ["-static"]}.items():
        command = ["cc", "-O2", "-w", "-pthread", f"-I{INCLUDE}", *flags, PROGRAM, "-o", name]
        subprocess.run(command, cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def results(folder):
    return counted(folder, SUITE)


def strace(folder, *command):
    """The calls by name, from strace's summary."""
    options = ["-c", "-U", "name,calls", "-o", folder.parent / "strace"]
    subprocess.run(["strace", *options, *command], cwd=folder, check=True)
    rows = map(str.split, (folder.parent / "strace").read_text().splitlines()[2:-2])
    return Counter({name: int(calls) for name, calls in rows})


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.parametrize(
    ("name", "program"), [("shared", "shared"), ("static", "static"), ("beside_a_thread", "shared")]
)
def test_the_counts_are_those_of_strace(folder, results, name, program):
    expected = strace(folder, f"./{program}", "3") - strace(folder, f"./{program}", "0")
    assert len(expected) > 25 and results[f"{name}/rounds"].syscalls == expected


def test_a_call_through_the_c_library_is_its_users(results):
    calls = {(c.name, c.caller): c.count for c in results["shared/rounds"].system_calls}
    assert calls["write", "files"] == 3 and calls["write", "buffered"] > 3
    assert calls["getdents64", "files"] == 6


def test_only_the_counted_work_has_its_calls_counted(results):
    assert results["fresh_input"].syscalls == {"getppid": 1, "syscall": 1}
    assert results["inside"].syscalls.keys() == {"write", "openat", "close", "newfstatat", "unlink"}


def test_a_function_with_a_system_calls_name_is_none(results):
    assert results["own_names"].syscalls == {}


def warned(results):
    return {name for name, s in results.items() if "unoptimised" in map(code_of, s.warnings)}


def test_a_build_without_optimisation_is_recognised(tmp_path):
    (tmp_path / "loop.c").write_text(LOOP)
    for name, flags in {"plain": [], "small": ["-Og"], "fast": ["-O2", "-g"]}.items():
        subprocess.run(["cc", *flags, "loop.c", "-o", name], cwd=tmp_path, check=True)
    suite = """from instrbench import Timer
programs = [Timer.command([f"./{name}"], label=name) for name in ("plain", "small", "fast")]
SORT = "std::vector<int> v(500); std::sort(v.begin(), v.end()); keep(v[0]);"
statements = [
    Timer(SORT, "", "#include <algorithm>\\n#include <vector>", language="c++", flags=[flag],
          label=flag)
    for flag in ("-O0", "-fno-omit-frame-pointer")
]
"""
    assert warned(counted(tmp_path, suite)) == {"plain", "-O0"}


@needs_rustc
def test_a_debug_build_of_rust_is_recognised(tmp_path):
    (tmp_path / "loop.rs").write_text("fn main() { for i in 0..20000 { drop(vec![i]); } }")
    for name, flags in {"debug": [], "release": ["-O"]}.items():
        subprocess.run(["rustc", *flags, "loop.rs", "-o", name], cwd=tmp_path, check=True)
    suite = "from instrbench import Timer\n"
    suite += "debug, release = Timer.command(['./debug']), Timer.command(['./release'])"
    assert warned(counted(tmp_path, suite)) == {"debug"}
