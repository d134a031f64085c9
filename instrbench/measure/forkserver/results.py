"""What a job has found: its counts under Valgrind, and its time or its heap without."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from instrbench.errors import MeasurementError, ReadError
from instrbench.host.messages import some
from instrbench.host.processes import TimedOut
from instrbench.host.scratch import full_disk_hint
from instrbench.measure.benchmark import (
    Benchmark,
    Reading,
    RunOptions,
    Stopwatch,
    UncountedWork,
    as_native,
    make_result,
)
from instrbench.measure.builds import unoptimised_warnings
from instrbench.measure.calls import Job, may_survey
from instrbench.measure.detail import plain_file, plain_symbol, without_callers
from instrbench.measure.failures import log_warnings
from instrbench.measure.forkserver.server import COUNTED, Outcome, RunJob
from instrbench.measure.memory import Record, read_records
from instrbench.measure.memory.tracker import Unseen, tracker_variable
from instrbench.measure.returns import with_true_functions
from instrbench.results.costs import UNKNOWN, Costs, FunctionCost
from instrbench.results.environment import Environment
from instrbench.results.reader import Dump, dump_label, join_dumps, read_parts, split_dumps
from instrbench.results.reader.parser import Lines
from instrbench.results.stats import CallgrindStats
from instrbench.results.warnings import Coded

_AT_FORK = "--dump-before="
_BOUNDARY = "instrbench_next_batch"
_LOOPS = ("instrbench_loop", "instrbench_empty_loop")
_SLOW_SETUP_SECONDS = 2
_THREAD_EXIT = 30_000  # instructions: a thread that has been waited for may still have to end
SURVEY_CPU_NS = 10**8  # Natively, a survey's 10 million blocks take less.


def job_result(
    benchmark: Benchmark[Any],
    options: RunOptions,
    outcome: Outcome,
    environment: Environment,
    roots: Sequence[Path],
    warnings: Sequence[str] = (),
    tidy: Callable[[Costs], Costs] | None = None,
) -> Job:
    """What a job that reached its end has found. `tidy` changes names as a language needs."""
    if benchmark.purpose == "survey":
        return Job(outcome.events)
    own = _Profile.of_job(outcome.profile)
    dumps = _read_job(own, outcome)
    others = other_processes(benchmark, outcome)

    counted = [dumps[label] for label in COUNTED if label in dumps]
    counted += (without_callers(each.read()["statement"]) for each in others)
    costs, empty = (
        (tidy(each) if tidy else each).renamed(plain_symbol, plain_file)
        for each in (Costs.sum(counted) if counted[1:] else counted[0], dumps["empty"])
    )
    if benchmark.purpose != "first run":  # It may start a thread for later calls.
        _check_threads(benchmark, dumps.get("afterwards"), costs)

    task = benchmark.task
    stmt = getattr(benchmark.code, "stmt", task.stmt)  # None for a callable, which has a name
    has_subshell = any(each.is_plain_fork for each in others)
    stats = make_result(
        benchmark,
        options,
        costs,
        environment,
        roots=roots,
        warnings=[
            *warnings,
            *_optimised_away(benchmark, stmt, costs, empty),
            *unoptimised_warnings(dumps["statement"]),  # while a statement's file has its path
            *_slow_setup(benchmark, outcome),
            *log_warnings(outcome.log),
        ],
        generated={"<stmt>": task.stmt, "<setup>": task.setup, "<global_setup>": task.global_setup},
        profile=b"".join(each.text() for each in (own, *others)) if options.keep_profile else None,
        baseline=Costs(empty.events, empty.functions) if options.count_empty_loop else None,
        repeated=sum(dump.rep_turns() for each in (own, *others) for dump in each.counted) or None,
        includes=("other processes",) if outcome.helpers or has_subshell else (),
    )
    return Job(outcome.events, stats)


def other_processes(benchmark: Benchmark[Any], outcome: Outcome) -> list["_Profile"]:
    """The profiles of the processes that worked for a job. Raises if one could not be counted."""
    children = [_Profile.of_child(path, fork) for path, fork in outcome.children.items()]
    helpers = [_Profile.of_child(path, False) for path in outcome.helpers]
    if benchmark.purpose != "first run":  # It may start a process for later calls.
        lost = ["a process that was killed, or not waited for"] * (None in [*children, *helpers])
        _check_processes(benchmark, outcome.uncounted or lost)
    return [each for each in (*children, *helpers) if each]


def dump_labels(profile: Path) -> Callable[[str], str | None]:
    """A function that gives the label of each dump of a job's profile, when called for each."""
    labels = iter(_Profile.of_job(profile).labels)
    return lambda _: next(labels, None)


@dataclass(frozen=True)
class _Profile:
    """One process's dumps, each with the label of the part of the job that it belongs to."""

    path: Path
    content: bytes
    preamble: bytes
    dumps: list[Dump]
    labels: list[str | None]
    is_plain_fork: bool = False  # of a program that has no harness, as a subshell is

    @classmethod
    def of_job(cls, path: Path) -> "_Profile":
        """A dump before a fork belongs to the labelled dump that follows it."""
        preamble, dumps = split_dumps(content := _text(path))
        labels: list[str | None] = []
        for dump in reversed(dumps):
            is_at_fork = dump.trigger.startswith(_AT_FORK) and labels
            labels.append(labels[-1] if is_at_fork else dump_label(dump.trigger))
        return cls(path, content, preamble, dumps, labels[::-1])

    @classmethod
    def of_child(cls, path: Path, is_fork: bool) -> "_Profile | None":
        """Read a child process's profile. Return None if it is partial, or has others' work."""
        preamble, dumps = split_dumps(content := _text(path))
        given = [dump_label(dump.trigger) for dump in dumps]
        is_set_apart = "inherited" in given
        first = given.index("inherited") + 1 if is_set_apart else 0
        own = [label for label in given[first:] if not (label or "").startswith(_AT_FORK)]
        # A fork begins with the counts that its parent had not yet dumped.
        if own not in ([None], ["helper"]) or (is_fork and not is_set_apart and not dumps[0].start):
            return None
        labels: list[str | None] = [*[None] * first, *["statement"] * (len(dumps) - first)]
        return cls(path, content, preamble, dumps, labels, is_fork and not is_set_apart)

    @property
    def counted(self) -> list[Dump]:
        return [d for d, label in zip(self.dumps, self.labels, strict=True) if label in COUNTED]

    def text(self) -> bytes:
        return join_dumps(self.preamble, self.counted)

    def read(self) -> dict[str, Costs]:
        labels = iter(self.labels)
        return read_parts([Lines(str(self.path), [self.content])], lambda _: next(labels, None))


def _text(profile: Path) -> bytes:
    return with_true_functions(profile.read_bytes()) if profile.exists() else b""


def _read_job(profile: _Profile, outcome: Outcome) -> dict[str, Costs]:
    try:
        dumps = profile.read()
    except ReadError as error:
        hint = full_disk_hint(outcome.folder)
        raise MeasurementError(f"Callgrind did not write a whole profile.{hint} {error}") from None
    labelled = (dump_label(d.trigger) for d in profile.dumps if not d.trigger.startswith(_AT_FORK))
    runs = [label for label in labelled if label not in ("afterwards", "garbage", "set-up")]
    batches = outcome.events["dumps"][0]
    if runs != ["statement"] * batches + ["empty"] * max(len(runs) - batches - 1, 1) + [None]:
        raise MeasurementError(
            "The profile does not hold the runs that were made."
            + (
                full_disk_hint(outcome.folder)
                or " Does the code make Callgrind's client requests, or use INSTRBENCH_BEGIN? "
                "Build it without them, or count the program with `instrbench exec`."
            )
        )
    return {label: without_callers(_with_steady_names(costs)) for label, costs in dumps.items()}


def _with_steady_names(costs: Costs) -> Costs:
    """Show the function that opens and closes the region as part of the loop that calls it, and
    name a linker's stub after its target: its own name is an address that any edit may move."""
    names = {
        caller: caller._replace(function=f"{callee.function}@plt")
        for caller, callee in costs.calls
        if caller.object == UNKNOWN and _is_only_a_jump(costs.functions[caller])
    }
    if loop := next((name for name in costs.functions if name.function in _LOOPS), None):
        names |= {name: loop for name in costs.functions if name.function == _BOUNDARY}
    return costs.renamed(lambda name: names.get(name, name))


def _is_only_a_jump(cost: FunctionCost) -> bool:
    return cost.self[0] <= 4 * cost.calls


def _optimised_away(
    benchmark: Benchmark[Any], stmt: str | None, costs: Costs, empty: Costs
) -> Iterator[Coded]:
    if not stmt or stmt in ("pass", ";"):
        return
    if costs.total > empty.total + max(2 * benchmark.number, empty.total // 30):
        return
    cure = (
        "Give it variables in place of constants, which Python folds."
        if benchmark.definition.language == "python"
        else "Pass its result to keep(...), and its inputs as variables of the set-up."
    )
    yield Coded(
        "optimised-away",
        f"The statement counts about as much as an empty one ({costs.total:,} against "
        f"{empty.total:,}): the optimiser has probably deleted it. {cure}",
    )


def _check_processes(benchmark: Benchmark[Any], uncounted: Collection[str]) -> None:
    if uncounted and "processes" not in benchmark.leave_out:
        raise UncountedWork.of(
            benchmark,
            "processes",
            f"Work in another process cannot be counted: {some(sorted(set(uncounted)))}. A process "
            "is counted if it is a fork of this one, as with multiprocessing's `fork` method, or "
            "if the call starts it and waits for it. `instrbench exec` counts a whole program "
            "with all its processes.",
        )


def _check_threads(benchmark: Benchmark[Any], afterwards: Costs | None, costs: Costs) -> None:
    least = max(_THREAD_EXIT, costs.total / benchmark.number / 100)
    if afterwards and afterwards.total >= least and "threads" not in benchmark.leave_out:
        raise UncountedWork.of(
            benchmark,
            "threads",
            "Other threads were still working when the call returned, so the rest of their work "
            "cannot be counted. Make the call wait for them.",
        )


def _slow_setup(benchmark: Benchmark[Any], outcome: Outcome) -> Iterator[Coded]:
    if getattr(benchmark.code, "request", None):  # Another tool's rules say when the set-up runs.
        return
    if outcome.events["statement"][0] / 1e9 >= max(_SLOW_SETUP_SECONDS, outcome.seconds / 2):
        yield Coded(
            "slow-setup",
            "Most of this benchmark's time went into repeating its set-up before every run. The "
            "count is right; if the statement leaves its input as it was, `rerun_setup=False` is "
            "quicker.",
        )


def job_stopwatch(benchmark: Benchmark[Any], run: RunJob) -> Stopwatch:
    def read(number: int) -> dict[str, Reading]:
        try:
            with run(replace(benchmark, number=number)) as outcome:
                return {benchmark.name: _reading(outcome, number)}
        except TimedOut:  # Its message is about Callgrind.
            raise TimedOut(
                f"It timed out after {benchmark.settings.timeout:g} s. "
                "Raise `timeout`, or time fewer runs."
            ) from None

    return read


def _reading(outcome: Outcome, number: int) -> Reading:
    """The time of `number` runs. It is scaled where a test chose another number itself."""
    made = outcome.events["timed runs"][0]
    cpu, wall = (nanoseconds / 1e9 * number / made for nanoseconds in outcome.events["time"])
    return Reading(cpu, wall)


def make_all_calls(benchmark: Benchmark[Any], run: RunJob) -> None:
    """For a trace: make the calls that a count and its survey would. A late one may read a file."""
    with run(replace(benchmark, purpose="count and survey" if may_survey(benchmark) else "count")):
        pass  # The harness decides how many: see `instrbench_further_traced_runs` in survey.c.


def with_tracker(benchmark: Benchmark[Any], counted: CallgrindStats) -> Benchmark[Any]:
    """Add the heap tracker. The count's variables stay, and with them the sizes of pools."""
    environ = benchmark.process_environment
    definition = replace(benchmark.definition, environ=environ | tracker_variable(environ))
    return as_native(replace(benchmark, definition=definition), {benchmark.name: counted})


def tracked_processes(outcome: Outcome) -> list[Record]:
    """Read a job's records. What a child has not freed goes when it ends, so it is not retained."""
    records, own = read_records(outcome.folder), outcome.events["pid"][0]
    if not any(record.pid == own and record.scopes for record in records):
        raise Unseen("the tracker could not be loaded into it. Build it without `-static`.")
    for record in records:
        for scope in record.scopes.values() if record.pid != own else ():
            scope.tallies[:] = (tally._replace(retained_bytes=0) for tally in scope.tallies)
    return records
