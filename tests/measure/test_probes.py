"""What is refused or left out where Callgrind loses track of functions, as it does on aarch64."""

import platform
import shutil
import subprocess

import pytest
from support import run_here

from instrbench import Timer
from instrbench.host.binaries import functions
from instrbench.host.compilers import find_compiler
from instrbench.measure import returns
from instrbench.measure.returns import with_true_functions
from instrbench.measure.valgrind import find_valgrind
from instrbench.results.reader import read_profile
from instrbench.workflows.doctor import debug_information_problems, diagnose


@pytest.fixture
def loses_returns(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    monkeypatch.setattr(returns, "probe_returns", lambda: False)
    returns.sees_returns.cache_clear()
    yield
    returns.sees_returns.cache_clear()


def test_the_probe_tells_the_architectures_apart():
    assert returns.probe_returns() is (platform.machine() == "x86_64")


def test_without_a_compiler_nothing_is_taken_on_trust(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    assert not returns.probe_returns()


def test_one_function_is_refused(loses_returns, tmp_path):
    done = run_here(tmp_path, "exec", "--function", "main", "--", "true")
    assert done.returncode == 1
    assert "does not see functions return" in done.stdout + done.stderr


def test_addresses_give_the_self_costs_that_returns_do(request):
    def self_costs(stats):
        return {name: cost.self for name, cost in stats.costs.functions.items()}

    timer = Timer("free(malloc(n));", "volatile int n = 8;", "#include <stdlib.h>", language="c")
    by_returns = timer.collect_callgrind(10)
    request.getfixturevalue("loses_returns")
    by_addresses = timer.collect_callgrind(10)
    assert self_costs(by_addresses) == self_costs(by_returns)
    assert (by_addresses.costs.calls, by_addresses.system_calls) == ({}, None)


def test_work_after_a_missed_return_goes_back_to_the_caller(loses_returns, tmp_path):
    """Both files have code at the same addresses, and `callee` is charged with everything."""
    starts = {}
    for name in ("caller", "callee"):
        source = f'void {name}(void) {{ asm(".fill 64, 4, 0"); }}'
        command = ["gcc", "-shared", "-xc", "-", "-o", tmp_path / name]
        subprocess.run(command, input=source, text=True, check=True)
        (starts[name],) = (f.address for f in functions(str(tmp_path / name)) if f.name == name)
    assert starts["caller"] == starts["callee"]
    profile = f"""creator: callgrind
positions: instr line
events: Ir
ob=(1) {tmp_path}/caller
fl=(1) caller.c
fn=(1) caller
{starts["caller"]:#x} 1 1
cob=(2) {tmp_path}/callee
cfi=(2) callee.c
cfn=(2) callee
calls=1 * 7
+4 +1 4320
ob=(2)
fl=(2)
fn=(2)
* +6 20
fi=(1)
+8 -4 300
fi=(3) elsewhere.c
0x7000000 9 4000
totals: 4321
"""
    (tmp_path / "profile").write_bytes(with_true_functions(profile.encode()))
    found = read_profile(tmp_path / "profile")
    assert {name.function: dict(lines) for name, lines in found.lines.items()} == {
        "caller": {("caller.c", 1): (1,), ("caller.c", 3): (300,)},
        "callee": {("callee.c", 7): (20,)},
        "???": {("elsewhere.c", 9): (4000,)},
    }


def test_doctor_says_what_is_left_out(loses_returns, monkeypatch):
    monkeypatch.setattr("instrbench.workflows.doctor._TRIALS", {})
    (finding,) = (each for each in diagnose() if each.subject == "functions")
    assert finding.state == "note"
    assert "--function is refused" in finding.detail


@pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")
def test_debug_information_that_valgrind_cannot_read_is_found():
    assert not debug_information_problems(find_compiler("c", "clang -gdwarf-4"))
    if find_valgrind().version.startswith("3.19"):
        (problem,) = debug_information_problems(find_compiler("c", "clang -gdwarf-5"))
        assert "-gdwarf-4" in problem
