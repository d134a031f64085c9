"""From the profiles that a finished job left to its result."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any

from instrbench.errors import MeasurementError, ReadError
from instrbench.host.scratch import full_disk_hint
from instrbench.measure.benchmark import Benchmark, RunOptions, make_result
from instrbench.measure.detail import plain_file, plain_symbol, without_callers
from instrbench.measure.failures import log_warnings
from instrbench.measure.forkserver.first_run import RunSizes, count_first_run, growth_warning
from instrbench.measure.forkserver.server import COUNTED, Outcome, RunJob
from instrbench.results.costs import Costs, FunctionCost
from instrbench.results.environment import Environment
from instrbench.results.reader import read_dumps
from instrbench.results.reader.parts import Dump, dump_label, join_dumps, split_dumps
from instrbench.results.stats import CallgrindStats
from instrbench.results.symbols import UNKNOWN
from instrbench.results.warnings import Coded

_BOUNDARY = "instrbench_next_batch"
_LOOPS = ("instrbench_loop", "instrbench_empty_loop")
_SLOW_SETUP_SECONDS = 2
_THREAD_EXIT = 30_000  # instructions: a thread that has been waited for may still have to end


def job_result(
    benchmark: Benchmark[Any],
    options: RunOptions,
    outcome: Outcome,
    environment: Environment,
    roots: Sequence[Path],
    warnings: Sequence[str] = (),
    tidy: Callable[[Costs], Costs] | None = None,
    *,
    run_again: RunJob,
    first_run_imported: bool = False,
) -> CallgrindStats:
    """The result of a job that reached its end. `tidy` changes names as a language needs.

    `run_again` runs the same code with other numbers of runs.
    """
    dumps = _read_job(benchmark, outcome)
    children = _read_children(outcome.children)
    counted = [dumps[label] for label in COUNTED if label in dumps]
    costs, empty = (
        (tidy(each) if tidy else each).renamed(plain_symbol, plain_file)
        for each in (Costs.sum([*counted, *children.values()]), dumps["empty"])
    )
    blocks = RunSizes.of(outcome)
    first_run, used_up = count_first_run(
        benchmark, blocks, sum(each.total for each in counted), run_again, first_run_imported
    )
    kept = list(_counted_dumps(outcome, children))
    task = benchmark.task
    stmt = getattr(benchmark.code, "stmt", task.stmt)  # None for a callable, which has a name
    return make_result(
        benchmark,
        options,
        costs,
        environment,
        roots=roots,
        warnings=[
            *warnings,
            *(Coded("used-up", text) for text in used_up),
            *(Coded("growing-runs", text) for text in growth_warning(blocks)),
            *(
                Coded("optimised-away", w)
                for w in optimised_away_warning(benchmark, stmt, costs, empty)
            ),
            *(
                Coded("child-left-out", w)
                for w in uncounted_child_warning(outcome, len(outcome.children) - len(children))
            ),
            *(
                Coded("busy-threads", w)
                for w in busy_threads_warning(dumps.get("afterwards"), costs, benchmark.number)
            ),
            *(Coded("slow-setup", w) for w in slow_setup_warning(benchmark, outcome)),
            *log_warnings(outcome.log),
        ],
        generated={"<stmt>": task.stmt, "<setup>": task.setup, "<global_setup>": task.global_setup},
        profile=b"".join(starmap(join_dumps, kept)) if options.keep_profile else None,
        baseline=Costs(empty.events, empty.functions) if options.count_empty_loop else None,
        first_run=first_run,
        repeated=sum(d.rep_turns() for _, dumps in kept for d in dumps) or None,
    )


def _read_job(benchmark: Benchmark[Any], outcome: Outcome) -> dict[str, Costs]:
    seen: list[str | None] = []

    def group(trigger: str) -> str | None:
        seen.append(dump_label(trigger))
        return seen[-1]

    try:
        dumps = read_dumps(outcome.profile, group=group)
    except ReadError as error:
        hint = full_disk_hint(outcome.folder)
        raise MeasurementError(f"Callgrind did not write a whole profile.{hint} {error}") from None
    batches = benchmark.number if benchmark.definition.rerun_setup else 1
    counted_batches = outcome.events.get("dumps", [batches])[0]
    runs = [label for label in seen if label not in ("afterwards", "garbage")]
    if runs != ["statement"] * counted_batches + ["empty"] * batches + [None]:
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


def _read_children(profiles: Mapping[Path, bool]) -> dict[Path, Costs]:
    """The costs of those processes started by the statement that left a whole account of them."""
    counted = {}
    for profile, is_fork in profiles.items():
        try:
            dumps = read_dumps(profile, group=lambda trigger: dump_label(trigger) or "own")
        except ReadError:
            continue
        # A fork starts with a copy of its parent's counts, which only our harness sets apart.
        if dumps.keys() == ({"inherited", "own"} if is_fork else {"own"}):
            counted[profile] = without_callers(dumps["own"])
    return counted


def _counted_dumps(
    outcome: Outcome, children: Iterable[Path]
) -> Iterator[tuple[bytes, list[Dump]]]:
    """The preamble and the counted dumps of the job's profile, and of each child's."""
    for profile in (outcome.profile, *children):
        preamble, dumps = split_dumps(profile.read_bytes())
        labels = COUNTED if profile == outcome.profile else (None,)
        yield preamble, [dump for dump in dumps if dump_label(dump.trigger) in labels]


def optimised_away_warning(
    benchmark: Benchmark[Any], stmt: str | None, costs: Costs, empty: Costs
) -> list[str]:
    if not stmt or stmt in ("pass", ";"):
        return []
    if costs.total > empty.total + max(2 * benchmark.number, empty.total // 30):
        return []
    cure = (
        "Give it variables in place of constants, which Python folds."
        if benchmark.definition.language == "python"
        else "Pass its result to keep(...), and its inputs as variables of the set-up."
    )
    return [
        f"The statement counts about as much as an empty one ({costs.total:,} against "
        f"{empty.total:,}): the optimiser has probably deleted it. {cure}"
    ]


def uncounted_child_warning(outcome: Outcome, left_out: int) -> list[str]:
    if not left_out and not outcome.events["statement"][1] and not outcome.used_helper:
        return []
    return [
        "A child process is left out of the count: it was started before the statement, was "
        "killed, was not waited for, or is a fork of another program. Count the whole with "
        "Timer.command() or `instrbench exec`, which follow every process."
    ]


def busy_threads_warning(afterwards: Costs | None, costs: Costs, number: int) -> list[str]:
    if not afterwards or afterwards.total < max(_THREAD_EXIT, costs.total / number / 100):
        return []
    return [
        "Other threads were still working when the statement returned, and the rest of their work "
        "is left out. Make the statement wait for them."
    ]


def slow_setup_warning(benchmark: Benchmark[Any], outcome: Outcome) -> list[str]:
    if getattr(benchmark.code, "request", None):  # Another tool's rules say when the set-up runs.
        return []
    seconds = outcome.events["statement"][0] / 1e9
    if seconds < max(_SLOW_SETUP_SECONDS, outcome.seconds / 2):
        return []
    return [
        "Most of this benchmark's time went into repeating its set-up before every run. The count "
        "is right; if the statement leaves its input as it was, `rerun_setup=False` is quicker."
    ]
