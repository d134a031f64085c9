"""Reading a git repository. Nothing here writes to it."""

import os
import shlex
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from instrbench.errors import InstrbenchError, ReadError, ToolError
from instrbench.host.processes import run_tool
from instrbench.host.scratch import scratch_folder

# Git sets these for hooks, where they would lead every command back to the user's repository.
_LOCATIONS = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"),
    *("GIT_OBJECT_DIRECTORY", "GIT_PREFIX"),
)
_ALL_BRANCHES = "--tags origin '+refs/heads/*:refs/remotes/origin/*'"
_DEEPEN = (
    "This clone is shallow, and may lack other branches too. Fetch the rest with "
    f"`git fetch --unshallow {_ALL_BRANCHES}`, or in CI set "
    "`fetch-depth: 0` (GitHub) or `GIT_DEPTH: 0` (GitLab)."
)
_READ_ONLY = (
    *("--no-optional-locks", "-c", "core.fsmonitor=false"),
    # Whenever Git LFS runs as a filter, it would install hooks and write a setting.
    *("-c", "core.hooksPath=/dev/null", "-c", "lfs.repositoryformatversion=0"),
)


def neutral_environment() -> dict[str, str]:
    """This process's environment, in which git finds its repository from the working directory."""
    return {name: value for name, value in os.environ.items() if name not in _LOCATIONS}


def git(folder: Path, *arguments: str, variables: Mapping[str, str] | None = None) -> str:
    """Run git in `folder`, and return its output without the last newline."""
    env = neutral_environment() | dict(variables or {})
    status, output, errors = run_tool("git", *_READ_ONLY, *arguments, cwd=folder, env=env)
    if status and not shutil.which("git"):
        raise ToolError("git was not found on PATH. Install it: `apt install git`.")
    if status:
        raise ReadError(f"git failed in {folder}: {errors.strip()}")
    return output.removesuffix("\n")


def lfs_in_scratch() -> tuple[str, str]:
    """Options with which Git LFS keeps what it stores out of the repository."""
    return "-c", f"lfs.storage={scratch_folder() / 'lfs'}"


def has_object(git_folder: Path, name: str) -> bool:
    with suppress(ReadError):
        git(git_folder, "--git-dir=.", "--work-tree=.", "cat-file", "-e", name)
        return True
    return False


def _status(folder: Path, *options: str) -> list[str]:
    return git(folder, *lfs_in_scratch(), "status", "--porcelain=v2", *options).splitlines()


def checked_out(folder: Path) -> tuple[str, bool] | tuple[None, None]:
    """The commit that `folder` is a checkout of, and whether tracked files differ from it."""
    try:
        lines = _status(folder, "--branch", "-uno")
    except InstrbenchError:
        return None, None
    commit = lines[0].removeprefix("# branch.oid ")
    if commit == "(initial)":
        return None, None
    return commit, any(not line.startswith("#") for line in lines)


def is_ignored(file: Path) -> bool:
    try:
        return bool(git(file.parent, "check-ignore", "--", file.name))
    except InstrbenchError:
        return False


def listed(folder: Path, command: str, *arguments: str) -> list[str]:
    """Run a git command with -z, and return the entries that it lists."""
    return git(folder, command, "-z", *arguments).split("\0")[:-1]


def _owned_by_another(top: Path) -> str:
    """Say how to trust a checkout. git's own advice leaves out the submodules."""
    folders = sorted(shlex.quote(str(mark.parent)) for mark in top.rglob(".git"))
    trust = " && ".join(f"git config --global --add safe.directory {each}" for each in folders)
    return (
        f"{top} belongs to another user, so git will not read it. Run this as that user. Or, if "
        f"you trust the checkout: `{trust}`."
    )


@dataclass(frozen=True)
class Revision:
    """A commit or, where `commit` is None, the working tree."""

    name: str
    commit: str | None = None


WORKING_TREE = Revision("working tree")


@dataclass(frozen=True)
class Repository:
    top: Path

    @classmethod
    def around(cls, folder: Path) -> "Repository":
        try:
            return cls(Path(git(folder, "rev-parse", "--show-toplevel")).resolve())
        except ReadError as error:
            marks = (above / ".git" for above in (folder, *folder.parents))
            mark = next(filter(os.path.exists, marks), None)
            if mark and {mark.stat().st_uid, mark.parent.stat().st_uid} != {os.geteuid()}:
                raise ReadError(_owned_by_another(mark.parent)) from None
            raise ReadError(
                f"{error}\nRun this inside a git checkout, or hold two artifacts against each "
                "other with `instrbench diff`."
            ) from None

    def resolve(self, ref: str) -> Revision:
        """Find the commit of `ref`. A branch that only the remote has, as in CI, is found too."""
        for name in (ref, f"refs/remotes/origin/{ref}"):
            if commit := self.find(name):
                shown = commit[:7] if name == commit else name.removeprefix("refs/remotes/")
                return Revision(shown, commit)
        raise ReadError(
            f"{ref!r} is not a commit, branch or tag in {self.top}. Check the name. "
            + (self.shallow_hint() or f"To fetch every branch: `git fetch {_ALL_BRANCHES}`.")
        )

    def find(self, ref: str) -> str | None:
        """The commit that `ref` names, if any."""
        verify = "rev-parse", "--verify", "--quiet", "--end-of-options"
        try:
            found = git(self.top, *verify, ref)
            commit = git(self.top, *verify, f"{found}^{{commit}}")
        except ReadError:
            return None
        return commit if commit.isalnum() else None

    def find_file(self, revision: Revision, name: Path) -> bool:
        """Whether a commit has this file or folder."""
        return bool(git(self.top, "ls-tree", str(revision.commit), "--", f"./{name}"))

    def changed(self, base: Revision, head: Revision, *, between: bool = False) -> set[Path]:
        """The files in which two revisions differ, or also any of the commits `between` them."""
        old, new = str(base.commit), head.commit or self.find("HEAD") or str(base.commit)
        options = "--name-only", "--no-renames"
        names = listed(self.top, "diff-tree", "-r", *options, old, new)
        if between:
            span = "--format=", "--no-show-signature", f"{old}..{new}", "--"
            names += listed(self.top, "log", "-m", *options, *span)
        if head.commit is None:
            status = "status", "--porcelain", "--no-renames", "--untracked-files=all", "-z"
            rows = git(self.top, *lfs_in_scratch(), *status).split("\0")[:-1]
            names += (row[3:] for row in rows)
        return set(map(Path, names))

    def shallow_hint(self) -> str:
        return _DEEPEN if git(self.top, "rev-parse", "--is-shallow-repository") == "true" else ""

    def title(self, commit: str) -> str:
        """The short hash and the subject."""
        subject = git(self.top, "log", "-1", "--no-show-signature", "--format=%s", commit, "--")
        return f"{commit[:7]} {subject}"

    def header(self, commit: str) -> str:
        """A commit as it is stored, with the parents that a shallow clone hides elsewhere."""
        return git(self.top, "cat-file", "commit", commit).partition("\n\n")[0]

    def messages(self, old: str, new: str) -> list[tuple[str, str]]:
        """The commits that `new` has and `old` has not, each named and with its message."""
        span = [new, f"^{old}", "--"]
        if self.is_cut_off(old, new):  # Older commits may be `old`'s too, which the clone hides.
            since = git(self.top, "log", "-1", "--no-show-signature", "--format=%ct", old, "--")
            span.insert(0, f"--max-age={int(since) + 1}")
        rows = listed(self.top, "log", "--no-show-signature", "--format=%H %B", *span)
        return [(f"commit {row[:7]}", row.partition(" ")[2]) for row in rows]

    def is_cut_off(self, old: str, new: str) -> bool:
        """Whether a shallow clone lacks some of the commits between the two."""
        roots = "rev-list", "--max-parents=0", new, f"^{old}", "--"
        return bool(self.shallow_hint() and git(self.top, *roots))

    def is_dirty(self) -> bool:
        """Whether the working tree holds uncommitted or untracked work."""
        return bool(_status(self.top, "--untracked-files=normal"))

    def distance(self, old: str, new: str) -> int:
        """How many commits `new` has and `old` has not."""
        return int(git(self.top, "rev-list", "--count", new, f"^{old}", "--"))

    def parents(self, commit: str) -> list[str]:
        return git(self.top, "rev-parse", f"{commit}^@").split()

    def merge_base(self, first: str, *others: str) -> str | None:
        """Where `first` forked from the other commit, or from a merge of the others."""
        try:
            return git(self.top, "merge-base", first, *others)
        except ReadError:
            return None

    def line(self, old: str, new: str) -> list[str]:
        """List a chain of commits from `old` to `new`, through first parents where possible.

        The list is empty unless `old` is an ancestor of `new`.
        """
        rows = git(self.top, "rev-list", "--parents", "--ancestry-path", new, f"^{old}", "--")
        parents = {commit: rest for commit, *rest in map(str.split, rows.splitlines())}
        line = [new]
        while line[-1] in parents:
            line.append(next(p for p in parents[line[-1]] if p == old or p in parents))
        return line[::-1] if line[-1] == old else []
