"""Running a compiled statement in worker/harness/main.c, its fork server.

The statement is counted, timed, tracked and traced here. A language only has to build it.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from instrbench.errors import MeasurementError
from instrbench.host.build import HARNESS, compile_object, link
from instrbench.host.compilers import Compiler
from instrbench.host.scratch import new_folder
from instrbench.measure.benchmark import Benchmark, Results, RunOptions, Stopwatch, Target
from instrbench.measure.calls import Job, count_calls
from instrbench.measure.compiled.code import CompiledCode, flag_facts
from instrbench.measure.forkserver import pool
from instrbench.measure.forkserver.results import (
    job_result,
    job_stopwatch,
    make_all_calls,
    tracked_processes,
    with_tracker,
)
from instrbench.measure.forkserver.server import Outcome, RunJob, Server, raise_if_unfinished
from instrbench.measure.memory.tracker import Tracked
from instrbench.measure.valgrind import machine_environment
from instrbench.results.costs import Costs, Symbol

# Valgrind 3.19 cannot read the DWARF 5 that clang writes.
DEFAULT_FLAGS = ("-O2", "-gdwarf-4", "-fPIE", "-pthread")
# table.o      libz.a      libz.so.1.3
PREBUILT = re.compile(r".*\.(?:o|a|so(?:\.\d+)*)")
Statement = Benchmark[CompiledCode]


def compile_harness(compiler: Compiler, *flags: str) -> Path:
    return compile_object(compiler, HARNESS / "main.c", [*DEFAULT_FLAGS, *flags, "-xc"], HARNESS)


def build_loader(compiler: Compiler, with_cpp: bool = False) -> Path:
    """The server that loads benchmarks, with the libraries that they need loaded already."""
    libraries = ["-Wl,--no-as-needed", *(["-lstdc++"] if with_cpp else []), "-lm", "-ldl"]
    harness = compile_harness(compiler, "-DINSTRBENCH_LOADS_LIBRARIES")
    return link(compiler, [harness], ["-pthread", *libraries], HARNESS)


def borrow_server(
    benchmark: Benchmark[Any], options: RunOptions, program: Path, for_valgrind: Sequence[str] = ()
) -> AbstractContextManager[Server]:
    """A running `program` that forks for each job. `for_valgrind` are further options."""

    def start() -> tuple[Server, None]:
        return _start(benchmark, options, [*for_valgrind, str(program)], forks=True), None

    return pool.borrow(program, benchmark, start)


@contextmanager
def run_library(
    benchmark: Benchmark[Any], options: RunOptions, loader: Path, library: Path
) -> Iterator[Outcome]:
    """Count a library that exports the functions of harness/driver.h."""
    with (
        borrow_server(benchmark, options, loader) as server,
        server.run(benchmark, options, {"library": library}) as outcome,
    ):
        raise_if_unfinished(outcome)
        yield outcome


@contextmanager
def run_program(benchmark: Benchmark[Any], options: RunOptions, program: Path) -> Iterator[Outcome]:
    """Count a statement that is linked into a server of its own."""
    with (
        closing(_start(benchmark, options, [str(program)], forks=False)) as server,
        server.run(benchmark, options, {}) as outcome,
    ):
        raise_if_unfinished(outcome)
        yield outcome


def _start(benchmark: Benchmark[Any], options: RunOptions, words: list[str], forks: bool) -> Server:
    folder = new_folder()
    command = [*words, str(folder), str(int(forks))]
    server = Server(command, benchmark.process_environment, folder, benchmark, options)
    if server.start_error:
        server.close()
        raise MeasurementError(server.start_error)
    return server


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
        return job_stopwatch(benchmark, build(benchmark, options).run)

    def track(benchmark: Statement, options: RunOptions, counted: Results) -> dict[str, Tracked]:
        built = build(benchmark, options)
        with built.run(with_tracker(benchmark, counted[benchmark.name])) as outcome:
            records, link = tracked_processes(outcome), outcome.folder / "library"
            library = str(link.resolve()) if link.exists() else None
        return {benchmark.name: Tracked(records, rename=built.rename, library=library)}

    def trace(benchmark: Statement, options: RunOptions) -> None:
        make_all_calls(benchmark, build(benchmark, options).run)

    return Target(count, check, stopwatch, track, trace=trace)
