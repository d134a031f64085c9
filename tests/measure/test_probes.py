"""What is refused or left out where Callgrind loses track of functions, as it does on aarch64."""

import platform
import shutil

import pytest
from support import run_here

from instrbench import Timer
from instrbench.host.compilers import find_compiler
from instrbench.measure import probes
from instrbench.measure.valgrind import find_valgrind
from instrbench.workflows.doctor import diagnose


@pytest.fixture
def loses_returns(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    monkeypatch.setattr(probes, "probe_returns", lambda: False)
    probes.sees_returns.cache_clear()
    yield
    probes.sees_returns.cache_clear()


def test_the_probe_tells_the_architectures_apart():
    assert probes.probe_returns() is (platform.machine() == "x86_64")


def test_without_a_compiler_nothing_is_taken_on_trust(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    assert not probes.probe_returns()


def test_one_function_is_refused(loses_returns, tmp_path):
    done = run_here(tmp_path, "exec", "--function", "main", "--", "true")
    assert done.returncode == 1
    assert "does not see functions return" in done.stdout + done.stderr


def test_costs_are_divided_by_file(request):
    timer = Timer("free(malloc(n));", "volatile int n = 8;", "#include <stdlib.h>", language="c")
    by_function = timer.collect_callgrind(10)
    request.getfixturevalue("loses_returns")
    by_file = timer.collect_callgrind(10)
    assert by_file.counts() == by_function.counts()
    assert {name.function for name in by_file.costs.functions} == {"(whole file)"}
    assert "<stmt>" in {name.file for name in by_file.costs.functions}
    assert (by_file.costs.calls, by_file.system_calls) == ({}, None)


def test_doctor_says_what_is_left_out(loses_returns, monkeypatch):
    monkeypatch.setattr("instrbench.workflows.doctor._TRIALS", {})
    (finding,) = (each for each in diagnose() if each.subject == "functions")
    assert finding.state == "note"
    assert "--function is refused" in finding.detail


@pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")
def test_debug_information_that_valgrind_cannot_read_is_found():
    assert not probes.debug_information_problems(find_compiler("c", "clang -gdwarf-4"))
    if find_valgrind().version.startswith("3.19"):
        (problem,) = probes.debug_information_problems(find_compiler("c", "clang -gdwarf-5"))
        assert "-gdwarf-4" in problem
