"""Tracking an existing program: as a whole, and region by region."""

import platform
from collections.abc import Mapping
from pathlib import Path

from instrbench.callgrind.failures import explain
from instrbench.errors import MeasurementError
from instrbench.host.processes import DISCARD, Guarded
from instrbench.host.scratch import temporary_folder
from instrbench.measure.benchmark import Benchmark, Results, RunOptions
from instrbench.measure.program.invocation import Command, Regions, prepare
from instrbench.passes.memory.record import Record, read_records
from instrbench.passes.memory.tracker import Tracked, Unseen, preloading

_NOT_LOADED = (
    "the tracker could not be loaded into the program, as happens in a static one. "
    "Link it dynamically."
)
_ENTRIES_MISSED = (
    "without Valgrind the region's entries were not all seen, as happens in a library that is "
    "loaded later. Link that library to the program, or count the whole program."
)


def track_command(
    benchmark: Benchmark[Command], options: RunOptions, counted: Results
) -> dict[str, Tracked | Unseen]:
    if function := benchmark.definition.function:
        raise Unseen(
            f"only Valgrind can tell when the program is inside {function}. Put a region there."
        )
    entries = {name: s.facts["entries"] for name, s in counted.items() if "entries" in s.facts}
    variables = {"INSTRBENCH_MEMORY_REGIONS": "1"} if entries else {}
    # The count has made the warm-up, whose effects lie outside the process.
    records = [
        each for _ in range(benchmark.number) for each in track_run(benchmark, options, variables)
    ]
    prefix = f"{benchmark.name}/" if benchmark.code.regions is Regions.BESIDE_WHOLE else ""
    return {
        name: _region(Tracked(records, name.removeprefix(prefix)), entries[name])
        if name in entries
        else Tracked(records)
        for name in counted
    }


def track_run(
    benchmark: Benchmark[Command],
    options: RunOptions,
    variables: Mapping[str, str],
    output: Path | str = DISCARD,
) -> list[Record]:
    """One run as it was counted, with these variables for the tracker."""
    with temporary_folder() as folder:
        how = prepare(benchmark, folder)
        environment = {
            "PYTHONMALLOC": "malloc",  # A program that is Python would hide its objects.
            **how.environment,
            **preloading(how.environment),
            **variables,
            "INSTRBENCH_MEMORY": str(folder),
        }
        with (
            open(how.stdin, "rb") as stdin,
            open(output, "wb") as stdout,
            Guarded(how.argv, env=environment, cwd=how.cwd, stdin=stdin, stdout=stdout) as guarded,
        ):
            status, printed = guarded.wait(options.deadline(benchmark.timeout, "The program"))
        if status:
            subject = f"The program {how.program.name}"
            raise MeasurementError(explain(status, "", how.storable(printed), subject))
        if not (records := read_records(folder)):
            raise Unseen(_NOT_LOADED)
    return records


def _region(tracked: Tracked, entries: int) -> Tracked | Unseen:
    if platform.machine() != "x86_64":
        return Unseen("the tracker finds regions only on x86-64. Count the whole program.")
    if sum(scope.entries for scope in tracked.scopes()) != entries:
        return Unseen(_ENTRIES_MISSED)
    return tracked
