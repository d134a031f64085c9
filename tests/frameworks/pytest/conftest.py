import os
import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import without_plugins


@dataclass
class Project:
    """A user's project, in which pytest runs as a process of its own."""

    root: Path
    plugins: tuple[str, ...] = ()  # the installed ones that it uses

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(textwrap.dedent(text))

    def pytest(self, *args, module=False, cwd=".", **variables):
        script = "import gc; gc.disable(); import sys, pytest; sys.exit(pytest.console_main())"
        start = ["-m", "pytest"] if module else ["-P", "-c", script]
        dropped = ("CI", "BUILD_NUMBER", "TF_BUILD", "PYTEST_", "COV", "PYTHONDONTWRITEBYTECODE")
        env = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
        done = subprocess.run(
            [sys.executable, *start, "-rs", *without_plugins(*self.plugins).split(), *args],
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


@pytest.fixture(scope="session")
def new_project(tmp_path_factory):
    def make(name="project", plugins=()):
        project = Project(tmp_path_factory.mktemp("pytest") / name, plugins)
        project.write({"pyproject.toml": "[tool.pytest.ini_options]\n"})
        return project

    return make


@pytest.fixture
def project(new_project):
    return new_project()
