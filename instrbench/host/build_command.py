"""Running a project's own build: the shell command of the `build` setting."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

from instrbench.errors import MeasurementError
from instrbench.host.processes import Guarded

_LOG_LINES = 20


class BuildFailed(MeasurementError):
    """The command exited with `status`, after it had printed `last_lines`."""

    def __init__(self, command: str, status: int, last_lines: list[str]) -> None:
        headline = f"The build failed: `{command}` exited with status {status}. Fix it first."
        super().__init__("\n  ".join([headline, *last_lines]))
        self.status, self.last_lines = status, last_lines


def run_build(command: str, folder: Path, env: Mapping[str, str]) -> None:
    with Guarded(
        ["/bin/sh", "-c", command],
        env={**env, "PWD": str(folder)},
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as build:
        status, printed = build.wait()
    if status:
        raise BuildFailed(command, status, printed.splitlines()[-_LOG_LINES:])
