"""Symlinks that give every project folder a path of the same length.

A longer `__file__` would move every object after it, and so change counts.
"""

import hashlib
import itertools
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from instrbench.host.scratch import scratch_folder

# `Path(__file__).parent.parent` must still lead somewhere when it leaves the project, so this many
# folders above a project are mirrored, each with this many entries at most.
_LEVELS = 3
_MOST_ENTRIES = 1000
_STEP = "_"


@dataclass(frozen=True)
class Aliases:
    """Symbolic links in the scratch folder that stand for these folders."""

    roots: tuple[Path, ...]  # the deepest first

    @classmethod
    def of(cls, roots: Iterable[Path]) -> "Aliases":
        return cls(tuple(sorted(set(roots), key=lambda root: (-len(root.parts), root))))

    def create(self) -> None:
        for root in self.roots:
            link = _link(root)
            link.parent.mkdir(parents=True, exist_ok=True)
            _point(link, root)
            for mirror, real in zip(link.parents[:_LEVELS], root.parents, strict=False):
                with suppress(OSError), os.scandir(real) as entries:
                    for entry in itertools.islice(entries, _MOST_ENTRIES):
                        _point(mirror / entry.name, entry.path)

    def to_worker_path(self, path: Path | str) -> str:
        """`path` as the worker sees it."""
        path = Path(path)
        for root in self.roots:
            if path.is_relative_to(root):
                return str(_link(root) / path.relative_to(root))
        return str(path)

    def to_real_paths(self, text: str) -> str:
        """`text` with the real paths."""
        for root in self.roots:
            link = _link(root)
            for mirror, real in zip((link, *link.parents[:_LEVELS]), (root, *root.parents)):  # noqa: B905
                text = text.replace(str(mirror), str(real))
        return text


def _link(root: Path) -> Path:
    name = hashlib.sha256(os.fsencode(root)).hexdigest()[:12]
    return scratch_folder().joinpath(f"at-{name}", *[_STEP] * _LEVELS)


def _point(link: Path, target: Path | str) -> None:
    with suppress(FileExistsError):
        link.symlink_to(target)
