import pytest
from support import ROOT

TESTS = """
    import subprocess, sys, pytest
    from instrbench import Timer

    @pytest.fixture(scope="module")
    def counted():
        return Timer("keep(1);", language="c").collect_callgrind(1)

    def test_plain(): pass
    def test_git(): subprocess.run(["git", "--version"], check=True)
    def test_counts(counted): pass
    def test_program(): subprocess.run(["true"])
    def test_torch(): import torch

    @pytest.mark.fast
    def test_marked_wrongly(): subprocess.run("valgrind true", shell=True)

    @pytest.mark.fast
    def test_marked_rightly(): subprocess.run(["true"], check=True)
"""


@pytest.mark.fast
def test_slow_tests_are_skipped_and_one_that_hides_its_valgrind_fails(pytester, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    pytester.makepyfile(TESTS)
    done = pytester.runpytest_subprocess("-p", "fast_mode", "--fast")
    done.assert_outcomes(passed=4, skipped=3, errors=1)
    done.stdout.fnmatch_lines(["*ERROR at teardown of test_marked_wrongly*", "*started Valgrind*"])
