"""Runtimes and limits: each gives a steady, right count, or a message with the cause."""

import os
import platform
import resource
import shutil
import subprocess
from contextlib import contextmanager
from ctypes.util import find_library
from dataclasses import replace
from pathlib import Path

import pytest
from support import ENVIRONMENT, needs_rustc, run_here

from instrbench import Artifact, Timer
from instrbench.errors import MeasurementError
from instrbench.host.build import INCLUDE
from instrbench.measure import valgrind
from instrbench.measure.failures import explain
from instrbench.measure.forkserver import pool
from instrbench.measure.program.regions import Log
from instrbench.measure.valgrind import fixed_environment
from instrbench.results.baselines import environment_name

PROGRAMS = Path(__file__).parent / "programs" / "runtimes"

several_cpus = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")


@pytest.fixture
def build(tmp_path):
    def build(name, *flags):
        command = ["gcc", "-O2", "-g", "-pthread", f"-I{INCLUDE}", PROGRAMS / f"{name}.c", *flags]
        subprocess.run([*command, "-o", tmp_path / name], check=True)
        return tmp_path / name

    return build


def count(*argv, **options):
    return Timer.command(argv, **options).collect_callgrind()


def calls(stats, function):
    return sum(cost.calls for name, cost in stats.costs.functions.items() if name[1] == function)


@contextmanager
def one_cpu():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(allowed)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


@contextmanager
def stack_limit(size):
    before = resource.getrlimit(resource.RLIMIT_STACK)
    resource.setrlimit(resource.RLIMIT_STACK, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_STACK, before)


@pytest.mark.parametrize("flags", [[], ["-DTAIL_CALL", "-static"]])
def test_a_function_that_loses_its_stack_is_refused(build, flags):
    with pytest.raises(MeasurementError, match=r"switches to another stack.*Put a region"):
        count(build("fiber", *flags), function="drive")


def test_a_region_counts_a_fiber_as_a_function_does_that_keeps_its_stack(build, tmp_path):
    kept = count(build("fiber", "-DHEAP", "-static"), function="drive")
    run_here(tmp_path, "exec", "-o", "out.json", build("fiber", "-static"))
    assert calls(kept, "spin") == 1
    assert 0 < Artifact.load(tmp_path / "out.json")["drive"].counts() - kept.counts() < 100


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the switch is written for x86-64")
def test_a_nameless_switch_is_told_from_functions_that_call_each_other(build):
    program = build("own_switch", "-static")
    with pytest.raises(MeasurementError, match="switches to another stack"):
        count(program, function="drive")
    assert calls(count(program, function="odd"), "odd") == 50


@pytest.mark.extra
@pytest.mark.skipif(not shutil.which("go"), reason="needs Go")
def test_go_is_counted_whole_and_not_where_its_stack_grows(tmp_path, monkeypatch):
    monkeypatch.setenv("GOCACHE", str(tmp_path / "cache"))  # The home may be read-only.
    subprocess.run(["go", "build", "-o", tmp_path / "grow", PROGRAMS / "grow.go"], check=True)
    assert count(tmp_path / "grow").counts() > 2 * 3_000_000
    with pytest.raises(MeasurementError, match="Go's runtime moved to another stack"):
        count(tmp_path / "grow", function="main.deep")


@several_cpus
def test_a_program_has_as_many_cpus_as_threads_were_asked_for(build):
    program = build("per_cpu")
    with one_cpu():
        three = count(program, num_threads=3)
    assert (calls(count(program), "worker"), calls(three, "worker")) == (1, 3)
    assert three.environment.cpus is None


@several_cpus
def test_where_the_cpus_cannot_be_fixed_a_diff_says_that_they_changed(build, tmp_path):
    program = build("per_cpu", "-static")
    with one_cpu():
        Artifact({"pool": count(program)}).save(tmp_path / "one.json")
    Artifact({"pool": count(program)}).save(tmp_path / "all.json")
    said = run_here(tmp_path, "diff", "one.json", "all.json").stdout
    assert "The number of CPUs differs: 1 of" in said
    assert "same environment" not in said
    assert environment_name(replace(ENVIRONMENT, cpus="1 of 2")) == environment_name(ENVIRONMENT)


def test_statements_have_the_same_cpus_and_stack_limit_and_real_secrets(empty_cwd):
    python = """
        assert os.cpu_count() == len(os.sched_getaffinity(0)) == 5
        assert resource.getrlimit(resource.RLIMIT_STACK)[0] == 8 << 20
        assert drawn(INSECURE) == drawn(INSECURE) and drawn(0) != drawn(0)
    """
    c = """
        struct rlimit stack;
        getrlimit(RLIMIT_STACK, &stack);
        if (get_nprocs() != 5 || stack.rlim_cur != 8 << 20) abort();
    """
    headers = "#include <stdlib.h>\n#include <sys/resource.h>\n#include <sys/sysinfo.h>"
    # The stack grows after the worker has forked, and glibc must still find all of it.
    deep = """
        import ctypes, json, os, resource
        json.loads("[" * 900 + "]" * 900)
        libc, size = ctypes.CDLL(None), ctypes.c_size_t()
        libc.pthread_self.restype, found = ctypes.c_void_p, ctypes.create_string_buffer(256)
        libc.pthread_getattr_np(ctypes.c_void_p(libc.pthread_self()), found)
        libc.pthread_attr_getstacksize(found, ctypes.byref(size))
        assert size.value > 4 << 20, size
        INSECURE = 4
        def drawn(flags):
            assert libc.getrandom(found, ctypes.c_size_t(16), flags) == 16
            return found.raw
    """
    with stack_limit(2 << 20):
        assert Timer(python, deep, num_threads=5).collect_callgrind(1).counts()
        assert Timer(c, "", headers, language="c", num_threads=5).collect_callgrind(1).counts()
    pool.close_idle()


def test_the_stack_limit_moves_no_threaded_count(build):
    program = build("per_cpu")
    usual = count(program, function="__nptl_deallocate_stack", num_threads=2)
    with stack_limit(64 << 20):
        assert count(program, function="__nptl_deallocate_stack", num_threads=2).counts() == (
            usual.counts()
        )


def test_a_huge_descriptor_limit_is_capped(monkeypatch):
    assert not valgrind.limits_command()
    monkeypatch.setattr(valgrind, "MOST_DESCRIPTORS", 500)
    assert count("sh", "-c", "test $(ulimit -n) -le 500").counts()


def test_hundreds_of_threads_are_counted(build):
    assert calls(count(build("many_threads", "-static"), "520"), "wait_for_all") == 520


def test_too_many_threads_are_named_though_every_stack_is_printed_afterwards():
    log = Log()
    log.feed(b"Use --max-threads=INT to specify a larger number of threads\n")
    log.feed(b"Thread 1: status = VgTs_WaitSys\n" * 2000)
    assert "more than 2,100 threads" in explain(1, log.text(1))


@pytest.mark.parametrize("allocator", ["jemalloc", "mimalloc"])
def test_an_allocator_does_the_same_however_much_time_passes(build, allocator):
    if not (library := find_library(allocator)):
        pytest.skip(f"needs {allocator}")
    program, environ = build("churn"), {"LD_PRELOAD": library}
    quick, slow = (count(program, pause, environ=environ) for pause in ("000001", "100000"))
    assert any(allocator in name.object for name in slow.costs.functions)
    assert quick.counts() == slow.counts()


def test_the_users_settings_of_a_runtime_prevail_and_a_native_run_has_none():
    given = {"MALLOC_CONF": "dirty_decay_ms:5", "GOMAXPROCS": "9", "LD_PRELOAD": "own.so"}
    steady = fixed_environment(given)
    assert steady["MALLOC_CONF"].endswith(",dirty_decay_ms:5")
    assert (steady["GOMAXPROCS"], steady["LD_PRELOAD"].split()[0]) == ("9", "own.so")
    assert fixed_environment(given, native=True) == fixed_environment({}, native=True) | given
    assert "LD_PRELOAD" not in fixed_environment({}, native=True)


@needs_rustc
def test_a_rust_programs_hash_map_is_the_same_every_time(tmp_path):
    subprocess.run(["rustc", "-O", PROGRAMS / "hash_map.rs", "--out-dir", tmp_path], check=True)
    repeats = Timer.command([tmp_path / "hash_map"]).collect_callgrind(repeats=2)
    assert len({stats.counts() for stats in repeats}) == 1
    with pytest.raises(MeasurementError, match=r"#\[inline\(never\)\]"):
        count(tmp_path / "hash_map", function="hash_map::helper")


def test_a_signal_on_another_stack_is_named(build):
    with pytest.raises(MeasurementError, match=r"signal on another stack.*SA_ONSTACK") as failure:
        count(build("signal_stack"))
    assert "Assertion" not in str(failure.value)


def test_valgrinds_limits_are_told_from_a_programs_own_failure(build):
    program = build("limits", "-static")
    with pytest.raises(MeasurementError, match="overflowed its stack, which holds 64 MiB"):
        count(program, "recurse")
    with pytest.raises(MeasurementError, match=r"status 3\.\nIf it works without Valgrind"):
        count(program, "other")


def test_a_long_line_of_output_keeps_its_cause():
    said = explain(127, "", f"{'/a/long/path' * 40}: undefined symbol: gone")
    assert said.endswith("undefined symbol: gone")
    assert len(said) < 400
