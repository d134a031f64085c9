"""Artifact: named results, saved as versioned JSON and loaded from any format we read."""

from __future__ import annotations

import difflib
import gzip
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from datetime import UTC, datetime
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from instrbench.errors import NotFoundError, UsageError
from instrbench.host.files import StrPath, write_atomically
from instrbench.host.messages import some
from instrbench.results.counts import dataframe
from instrbench.results.document import write_document
from instrbench.results.loading import load
from instrbench.results.reader import paused_collector
from instrbench.results.schema import Shard
from instrbench.results.stats import CallgrindStats
from instrbench.results.warnings import code_of

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class Artifact(Mapping[str, CallgrindStats]):
    """An immutable mapping from a benchmark's name to its result, in the order of the names."""

    results: Mapping[str, CallgrindStats]
    _: KW_ONLY
    partial: bool = False  # the run was interrupted
    shard: Shard | None = None
    created: str | None = None  # in UTC, as ISO 8601
    path: Path | None = None  # where it was loaded from
    is_profile: bool = False  # It was read from a profile, whose name its one benchmark has.

    def __post_init__(self) -> None:
        if not isinstance(self.results, Mapping) or not all(
            isinstance(name, str) and isinstance(stats, CallgrindStats)
            for name, stats in self.results.items()
        ):
            raise UsageError(
                'An Artifact takes one CallgrindStats for each name: Artifact({"name": stats}).'
            )
        ordered = {name: self.results[name] for name in sorted(self.results, key=natural_order)}
        object.__setattr__(self, "results", ordered)

    @classmethod
    def load(cls, path: StrPath, *more: StrPath) -> Artifact:
        """Open an artifact, PyTorch's JSON or a profile, telling them apart by their content.

        Several paths, or a folder, are the per-thread and per-dump profiles of one run.
        """
        with paused_collector():
            results, attributes = load([Path(each) for each in (path, *more)])
        return cls(results, path=Path(path), **attributes)

    def replace(self, results: Mapping[str, CallgrindStats], **attributes: Any) -> Artifact:
        """Copy it with other results, and with `attributes` such as `partial` changed."""
        return replace(self, results=results, **attributes)

    def save(self, path: StrPath) -> None:
        """Write the artifact whole or not at all, gzipped if the name ends in `.gz`."""
        with paused_collector():
            data = write_document(self, self.created, self.partial, self.shard)
        if os.fspath(path).endswith(".gz"):
            data = gzip.compress(data, compresslevel=6, mtime=0)
        write_atomically(path, data)

    def to_dataframe(self) -> pd.DataFrame:
        """A row for each benchmark: `name`, `number`, `total`, its events, and `error`."""
        records = [
            {**stats.events, "total": stats.counts()} if stats.error is None else {}
            for stats in self.values()
        ]
        counts = dict.fromkeys(["number", "total", *chain(*records)], "Int64")
        named = [
            {**record, "name": name, "number": stats.number_per_run, "error": stats.error}
            for record, (name, stats) in zip(records, self.items(), strict=True)
        ]
        return dataframe(named, {"name": None, **counts, "error": None})

    def __getitem__(self, name: str) -> CallgrindStats:
        if name in self.results:
            return self.results[name]
        near = difflib.get_close_matches(str(name), self.results)
        guesses = " or ".join(map(repr, near))
        hint = f"Did you mean {guesses}?" if near else f"It has {self._some_names()}."
        raise NotFoundError(f"{self.path or 'This artifact'} has no benchmark {name!r}. {hint}")

    # Mapping's own versions of these two would search for near names at every miss.
    def __contains__(self, name: object) -> bool:
        return name in self.results

    def get(self, name: str, default: Any = None) -> Any:
        return self.results.get(name, default)

    def __iter__(self) -> Iterator[str]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def __eq__(self, other: object) -> bool:
        run = attrgetter("partial", "shard", "created")
        is_other_run = isinstance(other, Artifact) and run(self) != run(other)
        return not is_other_run and super().__eq__(other)

    def __repr__(self) -> str:
        return f"<Artifact with {self._some_names()}>"

    def _some_names(self) -> str:
        return some(map(repr, self)) or "no benchmarks"


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts `n=32` before `n=128`."""
    runs = re.split(r"([0-9]{1,30})", name)
    return [int(run) if index % 2 else run for index, run in enumerate(runs)], name


def warning_codes(artifact: Artifact) -> set[str]:
    """The codes of the warnings that any of its results has."""
    return {code_of(warning) for stats in artifact.values() for warning in stats.warnings}


def new_run_path(root: StrPath | None = None) -> Path:
    """An unused name under `root`/artifacts/runs/, a folder that ignores itself in git.

    Names sort by time. `root` is the working directory by default.
    """
    folder = Path(root or "", "artifacts", "runs")
    if not os.path.exists(ignore := folder / ".gitignore"):
        write_atomically(ignore, "*\n")
    at = datetime.now(UTC)
    return folder / f"{at:%Y%m%dT%H%M%S}.{at.microsecond // 1000:03}Z-{os.urandom(3).hex()}.json"


def now() -> str:
    """The time, as an artifact's `created`."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def partial_path(path: Path) -> Path:
    """The path for an interrupted run: `path`, unless that would overwrite a file."""
    return path.with_name(f"{path.stem}.partial{path.suffix}") if path.is_file() else path
