"""Building and running worker/harness/main.c, the fork server of compiled statements."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any

from instrbench.errors import MeasurementError
from instrbench.host.build import HARNESS, compile_object, link
from instrbench.host.compilers import Compiler
from instrbench.host.scratch import new_folder
from instrbench.measure.benchmark import Benchmark, RunOptions
from instrbench.measure.forkserver import pool
from instrbench.measure.forkserver.server import Outcome, Server, raise_if_unfinished

# Valgrind 3.19 cannot read the DWARF 5 that clang writes.
DEFAULT_FLAGS = ("-O2", "-gdwarf-4", "-fPIE", "-pthread")
# table.o      libz.a      libz.so.1.3
PREBUILT = re.compile(r".*\.(?:o|a|so(?:\.\d+)*)")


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
