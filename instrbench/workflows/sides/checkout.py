"""Scratch copies of a commit or of the working tree, which leave no trace in the repository."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from instrbench.errors import MeasurementError, ReadError
from instrbench.host.files import is_elf
from instrbench.host.git import Repository, Revision, git, has_object, lfs_in_scratch, listed
from instrbench.host.messages import some
from instrbench.host.project import is_installed, is_standard, real
from instrbench.host.scratch import steady_folder, temporary_folder

# The user's settings for these would leave files out, or write beside their own index.
_WHOLE = (
    *("-c", "core.sparseCheckout=false", "-c", "index.sparse=false"),
    *("-c", "core.splitIndex=false"),
)
_SUBMODULE = "160000"
_TIED_TO_A_PATH = ("/pyvenv.cfg", "/CMakeCache.txt")  # A folder with one of these cannot be copied.
# Git LFS's own filter would write to the user's repository, and leaves pointers on one side or the
# other depending on how that was cloned. So git checks out pointers, and they are replaced here.
LFS_POINTERS_ONLY = (
    *("-c", "filter.lfs.process=", "-c", "filter.lfs.smudge="),
    *("-c", "filter.lfs.clean=", "-c", "filter.lfs.required=false"),
)
# version https://git-lfs.github.com/spec/v1      oid sha256:4d7a2146...      size 12345
_POINTER = re.compile(rb"version https://git-lfs\S+\s+oid sha256:([0-9a-f]{64})\s+size \d+\s*")
_LARGEST_POINTER = 1024


class BuildError(MeasurementError):
    """One revision does not build, or its benchmarks cannot be loaded."""

    @property
    def cause(self) -> str:
        """The first sentence, without the advice."""
        return str(self).partition(". ")[0]


@dataclass(frozen=True)
class Checkout:
    """The scratch copy `tree` of one revision of the user's tree `top`."""

    top: Path
    tree: Path
    revision: Revision
    files: Sequence[Path]  # those that git knows of, from the top, before anything is built

    def is_users(self, path: str | Path) -> bool:
        """Whether this is in the user's tree. A virtual environment inside it is not."""
        place = real(path)
        if not place.is_relative_to(self.top) or is_installed(place) or is_standard(place):
            return False
        prefixes = map(real, (sys.prefix, sys.base_prefix))
        inside = [prefix for prefix in prefixes if self.top in prefix.parents]
        return not any(map(place.is_relative_to, [*inside, self.tree]))

    def relocate(self, path: Path) -> Path:
        """Map a path in the user's tree to the same path in the copy. Leave others alone."""
        return self.tree / real(path).relative_to(self.top) if self.is_users(path) else path

    def empty_submodules(self) -> list[str]:
        """Find the submodules that the user has never checked out."""
        return [n for n in _submodules(self.tree) if not os.path.exists(self.tree / n / ".git")]

    def shorten(self, text: object) -> str:
        """A message without the scratch folder, which is gone when the user reads it."""
        return str(text).replace(f"{self.tree}/", "").replace(str(self.tree), ".")


@contextmanager
def checkout(repository: Repository, revision: Revision, role: str = "") -> Iterator[Checkout]:
    """A folder that holds the revision's files. All such folders have paths of one length.

    One with a `role` has the same path each time, so that ccache and our own cache find its build.
    """
    with steady_folder(f"{role} of {repository.top}") if role else temporary_folder() as folder:
        tree = real(folder) / (repository.top.name or "tree")
        if revision.commit is None:
            _copy_working_tree(repository.top, tree)
        else:
            _extract(_git_folder(repository.top), revision.commit, tree, repository.top)
        _turn_links_inward(tree, repository.top)
        files = [file.relative_to(tree) for file in files_under(tree)]
        yield Checkout(repository.top, tree, revision, files)


def files_under(folder: Path) -> Iterator[Path]:
    """The files and links, without git's own and those of virtual environments."""
    for parent, folders, files in os.walk(folder):
        links = [name for name in folders if os.path.islink(f"{parent}/{name}")]
        yield from (Path(parent, name) for name in sorted(files + links))
        folders[:] = sorted(
            name
            for name in folders
            if name not in (".git", "__pycache__")
            and not os.path.exists(f"{parent}/{name}/pyvenv.cfg")
        )


def make_folder(tree: Path, name: Path) -> Path:
    """Make `tree / name` a real folder, so that nothing written there can leave `tree`.

    A link on the way becomes a folder of links, through which the same files can still be read.
    """
    folder = tree
    for part in name.parts:
        folder /= part
        is_link = folder.is_symlink()
        entries = list(real(folder).iterdir()) if is_link and folder.is_dir() else []
        if is_link or folder.is_file():
            folder.unlink()
        folder.mkdir(exist_ok=True)
        for entry in entries:
            (folder / entry.name).symlink_to(entry)
    return folder


def put_file(source: Path, tree: Path, name: Path) -> None:
    """Copy a file or a link to `tree / name`, in place of whatever is there."""
    remove_file(tree, name)
    shutil.copy2(source, tree / name, follow_symlinks=False)


def remove_file(tree: Path, name: Path) -> None:
    """Leave nothing at `tree / name`, and real folders above it."""
    target = make_folder(tree, name.parent) / name.name
    if target.is_dir() and not target.is_symlink():
        shutil.rmtree(target)
    target.unlink(missing_ok=True)


def _git_folder(tree: Path) -> Path:
    return Path(git(tree, "rev-parse", "--absolute-git-dir"))


def _extract(origin: Path, commit: str, tree: Path, original: Path) -> None:
    """Check out `commit` of the git folder `origin`, whose own working tree is `original`."""
    _borrow_history(origin, commit, tree)
    # Through the user's repository, whose filters and partial clone's remote apply.
    where = f"--git-dir={origin}", f"--work-tree={tree}"
    index = {"GIT_INDEX_FILE": str(tree / ".git" / "index")}
    reading = "read-tree", "--reset", "-u", "--no-recurse-submodules", commit
    git(tree, *_WHOLE, *LFS_POINTERS_ONLY, *where, *reading, variables=index)
    _replace_lfs_pointers(tree, origin, original, commit)
    for path, wanted in _submodules(tree).items():
        if inner := _submodule(origin, tree, original, path):
            try:
                _extract(inner, wanted, tree / path, original / path)
            except ReadError:
                if has_object(inner, wanted):
                    raise
                # Only a commit that is asked for by name reaches a shallow submodule.
                place = f"--git-dir={shlex.quote(str(inner))} --work-tree=."
                raise ReadError(
                    f"The submodule {path} lacks the commit {wanted[:7]}, which {commit[:7]} "
                    f"needs. Fetch that: `git {place} fetch origin {wanted}`."
                ) from None


def _submodules(tree: Path) -> dict[str, str]:
    """The commit of each submodule, by its path."""
    rows = (entry.partition("\t") for entry in listed(tree, "ls-files", "--stage"))
    return {path: details.split()[1] for details, _, path in rows if details.startswith(_SUBMODULE)}


def _submodule(origin: Path, tree: Path, original: Path, path: str) -> Path | None:
    """A submodule's git folder. One that the user has never checked out stays empty."""
    if (original / path / ".git").exists():
        return _git_folder(original / path)
    with suppress(ReadError):
        for entry in listed(tree, "config", "--file=.gitmodules", "--get-regexp", r"\.path$"):
            key, _, value = entry.partition("\n")
            folder = origin / "modules" / key.removeprefix("submodule.").removesuffix(".path")
            if value == path and folder.is_dir():
                return folder
    return None


def _borrow_history(origin: Path, commit: str | None, tree: Path) -> None:
    """Make `tree` a repository that reads `origin`'s objects: builds ask `git describe`."""
    tree.mkdir(parents=True, exist_ok=True)

    def ask(*arguments: str) -> str:
        return git(tree, f"--git-dir={origin}", f"--work-tree={tree}", *arguments)

    hashing = ask("rev-parse", "--show-object-format")
    creating = "init", "--quiet", "--template=", f"--object-format={hashing}"
    git(tree, *creating, variables={"GIT_DEFAULT_REF_FORMAT": "files"})
    own = tree / ".git"
    objects, shallow = (tree / ask("rev-parse", "--git-path", n) for n in ("objects", "shallow"))
    (own / "objects" / "info" / "alternates").write_bytes(os.fsencode(f"{objects}\n"))
    if shallow.exists():
        shutil.copy(shallow, own)
    if tags := ask("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags"):
        (own / "packed-refs").write_bytes(os.fsencode(f"{tags}\n"))
    if commit:
        (own / "HEAD").write_text(f"{commit}\n")


def _copy_working_tree(top: Path, tree: Path) -> None:
    """Tracked and untracked files as they are now. Ignored ones are the build's to make."""
    head = Repository(top).find("HEAD")
    _borrow_history(_git_folder(top), head, tree)
    if head:
        git(tree, *_WHOLE, "read-tree", "--no-recurse-submodules", head)
    others = listed(top, "ls-files", "--others", "--exclude-standard", "--exclude=__pycache__")
    generated = tuple(n.rpartition("/")[0] + "/" for n in others if n.endswith(_TIED_TO_A_PATH))
    untracked = {name for name in others if not name.startswith(generated)}
    for name in {*listed(top, "ls-files", "--cached"), *untracked}:
        source = top / name
        if real(source.parent) != source.parent:
            continue  # The index still lists the files of a folder that has become a link.
        if source.is_symlink() or source.is_file():
            put_file(source, tree, Path(name))
            if name in untracked and (source.suffix == ".a" or is_elf(source)):
                os.utime(tree / name, (1, 1), follow_symlinks=False)  # The build makes it anew.
        elif (source / ".git").exists():
            _copy_working_tree(source, tree / name)
    # A sparse checkout lacks these, though they were not deleted.
    absent = [row[2:] for row in listed(top, "ls-files", "-t") if row.startswith("S ")]
    absent = [name for name in absent if not os.path.lexists(top / name)]
    writing = "checkout-index", "--ignore-skip-worktree-bits", f"--prefix={tree}/", "--"
    for start in range(0, len(absent), 500):
        # Through the user's repository, from whose remote a partial clone gets them.
        git(top, *_WHOLE, *LFS_POINTERS_ONLY, *writing, *absent[start : start + 500])
    _replace_lfs_pointers(tree, _git_folder(top), top, "HEAD")


def _turn_links_inward(tree: Path, top: Path) -> None:
    """A link with an absolute path into the user's tree would lead both sides to the same code."""
    for parent, folders, files in os.walk(tree):
        for link in (Path(parent, name) for name in (*folders, *files)):
            if link.is_symlink() and (target := link.readlink()).is_relative_to(top):
                link.unlink()
                link.symlink_to(tree / target.relative_to(top))


def _replace_lfs_pointers(tree: Path, origin: Path, original: Path, commit: str) -> None:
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
