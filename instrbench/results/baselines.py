"""pytest's baselines: an artifact for each check and environment.

    artifacts/baselines/<environment>/<test file>/<test>.json

No two tests share a file, so parallel workers and merging branches never meet in one.
"""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from instrbench.errors import ReadError, WriteError
from instrbench.results.artifact import Artifact
from instrbench.results.costs import Costs, Symbol
from instrbench.results.environment import FACTORS, Environment
from instrbench.results.stats import CallgrindStats, without_time

FOLDER = Path("artifacts", "baselines")

_LONGEST_STEM = 60


@dataclass(frozen=True)
class Baselines:
    """The baselines under pytest's root directory, named `file::test` or `file::test::label`."""

    root: Path

    def path(self, name: str, environment: Environment) -> Path:
        """Where a baseline is, or is to be. One that knows no Python build serves them all."""
        own, older = self._paths(name, environment)
        return older if os.path.lexists(older) and not os.path.lexists(own) else own

    def _paths(self, name: str, environment: Environment) -> list[Path]:
        both = environment, replace(environment, python_build=None)
        return [self.root / FOLDER / environment_name(each) / _relative_path(name) for each in both]

    def environments(self, name: str) -> list[str]:
        """The environments that have a baseline of this name."""
        folders = sorted((self.root / FOLDER).glob("*"))
        return [folder.name for folder in folders if (folder / _relative_path(name)).exists()]

    def read(self, name: str, environment: Environment) -> CallgrindStats | None:
        path = self.path(name, environment)
        if not os.path.lexists(path):
            return None
        stored = Artifact.load(path)
        # A baseline that was moved along with its test still holds the old name.
        if len(stored) != 1 or any(stats.error is not None for stats in stored.values()):
            raise ReadError(f"{path} does not hold one test's count.")
        return next(iter(stored.values()))

    def write(self, name: str, stats: CallgrindStats) -> bool:
        """Store a `reviewable` result, and say whether that changed anything."""
        assert stats.environment is not None
        (path, older), environment = self._paths(name, stats.environment), stats.environment
        with suppress(ReadError):
            old = Artifact.load(path).get(name)
            if old and old.environment:
                # Upgrading instrbench is no change.
                same = replace(environment, instrbench=old.environment.instrbench)
                if old == replace(stats, environment=same):
                    return False
        Artifact({name: stats}).save(path)
        if older != path:
            self.remove(older)
        return True

    def stored(self) -> Iterator[tuple[str, Path]]:
        """List each baseline's name and file. Files that `write` did not make are left out."""
        for path in sorted((self.root / FOLDER).glob("*/**/*.json")):
            with suppress(ReadError):
                _, *below = path.relative_to(self.root / FOLDER).parts
                names = list(Artifact.load(path))
                if len(names) == 1 and _relative_path(names[0]) == Path(*below):
                    yield names[0], path

    def remove(self, path: Path) -> None:
        """Delete a baseline, and the folders that this leaves empty."""
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise WriteError(
                f"Cannot delete {path}: {error.strerror}. Delete it by hand."
            ) from None
        with suppress(OSError):
            for folder in path.relative_to(self.root / FOLDER).parents[:-1]:
                (self.root / FOLDER / folder).rmdir()


def environment_name(environment: Environment) -> str:
    """Name the folder for an environment's baselines: `x86_64-cpython3.11-...`.

    Comparable environments get the same name.
    """
    words = vars(environment) | {
        "architecture": environment.architecture or "-",
        "python_build": (build := environment.python_build) and "build" + _digest(build)[:6],
        "valgrind": f"valgrind{environment.valgrind}",
        "cpu_features": "cpu" + _digest(" ".join(environment.cpu_features or ()))[:6],
        "heap": None,  # A test that changes its heap must still find its baseline, and fail.
    }
    known = (str(words[name]) for name, factor in FACTORS.items() if factor.blocks and words[name])
    # "CPython 3.11.7" becomes "cpython3.11".
    short = (re.sub(r"(\d+\.\d+).*", r"\1", word).lower() for word in known)
    return "-".join(re.sub(r"[^a-z0-9._+]", "", word) for word in short)


def reviewable(stats: CallgrindStats) -> CallgrindStats:
    """Reduce a result to what a baseline keeps: nothing that differs between checkouts."""
    stats = without_time(stats.as_standardized())
    costs = stats.costs.renamed(lambda name: name._replace(file=_short(name.file)), _short)
    tree = stats.call_tree
    if tree is not None:
        contexts = (c._replace(function=_short_row(c.function)) for c in tree.contexts)
        # Two files can come to share a name, and the lines of one would then not add up.
        names = Counter(map(_short_row, tree.calls()))
        lines = {_short_row(name): costs for name, costs in (tree.lines or {}).items()}
        lines = {name: costs for name, costs in lines.items() if names[name] == 1}
        tree = replace(tree, contexts=tuple(contexts), lines=lines or None)
    # The interpreter's own call graph would be most of a Python baseline.
    calls = {} if stats.environment and stats.environment.python else costs.calls
    return replace(
        stats,
        costs=replace(costs, calls=calls),
        baseline=Costs(),
        call_tree=tree,
        source_text={_short(file): text for file, text in stats.source_text.items()},
        environment=stats.environment and replace(stats.environment, commit=None, dirty=None),
        warnings=(),
    )


def _short(file: str) -> str:
    return "/".join(PurePosixPath(file).parts[1:][-2:]) if file.startswith("/") else file


def _short_row(row: str) -> str:
    name = Symbol.from_row(row)
    return name._replace(file=_short(name.file)).row


def _relative_path(name: str) -> Path:
    file, _, test = name.partition("::")
    folders = ("_" if part in ("", ".", "..") else part for part in re.split(r"[/\\]", file))
    stem = re.sub(r"[^a-z0-9_]+", "-", test.lower())[:_LONGEST_STEM].strip("-")
    # Names that differ only in case or in what was cut need two files, on every file system.
    if stem != test or "-" in stem:
        stem = f"{stem}-{_digest(name)[:12]}".lstrip("-")
    return Path("/".join(folders).removesuffix(".py"), f"{stem}.json")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
