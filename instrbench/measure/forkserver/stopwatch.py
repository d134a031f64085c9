"""Timing a statement natively, as a job of the same server that counts it."""

from dataclasses import replace
from typing import Any

from instrbench.host.processes import TimedOut
from instrbench.measure.benchmark import Benchmark, Reading, Stopwatch
from instrbench.measure.forkserver.server import Outcome, RunJob

_ELSEWHERE = "It has a process that it does not wait for, whose CPU time cannot be read."


def job_stopwatch(benchmark: Benchmark[Any], run: RunJob) -> Stopwatch:
    def read(number: int) -> dict[str, Reading]:
        try:
            with run(replace(benchmark, number=number)) as outcome:
                return {benchmark.name: _reading(outcome, number)}
        except TimedOut:  # Its message is about Callgrind.
            raise TimedOut(
                f"It timed out after {benchmark.timeout:g} s. Raise `timeout`, or time fewer runs."
            ) from None

    return read


def _reading(outcome: Outcome, number: int) -> Reading:
    """For `number` runs, also where the code chose another number itself, as a test may."""
    made, has_children = outcome.events["timed runs"][0], outcome.events["statement"][1]
    cpu, wall = (nanoseconds / 1e9 * number / made for nanoseconds in outcome.events["time"])
    return Reading(cpu, wall, _ELSEWHERE if has_children or outcome.used_helper else "")
