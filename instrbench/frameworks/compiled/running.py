"""Playing a script in a fork of a started binary: under Valgrind, or natively."""

import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from instrbench.errors import MeasurementError, ToolError
from instrbench.frameworks.compiled.harness import Harness, Played, Script
from instrbench.host.scratch import built_library, new_folder, preloading, scratch_folder
from instrbench.measure.benchmark import Benchmark, RunOptions
from instrbench.measure.failures import explain
from instrbench.measure.forkserver import pool
from instrbench.measure.forkserver.server import Server
from instrbench.measure.program.invocation import prepare

SURVEY_BLOCKS = 10_000_000  # A survey ends before its iterations weigh more.
# The parts of `struct script` in worker/preload/loops.c: what it is told, what it answers, a loop
_TOLD, _ANSWERED, _LOOP = struct.Struct("13q"), struct.Struct("8q"), struct.Struct("4q")
_OPTIONS = (
    "--compress-strings=no",  # A dump can be read without those before it.
    "--fn-skip=std::*chrono::*steady_clock::now*",  # It is the framework's where that calls it.
)


@contextmanager
def play(benchmark: Benchmark[Harness], options: RunOptions, script: Script) -> Iterator[Played]:
    """Run it to its end, however that goes. Its files last until the `with` block ends."""
    harness, loops = benchmark.code, script.loops
    told = _TOLD.pack(
        *(len(loops), script.first, script.counted, script.stops, script.threads),
        *(harness.unmarked, harness.near, harness.tick, SURVEY_BLOCKS, script.growth),
        *(script.output, script.same_sites, script.stops_under),
    )
    content = [
        told + bytes(_ANSWERED.size),
        *(_LOOP.pack(loop.elapsed, loop.skip, 0, 0) for loop in loops),
        _words(script.arguments),
    ]
    files = {"script": b"".join(content) + b"\0", "marks": harness.binary.marks + b"\0"}
    with (
        _server(benchmark, options, apart=script.threads > 1) as server,
        server.run(benchmark, options, files | {"output": b""}) as outcome,
    ):
        answer = (outcome.folder / "script").read_bytes()[_TOLD.size :]
        ran = list(_LOOP.iter_unpack(answer[_ANSWERED.size :][: len(loops) * _LOOP.size]))
        output = os.fsdecode((outcome.folder / "output").read_bytes())
        answered = _ANSWERED.unpack_from(answer)
        said = script, outcome, output, outcome.stderr, *answered
        yield Played._make((*said, [each[2] for each in ran], [each[3] for each in ran]))


@contextmanager
def play_well(
    benchmark: Benchmark[Harness], options: RunOptions, script: Script
) -> Iterator[Played]:
    """Like `play`, but raise why it failed."""
    with play(benchmark, options, script) as played:
        benchmark.code.review(played)
        if status := played.outcome.status:
            raise MeasurementError(explain(status, played.outcome.log, played.errors))
        if benchmark.code.has_left_early(played):
            raise MeasurementError("It left its timed loop early, by exit(), `break` or `return`.")
        if played.begun <= max(script.counted, script.first):
            raise MeasurementError(f"Its timed loop cannot be found. {benchmark.code.not_found}")
        yield played


def natively(benchmark: Benchmark[Harness]) -> Benchmark[Harness]:
    return replace(benchmark, definition=replace(benchmark.definition, simulate=()), native=True)


@contextmanager
def _server(benchmark: Benchmark[Harness], options: RunOptions, apart: bool) -> Iterator[Server]:
    """Threads that each run the loop are counted `apart`. A single loop counts its helpers too."""
    binary = benchmark.code.binary

    def start() -> tuple[Server, None]:
        if binary.idle and not benchmark.native:
            with suppress(MeasurementError):  # Not every main() can be undone: see rewind.h.
                return _start(benchmark, options, apart, binary.idle), None
        return _start(benchmark, options, apart, ()), None

    with pool.borrow((binary, apart), benchmark, start, start_once=True) as server:
        yield server


def _start(
    benchmark: Benchmark[Harness], options: RunOptions, apart: bool, idle: Sequence[str]
) -> Server:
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
    server = Server([*valgrinds, *argv], environment, folder, benchmark, options)
    if server.start_error:
        server.close()
        raise MeasurementError(how.storable(server.start_error))
    return server


def _words(arguments: Sequence[str]) -> bytes:
    return b"".join(os.fsencode(f" {word}\0") for word in arguments)
