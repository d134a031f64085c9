"""Counting another tool's benchmarks inside the worker, where they stand.

A runner is the module that knows the tool. session.py loads it when a launch names it, and calls:

    look(options, folder)          in a dry run, to get what instrbench asks as plain values
    start(options, folder, serve)  under Valgrind, to import them and call `serve(run, tools)`

`serve` forks for each job, and calls `run(counting)` in the child. What that returns is added to
the job's report. `tools` names the modules that the runner needs and the benchmarks do not.
"""

from __future__ import annotations

import gc
import inspect
import os
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from instrbench.worker import _native, job
from instrbench.worker.arguments import with_fresh_arguments

if TYPE_CHECKING:
    from instrbench.worker.job import Run
    from instrbench.worker.messages import Job, Report
    from instrbench.worker.spec import Spec

    Call = job.Call
    Serve = Callable[[Callable[["Counting"], Report], list[str]], NoReturn]


class Rounds(NamedTuple):
    """The runs that a test chooses for itself."""

    number: int
    warmup: int
    rerun_setup: bool
    timed: int  # how many of all those calls the test's own tool would time


_ONCE = Rounds(1, 0, False, 1)
_COUNTED_ONCE = (
    "counted-once",
    "The test fails when its call is repeated, so the first call was counted, with no warm-up. "
    "That includes whatever happens only on first use.",
)


class Stop(BaseException):
    """The job has what it came for. The runner only has to tear down."""


class Counting:
    def __init__(self, given: Job, report: job.Reporter) -> None:
        assert given["request"] is not None
        self.request = given["request"]
        self.folder = os.fsdecode(os.path.dirname(report.path))
        self.warnings = report.warnings
        self.found: Report = {"uncounted": None}
        self.has_stopped = False
        self.after_set_up: Callable[[], object] = _empty
        self._job, self._report = given, report
        # Whether this run of the test only warms up. The runner then sets the test up again.
        self.warms_up = given["fresh"]
        # A result that was kept for the test would count as retained, so the test ends early.
        self._is_tracked = "tracked" in given

    def call(self, prepare: Callable[[], Call], rounds: Rounds | None = None) -> Any:
        """Count the call that `prepare` gives before each run, and return what the first returned.

        With `rounds`, which replace the benchmark's runs, it returns what the last returned.
        """
        if self.warms_up:
            for function, args, kwargs in (prepare() for _ in range(self._job["warmup"])):
                function(*args, **kwargs)
            raise Stop
        if self._job["once"]:
            self.warnings.append(_COUNTED_ONCE)
        self.found["may_run_once"] = rounds is None
        self._set_runs(_ONCE if self._job["once"] else rounds)
        kept, first = [None], _native.weigh_set_up(prepare)
        goes_on = not (self._is_tracked or self._job["is_extra"])

        def keeping() -> Call:
            nonlocal first
            function, args, kwargs = first or prepare()
            if (first or rounds) and goes_on:
                function = _native.keeping(function, kept)
            first = None
            return function, args, kwargs

        # The copy makes no counted run, so it has a result only from the warm-up.
        has_result = self._job["warmup"] > 0 and not (rounds or self._job["once"])
        _native.expect_more_work(self._job["stand_in"] and (has_result or not goes_on))
        self._forget_set_up()
        self._count(partial(job.count_call, self._job, keeping, self._report, _same, {}, _empty))
        self.found["gave_coroutine"] = inspect.iscoroutine(kept[0])
        return kept[0]

    def timer(self, spec: Spec) -> None:
        """Count a Python Timer, or a call with its arguments, as a suite's would be."""
        objects = spec.live_objects()
        args, kwargs = objects.pop("args", ()), objects.pop("kwargs", {})

        def fresh(prepare: job.Prepare) -> job.Prepare:
            return with_fresh_arguments(self._job, objects, args, kwargs, self.warnings, prepare)

        uncopied: Job = {**self._job, "rerun_setup": False}
        _native.expect_more_work(self._job["stand_in"])
        self._forget_set_up()
        self._count(partial(job.count_timer, uncopied, {}, self._report, (objects, fresh)))

    def block(self, value: object) -> object:
        """A context manager that gives `value`, counts its block, and then stops the job.

        Its two methods are C functions, so that next to nothing but the block is counted.
        """

        def left(kind: object, error: object, traceback: object) -> None:
            if error is None:
                self._count(partial(job.finish_count, self._report))
                self.stop()

        self._set_runs(_ONCE)
        self._forget_set_up()
        methods = {
            "__enter__": _native.block_starter(self._job["hooked"], value),
            "__exit__": staticmethod(partial(_native.leave_block, left, _empty)),
        }
        self._methods = methods  # Otherwise `__enter__` would be freed inside the block.
        return type("Block", (), methods)()

    def stop(self, **found: Any) -> NoReturn:
        self.found.update(found)  # type: ignore[typeddict-item]
        self.has_stopped = True
        raise Stop

    def _forget_set_up(self) -> None:
        """The holes that pytest and the fixtures left in the heaps would move the count."""
        self.after_set_up()
        if self._report.heap == "fresh" and not self._is_tracked:
            gc.collect()  # What it frees, and the interpreter's own free lists, must go first.
            _native.drain_heaps()

    def _set_runs(self, rounds: Rounds | None) -> None:
        """Let a test's own choice replace the job's runs. An extra job has that choice already."""
        given = self._job
        if rounds and not given["is_extra"]:
            number, warmup, rerun_setup, self.found["rounds"] = rounds
            self.found["runs"] = {"number": number, "warmup": warmup, "rerun_setup": rerun_setup}
            _native.set_runs(number, warmup, rerun_setup)
        elif rounds:
            _native.set_runs(given["number"], given["warmup"], given["rerun_setup"])
        elif given["fresh"]:
            _native.set_runs(given["number"], 0, False)

    def _count(self, count: Callable[[], Report]) -> None:
        try:
            self.found.update(count())
        except job.Again as again:
            self.stop(again=again.args[0])
        del self.found["uncounted"]
        if self._job["is_extra"] or self._is_tracked:
            self.stop()


def run_job(run: Callable[[Counting], Report], given: Job, report: job.Reporter) -> None:
    counting = Counting(given, report)
    try:
        outcome = run(counting)
    except Stop:
        outcome = {}
    report.write(**(counting.found if counting.has_stopped else counting.found | outcome))


def _empty() -> None:
    pass


def _same(awaitable: object) -> object:
    """Stands in for an event loop: the other tools do not await what a call returns."""
    return awaitable


def start(
    name: str, options: dict[str, Any], folder: str, serve: Callable[[Run, Report], NoReturn] | None
) -> dict[str, Any]:
    """Start the runner `name`, and serve jobs for ever. Without `serve`, return what it finds."""
    runner = import_module(name)
    if serve:
        runner.start(
            options, folder, lambda run, tools: serve(partial(run_job, run), {"tools": tools})
        )
    found: dict[str, Any] = runner.look(options, folder)
    return found


def takes_nothing(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return False
    except ValueError:  # A built-in need not have a signature.
        return True
    return True
