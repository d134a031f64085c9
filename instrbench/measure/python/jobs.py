"""Sending a Python benchmark to a worker as a job, until that reaches its end or fails."""

import ast
import marshal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from instrbench.errors import MeasurementError
from instrbench.host.processes import TimedOut
from instrbench.measure.benchmark import Benchmark, RunOptions, Skipped
from instrbench.measure.forkserver.server import (
    LaterRunError,
    Outcome,
    failure,
    raise_if_unfinished,
)
from instrbench.measure.python.imports import choose_worker, uses_torch_unbound
from instrbench.measure.python.launch import Launch, PythonCode, read_report
from instrbench.measure.python.workers import borrow_worker

if TYPE_CHECKING:
    from instrbench.worker.messages import Job, Report

_changed = threading.Condition()
_running = 0
_started = 0
_entry = threading.Lock()  # A job that runs alone holds this, so that no other starts.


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
) -> AbstractContextManager[Finished]:
    """Run the benchmark in a worker, once."""
    launch, job = make_job(benchmark, hooked)
    if tracked:
        job["tracked"] = True
    return run_to_end(benchmark, options, launch, job)


@contextmanager
def run_to_end(
    benchmark: Benchmark[PythonCode], options: RunOptions, launch: Launch, job: "Job"
) -> Iterator[Finished]:
    """Run the job in a worker, and again where the worker finds that it must."""
    made = benchmark.definition
    sent: Any = job | {
        "number": benchmark.number,
        "warmup": made.warmup,
        "rerun_setup": made.rerun_setup,
        "fresh": benchmark.plan.fresh,
        "is_extra": not benchmark.purpose.startswith("count"),
    }
    was_cold = alone = False
    while True:
        with borrow_worker(launch, benchmark, options) as server, ExitStack() as running:
            files = {**benchmark.code.files, "job": marshal.dumps(sent, 2)}
            with turn(alone=alone) as overlapped:
                try:
                    outcome = running.enter_context(server.run(benchmark, options, files))
                except TimedOut:
                    if alone := bool(job["request"]) and overlapped():
                        continue
                    raise
                may_conflict = bool(job["request"]) and overlapped()
            report = read_report(outcome.folder)
            if benchmark.purpose == "survey":  # However it has ended, its events stand.
                yield Finished(launch, outcome, report, {}, sent, benchmark)
                return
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
    has_run = "first run" in outcome.events or "statement" in outcome.events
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
        "name": code.name if launch.suite else None,
        "stmt": code.stmt,
        "setup": code.setup,
        "prologue": code.prologue,
        "payload": payload,
        "restores": benchmark.definition.rerun_setup and code.stmt is None,
        "recursion_limit": None if code.suite else sys.getrecursionlimit(),
        "warnings": [("strided-array", text) for text in warnings],
        "heap": code.heap,
        "awaits": False,
        "hooked": hooked,
        "first_run": benchmark.settings.first_run,
        "unread": _unread_variables(code.stmt or ""),
        "probe": False,
        "request": code.request,
        "once": False,
        "stand_in": not hooked,
        "inputs_stay": False,
    }


def _unread_variables(stmt: str) -> list[str]:
    """The variables that `stmt` assigns and never reads. An iterator in one is never run."""
    try:
        names = [node for node in ast.walk(ast.parse(stmt)) if isinstance(node, ast.Name)]
    except (SyntaxError, ValueError):
        return []
    read = {name.id for name in names if not isinstance(name.ctx, ast.Store)}
    return sorted({name.id for name in names} - read)


class FailedAssertion(MeasurementError):
    """A test's assert failed. The worker's asserts are Python's, which show no values."""


class Uncounted(MeasurementError):
    """A test ended before the count that the job was for, or stopped there to describe it."""

    def __init__(self, answer: Any = None) -> None:
        super().__init__("Under Valgrind, the test ended before it came to this count.")
        self.answer = answer


def raise_if_uncounted(report: "Report") -> None:
    if "skipped" in report:
        raise Skipped(report["skipped"], report.get("skip_variables", ()))
    if "uncounted" in report:
        raise Uncounted(report["uncounted"])


@contextmanager
def turn(*, alone: bool) -> Iterator[Callable[[], bool]]:
    """Wait for a job's turn. Two tests may hold the same port or file, so one may run `alone`.

    Gives a function that tells whether another job has run during this one.
    """
    global _running, _started
    _entry.acquire()
    try:
        with _changed:
            _changed.wait_for(lambda: not (alone and _running))
            _running += 1
            _started += 1
            joined_others, number = _running > 1, _started
    finally:
        if not alone:
            _entry.release()
    try:
        yield lambda: joined_others or _started != number
    finally:
        with _changed:
            _running -= 1
            _changed.notify_all()
        if alone:
            _entry.release()
