"""Tracking an existing program: as a whole, inside one function, or region by region."""

import os
import platform
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from instrbench.errors import MeasurementError
from instrbench.host import binaries
from instrbench.host.processes import DISCARD
from instrbench.host.scratch import temporary_folder
from instrbench.measure.benchmark import Benchmark, Results, RunOptions
from instrbench.measure.memory.record import Record, read_records
from instrbench.measure.memory.tracker import Tracked, Tracking, Unseen, tracker_variable
from instrbench.measure.memory.unseen import calls_of_malloc
from instrbench.measure.program.invocation import Command, prepare, region_prefix
from instrbench.measure.program.names import Wanted
from instrbench.results.stats import CallgrindStats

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
) -> dict[str, Tracking]:
    if function := benchmark.definition.function:
        return {name: _track_inside(benchmark, options, function, s) for name, s in counted.items()}
    entries = {name: s.facts["entries"] for name, s in counted.items() if "entries" in s.facts}
    variables = {"INSTRBENCH_MEMORY_REGIONS": "1"} if entries else {}
    records = _track_runs(benchmark, options, variables)
    prefix = region_prefix(benchmark)
    return {
        name: _region(Tracked(records, name.removeprefix(prefix)), entries[name])
        if name in entries
        else Tracked(records)
        for name in counted
    }


def _track_inside(
    benchmark: Benchmark[Command], options: RunOptions, function: str, counted: CallgrindStats
) -> Tracking:
    """The blocks that are allocated while the function is on the stack."""
    wanted, ran = Wanted(function), counted.costs.functions
    objects = {os.path.realpath(name.object) for name in ran if wanted.means(name.function)}
    symbols = "".join(
        f"{each.address:x} {each.address + each.size:x} {path}\n"
        for path in objects
        for each in binaries.functions(path)
        if wanted.means(each.name.replace(".cold", ""))
    )
    tracked = Tracked(_track_runs(benchmark, options, {"INSTRBENCH_MEMORY_INSIDE": symbols}))
    seen = sum(tally.allocations for scope in tracked.scopes() for tally in scope.tallies)
    if seen < calls_of_malloc(counted.costs):
        return Unseen(
            f"not all of its allocations were seen to lie inside {function}, which may end in a "
            "jump or call very deeply. Put a region around its call."
        )
    return tracked


def _track_runs(
    benchmark: Benchmark[Command], options: RunOptions, variables: Mapping[str, str]
) -> list[Record]:
    """Track the counted runs. The warm-up is not repeated: its effects lie outside the process."""
    runs = (track_run(benchmark, options, variables) for _ in range(benchmark.number))
    return [record for run in runs for record in run]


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
            **tracker_variable(how.environment),
            **variables,
            "INSTRBENCH_MEMORY": str(folder),
        }
        with replace(how, environment=environment).start(output=output) as guarded:
            status, printed = guarded.wait(
                options.deadline(benchmark.settings.timeout, "The program")
            )
        if status:
            raise MeasurementError(how.explain(status, printed))
        if not (records := read_records(folder)):
            raise Unseen(_NOT_LOADED)
    return records


def _region(tracked: Tracked, entries: int) -> Tracking:
    if platform.machine() != "x86_64":
        return Unseen("the tracker finds regions only on x86-64. Count the whole program.")
    if sum(scope.entries for scope in tracked.scopes()) != entries:
        return Unseen(_ENTRIES_MISSED)
    return tracked
