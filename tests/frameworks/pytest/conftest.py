import os
import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

_UNUSED_PLUGINS = "-pno:hypothesispytest", "-pno:codspeed"


@dataclass
class Project:
    """A user's project, in which pytest runs as a process of its own."""

    root: Path

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(textwrap.dedent(text))

    def pytest(self, *args, module=False, cwd=".", **variables):
        script = "import sys, pytest; sys.exit(pytest.console_main())"
        start = ["-m", "pytest"] if module else ["-P", "-c", script]
        dropped = ("CI", "BUILD_NUMBER", "TF_BUILD", "PYTEST_", "COV", "PYTHONDONTWRITEBYTECODE")
        env = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
        done = subprocess.run(
            [sys.executable, *start, "-rs", *_UNUSED_PLUGINS, *args],
            cwd=self.root / cwd,
            env=env | {"COLUMNS": "200"} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        last = done.stdout.strip().splitlines()[-1]
        outcomes = re.findall(r"(\d+) (passed|failed|skipped|error|deselected)", last)
        done.outcomes = {word: int(number) for number, word in outcomes}
        return done

    def baselines(self):
        folder = self.root / "artifacts" / "baselines"
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def new_project(tmp_path):
    def make(name="project"):
        project = Project(tmp_path / name)
        project.write({"pyproject.toml": "[tool.pytest.ini_options]\n"})
        return project

    return make


@pytest.fixture
def project(new_project):
    return new_project()
