"""Counting, timing, tracking and tracing a compiled statement. A language only has to build it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from instrbench.measure.benchmark import Benchmark, Results, RunOptions, Stopwatch, Target
from instrbench.measure.calls import Job, count_calls
from instrbench.measure.compiled.code import CompiledCode, flag_facts
from instrbench.measure.forkserver import native
from instrbench.measure.forkserver.results import job_result
from instrbench.measure.forkserver.server import RunJob
from instrbench.measure.memory.tracker import Tracked
from instrbench.measure.valgrind import machine_environment
from instrbench.results.costs import Costs
from instrbench.results.symbols import Symbol

Statement = Benchmark[CompiledCode]


class Built(NamedTuple):
    """A statement that is ready to run."""

    run: RunJob
    code: CompiledCode  # with the flags that it was built with
    compiler: str  # its name and version
    rename: Callable[[Symbol], Symbol]  # gives a function the name that it has in the source
    real_path: Callable[[str], str] = str  # does the same for a source file


def statement_target(
    check: Callable[[Statement], object], build: Callable[[Statement, RunOptions], Built]
) -> Target[CompiledCode]:
    def count(benchmark: Statement, options: RunOptions) -> Results:
        built = build(benchmark, options)
        roots = built.code.roots(benchmark.home)
        environment = replace(machine_environment(), compiler=built.compiler)
        tidy = partial(Costs.renamed, symbol=built.rename, file=built.real_path)

        def count_once(each: Statement) -> Job:
            with built.run(each) as outcome:
                return job_result(each, options, outcome, environment, roots, tidy=tidy)

        result = count_calls(benchmark, options, count_once)
        return {benchmark.name: replace(result, facts={**result.facts, **flag_facts(built.code)})}

    def stopwatch(benchmark: Statement, options: RunOptions, _: Results) -> Stopwatch:
        return native.job_stopwatch(benchmark, build(benchmark, options).run)

    def track(benchmark: Statement, options: RunOptions, counted: Results) -> dict[str, Tracked]:
        built = build(benchmark, options)
        with built.run(native.with_tracker(benchmark, counted[benchmark.name])) as outcome:
            records, link = native.tracked_processes(outcome), outcome.folder / "library"
            library = str(link.resolve()) if link.exists() else None
        return {benchmark.name: Tracked(records, rename=built.rename, library=library)}

    def trace(benchmark: Statement, options: RunOptions) -> None:
        native.make_all_calls(benchmark, build(benchmark, options).run)

    return Target(count, check, stopwatch, track, trace=trace)
