"""Running a small tool, such as git, nm or a compiler, for what it prints."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

NOT_STARTED = 127  # A shell's status for a command that it cannot run.
# Tools answer in English, and binutils download no debug information.
_PLAIN = {"LC_ALL": "C", "DEBUGINFOD_URLS": ""}


class Answer(NamedTuple):
    status: int
    output: str  # decoded as file names are, so that the paths in it can be opened
    errors: str


def run_tool(
    *command: str | Path, cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> Answer:
    """Run it to its end. `env` replaces this process's variables."""
    try:
        done = subprocess.run(
            command,
            cwd=cwd,
            env={**(os.environ if env is None else env), **_PLAIN},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
    except OSError as error:
        return Answer(NOT_STARTED, "", str(error))
    return Answer(done.returncode, os.fsdecode(done.stdout), done.stderr.decode(errors="replace"))
