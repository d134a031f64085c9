"""Counting a Python statement or callable, as a job for a worker."""

import ast
import marshal
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from instrbench.errors import MeasurementError
from instrbench.host.processes import TimedOut
from instrbench.measure.benchmark import Benchmark, Results, RunOptions, Stopwatch, Target
from instrbench.measure.environment import machine_environment, python_name
from instrbench.measure.forkserver.results import job_result
from instrbench.measure.forkserver.server import (
    LaterRunError,
    Outcome,
    failure,
    raise_if_unfinished,
)
from instrbench.measure.forkserver.stopwatch import job_stopwatch
from instrbench.measure.python import search_path
from instrbench.measure.python.code import PythonCode
from instrbench.measure.python.imports import (
    changed_module_warnings,
    choose_worker,
    uses_torch_unbound,
)
from instrbench.measure.python.launch import Launch, check_extension, read_report
from instrbench.measure.python.packages import package_versions
from instrbench.measure.python.requests import FailedAssertion, raise_if_uncounted
from instrbench.measure.python.turns import turn
from instrbench.measure.python.workers import borrow_worker
from instrbench.model.stats import CallgrindStats

if TYPE_CHECKING:
    from instrbench.worker.messages import Job, Report

_PROBE_SECONDS = 10
_UNCONSUMED = (
    "The statement made a generator or another lazy iterator and did not run it, so that work is "
    "left out. Consume it: `list(generate())`."
)


class Finished(NamedTuple):
    """A job that reached its end."""

    launch: Launch
    outcome: Outcome
    report: "Report"
    at_start: "Report"  # the worker's
    job: "Job"  # with what the worker has learnt about the statement
    benchmark: Benchmark[PythonCode]  # with the runs that were made, which a test may choose


def count(benchmark: Benchmark[PythonCode], options: RunOptions) -> Results:
    with run_job(benchmark, options) as finished:
        launch, outcome, report, at_start, job, benchmark = finished
        options.record(benchmark, [*at_start["files"], *report.get("files", ()), *launch.opened])
        after_first = read_report(outcome.folder / "first")
        environment = replace(
            machine_environment(),
            python=python_name(),
            heap=report["heap"],
            extension_compiler=at_start["compiler"],
            packages=package_versions(_users_modules(finished), launch.path),
        )
        roots = [*launch.projects, *search_path.site_folders()]
        warnings = [*report["warnings"], *changed_module_warnings(at_start["values"])]
        if after_first.get("iterator") and _leaves_an_iterator(benchmark, options, finished):
            warnings.append(_UNCONSUMED)
        imports = after_first.get("modules", [])

        @contextmanager
        def run_again(other: Benchmark[PythonCode]) -> Iterator[Outcome]:
            extra: Job = {**job, "imports": imports, "is_extra": True}
            with _run_to_end(other, options, launch, extra) as again:
                yield again.outcome

        result = job_result(
            benchmark,
            options,
            outcome,
            environment,
            roots,
            warnings,
            run_again=run_again,
            first_run_imported=bool(imports),
        )
    return {benchmark.name: result}


def stopwatch(benchmark: Benchmark[PythonCode], options: RunOptions, _: Results) -> Stopwatch:
    launch, job = _make_job(benchmark, hooked=False)
    job["heap"] = "native"

    @contextmanager
    def run(timed: Benchmark[PythonCode]) -> Iterator[Outcome]:
        with _run_to_end(timed, options, launch, job) as finished:
            job.update(finished.job)
            yield finished.outcome

    return job_stopwatch(benchmark, run)


TARGET = Target(count, lambda benchmark: check_extension(), stopwatch)


def run_job(
    benchmark: Benchmark[PythonCode],
    options: RunOptions,
    *,
    hooked: bool = False,
    tracked: bool = False,
    as_for: CallgrindStats | None = None,
) -> AbstractContextManager[Finished]:
    """A test may choose its own runs. With `as_for` it makes that result's, and then ends."""
    launch, job = _make_job(benchmark, hooked)
    if job["request"] and as_for and as_for.definition:
        made = as_for.definition
        benchmark = _with_runs(benchmark, as_for.number_per_run or 1, made.warmup, made.rerun_setup)
        job["is_extra"] = True
    if tracked:
        job["tracked"] = True
    return _run_to_end(benchmark, options, launch, job)


@contextmanager
def _run_to_end(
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
                sent = changed
                continue
            if "stand-in" in outcome.events and (not report or "error" in report):
                sent = sent | {"stand_in": False}
                continue
            if may_conflict and (not report or "error" in report):
                alone = True
                continue
            if "error" in report and report.get("may_run_once") and _was_repeated(outcome, sent):
                sent = sent | {"once": True}
                continue
            if "error" in report:
                raise _failure(outcome, report, launch)
            raise_if_uncounted(report)
            if "unconsumed" not in report:
                raise_if_unfinished(outcome, reported=bool(report))
            if report["cold"] and not was_cold:
                was_cold = True
                continue
            ran = _with_runs(benchmark, **report["runs"]) if "runs" in report else benchmark
            yield Finished(launch, outcome, report, read_report(server.folder), sent, ran)
            return


def _users_modules(finished: Finished) -> set[str]:
    """The top-level modules, but for pytest and what its plugins import for themselves."""
    imported = finished.report["modules"] + finished.at_start["modules"]
    return {name.partition(".")[0] for name in imported} - {*finished.at_start.get("tools", ())}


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


def _leaves_an_iterator(
    benchmark: Benchmark[PythonCode], options: RunOptions, first: Finished
) -> bool:
    # Asking for an item may wait for ever, and then there is work left too.
    limited = replace(benchmark, timeout=2 * first.outcome.seconds + _PROBE_SECONDS)
    try:
        job: Job = {**first.job, "probe": True, "is_extra": True}
        with _run_to_end(limited, options, first.launch, job) as probe:
            return probe.report["unconsumed"]
    except MeasurementError:
        return True


def _make_job(benchmark: Benchmark[PythonCode], hooked: bool) -> tuple[Launch, "Job"]:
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
