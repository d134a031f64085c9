"""Scratch copies of a commit or of the working tree, which leave no trace in the repository."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from instrbench.errors import ReadError
from instrbench.host.git import Repository, Revision, git, listed
from instrbench.host.scratch import new_folder

# The user's settings for these would leave files out, or write beside their own index.
_WHOLE = (
    *("-c", "core.sparseCheckout=false", "-c", "index.sparse=false"),
    *("-c", "core.splitIndex=false", "-c", "core.hooksPath=/dev/null"),
)
_SUBMODULE = "160000"


@contextmanager
def checkout(repository: Repository, revision: Revision) -> Iterator[Path]:
    """A folder that holds the revision's files. All such folders have paths of one length."""
    folder = new_folder()
    try:
        tree = folder / (repository.top.name or "tree")
        if revision.commit is None:
            _copy_working_tree(repository.top, tree)
        else:
            _extract(_git_folder(repository.top), revision.commit, tree, repository.top)
        _turn_links_inward(tree, repository.top)
        yield tree
    finally:
        _remove(folder)


def copy_file(source: Path, target: Path) -> None:
    """Put a file or a link at `target`, and never write through a link that is there."""
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    shutil.copy2(source, target, follow_symlinks=False)


def _git_folder(tree: Path) -> Path:
    return Path(git(tree, "rev-parse", "--absolute-git-dir"))


def _extract(origin: Path, commit: str, tree: Path, original: Path) -> None:
    """Check out `commit` of the git folder `origin`, whose own working tree is `original`."""
    _borrow_history(origin, commit, tree)
    # Through the user's repository, whose filters (Git LFS) and partial clone's remote apply.
    where = f"--git-dir={origin}", f"--work-tree={tree}"
    index = {"GIT_INDEX_FILE": str(tree / ".git" / "index")}
    reading = "read-tree", "--reset", "-u", "--no-recurse-submodules", commit
    git(tree, *_WHOLE, *where, *reading, variables=index)
    for entry in listed(tree, "ls-files", "--stage"):
        details, _, path = entry.partition("\t")
        mode, wanted, _ = details.split()
        if mode == _SUBMODULE and (inner := _submodule(origin, tree, original, path)):
            try:
                _extract(inner, wanted, tree / path, original / path)
            except ReadError as error:
                raise ReadError(
                    f"The submodule {path} could not be checked out at {wanted[:7]}, which "
                    f"{commit[:7]} needs. Fetch that: `git -C {path} fetch`. {error}"
                ) from None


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
    environments = tuple(n.removesuffix("pyvenv.cfg") for n in others if n.endswith("/pyvenv.cfg"))
    untracked = [name for name in others if not name.startswith(environments)]
    for name in {*listed(top, "ls-files", "--cached"), *untracked}:
        source = top / name
        if source.is_symlink() or source.is_file():
            copy_file(source, tree / name)
        elif (source / ".git").exists():
            _copy_working_tree(source, tree / name)
    # A sparse checkout lacks these, though they were not deleted.
    absent = [row[2:] for row in listed(top, "ls-files", "-t") if row.startswith("S ")]
    absent = [name for name in absent if not os.path.lexists(top / name)]
    for start in range(0, len(absent), 500):
        git(tree, "checkout-index", "--", *absent[start : start + 500])


def _turn_links_inward(tree: Path, top: Path) -> None:
    """A link with an absolute path into the user's tree would lead both sides to the same code."""
    for parent, folders, files in os.walk(tree):
        for link in (Path(parent, name) for name in (*folders, *files)):
            if link.is_symlink() and (target := link.readlink()).is_relative_to(top):
                link.unlink()
                link.symlink_to(tree / target.relative_to(top))


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    # Some builds leave folders read-only.
    for parent, folders, _ in os.walk(folder):
        for path in (Path(parent, name) for name in folders):
            if not path.is_symlink():
                path.chmod(stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)
