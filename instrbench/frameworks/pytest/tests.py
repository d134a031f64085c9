"""Counting a test that uses the `benchmark` fixture or marker."""

from dataclasses import replace

from instrbench.errors import MeasurementError
from instrbench.measure.benchmark import Benchmark, Results, RunOptions
from instrbench.measure.python import count as python
from instrbench.measure.python.code import PythonCode
from instrbench.measure.python.launch import dry_run_imports
from instrbench.measure.python.requests import FailedAssertion, Uncounted
from instrbench.measure.skips import Skipped


def count(benchmark: Benchmark[PythonCode], options: RunOptions) -> Results:
    try:
        return python.count(benchmark, options)
    except Uncounted:
        raise Skipped("it asks for the `benchmark` fixture, but never calls it") from None
    except FailedAssertion as error:
        raise MeasurementError(_with_values(benchmark, options) or str(error)) from None


def _with_values(benchmark: Benchmark[PythonCode], options: RunOptions) -> str | None:
    """pytest's own account of a failed assert, from a run outside Valgrind that rewrites it."""
    launch = benchmark.code.suite
    assert launch is not None and launch.runner is not None
    launch = replace(launch, runner=launch.runner.adding(explain=benchmark.name))
    deadline = options.deadline(benchmark.timeout)
    report = dry_run_imports(launch, benchmark.process_environment, benchmark.cwd, deadline)
    error: str | None = report.get("found", {}).get("outcome", {}).get("error")
    return error


TARGET = replace(python.TARGET, count=count)
