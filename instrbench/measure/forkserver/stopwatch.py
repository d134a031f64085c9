"""Timing a statement natively, as a job of the same server that counts it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from instrbench.measure.benchmark import Benchmark, Reading, Stopwatch
from instrbench.measure.forkserver.server import Outcome

_ELSEWHERE = "It has a process that it does not wait for, whose CPU time cannot be read."


def job_stopwatch(
    benchmark: Benchmark[Any], run: Callable[[Benchmark[Any]], AbstractContextManager[Outcome]]
) -> Stopwatch:
    def read(number: int) -> dict[str, Reading]:
        with run(replace(benchmark, number=number)) as outcome:
            return {benchmark.name: reading_of(outcome)}

    return read


def reading_of(outcome: Outcome) -> Reading:
    cpu, wall = outcome.events["time"]
    has_children = outcome.events["statement"][1]
    return Reading(cpu / 1e9, wall / 1e9, _ELSEWHERE if has_children or outcome.used_helper else "")
