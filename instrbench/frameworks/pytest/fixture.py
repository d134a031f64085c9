"""The `instructions` fixture.

To count a call or a block where it stands, the worker starts a second pytest like this one, and
runs the same test up to that count.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pytest

from instrbench.errors import (
    CountAssertionError,
    InstrbenchError,
    MeasurementError,
    ToolError,
    UsageError,
)
from instrbench.frameworks.pytest import instructions
from instrbench.frameworks.pytest.check import MAY_SKIP, Check, may_skip
from instrbench.frameworks.pytest.collection import plugins, runner_for_file
from instrbench.frameworks.pytest.inside import items
from instrbench.frameworks.pytest.inside.plugins import forwarded_flags, named_plugins
from instrbench.frameworks.pytest.session import Record
from instrbench.gate.result import Verdict
from instrbench.host.messages import progress
from instrbench.host.project import in_real_folder, real
from instrbench.measure.benchmark import Benchmark, Results, RunOptions, Skipped, confirming
from instrbench.measure.choices import from_spec, with_one_result
from instrbench.measure.python import search_path
from instrbench.measure.python.jobs import Uncounted
from instrbench.measure.python.launch import Launch, PythonCode
from instrbench.measure.python.search_path import running_test
from instrbench.measure.run import count_all
from instrbench.report import remarks
from instrbench.results.definition import Plan
from instrbench.results.document import write_document
from instrbench.results.stats import CallgrindStats
from instrbench.settings import Settings, load_settings
from instrbench.timer import Timer
from instrbench.worker.spec import Spec

# pytest then points at the test's line.
__tracebackhide__ = True

Subject = Timer | Callable[..., object]

_UNTIMED = "The `time` setting does not apply under pytest. `instrbench run` times these tests."
_PICKLE_IT = (
    "To count a pickled copy of the call instead, which sees nothing that the test has patched, "
    "mark the test `@pytest.mark.instrbench(in_place=False)`."
)
_CHECKED_TWICE = (
    "This test has already made a check of this name, and each needs a baseline of its own. Pass "
    'a Timer with another `label`: `instructions.check(Timer(lambda: work(data), label="second"))`.'
    ' For a block, write `instructions.checking("second")`.'
)


class Instructions:
    """Counts a Timer, a callable with its arguments, or a block. Each run gets fresh arguments."""

    def __init__(self, item: pytest.Item) -> None:
        self._item, self._config = item, item.config
        self._records: list[Record] = []
        self._taken = 0
        self._lacking: list[str] = []
        self._earlier: list[CallgrindStats | InstrbenchError | None] = []
        self._is_in_block = False

    def count(self, subject: Subject, /, *args: Any, **kwargs: Any) -> CallgrindStats:
        """Count `subject(*args, **kwargs)`: once, unless the marker or the Timer has a `number`."""
        return self._call(subject, args, kwargs, checking=False)

    def check(self, subject: Subject, /, *args: Any, **kwargs: Any) -> CallgrindStats:
        """Count like `count`, and fail unless that passes the gate against the test's baseline."""
        return self._call(subject, args, kwargs, checking=True)

    def counting(self, label: str | None = None) -> AbstractContextManager[items.Block]:
        """Count the one run of a `with` block. What it gives has the `stats` afterwards."""
        return self._block(label, checking=False)

    def checking(self, label: str | None = None) -> AbstractContextManager[items.Block]:
        """Count like `counting`, and gate like `check`."""
        return self._block(label, checking=True)

    def finish(self) -> None:
        """For the plugin: fail for the baselines that CI lacked, now that all are written."""
        lacking, self._lacking = self._lacking, []
        if lacking:
            pytest.fail("\n\n".join(lacking), pytrace=False)

    def take_records(self) -> list[str]:
        """For the plugin: the records that have not been reported yet."""
        fresh, self._taken = self._records[self._taken :], len(self._records)
        return [record.encode() for record in fresh]

    @cached_property
    def _settings(self) -> Settings:
        return load_settings(self._config.rootpath)

    def _may_run_in_place(self) -> bool:
        return bool(items.marked_keywords(self._item).get("in_place", True))

    def _call(self, subject: Subject, args: Any, kwargs: Any, checking: bool) -> CallgrindStats:
        try:
            spec = items.call_spec(self._item, subject, args, kwargs)
        except InstrbenchError as error:
            raise error.with_traceback(None) from None
        return self._make(spec, checking, is_block=False)

    @contextmanager
    def _block(self, label: str | None, checking: bool) -> Iterator[items.Block]:
        spec, block = items.block_spec(self._item, label), items.Block()
        if self._is_in_block:
            raise UsageError(items.NESTED)
        if not self._may_run_in_place():
            raise UsageError(
                "A block cannot be pickled. Remove `in_place=False`, or count a callable instead."
            )
        self._is_in_block = True
        try:
            yield block
        except BaseException:
            self._earlier.append(None)
            raise
        finally:
            self._is_in_block = False
        block.finish(self._make(spec, checking, is_block=True))

    def _make(self, spec: Spec, checking: bool, is_block: bool) -> CallgrindStats:
        """Make a count or a check, and note how it ended for the counts that follow."""
        if self._is_in_block:
            raise UsageError(items.NESTED)
        try:
            stats = self._count_and_check(spec, checking, is_block)
        except InstrbenchError as error:
            self._earlier.append(error)
            raise error.with_traceback(None) from None
        self._earlier.append(stats)
        return stats

    def _count_and_check(self, spec: Spec, checking: bool, is_block: bool) -> CallgrindStats:
        benchmark = self._benchmark(spec, checking)
        name, check = benchmark.name, None
        if checking and any(record.baseline == name for record in self._records):
            raise UsageError(_CHECKED_TWICE)

        def count(plans: Mapping[str, Plan], attempt: int) -> Results:
            same = confirming(benchmark, worker=attempt) if attempt else benchmark
            with _showing_progress(self._config, name):
                return {name: self._count(same, RunOptions(plans=plans), spec, is_block)}

        try:
            stats = count({}, 0)[name]
        except ToolError as error:
            if not may_skip(self._config, self._settings):
                raise ToolError(f"{error} {MAY_SKIP}") from None
            pytest.skip(str(error))
        if checking and stats.error is None and stats.environment:
            check = Check(self._config, self._settings, name, stats.environment)
            stats = check.confirmed(stats, count)
        record = self._record(name, stats, checking)
        if check and (lacking := check.conclude(stats, record)):
            self._lacking.append(lacking)
        return stats

    def _benchmark(self, spec: Spec, checking: bool) -> Benchmark[Any]:
        label, settings = spec.name(""), self._settings
        name = items.node_name(self._item) + (f"::{label}" if label else "")
        folders = Path.cwd(), self._item.path.parent, self._config.rootpath
        home = instructions.home_of(spec.options["sources"], *folders)
        if (by_function := spec.options["python_functions"]) is None:
            by_function = checking or settings.python_functions
        made = from_spec(spec, name, home, replace(settings, python_functions=by_function))
        return with_one_result(made, None if checking else made.number)

    def _count(
        self, benchmark: Benchmark[Any], options: RunOptions, spec: Spec, is_block: bool
    ) -> CallgrindStats:
        """Count once, in the worker's copy of the test if possible. A failure has an `error`."""
        item, name = self._item, benchmark.name
        if not (isinstance(benchmark.code, PythonCode) and self._may_run_in_place()):
            return count_all([benchmark], options)[name]
        if not spec.options["cwd"]:  # If the test has changed folder, it will do so there too.
            benchmark = replace(benchmark, cwd=item.config.invocation_params.dir)
        request = {"runs_outside_too": True, "outline": None if is_block else items.outline(spec)}
        test = items.node_name(item)
        placed = instructions.in_place(benchmark, _launch(item), test, self._earlier, **request)
        target = replace(placed.target, count=partial(_count_in_place, placed.target.count))
        stats = count_all([replace(placed, target=target)], options)[name]
        if stats.error is None or is_block:
            return stats
        return replace(stats, error=f"{stats.error}\n{_PICKLE_IT}")

    def _record(self, name: str, stats: CallgrindStats, checking: bool) -> Record:
        """Add a count to the run's summary. Raise if it failed, or has a warning under `strict`."""
        record = Record(instructions.distinct(name, {each.name for each in self._records}))
        self._records.append(record)
        record.baseline = name if checking else None
        record.warnings = tuple(map(remarks.with_code, stats.warnings))
        if self._config.getoption("instrbench_save") is not None:
            record.artifact = write_document({record.name: stats}, None, False, None).decode()
        if stats.error is not None:
            record.fail(Verdict.FAILED)
            raise MeasurementError(stats.error)
        record.new, record.notes = stats.counts(), (_UNTIMED,) if self._settings.time else ()
        if self._settings.strict and stats.warnings:
            record.fail(Verdict.SUSPICIOUS)
            lines = ["A warning fails under `strict`:", *stats.warnings]
            raise CountAssertionError("\n".join(lines))
        return record


@contextmanager
def _showing_progress(config: pytest.Config, name: str) -> Iterator[None]:
    """Show that a slow count is still running, past pytest's capture of the output."""
    capture = config.pluginmanager.get_plugin("capturemanager")
    uncaptured = capture.global_and_fixture_disabled if capture else nullcontext
    with uncaptured():
        # The workers of pytest-xdist share one terminal, and none knows where its cursor is.
        is_terminal = os.isatty(2) and not hasattr(config, "workerinput")

    def write(text: str) -> None:
        with uncaptured():
            os.write(2, (text if is_terminal else f"\n{text}").encode(errors="replace"))

    with progress(write, is_terminal) as activity:
        activity("counting" if is_terminal else f"counting {name}")
        yield


def _count_in_place(
    count: Callable[..., Results], benchmark: Benchmark[PythonCode], options: RunOptions
) -> Results:
    """The test outside has come to this count, so one that does not under Valgrind has failed."""
    try:
        return count(benchmark, options)
    except Skipped as reason:
        raise MeasurementError(f"Under Valgrind, the test was skipped: {reason}") from None
    except Uncounted as stopped:
        if not stopped.answer:
            raise
        problem = f"The test gave the call other input under Valgrind: {stopped.answer}"
        raise MeasurementError(problem) from None


def _launch(item: pytest.Item) -> Launch:
    """The test's worker. It is the same for all tests of a file, however pytest was started."""
    config, file = item.config, in_real_folder(item.path)
    root = real(config.rootpath)
    inifile = config.inipath and in_real_folder(config.inipath)
    needed = search_path.providers(named_plugins(config))
    loaded = tuple(each for each in plugins() if config.pluginmanager.has_plugin(each[0]))
    return Launch(
        home=root,
        path=tuple(search_path.for_pickled_code([file.parent], needed, running_test())),
        packages=tuple(search_path.editable_packages().items()),
        runner=runner_for_file(file, root, inifile, forwarded_flags(config), loaded),
    )
