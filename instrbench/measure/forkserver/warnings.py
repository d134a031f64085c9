"""The ways in which a statement's count can mislead. Each function gives a warning, or none."""

from typing import Any

from instrbench.measure.benchmark import Benchmark
from instrbench.measure.forkserver.server import Outcome
from instrbench.model.costs import Costs

_SLOW_SETUP_SECONDS = 2
_THREAD_EXIT = 30_000  # instructions: a thread that has been waited for may still have to end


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
