"""Benchmark: one named thing to count, with every choice made. RunOptions: how a run counts.

The run loop knows only these. What is particular to Python, compiled code, a command or another
tool's benchmarks is in the benchmark's `code`, which only its `target` understands.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from instrbench.callgrind.valgrind import fixed_environment
from instrbench.host.processes import Deadline
from instrbench.measure.variables import passed_variables
from instrbench.model.definition import Definition, TaskSpec
from instrbench.model.stats import CallgrindStats

Code = TypeVar("Code")

Results = dict[str, CallgrindStats]
"""What one benchmark gives: a result under its name, and any others as `name/piece`."""

Pass = Callable[["Benchmark[Any]", "RunOptions", Results], Results]
"""Adds to the results of a benchmark that asks for it, and returns those of others as they are."""


class Reading(NamedTuple):
    """The seconds that some runs took natively, all together."""

    cpu: float  # of all threads and child processes
    wall: float
    unfit: str = ""  # why `cpu` is not the runs' CPU time, if it is not


Stopwatch = Callable[[int], Mapping[str, Reading]]
"""Makes the set-up, the warm-up and so many runs in a new process. Its names are the results'."""


@dataclass(frozen=True)
class Target(Generic[Code]):
    """How to count one kind of code."""

    count: Callable[[Benchmark[Code], RunOptions], Results]  # or raises MeasurementError
    # Raises ToolError, before anything is counted, if this machine lacks something for it.
    check: Callable[[Benchmark[Code]], object] | None = None
    # Builds what a clock needs, for a `native` benchmark and those of its results that are wanted.
    # It, or its Stopwatch, raises MeasurementError where they cannot be timed.
    stopwatch: Callable[[Benchmark[Code], RunOptions, Results], Stopwatch] | None = None


@dataclass(frozen=True)
class Benchmark(Generic[Code]):
    name: str
    target: Target[Code]
    code: Code
    home: Path  # where relative paths start: the suite's folder, else the working directory
    cwd: Path  # the working directory of the statement
    task: TaskSpec
    definition: Definition
    number: int = 1
    limit: str | None = None
    timeout: float | None = None
    python_functions: bool = False
    memory: bool = False
    keeps_method: bool = False  # It chose `definition.method` itself, so no setting changes that.
    first_run: bool = True  # whether to count the first run too, if that does far more
    exact_warmup: bool = False  # Otherwise method 2 warms a very long statement up only twice.
    native: bool = False  # It runs without Valgrind: on a clock, or to count its heap.
    pass_environ: tuple[str, ...] = ()  # patterns of the caller's variables that it gets
    # For a group that is counted in one go, such as a binary of another framework: the names of
    # the results that are wanted. The group's own name is then only for progress.
    members: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        """The names of its results, as far as they are known beforehand."""
        return self.members or (self.name,)

    @property
    def process_environment(self) -> dict[str, str]:
        """All the variables of the measured process."""
        made = self.definition
        method = 1 if self.native else made.method  # Later ones change how libraries run.
        environ = {**passed_variables(self.pass_environ), **self.definition.environ}
        return fixed_environment(environ, self.task.num_threads, method)

    def result(self, **fields: Any) -> CallgrindStats:
        """A result that holds this benchmark's definition."""
        return CallgrindStats(
            self.task, self.number, definition=self.definition, limit=self.limit, **fields
        )


@dataclass(frozen=True)
class RunOptions:
    """What holds for all the benchmarks of one run."""

    jobs: int | None = None  # None is the available cores
    repeats: int = 1
    passes: Sequence[Pass] = ()
    count_empty_loop: bool = True
    keep_profile: bool = False  # its text, in the result
    full_detail: bool = False  # keep every line and call
    announce: Callable[[str], object] | None = None  # is told what the user should hear at once
    cancelled: threading.Event = field(default_factory=threading.Event)  # the run loop sets it
    record_files: Callable[[Benchmark[Any], Iterable[str | Path]], object] | None = None

    def record(self, benchmark: Benchmark[Any], files: Iterable[str | Path]) -> None:
        """Tell `record_files` of files that went into a benchmark's count."""
        if self.record_files:
            self.record_files(benchmark, files)

    def deadline(self, seconds: float | None, subject: str = "The benchmark") -> Deadline:
        return Deadline(seconds, self.cancelled, subject)


def narrowed(
    benchmarks: Iterable[Benchmark[Any]], wanted: Callable[[str], bool]
) -> list[Benchmark[Any]]:
    """The benchmarks whose names are wanted, and of each group the wanted members."""
    kept = []
    for benchmark in benchmarks:
        if names := tuple(filter(wanted, benchmark.names)):
            kept.append(replace(benchmark, members=names) if benchmark.members else benchmark)
    return kept
