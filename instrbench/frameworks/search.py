"""What every framework is given, and what it has to provide."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from instrbench.measure.benchmark import Benchmark
from instrbench.measure.suites import Relocate
from instrbench.settings import Settings


def say_nothing(text: str) -> None:
    pass


@dataclass(frozen=True)
class Search:
    """The circumstances in which benchmarks are looked for."""

    cwd: Path  # the working directory of the benchmarks
    settings: Settings  # with the flags in place of theirs
    relocate: Relocate | None = None  # changes each folder that modules are imported from
    announce: Callable[[str], object] = say_nothing  # is told what was left out
    first: tuple[Path, ...] = ()  # folders to import from before anything that is installed


@dataclass(frozen=True)
class Framework:
    """Another tool's way to write benchmarks. A path is a file or a folder, or `file::name`."""

    looks_for: str  # for the error when nothing is found: "an asv.conf.json"
    # The files that define its benchmarks under a path, found without building or importing.
    # A path is this framework's if there are any.
    files: Callable[[Path], Sequence[Path]]
    load: Callable[[Sequence[Path], Search], list[Benchmark[Any]]]
