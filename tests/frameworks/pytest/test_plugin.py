"""The fixture and its flags, as a user meets them."""

import os
import platform
import re
import shutil
import sys
from dataclasses import replace

import pytest

from instrbench import Artifact

SHOP = """
    cache = []

    def add_tax(n):
        return sum(range(n * {}))

    def checkout(n):
        return sum(range(n)) + add_tax(n)

    def load(n):
        {}
"""
CALLABLES = """
    import threading, pytest, shop
    from instrbench import InstrbenchError, Timer
    from instrbench.testing import assert_no_allocations

    def test_checkout(instructions):
        instructions.check(shop.checkout, n=900)

    @pytest.mark.instrbench(memory=True, limit="50%", python_functions=False)
    def test_load(instructions):
        instructions.check(shop.load, 10_000)

    @pytest.mark.instrbench(warmup=2, number=5)
    class TestCounting:
        @pytest.mark.instrbench(number=2)
        def test_fresh_copies(self, instructions):
            xs = [1, 2, 3]
            stats = instructions.count(drain, xs, subject=3)
            assert (stats.number_per_run, stats.definition.warmup, xs) == (2, 2, [1, 2, 3])
            assert stats.call_tree is None and "pytest" not in stats.environment.packages

        @pytest.mark.instrbench(memory=True)
        def test_idle(self, instructions):
            assert_no_allocations(instructions.count(len, shop.cache))

        def test_a_timers_own_keywords_win(self, instructions):
            stats = instructions.count(Timer("keep(1);", language="c", number=3))
            assert (stats.number_per_run, stats.definition.warmup) == (3, 2)

        def test_misuse(self, instructions):
            with pytest.raises(InstrbenchError, match="must be a callable or a Timer"):
                instructions.count([1])
            with pytest.raises(InstrbenchError, match="takes no arguments"):
                instructions.count(Timer("1"), 1)

        @pytest.mark.instrbench(in_place=False)
        def test_unshippable(self, instructions):
            instructions.count(drain, threading.Lock(), 3)

        def test_crash(self, instructions):
            instructions.count(crash)

        @pytest.mark.instrbench(limt="2%")
        def test_typo(self, instructions):
            instructions.count(crash)

    def drain(xs, subject):
        assert len(xs) == subject == 3
        xs.clear()

    def crash():
        raise ValueError("no luck")
"""

# C starts quickest, so the tests that are not about Python count this.
SPIN = """
    import os, pytest
    from instrbench import Timer

    def spin(**options):
        steps = os.environ.get("STEPS", 1000)
        return Timer(f"for (int i = 0; i < {steps}; i++) keep(i);", language="c", **options)

    def test_spin(instructions):
        instructions.check(spin())
        instructions.check(spin(label="second", limit="20%"))
"""


@pytest.fixture(scope="module")
def shop(new_project):
    """Two runs of CALLABLES: `first` writes baselines, and `second` meets more work and a leak."""
    shop = new_project()
    (shop.root / "artifacts").mkdir()  # A new entry in a folder of imports would cost a new worker.
    shop.write({"shop.py": SHOP.format(1, "return [bytes(n)]"), "test_it.py": CALLABLES})
    shop.first = shop.pytest("--instrbench-update", "--instrbench-save", "run.json")
    shop.written = shop.baselines()
    shop.write({"shop.py": SHOP.format("(1 + 1)", "cache.append(bytes(n))")})
    shop.second = shop.pytest("-k", "not TestCounting")
    return shop


def test_counting_callables(shop):
    said = shop.first.stdout
    assert shop.first.outcomes == {"passed": 6, "failed": 3}, said
    assert re.search("Argument 1, a .* cannot be sent .* Make it there", said)
    assert "Timer has no argument `limt`" in said
    assert not re.search(r"instrbench/\S+\.py", said)
    saved = Artifact.load(shop.root / "run.json")
    assert "no luck" in saved["test_it.py::TestCounting::test_crash"].error
    assert saved["test_it.py::test_load"].number_per_run == 1  # Its calls are all alike.


def test_a_baseline_is_small_and_holds_nothing_of_its_checkout(shop):
    assert len(shop.written) == 2
    for text in (data.decode() for data in shop.written.values()):
        assert len(text) < 20_000
        assert not re.search(r'"/|"commit"|"created"|"roots"', text)


def test_a_regression_fails_by_its_python_function_and_leaves_the_baseline(shop):
    assert shop.second.outcomes == {"failed": 2, "deselected": 7}
    assert re.search(r"by Python function\nE +\+[\d,]+ +add_tax +shop.py", shop.second.stdout)
    edited = re.search(r"Lines of add_tax\nE +\+[\d,]+ +shop.py:\d+ +edited ", shop.second.stdout)
    assert edited or platform.machine() != "x86_64"
    assert "fixture.py" not in shop.second.stdout
    assert shop.baselines() == shop.written


def test_a_leak_fails_by_its_function(shop):
    said = shop.second.stdout
    assert f"regressed: +{10_000 + sys.getsizeof(b''):,} retained_bytes" in said
    culprit = said.partition("Who allocates more")[2].splitlines()[2]
    assert culprit.split()[-2:] == ["load", "shop.py"]


@pytest.fixture(scope="module")
def first_spin(new_project):
    project = new_project()
    project.write({"test_it.py": SPIN})
    assert project.pytest("--instrbench-update").outcomes == {"passed": 1}
    return project


@pytest.fixture
def spin(first_spin, project):
    """A project with the baselines of SPIN."""
    shutil.copytree(first_spin.root, project.root, dirs_exist_ok=True)
    return project


def test_updating_again_changes_nothing(spin):
    before = spin.baselines()
    done = spin.pytest("--instrbench-update")
    assert re.search(r"test_spin +([\d,]+) +\1 +0 .* unchanged", done.stdout)
    assert spin.baselines() == before


def test_limits_slack_and_the_summary_under_xdist(spin):
    project = replace(spin, plugins=("xdist",))
    done = project.pytest("-n1", "--instrbench-save=out/run.json", STEPS="900")
    assert done.outcomes == {"passed": 1}
    assert re.search(r"test_spin +[\d,]+ +[\d,]+ +-[\d,]+ +-9.9\d% +1% +improved", done.stdout)
    assert re.search(r"test_spin::second .* 20% +unchanged", done.stdout)
    assert "left 1 baseline slack" in done.stdout
    saved = Artifact.load(project.root / "out" / "run.json")
    assert {name: stats.number_per_run for name, stats in saved.items()} == {
        "test_it.py::test_spin": 1,
        "test_it.py::test_spin::second": 1,
    }
    assert "SUSPICIOUS" in project.pytest(STEPS="1").stdout
    settings = '[tool.instrbench]\ntime = true\nlimits = {"*::test_spin" = "15%"}\n'
    project.write({"pyproject.toml": settings})
    done = project.pytest(STEPS="1100")
    assert done.outcomes == {"passed": 1}
    assert done.stdout.count("The `time` setting does not apply") == 1


def test_another_environments_baseline_fails_unless_a_laptop_may_skip(spin):
    needed = spin.baselines()
    (folder,) = (spin.root / "artifacts" / "baselines").iterdir()
    folder.rename(folder.with_name("aarch64-gcc99.1"))
    done = spin.pytest()
    assert done.outcomes == {"failed": 1}
    assert "--instrbench-update" in done.stdout and "--instrbench-may-skip" in done.stdout
    spin.write({"pyproject.toml": "[tool.instrbench]\nmay-skip = true"})
    done = spin.pytest(CI="")
    assert done.outcomes == {"skipped": 1}
    assert "only for other environments: aarch64-gcc99.1" in done.stdout
    assert not folder.exists()

    done = spin.pytest(CI="true")
    assert done.outcomes == {"failed": 1}
    assert "git add artifacts/baselines" in done.stdout
    assert spin.baselines().items() > needed.items()

    # A retry does not pass against what the failure wrote. A checkout of that file does.
    assert spin.pytest(CI="true").outcomes == {"failed": 1}
    for path in needed:
        path.touch()
    assert spin.pytest(CI="true").outcomes == {"passed": 1}


def test_a_missing_or_damaged_baseline_and_a_second_unlabelled_check_say_what_to_do(project):
    project.write({"test_it.py": SPIN.replace('label="second", ', "")})
    done = project.pytest()
    assert done.outcomes == {"failed": 1}
    assert "no baseline" in done.stdout and "--instrbench-update" in done.stdout
    assert not project.baselines()

    assert "with another `label`" in project.pytest("--instrbench-update").stdout
    (path,) = before = project.baselines()
    path.write_text("<<<<<<< HEAD\n")
    assert "`pytest --instrbench-update` writes it anew" in project.pytest().stdout
    project.pytest("--instrbench-update")
    assert project.baselines() == before


@pytest.mark.parametrize(
    ("ci", "outcome"),
    [
        ({}, "failed"),
        ({"CI": "false", "PYTEST_ADDOPTS": "--instrbench-may-skip"}, "skipped"),
        ({"TF_BUILD": "True", "PYTEST_ADDOPTS": "--instrbench-may-skip"}, "failed"),
    ],
)
def test_without_valgrind_tests_fail_unless_a_laptop_may_skip(project, ci, outcome):
    project.write({"test_it.py": SPIN})
    done = project.pytest("--instrbench-save=run.json", PATH=str(project.root), **ci)
    assert done.outcomes == {outcome: 1}
    assert "Valgrind was not found" in done.stdout
    assert "Nothing was counted" in done.stdout


def test_a_file_that_cannot_be_saved_is_noticed_before_any_test(project):
    project.write({"test_it.py": SPIN})
    done = project.pytest("--instrbench-save", os.path.dirname(sys.executable))
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert "Give the name of a file" in done.stdout


def test_a_run_that_counts_nothing_imports_next_to_nothing(project):
    test = """
        import sys

        def test_it():
            ours = {name for name in sys.modules if name.startswith("instrbench.")}
            assert ours == {"instrbench.pytest_plugin", "instrbench.errors"}
    """
    project.write({"test_it.py": test})
    done = project.pytest()
    assert done.outcomes == {"passed": 1}
    assert "= instrbench =" not in done.stdout
