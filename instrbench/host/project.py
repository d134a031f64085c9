"""Finding the top of the user's project."""

import os
from pathlib import Path

_PROJECT_MARKS = (".git", "pyproject.toml", "instrbench.toml", "setup.py", "Cargo.toml")


def project_root(folder: Path) -> Path:
    """The nearest folder from `folder` upwards that is the top of a project, else `folder`."""
    for candidate in (folder, *folder.parents[:-1]):
        if any(os.path.exists(candidate / mark) for mark in _PROJECT_MARKS):
            return candidate
    return folder


def project_roots(home: Path, *others: Path) -> list[Path]:
    """The top of `home`'s project, and of each other project that holds one of these folders."""
    roots = [project_root(home)]
    for folder in (Path(os.path.normpath(other)) for other in others):
        if folder.parts[1:2] != ("usr",) and not any(map(folder.is_relative_to, roots)):
            roots.append(project_root(folder))
    return roots
