"""The heap of programs, regions and benchmark binaries, against figures worked out by hand."""

import json
import platform
import shutil
import subprocess
from pathlib import Path

import pytest
from support import run_here

from instrbench import Artifact, Timer
from instrbench.host.build import INCLUDE
from instrbench.measure.benchmark import RunOptions
from instrbench.measure.choices import from_spec
from instrbench.measure.program.native import track_run

HERE = Path(__file__).parent
MEGABYTE = 1 << 20
OWN_MALLOC = """
#include <string.h>
static char arena[1 << 20], *next = arena;
void *malloc(size_t size) { next += (size + 15) & ~15; return next - ((size + 15) & ~15); }
void *calloc(size_t count, size_t each) { return malloc(count * each); }
void *realloc(void *old, size_t size) { return memmove(malloc(size), old, size); }
void free(void *block) {}
"""
LIBTEST = """
#![feature(test)]
extern crate test;
use std::hint::black_box;

fn buffer(size: usize) -> Vec<u8> { black_box(vec![1; size]) }

#[bench]
fn small(bencher: &mut test::Bencher) { let _input = buffer(99999); bencher.iter(|| buffer(100)); }

#[bench]
fn leaks(bencher: &mut test::Bencher) { bencher.iter(|| std::mem::forget(buffer(64))); }
"""
only_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="regions need x86-64")


def build(program, *flags):
    command = ["gcc", "-O2", "-gdwarf-4", "-pthread", f"-I{INCLUDE}", HERE / "heap.c", *flags]
    subprocess.run([*command, "-o", program], check=True)
    return program


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build(tmp_path_factory.mktemp("heap") / "heap")


def count(*argv, **keywords):
    return Timer.command(list(map(str, argv)), memory=True, **keywords).collect_callgrind()


def regions(program, what):
    done = run_here(program.parent, "exec", "--memory", "-o", "out.json", "--", program, what)
    assert done.returncode == 0, done.stderr
    return {name: s.memory for name, s in Artifact.load(program.parent / "out.json").items()}


def figures(memory):
    return tuple(memory.figures().values())


def natively(program, argument, **variables):
    """The tracker's record of one run, without a count."""
    benchmark = from_spec(Timer.command([str(program), argument]).spec)
    [record] = track_run(benchmark, RunOptions(), variables)
    return record


def test_a_program_agrees_with_the_hand_and_with_dhat(program, tmp_path):
    stats = count(program, "every way")
    assert figures(stats.memory) == (8, 7848, 6024, 24)
    assert stats.warnings == ()
    by_function = {
        f.function: (f.allocations, f.allocated_bytes, f.peak_bytes, f.retained_bytes)
        for f in stats.memory.functions
    }
    assert by_function == {
        "every_way": (6, 6824, 5000, 0),
        "make_buffer": (1, 1000, 1000, 0),
        "remember": (1, 24, 24, 24),
    }

    dhat = ["valgrind", "--tool=dhat", f"--dhat-out-file={tmp_path}/dhat", program, "every way"]
    subprocess.run(dhat, check=True, capture_output=True)
    points = json.loads((tmp_path / "dhat").read_text())["pps"]
    theirs = tuple(sum(point[key] for point in points) for key in ("tbk", "tb", "gb", "eb"))
    assert figures(stats.memory) == theirs


def test_runs_and_processes_add_up_but_for_the_peak(program):
    stats = count(program, "children", number=2)
    assert figures(stats.memory) == (2 * 13, 2 * (50_000 + 7 + 300 + 7848), 50_000, 2 * 24)


@only_x86
def test_inside_one_function(program):
    assert figures(count(program, "every way", function="xmalloc").memory) == (1, 24, 24, 24)
    # It jumps to malloc, and its caller frees the block.
    assert figures(count(program, "every way", function="make_buffer").memory) == (1, 1000, 1000, 0)


@only_x86
def test_regions(program):
    assert {name: figures(each) for name, each in regions(program, "regions").items()} == {
        # Freeing its input lowers its level, and does not hide what it leaks.
        "outer": (7, 1224, 0, 24),
        "inner": (6, 1200, 300, 0),
        "idle": (0, 0, 0, 0),
    }


@only_x86
def test_threads_give_the_same_peak_every_time(program):
    counted = regions(program, "threads")
    total = 4 * 2001, 4 * (MEGABYTE + 2000 * 16)
    assert figures(counted["apart"]) == (*total, MEGABYTE + 16, 0)
    assert figures(counted["together"]) == (*total, 4 * MEGABYTE + 16, 0)
    again = [natively(program, "threads", INSTRBENCH_MEMORY_REGIONS="1") for _ in range(20)]
    assert {record.scopes["apart"].peak_bytes for record in again} == {MEGABYTE + 16}


def test_threads_that_spin_run_freely_with_a_warning(program):
    stats = count(program, "spin")
    assert stats.memory.allocations == 2  # pthread_create makes the other.
    assert "peak_bytes may vary" in stats.warnings[-1]


def test_a_larger_buffer_fails_the_gate_by_its_function(program, tmp_path):
    larger = build(tmp_path / "heap", "-DBUFFER=10000")
    count_it = "exec", "--memory", "-o"
    run_here(program.parent, *count_it, tmp_path / "base.json", "--", "./heap", "every way")
    run_here(larger.parent, *count_it, "head.json", "--", "./heap", "every way")
    done = run_here(tmp_path, "diff", "base.json", "head.json", "--format", "json")
    [row] = json.loads(done.stdout)["benchmarks"]
    assert (done.returncode, row["verdict"]) == (3, "regressed")
    assert abs(row["percent"]) < 1
    assert [(f["function"], f["allocated_bytes"]) for f in row["memory_functions"]] == [
        ("make_buffer", 9000)
    ]


def test_a_stripped_program_has_figures_without_names(tmp_path):
    memory = count(build(tmp_path / "bare", "-s"), "every way").memory
    assert figures(memory) == (8, 7848, 6024, 24)
    assert [(each.function, each.file) for each in memory.functions] == [("???", "bare")]


def test_an_allocator_that_cannot_be_seen_is_never_a_zero(program, tmp_path):
    (tmp_path / "own.c").write_text(OWN_MALLOC)
    static = build(tmp_path / "static", "-static")
    unseen = {
        "as happens in a static one": count(static, "5"),
        "part of it runs in static": count("sh", "-c", f"{static} 5; true"),
        "own has a malloc of its own": count(build(tmp_path / "own", tmp_path / "own.c"), "5"),
        "takes 1,048,576 bytes with mmap": count(program, "mapped"),
    }
    for cause, stats in unseen.items():
        assert stats.memory is None and stats.counts() > 0
        assert stats.warnings[-1].startswith("Memory is not counted: ")
        assert cause in stats.warnings[-1]


def test_google_benchmark(tmp_path):
    if not Path("/usr/include/benchmark").exists():
        pytest.skip("Google Benchmark is not installed")
    command = ["g++", "-O2", "-gdwarf-4", "-std=c++20", HERE / "heap_loops.cc", "-lbenchmark"]
    subprocess.run([*command, "-pthread", "-o", tmp_path / "loops"], check=True)
    run_here(tmp_path, "run", "loops", "--memory", "-o", "out.json")
    counted = {name: s.memory for name, s in Artifact.load(tmp_path / "out.json").items()}
    assert {name: figures(memory) for name, memory in counted.items()} == {
        "plain/100": (1, 100, 100, 0),
        "plain/3000/iterations:5": (5, 15_000, 3000, 0),
        "paused/iterations:3/threads:1": (3, 3 * 70, 70, 0),
        "paused/iterations:3/threads:2": (6, 6 * 70, 70, 0),
        "pauses_alone/iterations:1/threads:2": (1, 70, 70, 0),
        "replaces": (1000, 500_000, 500, 0),  # Its first blocks cost more than later ones.
        "idle": (0, 0, 0, 0),
        "leaks/iterations:4": (4, 32, 32, 32),
    }
    assert [each.function for each in counted["plain/100"].functions] == ["buffer(long)"]


@pytest.mark.skipif(not shutil.which("cargo"), reason="cargo is not installed")
def test_cargo(tmp_path, monkeypatch):
    monkeypatch.setenv("RUSTC_BOOTSTRAP", "1")
    (tmp_path / "Cargo.toml").write_text(
        '[package]\nname = "heap"\nversion = "0.1.0"\nedition = "2021"'
    )
    (tmp_path / "benches").mkdir()
    (tmp_path / "benches/heap.rs").write_text(LIBTEST)
    run_here(tmp_path, "run", "--memory", "-o", "out.json")
    counted = {name: s.memory for name, s in Artifact.load(tmp_path / "out.json").items()}
    assert {name: figures(memory) for name, memory in counted.items()} == {
        "small": (1, 100, 100, 0),
        "leaks": (1000, 64_000, 64_000, 64_000),  # What a block costs varies as the heap grows.
    }
    [function] = counted["leaks"].functions
    assert (function.function, function.file) == ("heap::buffer", "benches/heap.rs")
