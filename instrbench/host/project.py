"""The user's project: its top, its files, and what is installed and so is not its own."""

import os
import site
import sysconfig
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

_PROJECT_MARKS = (".git", "pyproject.toml", "instrbench.toml", "setup.py", "Cargo.toml")
_NOT_THE_PROJECTS = ("node_modules", "site-packages", "__pycache__", "CMakeFiles", "_deps")
_FOREIGN_MARKS = ("pyvenv.cfg", "CACHEDIR.TAG", ".cargo-checksum.json", "conda-meta")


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


def project_files(folder: Path, pattern: str = "*") -> Iterator[Path]:
    """List the files under `folder`, outermost first, without caches and other people's code."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(
            name
            for name in folders
            if not (name.startswith(".") or name in _NOT_THE_PROJECTS)
            and not any(os.path.exists(f"{parent}/{name}/{mark}") for mark in _FOREIGN_MARKS)
        )
        yield from (Path(parent, name) for name in sorted(files) if fnmatchcase(name, pattern))


def real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def in_real_folder(file: Path) -> Path:
    """Follow the links in a file's folder, but not the file itself: its name is the module's."""
    return real(file.parent) / file.name


@cache
def site_folders() -> tuple[Path, ...]:
    folders = [*site.getsitepackages(), *([site.USER_SITE] if site.ENABLE_USER_SITE else [])]
    return tuple(real(folder) for folder in folders if folder and os.path.isdir(folder))


@cache
def standard_folder() -> Path:
    return real(sysconfig.get_path("stdlib"))


def is_standard(path: Path) -> bool:
    """Whether `path` is part of the interpreter's own library."""
    return path.is_relative_to(standard_folder()) and not is_installed(path)


def is_installed(path: Path) -> bool:
    return any(map(path.is_relative_to, site_folders()))


def package_root(folder: Path) -> Path:
    """The folder above the outermost package that holds `folder`, or `folder` outside packages."""
    while (folder / "__init__.py").exists() and folder.name.isidentifier():
        folder = folder.parent
    return folder
