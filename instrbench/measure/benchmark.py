"""Benchmark: one named thing to count, with every choice made. RunOptions: how a run counts.

The run loop knows only these. What is particular to Python, compiled code, a command or another
tool's benchmarks is in the benchmark's `code`, which only its `target` understands.
"""

from __future__ import annotations

import json
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from instrbench.errors import MeasurementError
from instrbench.host.messages import some
from instrbench.host.processes import Deadline
from instrbench.host.secrets import passed_variables
from instrbench.host.tracing import Tracer
from instrbench.measure.detail import in_own_files, trim
from instrbench.measure.memory.tracker import Tracking
from instrbench.measure.returns import sees_returns
from instrbench.measure.valgrind import STACK_LIMIT, fixed_environment, stack_limit
from instrbench.results.costs import UNKNOWN, Costs
from instrbench.results.definition import Definition, Plan, TaskSpec
from instrbench.results.environment import Environment
from instrbench.results.stats import CallgrindStats
from instrbench.results.syscalls import system_calls
from instrbench.results.warnings import Coded
from instrbench.settings import Settings

Code = TypeVar("Code")

# What a process is started for. Only the first two run a test to its end.
Purpose = Literal["count", "count and survey", "survey", "first run", "extra"]

Results = dict[str, CallgrindStats]
"""What one benchmark gives: a result under its name, and any others as `name/piece`."""


class Reading(NamedTuple):
    """The seconds that some runs took natively, all together."""

    cpu: float  # of all threads and child processes
    wall: float  # where only the scheduler interrupted them, without that wait
    unfit: str = ""  # why they could not be timed


Stopwatch = Callable[[int], Mapping[str, Reading]]
"""Makes the set-up, the warm-up and so many runs in a new process. Its names are the results'."""


@dataclass(frozen=True)
class Target(Generic[Code]):
    """How to measure one kind of code. Each function raises MeasurementError if it fails.

    The functions after `check` are passes: they are given the results of `count`.
    """

    count: Callable[[Benchmark[Code], RunOptions], Results]
    # Raises ToolError, before anything is counted, if this machine lacks something for it.
    check: Callable[[Benchmark[Code]], object] | None = None
    # Builds what a clock needs, for a `native` benchmark.
    time: Callable[[Benchmark[Code], RunOptions, Results], Stopwatch] | None = None
    memory: Callable[[Benchmark[Code], RunOptions, Results], Mapping[str, Tracking]] | None = None
    python_functions: Callable[[Benchmark[Code], RunOptions, Results], Results] | None = None
    # For a test that makes several counts: a benchmark for each, once it has been counted.
    parts: Callable[[Benchmark[Code]], Iterable[Benchmark[Any]]] | None = None
    # Runs a `native` benchmark under `options.tracer`, with all the calls that `count` may make.
    trace: Callable[[Benchmark[Code], RunOptions], object] | None = None


@dataclass(frozen=True)
class Benchmark(Generic[Code]):
    name: str
    target: Target[Code]
    code: Code
    home: Path  # where relative paths start: the suite's folder, else the working directory
    cwd: Path  # the working directory of the statement
    task: TaskSpec
    definition: Definition
    settings: Settings  # the project's, with a Timer's own keywords in place of theirs
    number: int = 1
    limit: str | None = None
    # Those of these keywords that the user has set. Measuring decides the others: see calls.py.
    fixed: frozenset[str] = frozenset({"number", "warmup", "rerun_setup"})
    has_one_setup: bool = False  # Its set-up runs only once, but could run again.
    in_a_row: bool = False  # Its counted runs may share a set-up, even with `rerun_setup`.
    leave_out: frozenset[str] = frozenset()  # the kinds of work that the user does not mean
    plan: Plan = field(default_factory=Plan)
    purpose: Purpose = "count"
    worker: int = 0  # Benchmarks share a started process only if this number is the same.
    native: bool = False  # It runs without Valgrind: on a clock, or to count its heap.

    @property
    def process_environment(self) -> dict[str, str]:
        """All the variables of the measured process."""
        environ = {**passed_variables(self.settings.pass_environ), **self.definition.environ}
        return fixed_environment(environ, self.task.num_threads, native=self.native)

    def result(self, **fields: Any) -> CallgrindStats:
        """A result that holds this benchmark's definition."""
        return CallgrindStats(
            self.task, self.number, definition=self.definition, limit=self.limit, **fields
        )


def say_nothing(text: str) -> None:
    pass


@dataclass(frozen=True)
class RunOptions:
    """What holds for all the benchmarks of one run."""

    jobs: int | None = None  # None is the available cores
    repeats: int = 1
    count_empty_loop: bool = True
    keep_profile: bool = False  # its text, in the result
    full_detail: bool = False  # keep every line and call
    # By result name: how the other side was counted. A result does at least what its plan says.
    plans: Mapping[str, Plan] = field(default_factory=dict)
    announce: Callable[[str], object] = say_nothing  # is told what the user should hear at once
    activity: Callable[[str], object] = say_nothing  # is told what is being done, for progress
    cancelled: threading.Event = field(default_factory=threading.Event)  # the run loop sets it
    record_files: Callable[[Benchmark[Any], Iterable[str | Path]], object] | None = None
    tracer: Tracer | None = None  # follows every process that is started for a benchmark

    def record(self, benchmark: Benchmark[Any], files: Iterable[str | Path]) -> None:
        """Tell `record_files` of files that went into a benchmark's count."""
        if self.record_files:
            self.record_files(benchmark, files)

    def deadline(self, seconds: float | None, subject: str = "The benchmark") -> Deadline:
        return Deadline(seconds, self.cancelled, subject)


def narrowed(
    benchmarks: Iterable[Benchmark[Any]], wanted: Callable[[str], bool]
) -> list[Benchmark[Any]]:
    return [benchmark for benchmark in benchmarks if wanted(benchmark.name)]


def by_result(benchmarks: Iterable[Benchmark[Any]]) -> dict[str, Benchmark[Any]]:
    """For a pass after the run: the benchmark that gave each result whose name is known."""
    parts = (
        part
        for each in benchmarks
        for part in (each.target.parts(each) if each.target.parts else [each])
    )
    return {part.name: part for part in parts}


class Skipped(MeasurementError):
    """A benchmark declined to run, as a skipped test does. The message is its own reason."""

    def __init__(self, reason: str, variables: Iterable[str] = ()) -> None:
        super().__init__(reason)
        self.variables = variables  # those that it may have looked for


class UncountedWork(MeasurementError):
    """Some of a benchmark's work cannot be counted, so that its count would mislead."""

    @classmethod
    def of(cls, benchmark: Benchmark[Any], kind: str, cause: str) -> UncountedWork:
        return cls(
            f"{cause}\nIf that work is not meant to be counted, give the Timer or the marker "
            f'`leave_out=["{kind}"]`, or add to the settings: '
            f'leave-out = {{ {json.dumps(benchmark.name)} = ["{kind}"] }}'
        )


class SkipLine(str):
    """An announcement that benchmarks were skipped. `compare` repeats it in its report."""


def skip_lines(reasons: Mapping[str, str]) -> Iterator[str]:
    """A line for each reason, given the reason of each name."""
    names = defaultdict(list)
    for name, reason in sorted(reasons.items()):
        names[" ".join(reason.split())].append(name)
    return (SkipLine(f"Skipped {some(skipped)}: {reason}") for reason, skipped in names.items())


def with_number(benchmark: Benchmark[Any], number: int) -> Benchmark[Any]:
    """The benchmark as if the user had asked for so many runs."""
    return replace(benchmark, number=number, fixed=benchmark.fixed | {"number"}, in_a_row=False)


def planned(benchmark: Benchmark[Any], plan: Plan) -> Benchmark[Any]:
    """The benchmark with the runs that `plan` asks for."""
    made, fixed = benchmark.definition, benchmark.fixed
    if plan.warmup is not None:
        made, fixed = replace(made, warmup=plan.warmup), fixed | {"warmup"}
    made = replace(made, rerun_setup=made.rerun_setup or plan.fresh)
    number = plan.window if plan.window > 1 else benchmark.number
    return replace(benchmark, number=number, definition=made, fixed=fixed, plan=plan)


def as_counted(benchmark: Benchmark[Any], stats: CallgrindStats) -> Benchmark[Any]:
    """For a pass: the benchmark that makes the same runs as gave `stats`."""
    made = benchmark.definition
    if own := stats.definition:  # A test may have chosen its runs.
        made = replace(made, warmup=own.warmup, rerun_setup=own.rerun_setup)
    number = stats.number_per_run or benchmark.number
    same = replace(benchmark, number=number, definition=made, purpose="extra")
    return planned(same, stats.plan or Plan())


def as_native(benchmark: Benchmark[Any], counted: Results) -> Benchmark[Any]:
    """The benchmark that makes the same runs as `counted` did, but without Valgrind."""
    benchmark = as_counted(benchmark, next(iter(counted.values())))
    return replace(benchmark, definition=replace(benchmark.definition, simulate=()), native=True)


def make_result(
    benchmark: Benchmark[Any],
    options: RunOptions,
    costs: Costs,
    environment: Environment,
    *,
    roots: Iterable[Path] = (),
    warnings: Iterable[str] = (),
    generated: Mapping[str, str] | None = None,
    profile: bytes | None = None,
    **fields: Any,
) -> CallgrindStats:
    """Make a result with these `fields`. `generated` has the text of sources that are no files."""
    options.record(benchmark, (file for s in costs.functions for file in (s.file, s.object)))
    kept, source_text = trim(in_own_files(costs), generated or {}, options.full_detail)
    named = sum(cost.self[0] for name, cost in costs.functions.items() if name.file != UNKNOWN)
    return benchmark.result(
        built_with_debug_symbols=2 * named >= costs.total,
        stmt_callgrind_out=os.fsdecode(profile) if options.keep_profile and profile else None,
        costs=kept,
        system_calls=system_calls(costs) if sees_returns() else None,
        environment=environment,
        warnings=tuple(dict.fromkeys([*warnings, *_small_stack_warning(costs)])),
        roots=tuple(dict.fromkeys(map(str, roots))),
        source_text=source_text,
        **fields,
    )


def _small_stack_warning(costs: Costs) -> list[str]:
    starts = (symbol.function.startswith("pthread_create") for symbol in costs.functions)
    if stack_limit() == STACK_LIMIT or not any(starts):
        return []
    text = (
        f"What a new thread costs depends on the stack limit, and the hard limit here is under "
        f"the {STACK_LIMIT >> 20} MiB that other machines count with. Raise it, or lower only the "
        "soft one: `ulimit -S -s`."
    )
    return [Coded("small-stack", text)]


def confirming(benchmark: Benchmark[Any], worker: int) -> Benchmark[Any]:
    """The benchmark without the passes that only explain, to be counted by another `worker`."""
    settings = replace(benchmark.settings, python_functions=False)
    return replace(benchmark, settings=settings, worker=worker)
