"""Sending a Python benchmark to a worker as a job, until that reaches its end or fails."""

import ast
import marshal
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from instrbench.errors import MeasurementError
from instrbench.host.processes import TimedOut
from instrbench.measure.benchmark import Benchmark, RunOptions
from instrbench.measure.forkserver.server import (
    LaterRunError,
    Outcome,
    failure,
    raise_if_unfinished,
)
from instrbench.measure.python.code import PythonCode
from instrbench.measure.python.imports import choose_worker, uses_torch_unbound
from instrbench.measure.python.launch import Launch, read_report
from instrbench.measure.python.requests import FailedAssertion, raise_if_uncounted
from instrbench.measure.python.turns import turn
from instrbench.measure.python.workers import borrow_worker
from instrbench.model.stats import CallgrindStats

if TYPE_CHECKING:
    from instrbench.worker.messages import Job, Report


class Finished(NamedTuple):
    """A job that reached its end."""

    launch: Launch
    outcome: Outcome
    report: "Report"
    at_start: "Report"  # the worker's
    job: "Job"  # with what the worker has learnt about the statement
    benchmark: Benchmark[PythonCode]  # with the runs that were made, which a test may choose


def run_job(
    benchmark: Benchmark[PythonCode],
    options: RunOptions,
    *,
    hooked: bool = False,
    tracked: bool = False,
    as_for: CallgrindStats | None = None,
) -> AbstractContextManager[Finished]:
    """A test may choose its own runs. With `as_for` it makes that result's, and then ends."""
    launch, job = make_job(benchmark, hooked)
    if job["request"] and as_for and as_for.definition:
        made = as_for.definition
        benchmark = _with_runs(benchmark, as_for.number_per_run or 1, made.warmup, made.rerun_setup)
        job["is_extra"] = True
    if tracked:
        job["tracked"] = True
    return run_to_end(benchmark, options, launch, job)


@contextmanager
def run_to_end(
    benchmark: Benchmark[PythonCode], options: RunOptions, launch: Launch, job: "Job"
) -> Iterator[Finished]:
    """Run the job in a worker, and again where the worker finds that it must."""
    sent: Any = job
    was_cold = alone = False
    while True:
        with borrow_worker(launch, benchmark, options) as server, ExitStack() as running:
            files = {**benchmark.code.files, "job": marshal.dumps(sent, 2)}
            with turn(alone=alone) as had_company:
                try:
                    outcome = running.enter_context(server.run(benchmark, options, files))
                except TimedOut:
                    if alone := bool(job["request"]) and had_company():
                        continue
                    raise
                may_conflict = bool(job["request"]) and had_company()
            report = read_report(outcome.folder)
            if (changed := sent | report.get("again", {})) != sent:
                sent = changed  # It found that it needs an event loop, say, or the native heap.
                continue
            if "stand-in" in outcome.events and (not report or "error" in report):
                sent = sent | {"stand_in": False}  # A copy of the process could not end the test.
                continue
            if may_conflict and (not report or "error" in report):
                alone = True  # Another test may have held its port or its file.
                continue
            if "error" in report and report.get("may_run_once") and _was_repeated(outcome, sent):
                sent = sent | {"once": True}  # The call may not bear repeating.
                continue
            if "error" in report:
                raise _failure(outcome, report, launch)
            raise_if_uncounted(report)
            if "unconsumed" not in report:
                raise_if_unfinished(outcome, reported=bool(report))
            if report["cold"] and not was_cold:
                was_cold = True  # Compiling a module leaves another heap than loading it.
                continue
            ran = _with_runs(benchmark, **report["runs"]) if "runs" in report else benchmark
            yield Finished(launch, outcome, report, read_report(server.folder), sent, ran)
            return


def _was_repeated(outcome: Outcome, job: "Job") -> bool:
    has_run = "first batch" in outcome.events or "statement" in outcome.events
    return has_run and not job["once"]


def _failure(outcome: Outcome, report: "Report", launch: Launch) -> MeasurementError:
    reason = launch.aliases.to_real_paths(report["error"])
    error = failure(outcome, reason)
    if isinstance(error, LaterRunError) and "may_run_once" not in report:  # It advises a Timer.
        return error
    return FailedAssertion(reason) if report.get("asserted") else MeasurementError(reason)


def _with_runs(
    benchmark: Benchmark[PythonCode], number: int, warmup: int, rerun_setup: bool
) -> Benchmark[PythonCode]:
    made = replace(benchmark.definition, warmup=warmup, rerun_setup=rerun_setup)
    return replace(benchmark, number=number, definition=made)


def make_job(benchmark: Benchmark[PythonCode], hooked: bool) -> tuple[Launch, "Job"]:
    code = benchmark.code
    if uses_torch_unbound(code):
        code = replace(code, prologue=f"import torch\n{code.prologue}")
    launch, payload, warnings = (
        (code.suite, None, ()) if code.suite else choose_worker(code, benchmark.home)
    )
    return launch, {
        "name": benchmark.name if launch.suite else None,
        "stmt": code.stmt,
        "setup": code.setup,
        "prologue": code.prologue,
        "payload": payload,
        "rerun_setup": benchmark.definition.rerun_setup,
        "restores": benchmark.definition.rerun_setup and code.stmt is None,
        "recursion_limit": None if code.suite else sys.getrecursionlimit(),
        "warnings": list(warnings),
        "heap": code.heap,
        "awaits": False,
        "hooked": hooked,
        "method": benchmark.definition.method,
        "first_run": benchmark.first_run,
        "imports": [],
        "unread": _unread_variables(code.stmt or ""),
        "probe": False,
        "is_extra": False,
        "request": code.request,
        "once": False,
        "stand_in": not hooked,
        "inputs_stay": False,
    }


def _unread_variables(stmt: str) -> list[str]:
    """Those that the statement assigns and never reads. An iterator in one is left unconsumed."""
    try:
        names = [node for node in ast.walk(ast.parse(stmt)) if isinstance(node, ast.Name)]
    except (SyntaxError, ValueError):
        return []
    read = {name.id for name in names if not isinstance(name.ctx, ast.Store)}
    return sorted({name.id for name in names} - read)
