"""Listing a project's own Python files."""

import os
from collections.abc import Iterator
from pathlib import Path

_NOT_THE_PROJECTS = ("__pycache__", "node_modules", "site-packages")


def python_files(folder: Path, pattern: str = "*.py") -> Iterator[Path]:
    """Those under `folder`, but for hidden folders and installed packages."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(
            name
            for name in folders
            if not (name.startswith(".") or name in _NOT_THE_PROJECTS)
            and not os.path.exists(os.path.join(parent, name, "pyvenv.cfg"))
        )
        yield from (Path(parent, name) for name in sorted(files) if Path(name).match(pattern))
