"""Playing a script in a fork of a started binary: under Valgrind, or natively."""

import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from instrbench.errors import MeasurementError, ToolError
from instrbench.frameworks.compiled.harness import Harness, Played, Script
from instrbench.host.scratch import built_library, new_folder, preloading, scratch_folder
from instrbench.measure.benchmark import Benchmark, RunOptions
from instrbench.measure.failures import explain
from instrbench.measure.forkserver import pool
from instrbench.measure.forkserver.server import Outcome, Server
from instrbench.measure.program.invocation import prepare
from instrbench.measure.valgrind import MOST_THREADS, USUAL_THREADS

SURVEY_BLOCKS = 10_000_000  # A survey ends before its iterations weigh more.
# The parts of `struct script` in worker/preload/loops.c: what it is told, what it answers, a loop
_TOLD, _ANSWERED, _LOOP = struct.Struct("12q"), struct.Struct("8q"), struct.Struct("4q")
_OPTIONS = (
    "--compress-strings=no",  # A dump can be read without those before it.
    "--fn-skip=std::*chrono::*steady_clock::now*",  # It is the framework's where that calls it.
)


@contextmanager
def play(benchmark: Benchmark[Harness], options: RunOptions, script: Script) -> Iterator[Played]:
    """Run it to its end, however that goes. Its files last until the `with` block ends."""
    binary, apart = benchmark.code.binary, script.threads > 1
    files = {
        "script": _encode(benchmark.code, script),
        "marks": binary.marks + b"\0",
        "output": b"",
    }
    for threads in (USUAL_THREADS, MOST_THREADS):  # Room for more makes each fork slower.
        start = partial(_start, benchmark, options, apart, threads, binary.idle)
        with (
            pool.borrow((binary, apart, threads), benchmark, start, start_once=True) as server,
            server.run(benchmark, options, files) as outcome,
        ):
            if threads == MOST_THREADS or not outcome.valgrind_failed:
                yield _decode(script, outcome)
                return


@contextmanager
def play_well(
    benchmark: Benchmark[Harness], options: RunOptions, script: Script
) -> Iterator[Played]:
    """Like `play`, but raise why it failed."""
    with play(benchmark, options, script) as played:
        benchmark.code.review(played)
        if status := played.outcome.status:
            raise MeasurementError(explain(status, played.outcome.log, played.outcome.stderr))
        if benchmark.code.has_left_early(played):
            raise MeasurementError("It left its timed loop early, by exit(), `break` or `return`.")
        if played.begun <= max(script.counted, script.first):
            raise MeasurementError(f"Its timed loop cannot be found. {benchmark.code.not_found}")
        yield played


def natively(benchmark: Benchmark[Harness]) -> Benchmark[Harness]:
    return replace(benchmark, definition=replace(benchmark.definition, simulate=()), native=True)


def _start(
    benchmark: Benchmark[Harness],
    options: RunOptions,
    apart: bool,
    threads: int,
    idle: Sequence[str],
) -> tuple[Server, None]:
    """Threads that each run the loop are counted `apart`. A single loop counts its helpers too."""
    binary, library = benchmark.code.binary, built_library("loops")
    if library is None:
        raise ToolError(
            "instrbench's library for benchmark binaries was not built when it was installed. "
            "Install a C compiler, and then instrbench again with `--force-reinstall "
            "--no-cache-dir`."
        )
    folder, made = new_folder(), benchmark.definition
    (folder / "idle").write_bytes(_words(idle))
    argv = (*binary.command.argv, "--instrbench-serve", str(folder))
    general: Benchmark[Any] = benchmark
    program = replace(
        general,
        code=replace(binary.command, argv=argv),
        definition=replace(made, environ={**binary.variables, **made.environ}),
    )
    how = prepare(program, folder)
    link = scratch_folder() / "loops.so"
    environment = how.environment | preloading(library, link, how.environment, last=True)
    valgrinds = [] if benchmark.native else [*_OPTIONS, *["--separate-threads=yes"] * apart]
    argv = how.argv
    if binary.static:  # It runs inside another program: see worker/preload/static_program.h.
        argv = ("/bin/false", *argv[1:], argv[0], *(f"{each:016x}" for each in binary.static))
    server = Server([*valgrinds, *argv], environment, folder, benchmark, options, threads)
    if not server.start_error:
        return server, None
    server.close()
    if idle:  # Not every main() can be undone: see worker/preload/rewind.h.
        return _start(benchmark, options, apart, threads, ())
    raise MeasurementError(how.storable(server.start_error))


def _encode(harness: Harness, script: Script) -> bytes:
    told = _TOLD.pack(
        *(len(script.loops), script.first, script.counted, script.stops, script.threads),
        *(harness.unmarked, harness.near, harness.tick, SURVEY_BLOCKS, script.growth),
        *(script.output, script.same_sites),
    )
    loops = b"".join(_LOOP.pack(loop.elapsed, loop.skip, 0, 0) for loop in script.loops)
    return told + bytes(_ANSWERED.size) + loops + _words(script.arguments) + b"\0"


def _decode(script: Script, outcome: Outcome) -> Played:
    written = (outcome.folder / "script").read_bytes()[_TOLD.size :]
    loops = list(_LOOP.iter_unpack(written[_ANSWERED.size :][: len(script.loops) * _LOOP.size]))
    blocks, sites = [each[2] for each in loops], [each[3] for each in loops]
    output = os.fsdecode((outcome.folder / "output").read_bytes())
    return Played(script, outcome, output, blocks, sites, *_ANSWERED.unpack_from(written))


def _words(arguments: Sequence[str]) -> bytes:
    return b"".join(os.fsencode(f" {word}\0") for word in arguments)
