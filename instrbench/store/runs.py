"""Where runs go that were given no file of their own."""

import os
from datetime import UTC, datetime
from pathlib import Path

from instrbench.callgrind.source import StrPath
from instrbench.store.files import write_atomically


def new_run_path(root: StrPath | None = None) -> Path:
    """An unused name under `root`/artifacts/runs/, a folder that ignores itself in git.

    Names sort by time. `root` is the working directory by default.
    """
    folder = Path(root or "", "artifacts", "runs")
    if not os.path.exists(ignore := folder / ".gitignore"):
        write_atomically(ignore, "*\n")
    now = datetime.now(UTC)
    return folder / f"{now:%Y%m%dT%H%M%S}.{now.microsecond // 1000:03}Z-{os.urandom(3).hex()}.json"
