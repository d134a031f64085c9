"""The code that an interpreter's `site` module runs, which the worker has to run in its place."""

import re
import sys
from collections.abc import Collection
from pathlib import Path

_CUSTOMISATIONS = ("sitecustomize", "usercustomize")
# acme.hooks:install
_ENTRY_POINT = re.compile(r"([\w.]+):([\w.]+)")


def startup_lines(
    folders: Collection[Path], replaced: Collection[str], method: int
) -> list[tuple[Path, str]]:
    """Lines of Python, each with its site folder, but none that starts a `replaced` module.

    Method 1 runs only those of .pth files: any import moves the heap, and so its counts.
    """
    has_starts = method >= 2 and sys.version_info >= (3, 15)
    starts = [f for folder in folders for f in _files(folder, "start")] if has_starts else []
    lines = [
        (folder, line)
        for folder in folders
        for file in _files(folder, "pth")
        if file.with_suffix(".start") not in starts  # which stands in for its imports
        for line in _lines(file)
        if line.startswith(("import ", "import\t"))
    ]
    lines += [
        (file.parent, f"import {found[1]}; {found[1]}.{found[2]}()")
        for file in starts
        for line in _lines(file)
        if (found := _ENTRY_POINT.fullmatch(line.strip()))
    ]
    if method >= 2:
        lines += [(Path("/"), f"import {name}") for name in _CUSTOMISATIONS if name in sys.modules]
    skipped = tuple(f"import {name};" for name in replaced)
    return [(folder, line) for folder, line in lines if not line.startswith(skipped)]


def _files(folder: Path, suffix: str) -> list[Path]:
    return sorted(folder.glob(f"[!.]*.{suffix}"))


def _lines(file: Path) -> list[str]:
    try:
        return file.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError):
        return []
