"""Filling in the Environment of a result."""

import os
import platform
import subprocess
from contextlib import suppress
from pathlib import Path

from instrbench import __version__
from instrbench.callgrind.valgrind import find_valgrind
from instrbench.model.environment import Environment

_PROJECT_MARKS = (".git", "pyproject.toml", "instrbench.toml", "setup.py", "Cargo.toml")


def machine_environment(home: Path | None = None) -> Environment:
    """What every benchmark uses, and the commit that is checked out at `home`."""
    valgrind = find_valgrind()
    libc = None
    with suppress(ValueError, OSError):
        libc = os.confstr("CS_GNU_LIBC_VERSION")
    commit, dirty = _checkout(home) if home else (None, None)
    return Environment(
        architecture=platform.machine(),
        cpu_features=valgrind.cpu_features,
        valgrind=valgrind.version,
        libc=libc,
        commit=commit,
        dirty=dirty,
        instrbench=__version__,
    )


def available_cores() -> int:
    return len(os.sched_getaffinity(0))


def python_name() -> str:
    return f"{platform.python_implementation()} {platform.python_version()}"


def project_root(folder: Path) -> Path:
    """The nearest folder from `folder` upwards that is the top of a project, else `folder`."""
    for candidate in (folder, *folder.parents[:-1]):
        if any(os.path.exists(candidate / mark) for mark in _PROJECT_MARKS):
            return candidate
    return folder


def _checkout(home: Path) -> tuple[str | None, bool | None]:
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    try:
        status = subprocess.run(command, cwd=home, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return None, None
    lines = status.decode(errors="replace").splitlines()
    commit = lines[0].removeprefix("# branch.oid ")
    if commit == "(initial)":
        return None, None
    return commit, any(not line.startswith("#") for line in lines)
