"""The `instructions` fixture.

To count a call or a block where it stands, the worker starts a second pytest like this one, and
runs the same test up to that count.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pytest

from instrbench.errors import (
    CountAssertionError,
    InstrbenchError,
    MeasurementError,
    ReadError,
    ToolError,
    UsageError,
)
from instrbench.frameworks.pytest.collection import plugins, real_path, runner_for_file
from instrbench.frameworks.pytest.inside.items import (
    NESTED,
    Block,
    block_spec,
    call_spec,
    marked_keywords,
    node_name,
    outline,
)
from instrbench.frameworks.pytest.inside.plugins import forwarded_flags, named_plugins
from instrbench.frameworks.pytest.instructions import Earlier, distinct, home_of, in_place
from instrbench.frameworks.pytest.session import Record
from instrbench.gate.diff import diff
from instrbench.gate.recount import Recounting
from instrbench.gate.result import Verdict
from instrbench.host.progress import progress
from instrbench.measure.benchmark import (
    Benchmark,
    Results,
    RunOptions,
    Skipped,
    confirming,
    with_number,
)
from instrbench.measure.choices import from_spec
from instrbench.measure.program.invocation import Regions, with_regions
from instrbench.measure.python import search_path
from instrbench.measure.python.jobs import Uncounted
from instrbench.measure.python.launch import Launch, PythonCode
from instrbench.measure.python.under_pytest import running_test
from instrbench.measure.run import count_all
from instrbench.report import cells, remarks, text
from instrbench.results.artifact import Artifact
from instrbench.results.baselines import Baselines, environment_name, reviewable
from instrbench.results.definition import Plan
from instrbench.results.document import write_document
from instrbench.results.stats import CallgrindStats
from instrbench.settings import Settings, load_settings
from instrbench.timer import Timer
from instrbench.worker.spec import Spec

# pytest then points at the test's line.
__tracebackhide__ = True

Subject = Timer | Callable[..., object]
_Counter = Callable[[Benchmark[Any], RunOptions], CallgrindStats]

# Jenkins and TeamCity may set only the second, and Azure Pipelines only the third.
_CI_VARIABLES = ("CI", "BUILD_NUMBER", "TF_BUILD")
_UPDATE = "`pytest --instrbench-update`"

_MAY_SKIP = (
    "To skip such tests on this machine, set PYTEST_ADDOPTS=--instrbench-may-skip. Under CI they "
    "fail all the same."
)
# The modification time that marks a baseline as written by a check that failed. Git resets it.
_UNCOMMITTED = 1_000_000_007
_UNTIMED = "The `time` setting does not apply under pytest. `instrbench run` times these tests."
_PICKLE_IT = (
    "To count a pickled copy of the call instead, which sees nothing that the test has patched, "
    "mark the test `@pytest.mark.instrbench(in_place=False)`."
)


class Instructions:
    """Counts a Timer, a callable with its arguments, or a block. Each run gets fresh arguments."""

    def __init__(self, item: pytest.Item) -> None:
        self._item, self._config = item, item.config
        self._baselines = Baselines(item.config.rootpath)
        self._records: list[Record] = []
        self._taken = 0
        self._lacking: list[str] = []
        self._earlier: list[CallgrindStats | InstrbenchError | None] = []
        self._is_in_block = False

    def count(self, subject: Subject, /, *args: Any, **kwargs: Any) -> CallgrindStats:
        """Count `subject(*args, **kwargs)`: once, unless the marker or the Timer has a `number`."""
        try:
            return self._make(call_spec(self._item, subject, args, kwargs), checking=False)
        except InstrbenchError as error:
            raise error.with_traceback(None) from None

    def check(self, subject: Subject, /, *args: Any, **kwargs: Any) -> CallgrindStats:
        """Count like `count`, and fail unless that passes the gate against the test's baseline."""
        try:
            return self._make(call_spec(self._item, subject, args, kwargs), checking=True)
        except InstrbenchError as error:
            raise error.with_traceback(None) from None

    def counting(self, label: str | None = None) -> AbstractContextManager[Block]:
        """Count the one run of a `with` block. What it gives has the `stats` afterwards."""
        return self._block(label, checking=False)

    def checking(self, label: str | None = None) -> AbstractContextManager[Block]:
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

    @contextmanager
    def _block(self, label: str | None, checking: bool) -> Iterator[Block]:
        spec, block = block_spec(self._item, label), Block()
        if self._is_in_block:
            raise UsageError(NESTED)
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
        try:
            block.finish(self._make(spec, checking, is_block=True))
        except InstrbenchError as error:
            raise error.with_traceback(None) from None

    def _make(self, spec: Spec, checking: bool, is_block: bool = False) -> CallgrindStats:
        """Make a count or a check, and note how it ended for the counts that follow."""
        if self._is_in_block:
            raise UsageError(NESTED)
        try:
            benchmark = self._benchmark(spec, checking)
            counter = partial(self._run, spec=spec, is_block=is_block)
            stats = (self._check if checking else self._count)(benchmark, counter)
        except InstrbenchError as error:
            self._earlier.append(error)
            raise
        self._earlier.append(stats)
        return stats

    def _check(self, benchmark: Benchmark[Any], counter: _Counter) -> CallgrindStats:
        if any(record.baseline == benchmark.name for record in self._records):
            raise UsageError(
                "This test has already made a check of this name, and each needs a baseline of "
                "its own. Pass a Timer with another `label`: "
                '`instructions.check(Timer(lambda: work(data), label="second"))`. '
                'For a block, write `instructions.checking("second")`.'
            )
        stats = self._count(benchmark, partial(self._settled, counter), baseline=benchmark.name)
        if self._config.getoption("instrbench_update"):
            self._update(benchmark.name, reviewable(stats))
        else:
            self._gate(benchmark.name, stats)
        return stats

    def _settled(
        self, counter: _Counter, benchmark: Benchmark[Any], options: RunOptions
    ) -> CallgrindStats:
        """Count by the baseline's plan, and confirm a count that fails or is to be stored."""
        name, stats = benchmark.name, counter(benchmark, options)
        if stats.error is not None or stats.environment is None:
            return stats
        old = None
        with suppress(ReadError):
            old = self._baselines.read(name, stats.environment)

        def recount(plans: Mapping[str, Plan], attempt: int) -> Results:
            same = confirming(benchmark, worker=attempt) if attempt else benchmark
            return {name: counter(same, replace(options, plans=plans))}

        judge = partial(diff, settings=replace(self._settings, renames={}))
        if is_lacking := _under_ci() and (old is None or self._is_uncommitted(name, stats)):
            old = None
        is_stored = is_lacking or self._config.getoption("instrbench_update")
        base, head = Artifact({name: old} if old else {}), Artifact({name: stats})
        return Recounting(judge, recount, records=is_stored).settle(base, head)[1][name]

    def _benchmark(self, spec: Spec, checking: bool) -> Benchmark[Any]:
        label, settings = spec.name(""), self._settings
        name = node_name(self._item) + (f"::{label}" if label else "")
        folders = Path.cwd(), self._item.path.parent, self._config.rootpath
        if (by_function := spec.options["python_functions"]) is None:
            by_function = checking or settings.python_functions
        settings = replace(settings, python_functions=by_function)
        made = from_spec(spec, name, home_of(spec.options["sources"], *folders), settings)
        return with_regions(made if checking else with_number(made, made.number), Regions.IGNORED)

    @cached_property
    def _settings(self) -> Settings:
        return load_settings(self._config.rootpath)

    def _may_run_in_place(self) -> bool:
        return bool(marked_keywords(self._item).get("in_place", True))

    def _may_skip(self) -> bool:
        is_allowed = self._settings.may_skip or self._config.getoption("instrbench_may_skip")
        return bool(is_allowed) and not _under_ci()

    def _run(
        self, benchmark: Benchmark[Any], options: RunOptions, spec: Spec, is_block: bool
    ) -> CallgrindStats:
        with _showing_progress(self._config, benchmark.name):
            if isinstance(benchmark.code, PythonCode) and self._may_run_in_place():
                return _count_in_place(
                    self._item, benchmark, options, spec, self._earlier, is_block
                )
            return count_all([benchmark], options)[benchmark.name]

    def _count(
        self, benchmark: Benchmark[Any], counter: _Counter, baseline: str | None = None
    ) -> CallgrindStats:
        name = distinct(benchmark.name, {record.name for record in self._records})
        try:
            stats = counter(benchmark, RunOptions())
        except ToolError as error:
            if not self._may_skip():
                raise ToolError(f"{error} {_MAY_SKIP}") from None
            pytest.skip(str(error))
        self._record(name, baseline, stats)
        if stats.error is not None:
            self._amend(outcome="failed", passed=False)
            raise MeasurementError(stats.error)
        if self._settings.time:
            self._amend(notes=(_UNTIMED,))
        if self._settings.strict and stats.warnings:
            self._amend(outcome=Verdict.SUSPICIOUS, passed=False)
            raise CountAssertionError(
                "\n".join(["A warning fails under `strict`:", *stats.warnings])
            )
        return stats

    def _record(self, name: str, baseline: str | None, stats: CallgrindStats) -> None:
        total = stats.counts() if stats.error is None else None
        self._records.append(
            Record(
                name, baseline, new=total, warnings=tuple(map(remarks.with_code, stats.warnings))
            )
        )
        if self._config.getoption("instrbench_save") is not None:
            self._amend(artifact=write_document({name: stats}, None, False, None).decode())

    def _amend(self, **fields: Any) -> None:
        self._records[-1] = replace(self._records[-1], **fields)

    def _update(self, name: str, stats: CallgrindStats) -> None:
        assert stats.environment is not None
        try:
            old = self._baselines.read(name, stats.environment)
        except ReadError:
            old = None
        self._amend(old=old and old.counts(), outcome="unchanged")
        if self._baselines.write(name, stats):
            self._amend(outcome="updated" if old else "written", written=self._file(name, stats))
        elif self._is_uncommitted(name, stats):
            self._baselines.path(name, stats.environment).touch()

    def _gate(self, name: str, counted: CallgrindStats) -> None:
        stats = reviewable(counted)
        assert stats.environment is not None
        try:
            old = self._baselines.read(name, stats.environment)
        except ReadError as error:
            self._amend(outcome="unreadable baseline", passed=False)
            raise ReadError(f"{error} {_UPDATE} writes it anew.") from None
        if old is None or (_under_ci() and self._is_uncommitted(name, stats)):
            self._lack(name, stats)
            return
        settings = replace(self._settings, renames={})
        head = replace(stats, warnings=counted.warnings)
        result = diff({name: old}, {name: head}, settings=settings)
        row = result[name]
        self._amend(old=row.base, limit=str(row.limit), outcome=row.verdict, passed=row.passed)
        if not result.passed:
            short = replace(row, name=name.partition("::")[2])
            blocks = [
                *text.failure(short, result),
                [f"If this is meant, {_UPDATE} accepts it into {self._file(name, stats)}."],
            ]
            raise CountAssertionError(cells.screen(blocks).rstrip("\n"))

    def _is_uncommitted(self, name: str, stats: CallgrindStats) -> bool:
        """Whether a failed check wrote this baseline. A retry must not pass against it."""
        return (self._baselines.root / self._file(name, stats)).stat().st_mtime == _UNCOMMITTED

    def _lack(self, name: str, stats: CallgrindStats) -> None:
        assert stats.environment is not None
        here, file = environment_name(stats.environment), self._file(name, stats)
        others = [each for each in self._baselines.environments(name) if each != here]
        problem = "This check has no baseline"
        if others:
            problem += (
                f" for this environment, {here}, only for other environments: {', '.join(others)}"
            )
        self._amend(outcome="no baseline", passed=False)
        if _under_ci():
            self._baselines.write(name, stats)
            os.utime(self._baselines.root / file, (_UNCOMMITTED, _UNCOMMITTED))
            self._amend(written=file)
            self._lacking.append(
                f"{problem}. The one that it needs has been written to\n  {file}\n"
                "Keep that file as an artifact of this CI job, copy it to the same place in your "
                "checkout, and commit it: `git add artifacts/baselines && git commit`. "
                f"On a machine like this one, {_UPDATE} writes it too."
            )
        elif others and self._may_skip():
            self._amend(outcome="no baseline here", passed=True)
            pytest.skip(f"{problem}. {_UPDATE} adds one.")
        else:
            raise CountAssertionError(
                f"{problem}. It counted {stats.counts():,} instructions. "
                f"Write the baseline with {_UPDATE}, and commit {file}."
                + (f" {_MAY_SKIP}" if others else "")
            )

    def _file(self, name: str, stats: CallgrindStats) -> str:
        assert stats.environment is not None
        return str(self._baselines.path(name, stats.environment).relative_to(self._baselines.root))


def _under_ci() -> bool:
    return any(os.environ.get(name, "").lower() not in ("", "0", "false") for name in _CI_VARIABLES)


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
    item: pytest.Item,
    benchmark: Benchmark[Any],
    options: RunOptions,
    spec: Spec,
    earlier: Earlier,
    is_block: bool,
) -> CallgrindStats:
    """Count in the worker's copy of the test. A failure is a result with an `error`."""
    target = benchmark.target

    def count(same: Benchmark[Any], options: RunOptions) -> Results:
        try:
            return target.count(same, options)
        except Skipped as reason:
            raise MeasurementError(f"Under Valgrind, the test was skipped: {reason}") from None
        except Uncounted as stopped:
            if not stopped.answer:
                raise
            problem = f"The test gave the call other input under Valgrind: {stopped.answer}"
            raise MeasurementError(problem) from None

    if not spec.options["cwd"]:  # If the test has changed folder, it will do so there too.
        benchmark = replace(benchmark, cwd=item.config.invocation_params.dir)
    request = {"runs_outside_too": True, "outline": None if is_block else outline(spec)}
    placed = in_place(benchmark, _launch(item), node_name(item), earlier, **request)
    placed = replace(placed, target=replace(target, count=count))
    stats = count_all([placed], options)[placed.name]
    if stats.error is None or is_block:
        return stats
    return replace(stats, error=f"{stats.error}\n{_PICKLE_IT}")


def _launch(item: pytest.Item) -> Launch:
    """The test's worker. It is the same for all tests of a file, however pytest was started."""
    config, file = item.config, real_path(item.path)
    root, inifile = search_path.real(config.rootpath), config.inipath and real_path(config.inipath)
    needed = search_path.providers(named_plugins(config))
    loaded = plugins(config.pluginmanager.has_plugin)
    return Launch(
        home=root,
        path=tuple(search_path.for_pickled_code([file.parent], needed, running_test())),
        packages=tuple(search_path.editable_packages().items()),
        runner=runner_for_file(file, root, inifile, forwarded_flags(config), loaded),
    )
