"""Making Git LFS files real in a scratch copy.

Git LFS's own filter would write to the user's repository, and leaves pointers on one side or the
other depending on how that was cloned. So git checks out pointers, and they are replaced here.
"""

import re
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

from instrbench.errors import ReadError
from instrbench.host.git import git, lfs_in_scratch, listed
from instrbench.host.words import some

POINTERS_ONLY = (
    *("-c", "filter.lfs.process=", "-c", "filter.lfs.smudge="),
    *("-c", "filter.lfs.clean=", "-c", "filter.lfs.required=false"),
)
# version https://git-lfs.github.com/spec/v1      oid sha256:4d7a2146...      size 12345
_POINTER = re.compile(rb"version https://git-lfs\S+\s+oid sha256:([0-9a-f]{64})\s+size \d+\s*")
_LARGEST_POINTER = 1024


def replace_pointers(tree: Path, origin: Path, original: Path, commit: str) -> None:
    """Replace the Git LFS pointers in `tree` with the files that they stand for.

    `origin` is the git folder that `tree` came from, and `original` the user's working tree.
    """
    stored = listed(tree, "ls-files", "--cached", "--others", "--", ":(attr:filter=lfs)")
    pointers = {name: wanted for name in stored if (wanted := _pointed_to(tree / name))}
    if not pointers:
        return
    where = f"--git-dir={origin}", f"--work-tree={tree}"
    storage = git(tree, *where, "config", "--default=lfs", "lfs.storage")
    common = tree / git(tree, *where, "rev-parse", "--git-common-dir")
    stores = [common / storage, Path(lfs_in_scratch()[1].partition("=")[2])]
    if _copy_stored(pointers, stores, tree):
        with suppress(ReadError):
            _download(tree, common)
    # A pointer that the user has too is the same on both sides, and as `run` would find it.
    lacking = _copy_stored(pointers, stores, tree)
    if lacking := [name for name in lacking if _pointed_to(original / name) != pointers[name]]:
        raise ReadError(
            f"Git LFS has not downloaded {some(lacking)} of {commit[:7]}, and the benchmarks would "
            f"read a pointer instead. Install git-lfs, and fetch what is missing: "
            f"`git -C {shlex.quote(str(original))} lfs fetch --exclude= origin {commit}`."
        )


def _pointed_to(file: Path) -> str | None:
    """The hash of the content that `file` stands for, if it is a pointer."""
    if file.is_symlink() or not file.is_file() or file.stat().st_size > _LARGEST_POINTER:
        return None
    found = _POINTER.fullmatch(file.read_bytes())
    return found[1].decode() if found else None


def _copy_stored(pointers: dict[str, str], stores: list[Path], tree: Path) -> list[str]:
    """Replace the pointers whose content is in a store, and return the names of the others."""
    lacking = []
    for name, wanted in pointers.items():
        places = (store / "objects" / wanted[:2] / wanted[2:4] / wanted for store in stores)
        if not (content := next(filter(Path.is_file, places), None)):
            lacking.append(name)
        elif _pointed_to(tree / name):
            shutil.copyfile(content, tree / name)
    return lacking


def _download(tree: Path, common: Path) -> None:
    """Fetch the LFS files from inside the copy, with the user's remotes and credentials."""
    settings = "-c", f"include.path={common / 'config'}", *lfs_in_scratch()
    git(tree, *settings, "lfs", "fetch", variables={"GIT_TERMINAL_PROMPT": "0"})
