"""Counting the calls and blocks of a test that uses the `instructions` fixture, where they stand.

Each count is a job that runs the test up to that count. The test may use what its earlier counts
gave, so the job brings those along. frameworks/pytest/inside/instructions_fixture.py is the other
end.
"""

import pickle
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from instrbench.errors import InstrbenchError, MeasurementError
from instrbench.measure.benchmark import Benchmark, Results, RunOptions, Skipped, Target
from instrbench.measure.choices import from_description, with_one_result
from instrbench.measure.finishing import add_passes
from instrbench.measure.python.jobs import Uncounted, run_job
from instrbench.measure.python.launch import Launch, PythonCode, check_extension
from instrbench.measure.valgrind import machine_environment
from instrbench.results.stats import CallgrindStats
from instrbench.settings import Settings

Earlier = Sequence[CallgrindStats | InstrbenchError | None]  # what each count gave or raised


def in_place(
    benchmark: Benchmark[PythonCode], launch: Launch, test: str, earlier: Earlier, **more: object
) -> Benchmark[PythonCode]:
    """Make a benchmark that runs `test` in a worker, up to the count after the `earlier` ones."""
    files = {
        f"{'raised' if isinstance(each, InstrbenchError) else 'gave'}-{index}": pickle.dumps(each)
        for index, each in enumerate(earlier)
        if each is not None
    }
    request = {"test": test, "count": len(earlier), **more}
    return replace(
        benchmark, code=replace(benchmark.code, suite=launch, request=request, files=files)
    )


def distinct(name: str, taken: Collection[str]) -> str:
    """Return the first of `name`, `name#2`, `name#3` and so on that is not taken."""
    names = (name, *(f"{name}#{number}" for number in range(2, len(taken) + 2)))
    return next(each for each in names if each not in taken)


def home_of(sources: Sequence[str], *folders: Path) -> Path:
    """The first of these folders from which a Timer's sources are found."""
    fitting = (f for f in folders if all((f / source).exists() for source in sources))
    return next(fitting, folders[0])


@dataclass(frozen=True)
class CountingTest:
    """The `code` of a test, each of whose counts becomes a benchmark and makes its own passes."""

    code: PythonCode
    settings: Settings
    counts: dict[str, Benchmark[Any]] = field(default_factory=dict)  # known once it is counted


def as_benchmark(test: Benchmark[PythonCode], settings: Settings) -> Benchmark[Any]:
    """For `instrbench run`: one benchmark that gives a result for each count of the test."""
    made: Benchmark[Any] = test
    return replace(made, target=_TARGET, code=CountingTest(test.code, settings))


def _count_each(test: Benchmark[CountingTest], options: RunOptions) -> Results:
    results: Results = {}
    earlier: list[CallgrindStats | InstrbenchError] = []
    while benchmark := _next_count(test, options, results, earlier):
        try:
            counted = add_passes(benchmark, options, benchmark.target.count(benchmark, options))
            earlier.append(counted[benchmark.name])
            results |= counted
            test.code.counts[benchmark.name] = benchmark
        except InstrbenchError as error:  # The test may expect it. If not, the test fails.
            if options.cancelled.is_set():
                return results
            earlier.append(MeasurementError(str(error)))
    if not results:
        raise Skipped("it asks for the `instructions` fixture, but counts nothing")
    return results


def _next_count(
    test: Benchmark[CountingTest], options: RunOptions, results: Results, earlier: Earlier
) -> Benchmark[Any] | None:
    """Run the test to the count that it makes next. None at its end, which is noted if it fails."""
    launch = test.code.code.suite
    assert launch is not None
    whole: Benchmark[Any] = replace(test, code=test.code.code)  # type: ignore[arg-type]
    asking = in_place(whole, launch, test.code.code.name, earlier, asks=True)
    try:
        with run_job(asking, options):
            raise AssertionError("A job that only asks cannot count.")
    except Uncounted as stopped:
        return stopped.answer and _described(test, launch, stopped.answer, results, earlier)
    except MeasurementError as error:
        if not results:
            raise
        if isinstance(error, Skipped):
            return None
        failure = test.result(error=str(error), environment=machine_environment())
        results[distinct(test.name, results)] = failure
    return None


def _described(
    test: Benchmark[CountingTest], launch: Launch, asked: Any, results: Results, earlier: Earlier
) -> Benchmark[Any]:
    name = distinct(test.name + (f"::{asked['label']}" if asked["label"] else ""), results)
    home = home_of(asked["given"]["sources"], test.cwd, test.home, launch.home)
    made = from_description(name, asked["given"], home, test.cwd, test.code.settings)
    made = with_one_result(made, None if asked["checks"] else made.number)
    if not isinstance(made.code, PythonCode):
        return made
    return in_place(made, launch, test.code.code.name, earlier)


_TARGET: Target[CountingTest] = Target(
    _count_each, lambda _: check_extension(), parts=lambda test: test.code.counts.values()
)
