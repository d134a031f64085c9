"""Where runs go, and how they are dated."""

import os
from datetime import UTC, datetime
from pathlib import Path

from instrbench.host.files import write_atomically
from instrbench.host.reading import StrPath


def new_run_path(root: StrPath | None = None) -> Path:
    """An unused name under `root`/artifacts/runs/, a folder that ignores itself in git.

    Names sort by time. `root` is the working directory by default.
    """
    folder = Path(root or "", "artifacts", "runs")
    if not os.path.exists(ignore := folder / ".gitignore"):
        write_atomically(ignore, "*\n")
    at = datetime.now(UTC)
    return folder / f"{at:%Y%m%dT%H%M%S}.{at.microsecond // 1000:03}Z-{os.urandom(3).hex()}.json"


def now() -> str:
    """The time, as an artifact's `created`."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def partial_path(path: Path) -> Path:
    """Where an interrupted run goes: it does not replace a whole one."""
    return path.with_name(f"{path.stem}.partial{path.suffix}") if path.is_file() else path
