"""What releases stored still opens and gates. Never write the stored files again."""

import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from instrbench import Artifact
from instrbench.results.baselines import Baselines

HERE = Path(__file__).parent


def run(folder, *arguments):
    command = [sys.executable, "-m", "instrbench", *arguments, "--format", "json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return done.returncode, json.loads(done.stdout)


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    """The file of today's run of the stored suite."""
    folder = tmp_path_factory.mktemp("today")
    assert run(folder, "run", HERE / "suite", "-o", "today.json")[0] == 0
    return folder / "today.json"


def test_a_baseline_of_method_1_is_incomparable_until_it_is_recorded_again(today, tmp_path):
    baseline = shutil.copy(HERE / "method_1.json", tmp_path)
    assert all(stats.method == 1 and stats.stats() for stats in Artifact.load(baseline).values())
    status, report = run(tmp_path, "diff", baseline, today)
    assert (status, {row["verdict"] for row in report["benchmarks"]}) == (4, {"incomparable"})
    assert "--baseline FILE --accept" in report["benchmarks"][0]["reasons"][0]
    assert run(tmp_path, "diff", baseline, today, "--accept")[0] == 0
    assert {stats.method for stats in Artifact.load(baseline).values()} == {2}


def toolchain(stats):
    """Read apart from the gate's own check of environments, so that no bug there skips a test."""
    names = "cpu_features", "valgrind", "libc", "compiler", "python", "extension_compiler"
    return [getattr(stats.environment, name) for name in names]


def test_stored_counts_are_counted_again_to_the_instruction(today, tmp_path):
    baseline = HERE / "method_2.json"
    status, report = run(tmp_path, "diff", baseline, today)
    if [toolchain(stats) for stats in Artifact.load(today).values()] != [
        toolchain(stats) for stats in Artifact.load(baseline).values()
    ]:
        pytest.skip("the stored counts are from another toolchain")
    if "--enable-optimizations" in sysconfig.get_config_var("CONFIG_ARGS"):
        pytest.skip("the stored counts are from a CPython that was built without optimisations")
    assert (status, [row["delta"] for row in report["benchmarks"]]) == (0, [0, 0, 0])


def test_a_stored_pytest_baseline_of_method_2_is_found_and_read():
    baselines = Baselines(HERE / "method_2_baselines")
    ((name, path),) = baselines.stored()
    stats = baselines.read(name, Artifact.load(path)[name].environment)
    assert (name, stats.method) == ("test_memo.py::test_memo", 2)
    assert stats.first_run > 100 * stats.counts()
    assert stats.memory.allocations == 0
