"""The fixture and its flags, as a user meets them."""

import os
import re
import sys

import pytest

from instrbench import Artifact

LIBRARY = """
    def add_tax(n):
        return sum(range(n * {}))

    def checkout(n):
        return sum(range(n)) + add_tax(n)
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


def test_a_baseline_is_asked_for_written_held_and_names_the_python_function(project):
    test = "import shop\ndef test_checkout(instructions): instructions.check(shop.checkout, n=900)"
    project.write({"shop.py": LIBRARY.format(1), "test_shop.py": test})
    done = project.pytest()
    assert done.outcomes == {"failed": 1}
    assert "no baseline" in done.stdout and "--instrbench-update" in done.stdout
    assert not project.baselines()

    assert project.pytest("--instrbench-update").outcomes == {"passed": 1}
    before = project.baselines()
    (text,) = (data.decode() for data in before.values())
    assert len(text) < 20_000
    assert not re.search(r'"/|"commit"|"created"|"roots"', text)
    done = project.pytest("--instrbench-update")
    assert re.search(r"test_checkout +([\d,]+) +\1 +0 .* unchanged", done.stdout)
    assert project.baselines() == before

    project.write({"shop.py": LIBRARY.format("(1 + 1)")})
    done = project.pytest()
    assert done.outcomes == {"failed": 1}
    assert re.search(r"by Python function\nE +\+[\d,]+ +add_tax +shop.py", done.stdout)
    assert "fixture.py" not in done.stdout
    assert project.baselines() == before


def test_counting_callables(project):
    tests = """
        import threading, pytest
        from instrbench import InstrbenchError, Timer

        pytestmark = pytest.mark.instrbench(warmup=2, number=5)

        def drain(xs, subject):
            assert len(xs) == subject == 3
            xs.clear()

        def crash():
            raise ValueError("no luck")

        @pytest.mark.instrbench(number=2)
        def test_fresh_copies(instructions):
            xs = [1, 2, 3]
            stats = instructions.count(drain, xs, subject=3)
            assert (stats.number_per_run, stats.definition.warmup, xs) == (2, 2, [1, 2, 3])
            assert stats.call_tree is None and "pytest" not in stats.environment.packages

        def test_a_timers_own_keywords_win(instructions):
            stats = instructions.count(Timer("keep(1);", language="c", number=3))
            assert (stats.number_per_run, stats.definition.warmup) == (3, 2)

        def test_misuse(instructions):
            with pytest.raises(InstrbenchError, match="must be a callable or a Timer"):
                instructions.count([1])
            with pytest.raises(InstrbenchError, match="takes no arguments"):
                instructions.count(Timer("1"), 1)

        def test_unshippable(instructions):
            instructions.count(drain, threading.Lock(), 3)

        def test_crash(instructions):
            instructions.count(crash)

        @pytest.mark.instrbench(limt="2%")
        def test_typo(instructions):
            instructions.count(crash)
    """
    project.write({"test_it.py": tests})
    done = project.pytest("--instrbench-save", "run.json")
    assert done.outcomes == {"passed": 3, "failed": 3}, done.stdout
    assert re.search("Argument 1, a .* cannot be sent .* Make it there", done.stdout)
    assert "Timer has no argument `limt`" in done.stdout
    assert not re.search(r"instrbench/\S+\.py", done.stdout)
    assert "no luck" in Artifact.load(project.root / "run.json")["test_it.py::test_crash"].error


def test_limits_slack_and_the_summary_under_xdist(project):
    project.write({"test_it.py": SPIN})
    project.pytest("--instrbench-update")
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


def test_another_environments_baseline_skips_on_a_laptop_and_fails_in_ci(project):
    project.write({"test_it.py": SPIN})
    project.pytest("--instrbench-update")
    needed = project.baselines()
    (folder,) = (project.root / "artifacts" / "baselines").iterdir()
    folder.rename(folder.with_name("aarch64-gcc99.1"))
    done = project.pytest(CI="")
    assert done.outcomes == {"skipped": 1}
    assert "only for other environments: aarch64-gcc99.1" in done.stdout
    assert not folder.exists()

    done = project.pytest(CI="true")
    assert done.outcomes == {"failed": 1}
    assert "git add artifacts/baselines" in done.stdout
    assert project.baselines().items() > needed.items()


def test_a_damaged_baseline_or_a_second_unlabelled_check_says_what_to_do(project):
    project.write({"test_it.py": SPIN.replace('label="second", ', "")})
    assert "with another `label`" in project.pytest("--instrbench-update").stdout
    (path,) = project.baselines()
    path.write_text("<<<<<<< HEAD\n")
    assert "`pytest --instrbench-update` writes it anew" in project.pytest().stdout
    project.pytest("--instrbench-update")
    assert len(Artifact.load(path)) == 1


@pytest.mark.parametrize(
    ("ci", "outcome"), [({"CI": "false"}, "skipped"), ({"TF_BUILD": "True"}, "failed")]
)
def test_without_valgrind_tests_skip_except_in_ci(project, ci, outcome):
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
