"""Counting a Python statement or callable, as a job for a worker."""

import marshal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from instrbench.errors import MeasurementError
from instrbench.measure.benchmark import Benchmark, Results, RunOptions, Target
from instrbench.measure.environment import machine_environment, python_name
from instrbench.measure.forkserver.results import job_result
from instrbench.measure.forkserver.server import Outcome, raise_if_unfinished
from instrbench.measure.python import search_path
from instrbench.measure.python.code import PythonCode
from instrbench.measure.python.imports import (
    changed_module_warnings,
    choose_worker,
    uses_torch_unbound,
)
from instrbench.measure.python.launch import Launch, check_extension, read_report
from instrbench.measure.python.packages import package_versions
from instrbench.measure.python.workers import borrow_worker

if TYPE_CHECKING:
    from instrbench.worker.messages import Job, Report


class Finished(NamedTuple):
    """A job that reached its end."""

    launch: Launch
    outcome: Outcome
    report: "Report"
    at_start: "Report"  # the worker's


def count(benchmark: Benchmark[PythonCode], options: RunOptions) -> Results:
    with run_job(benchmark, options) as (launch, outcome, report, at_start):
        environment = replace(
            machine_environment(),
            python=python_name(),
            heap=report["heap"],
            extension_compiler=at_start["compiler"],
            packages=package_versions(report["modules"] + at_start["modules"], launch.path),
        )
        roots = [*launch.projects, *search_path.site_folders()]
        warnings = [*report["warnings"], *changed_module_warnings(at_start["values"])]
        result = job_result(benchmark, options, outcome, environment, roots, warnings)
    return {benchmark.name: result}


TARGET = Target(count, check=lambda benchmark: check_extension())


@contextmanager
def run_job(
    benchmark: Benchmark[PythonCode], options: RunOptions, *, hooked: bool = False
) -> Iterator[Finished]:
    """Run the benchmark in a worker, and again where the worker finds that it must."""
    launch, job = _make_job(benchmark, hooked)
    sent: dict[str, Any] = dict(job)
    was_cold = False
    while True:
        with (
            borrow_worker(launch, benchmark, options) as server,
            server.run(benchmark, options, {"job": marshal.dumps(sent, 2)}) as outcome,
        ):
            report = read_report(outcome.folder)
            if (changed := sent | report.get("again", {})) != sent:
                sent = changed
                continue
            if "error" in report:
                raise MeasurementError(launch.aliases.to_real_paths(report["error"]))
            raise_if_unfinished(outcome, reported=bool(report))
            if report["cold"] and not was_cold:
                was_cold = True
                continue
            yield Finished(launch, outcome, report, read_report(server.folder))
            return


def _make_job(benchmark: Benchmark[PythonCode], hooked: bool) -> tuple[Launch, "Job"]:
    code = benchmark.code
    if uses_torch_unbound(code):
        code = replace(code, prologue=f"import torch\n{code.prologue}")
    launch, payload, warnings = (
        (code.suite, None, ()) if code.suite else choose_worker(code, benchmark.home)
    )
    return launch, {
        "name": benchmark.name if code.suite else None,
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
    }
