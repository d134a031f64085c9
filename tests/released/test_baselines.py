"""Upgrading never moves a baseline. Releases wrote the stored files: never write them again."""

import json
import platform
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import ROOT

from instrbench import Artifact
from instrbench.store.baselines import Baselines

HERE = Path(__file__).parent


def run(folder, *arguments):
    command = [sys.executable, "-m", "instrbench", "run", HERE / "suite", "--format", "json"]
    done = subprocess.run([*command, *arguments], cwd=folder, capture_output=True, text=True)
    return done.returncode, json.loads(done.stdout)


def test_a_stored_artifact_keeps_its_method_until_it_is_moved(tmp_path):
    baseline = shutil.copy(HERE / "method_1.json", tmp_path)
    _, report = run(tmp_path, "--baseline", baseline, "--accept", "-o", "head.json")
    head = Artifact.load(tmp_path / "head.json")
    assert {s.method for s in (*head.values(), *Artifact.load(baseline).values())} == {1}
    assert "`--method 2 --accept`" in report["notes"][-1]

    _, report = run(tmp_path, "--baseline", baseline, "--accept", "--method", "2", "-k", "copying")
    assert "by method 1 and the head by method 2" in report["notes"][0]
    assert Artifact.load(baseline)["copying"].method == 2


@pytest.mark.parametrize("method", [1, 2])
def test_stored_counts_are_counted_again_to_the_instruction(tmp_path, method):
    baseline = HERE / f"method_{method}.json"
    status, report = run(tmp_path, "--baseline", baseline)
    stored, *_ = Artifact.load(baseline).values()
    if status == 4 or stored.environment.python != f"CPython {platform.python_version()}":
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


def test_a_stored_pytest_baseline_keeps_its_method_until_it_is_moved(tmp_path):
    shutil.copytree(ROOT / "examples/pytest_gate", tmp_path, dirs_exist_ok=True)

    def methods_after(*arguments, settings=""):
        (tmp_path / "instrbench.toml").write_text(settings)
        command = [sys.executable, "-m", "pytest", "-pno:hypothesispytest", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
        files = (tmp_path / "artifacts/baselines").rglob("*.json")
        return {s.method for file in files for s in Artifact.load(file).values()}, done.stdout

    assert methods_after("--instrbench-update", settings="method = 1")[0] == {1}
    methods, screen = methods_after("--instrbench-update")
    assert methods == {1}
    assert "set `method = 2` in the settings" in screen
    assert "Wrote" not in screen
    assert methods_after("--instrbench-update", settings="method = 2")[0] == {2}
