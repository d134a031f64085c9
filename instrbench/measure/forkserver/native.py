"""Running a statement as a job without Valgrind: on a clock, or with the heap tracker."""

from dataclasses import replace
from typing import Any

from instrbench.host.processes import TimedOut
from instrbench.measure.benchmark import Benchmark, Reading, Stopwatch, as_native
from instrbench.measure.calls import may_survey
from instrbench.measure.forkserver.server import Outcome, RunJob
from instrbench.measure.memory.record import Record, read_records
from instrbench.measure.memory.tracker import Unseen, tracker_variable
from instrbench.results.stats import CallgrindStats

SURVEY_CPU_NS = 10**8  # Natively, a survey's 10 million blocks take less.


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
