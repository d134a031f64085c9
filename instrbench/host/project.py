"""The user's project: finding its top and its Python files. The worker imports this too."""

import os
from collections.abc import Iterator
from pathlib import Path

_PROJECT_MARKS = (".git", "pyproject.toml", "instrbench.toml", "setup.py", "Cargo.toml")
_NOT_THE_PROJECTS = ("__pycache__", "node_modules", "site-packages")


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


def python_files(folder: Path, pattern: str = "*.py") -> Iterator[Path]:
    """List the files under `folder`, leaving out hidden folders and installed packages."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(
            name
            for name in folders
            if not (name.startswith(".") or name in _NOT_THE_PROJECTS)
            and not os.path.exists(os.path.join(parent, name, "pyvenv.cfg"))
        )
        yield from (Path(parent, name) for name in sorted(files) if Path(name).match(pattern))
