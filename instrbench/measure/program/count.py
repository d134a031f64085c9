"""Counting an existing program: as a whole, inside one function, or region by region."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from instrbench.callgrind.log import Log
from instrbench.errors import MeasurementError
from instrbench.host.preload import built_library
from instrbench.host.processes import available_cores
from instrbench.host.project import project_roots
from instrbench.host.scratch import temporary_folder
from instrbench.measure.benchmark import Benchmark, Results, RunOptions, Target
from instrbench.measure.environment import machine_environment
from instrbench.measure.program.function import count_inside
from instrbench.measure.program.invocation import Command, Regions, prepare, region_prefix
from instrbench.measure.program.regions import RegionCost
from instrbench.measure.program.run import Run, Runner
from instrbench.measure.program.scripts import record_scripts
from instrbench.measure.program.stopwatch import stopwatch
from instrbench.measure.results import make_result, plain_file, plain_symbol, without_callers
from instrbench.model.costs import Costs
from instrbench.model.environment import Environment
from instrbench.model.extras import Extras
from instrbench.model.stats import CallgrindStats


def count(benchmark: Benchmark[Command], options: RunOptions) -> Results:
    with temporary_folder() as folder:
        deadline = options.deadline(benchmark.timeout, "The program")
        runner = Runner(benchmark, options, prepare(benchmark, folder), deadline)
        runs = _make_runs(runner)
        record_scripts(runner)
    warnings = [warning for run in runs for warning in run.warnings]
    environment = program_environment([run.totals.log for run in runs])
    is_beside = benchmark.code.regions is Regions.BESIDE_WHOLE
    costs = defaultdict(list)
    for run in runs:
        for name, cost in run.totals.regions().items():
            costs[region_prefix(benchmark) + name].append(cost)
    if problem := next((run.totals.problem for run in runs if run.totals.problem), None):
        if not is_beside:
            raise MeasurementError(problem)
        costs.clear()
        warnings.append(f"Only the whole program is counted. {problem}")
    if is_beside or not costs:
        costs[benchmark.name] = [run.totals.whole() for run in runs]
    return {name: _result(runner, each, environment, warnings) for name, each in costs.items()}


# A missing program fails its own benchmark and no other, so there is nothing to check beforehand.
TARGET = Target(count, stopwatch=stopwatch)


def _make_runs(runner: Runner) -> list[Run]:
    benchmark = runner.benchmark
    for _ in range(benchmark.definition.warmup):
        runner.run()
    if benchmark.definition.function is not None:
        return count_inside(runner, benchmark.definition.function, benchmark.number)
    by_region = benchmark.code.regions is not Regions.IGNORED
    return [runner.run(by_region=by_region) for _ in range(benchmark.number)]


def program_environment(logs: Sequence[Log]) -> Environment:
    """With the real CPUs, unless the library that answers for them was loaded.

    It is not under method 1, nor into a static program.
    """
    library = built_library("steady")
    if library and all(os.path.realpath(library) in log.objects for log in logs):
        return machine_environment()
    return replace(machine_environment(), cpus=f"{available_cores()} of {os.cpu_count()}")


def _result(
    runner: Runner, runs: Sequence[RegionCost], environment: Environment, warnings: list[str]
) -> CallgrindStats:
    benchmark, invocation = runner.benchmark, runner.invocation
    costs = without_callers(Costs.sum(run.costs for run in runs))
    entries = sum(run.entries for run in runs)
    return make_result(
        benchmark,
        runner.options,
        costs.renamed(plain_symbol, plain_file),
        environment,
        roots=project_roots(benchmark.home, invocation.program.resolve().parent),
        warnings=[*warnings, *_shared_region_warning(runs)],
        profile=b"".join(run.profile for run in runs),
        extras=Extras(repeated=sum(run.rep_turns for run in runs) or None),
        facts=invocation.facts | ({"entries": entries} if entries else {}),
    )


def _shared_region_warning(runs: Sequence[RegionCost]) -> list[str]:
    if all(run.threads < 2 for run in runs):
        return []
    return [
        "Several threads enter regions. A region counts all the threads of its process, so it "
        "may hold work that another did meanwhile. --function counts each thread by itself."
    ]
