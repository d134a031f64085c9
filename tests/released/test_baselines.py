"""Upgrading never moves a baseline. Version 0.1.0 wrote method_1.json: never write it again."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

from instrbench import Artifact

HERE = Path(__file__).parent


def run(folder, *arguments):
    command = [sys.executable, "-m", "instrbench", "run", HERE / "suite", "--format", "json"]
    done = subprocess.run([*command, *arguments], cwd=folder, capture_output=True, text=True)
    return done.returncode, json.loads(done.stdout)


def test_a_stored_artifact_keeps_its_method_until_it_is_moved(tmp_path):
    baseline = shutil.copy(HERE / "method_1.json", tmp_path)
    _, report = run(tmp_path, "--baseline", baseline, "--accept", "-o", "head.json")
    stored, head = Artifact.load(HERE / "method_1.json"), Artifact.load(tmp_path / "head.json")
    assert {s.method for s in (*head.values(), *Artifact.load(baseline).values())} == {1}
    assert "`--method 2 --accept`" in report["notes"][-1]

    _, report = run(tmp_path, "--baseline", baseline, "--accept", "--method", "2", "-k", "copying")
    assert "by method 1 and the head by method 2" in report["notes"][0]
    assert Artifact.load(baseline)["copying"].method == 2

    for name, stats in stored.items():
        # The same version of CPython, built another way, has other functions.
        if stats.as_standardized().calls() != head[name].as_standardized().calls():
            assert name != "copying" or stats.environment.libc != head[name].environment.libc
            pytest.skip("the stored counts are from another toolchain")
        assert head[name].counts() == stats.counts()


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
