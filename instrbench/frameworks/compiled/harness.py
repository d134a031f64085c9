"""What must be known of a tool's binary: how to run some names, and which cuts are whose.

Nothing here reads a cost, so a further pass over the same binary finds the same windows.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from instrbench.frameworks.compiled.recording import Cut
from instrbench.results.costs import Costs

# The brackets of BM_sort(x): what has a meaning in POSIX's regular expressions, and in Rust's
_SPECIAL = re.compile(r"[.[\\()*+?{|^$]")
_LONGEST_FILTER = 30_000  # characters; std::regex refuses 100,000 states


@dataclass(frozen=True)
class Timed:
    """The timed loop of a benchmark."""

    cuts: Sequence[Cut]
    iterations: int = 1
    warmup: int = 0  # how often the loop had run before
    first_cuts: Sequence[Cut] = ()  # of the loop's first run, if that was a warm-up


@dataclass(frozen=True)
class Failed:
    reason: str  # with the remedy


@dataclass(frozen=True)
class Skipped:
    reason: str


Outcome = Timed | Failed | Skipped


@dataclass
class Report:
    """What a binary's output and cuts say about its benchmarks, by the names that it prints."""

    outcomes: dict[str, Outcome] = field(default_factory=dict)
    ends: dict[str, int] = field(default_factory=dict)  # bytes printed when each had ended
    running: str | None = None  # the one that had begun and not ended when the output stopped


class Harness(ABC):
    """The part of a binary that runs its benchmarks. `names` are always in its own order."""

    boundary: bytes  # what it prints between two benchmarks
    prints_to_stdout: bool  # or else to the file that `arguments` is given

    def refusal(self, name: str) -> str | None:
        """Why this benchmark cannot be counted, if its name tells."""
        return None

    def batches(self, names: Sequence[str]) -> Iterator[Sequence[str]]:
        """The names that can share a run."""
        batch: list[str] = []
        length = 0
        for name in names:
            if batch and length + len(name) > _LONGEST_FILTER:
                yield batch
                batch, length = [], 0
            batch.append(name)
            length += len(name) + 1
        if batch:
            yield batch

    def warnings(self, costs: Costs) -> list[str]:
        return []

    def doubt(self, costs: Costs) -> str | None:
        """Why these cannot be the costs of a timed loop alone, if they show it."""
        return None

    @abstractmethod
    def arguments(self, names: Sequence[str], output: Path) -> list[str]:
        """The binary's arguments to run these benchmarks, and as few others as possible."""

    @abstractmethod
    def options(self, names: Sequence[str]) -> list[str]:
        """Callgrind's options to cut that run."""

    @abstractmethod
    def read(self, names: Sequence[str], printed: bytes, cuts: Sequence[Cut]) -> Report: ...


def escaped(name: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", name)


def any_of(patterns: Iterable[str]) -> str:
    return f"^({'|'.join(patterns)})$"
