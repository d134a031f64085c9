"""Tracking a statement in Python, C, C++ or Rust, as a job of a native server."""

from dataclasses import replace
from typing import Any

from instrbench.measure.benchmark import Benchmark, RunOptions
from instrbench.measure.compiled import c, rust
from instrbench.measure.compiled.code import CompiledCode
from instrbench.measure.forkserver.server import Outcome
from instrbench.measure.python.code import PythonCode
from instrbench.measure.python.jobs import run_job
from instrbench.model.stats import CallgrindStats
from instrbench.model.symbols import Symbol
from instrbench.passes.memory.record import Record, read_records
from instrbench.passes.memory.tracker import Tracked, Unseen, tracker_variable
from instrbench.passes.native import as_native


def track_python(
    benchmark: Benchmark[PythonCode], options: RunOptions, counted: CallgrindStats
) -> Tracked:
    with run_job(
        _with_tracker(benchmark, counted), options, tracked=True, as_for=counted
    ) as finished:
        records, real = _read_job(finished.outcome), finished.launch.aliases.to_real_paths

    def rename(symbol: Symbol) -> Symbol:
        return symbol._replace(file=real(symbol.file))

    return Tracked(records, rename=rename)


def track_compiled(
    benchmark: Benchmark[CompiledCode], options: RunOptions, counted: CallgrindStats
) -> Tracked:
    is_rust = benchmark.definition.language == "rust"
    run = (rust if is_rust else c).build_job(benchmark, options)
    with run(_with_tracker(benchmark, counted)) as outcome:
        records, library = _read_job(outcome), str((outcome.folder / "library").resolve())
    if not is_rust:
        return Tracked(records)
    return Tracked(records, rename=rust.renamer(benchmark), library=library)


def _with_tracker(benchmark: Benchmark[Any], counted: CallgrindStats) -> Benchmark[Any]:
    """It keeps the variables that it was counted with, which also fix the size of thread pools."""
    environ = benchmark.process_environment
    definition = replace(benchmark.definition, environ=environ | tracker_variable(environ))
    return as_native(replace(benchmark, definition=definition), {benchmark.name: counted})


def _read_job(outcome: Outcome) -> list[Record]:
    """What a child process has not freed goes when it ends, so the statement does not retain it."""
    records, own = read_records(outcome.folder), outcome.events["pid"][0]
    if not any(record.pid == own and record.scopes for record in records):
        raise Unseen("the tracker could not be loaded into it. Build it without `-static`.")
    for record in records:
        for scope in record.scopes.values() if record.pid != own else ():
            scope.tallies[:] = (tally._replace(retained_bytes=0) for tally in scope.tallies)
    return records
