"""Counting an existing program: as a whole, inside one function, or region by region."""

import os
import shutil
import time
from collections.abc import Callable, Sequence

from instrbench.callgrind.log import Log
from instrbench.errors import MeasurementError
from instrbench.host.cache import new_folder
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.detail import trim
from instrbench.measure.environment import machine_environment, project_root
from instrbench.measure.forkserver.results import (
    has_debug_symbols,
    plain_file,
    plain_symbol,
    without_callers,
)
from instrbench.measure.program.function import count_inside
from instrbench.measure.program.invocation import Invocation, prepare
from instrbench.measure.program.regions import Share
from instrbench.measure.program.run import Run, Runner
from instrbench.model.costs import Costs
from instrbench.model.stats import CallgrindStats

MANY_ENTRIES = 5000


def check(benchmark: Benchmark) -> None:
    """Valgrind is enough. A missing program fails its own benchmark, and no other."""


def count(benchmark: Benchmark) -> CallgrindStats:
    """The whole program, or its `function`. Regions are ignored."""
    return count_program(benchmark, by_region=False)[benchmark.name]


def count_program(
    benchmark: Benchmark, by_region: bool = True, announce: Callable[[str], object] = str
) -> dict[str, CallgrindStats]:
    """A result for each region that the program entered, else one under the benchmark's name.

    `announce` is told, once, if the program enters regions so often that it will be slow.
    """
    announced = False

    def watch(log: Log) -> None:
        nonlocal announced
        if log.marks >= 2 * MANY_ENTRIES and not announced:
            announced = True
            announce(
                f"The program has entered regions {MANY_ENTRIES:,} times, and Callgrind writes its "
                "counts out twice each time. A region around the loop would be much quicker."
            )

    folder = new_folder()
    try:
        invocation = prepare(benchmark, folder)
        runs = _make_runs(Runner(benchmark, invocation, time.monotonic(), watch), by_region)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    shares: dict[str, list[Share]] = {}
    for run in runs:
        regions = run.ledger.regions()
        if run.ledger.problem:
            raise MeasurementError(run.ledger.problem)
        for name, share in (regions or {benchmark.name: run.ledger.whole()}).items():
            shares.setdefault(name, []).append(share)
    warnings = [warning for run in runs for warning in run.warnings]
    return _results(benchmark, invocation, shares, warnings)


def _make_runs(runner: Runner, by_region: bool) -> list[Run]:
    benchmark = runner.benchmark
    for _ in range(benchmark.definition.warmup):
        runner.run()
    if benchmark.definition.function is None:
        return [runner.run(by_region=by_region) for _ in range(benchmark.number)]
    return count_inside(runner, benchmark.definition.function, benchmark.number)


def _results(
    benchmark: Benchmark,
    invocation: Invocation,
    shares: dict[str, list[Share]],
    warnings: Sequence[str],
) -> dict[str, CallgrindStats]:
    environment = machine_environment(benchmark.home)
    roots = [project_root(benchmark.home)]
    folder = invocation.program.resolve().parent
    if folder.parts[1:2] != ("usr",) and not folder.is_relative_to(roots[0]):
        roots.append(project_root(folder))
    results = {}
    for name, each in shares.items():
        costs = without_callers(Costs.sum(share.costs for share in each))
        kept, source_text = trim(costs.renamed(plain_symbol, plain_file), {}, benchmark.full_detail)
        entries = sum(share.entries for share in each)
        profile = b"".join(share.profile for share in each)
        results[name] = benchmark.result(
            built_with_debug_symbols=has_debug_symbols(costs),
            stmt_callgrind_out=os.fsdecode(profile) if benchmark.retain else None,
            costs=kept,
            environment=environment,
            warnings=tuple(dict.fromkeys([*warnings, *_if_shared(each)])),
            roots=tuple(map(str, roots)),
            source_text=source_text,
            facts=invocation.facts | ({"entries": entries} if entries else {}),
        )
    return results


def _if_shared(shares: Sequence[Share]) -> list[str]:
    if all(share.threads < 2 for share in shares):
        return []
    return [
        "Several threads enter regions. A region counts all the threads of its process, so it "
        "may hold work that another did meanwhile. --function counts each thread by itself."
    ]
