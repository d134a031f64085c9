"""The `instructions` fixture."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from instrbench.define import NEWEST
from instrbench.define.spec import Spec
from instrbench.define.timer import Timer, spec_of
from instrbench.errors import (
    CountAssertionError,
    InstrbenchError,
    MeasurementError,
    ReadError,
    ToolError,
    UsageError,
)
from instrbench.gate.diff import diff
from instrbench.gate.methods import upgrade_note
from instrbench.gate.result import Verdict
from instrbench.measure.benchmark import Benchmark, RunOptions
from instrbench.measure.choices import from_spec, with_settings
from instrbench.measure.program.invocation import Regions, with_regions
from instrbench.measure.run import count_all
from instrbench.model.stats import CallgrindStats
from instrbench.passes import PASSES
from instrbench.pytest_support.names import node_name
from instrbench.pytest_support.record import Record
from instrbench.report import cells
from instrbench.report.text import diff as text_diff
from instrbench.settings import load_settings
from instrbench.store.baselines import Baselines, environment_name, reviewable
from instrbench.store.document import write_document

# pytest then points at the test's line.
__tracebackhide__ = True

Subject = Timer | Callable[..., object]

# Jenkins and TeamCity may set only the second, and Azure Pipelines only the third.
_CI_VARIABLES = ("CI", "BUILD_NUMBER", "TF_BUILD")
_UPDATE = "`pytest --instrbench-update`"


class Instructions:
    """Counts a Timer, or a callable with its arguments, of which each run gets a fresh copy."""

    def __init__(self, item: pytest.Item) -> None:
        self._item, self._config = item, item.config
        self._baselines = Baselines(item.config.rootpath)
        self._records: list[Record] = []
        self._taken = 0
        self._lacking: list[str] = []

    def count(self, subject: Subject, /, *args: Any, **kwargs: Any) -> CallgrindStats:
        """Count `subject(*args, **kwargs)`: once, unless the marker or the Timer has a `number`."""
        try:
            return self._count(self._benchmark(subject, args, kwargs, checking=False))
        except InstrbenchError as error:
            raise error.with_traceback(None) from None

    def check(self, subject: Subject, /, *args: Any, **kwargs: Any) -> CallgrindStats:
        """Count like `count`, and fail unless that passes the gate against the test's baseline."""
        try:
            benchmark = self._benchmark(subject, args, kwargs, checking=True)
            if any(record.baseline == benchmark.name for record in self._records):
                raise UsageError(
                    "This test has already made a check of this name, and each needs a baseline of "
                    "its own. Pass a Timer with another `label`: "
                    '`instructions.check(Timer(lambda: work(data), label="second"))`.'
                )
            stats = self._count(benchmark, baseline=benchmark.name)
            if self._config.getoption("instrbench_update"):
                self._update(benchmark.name, reviewable(stats))
            else:
                self._gate(benchmark.name, stats)
        except InstrbenchError as error:
            raise error.with_traceback(None) from None
        return stats

    def finish(self) -> None:
        """For the plugin: fail for the baselines that CI lacked, now that all are written."""
        lacking, self._lacking = self._lacking, []
        if lacking:
            pytest.fail("\n\n".join(lacking), pytrace=False)

    def take_records(self) -> list[str]:
        """For the plugin: the records that have not been reported yet."""
        fresh, self._taken = self._records[self._taken :], len(self._records)
        return [record.encode() for record in fresh]

    def _benchmark(self, subject: object, args: Any, kwargs: Any, checking: bool) -> Benchmark[Any]:
        spec = _spec(subject, args, kwargs, _marked_keywords(self._item))
        label = spec.name("")
        name = node_name(self._item) + (f"::{label}" if label else "")
        made = from_spec(spec, name, self._home(spec.options["sources"]))
        stored = self._baselines.methods(name).values() if checking else ()
        settings = load_settings(self._config.rootpath)
        made = with_settings(
            with_regions(made, Regions.IGNORED), settings, max(stored, default=None)
        )
        if (by_function := spec.options["python_functions"]) is None:
            by_function = checking or made.python_functions
        return replace(made, python_functions=by_function)

    def _home(self, sources: tuple[str, ...]) -> Path:
        """The working directory, unless the sources are not found from there."""
        folders = Path.cwd(), self._item.path.parent, self._config.rootpath
        fitting = (f for f in folders if all((f / source).exists() for source in sources))
        return next(fitting, folders[0])

    def _count(self, benchmark: Benchmark[Any], baseline: str | None = None) -> CallgrindStats:
        name, taken = benchmark.name, {record.name for record in self._records}
        for number in range(2, len(taken) + 2):
            name = f"{benchmark.name}#{number}" if name in taken else name
        try:
            stats = count_all([benchmark], RunOptions(passes=PASSES))[benchmark.name]
            if baseline and (method := self._stored_method(benchmark, stats)) != stats.method:
                benchmark = replace(
                    benchmark, definition=replace(benchmark.definition, method=method)
                )
                stats = count_all([benchmark], RunOptions(passes=PASSES))[benchmark.name]
        except ToolError as error:
            if _under_ci():
                raise ToolError(f"{error} Under CI this fails the test.") from None
            pytest.skip(str(error))
        self._record(name, baseline, stats)
        if stats.error is not None:
            self._amend(outcome="failed", passed=False)
            raise MeasurementError(stats.error)
        settings = load_settings(self._config.rootpath)
        if baseline and not (benchmark.keeps_method or settings.method):
            how = f"set `method = {NEWEST}` in the settings and run {_UPDATE}"
            self._amend(notes=upgrade_note([stats], how))
        if settings.strict and stats.warnings:
            self._amend(outcome=Verdict.SUSPICIOUS, passed=False)
            raise CountAssertionError(
                "\n".join(["A warning fails under `strict`:", *stats.warnings])
            )
        return stats

    def _stored_method(self, benchmark: Benchmark[Any], stats: CallgrindStats) -> int:
        """Which environment's baseline applies is only known after counting."""
        chosen = benchmark.keeps_method or load_settings(self._config.rootpath).method
        if chosen or stats.environment is None:
            return stats.method
        methods = self._baselines.methods(benchmark.name)
        return methods.get(environment_name(stats.environment), stats.method)

    def _record(self, name: str, baseline: str | None, stats: CallgrindStats) -> None:
        total = stats.counts() if stats.error is None else None
        self._records.append(Record(name, baseline, new=total, warnings=stats.warnings))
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

    def _gate(self, name: str, counted: CallgrindStats) -> None:
        stats = reviewable(counted)
        assert stats.environment is not None
        try:
            old = self._baselines.read(name, stats.environment)
        except ReadError as error:
            self._amend(outcome="unreadable baseline", passed=False)
            raise ReadError(f"{error} {_UPDATE} writes it anew.") from None
        if old is None:
            self._lack(name, stats)
            return
        settings = replace(load_settings(self._config.rootpath), renames={})
        head = replace(stats, warnings=counted.warnings)
        result = diff({name: old}, {name: head}, settings=settings)
        row = result[name]
        self._amend(old=row.base, limit=str(row.limit), outcome=row.verdict, passed=row.passed)
        if not result.passed:
            short = replace(row, name=name.partition("::")[2])
            blocks = [
                *text_diff.failure(short, result),
                [f"If this is meant, {_UPDATE} accepts it into {self._file(name, stats)}."],
            ]
            raise CountAssertionError(cells.screen(blocks).rstrip("\n"))

    def _lack(self, name: str, stats: CallgrindStats) -> None:
        assert stats.environment is not None
        others, file = self._baselines.environments(name), self._file(name, stats)
        problem = "This check has no baseline"
        if others:
            problem += (
                f" for this environment, {environment_name(stats.environment)}, "
                f"only for other environments: {', '.join(others)}"
            )
        self._amend(outcome="no baseline", passed=False)
        if _under_ci():
            self._baselines.write(name, stats)
            self._amend(written=file)
            self._lacking.append(
                f"{problem}. The one that it needs has been written to\n  {file}\n"
                "Keep that file as an artifact of this CI job, copy it to the same place in your "
                "checkout, and commit it: `git add artifacts/baselines && git commit`. "
                f"On a machine like this one, {_UPDATE} writes it too."
            )
        elif others:
            self._amend(outcome="no baseline here", passed=True)
            pytest.skip(f"{problem}. {_UPDATE} adds one.")
        else:
            raise CountAssertionError(
                f"{problem}. It counted {stats.counts():,} instructions. "
                f"Write the baseline with {_UPDATE}, and commit {file}."
            )

    def _file(self, name: str, stats: CallgrindStats) -> str:
        assert stats.environment is not None
        return str(self._baselines.path(name, stats.environment).relative_to(self._baselines.root))


def _spec(subject: object, args: Any, kwargs: Any, keywords: dict[str, Any]) -> Spec:
    if isinstance(subject, Timer):
        if args or kwargs:
            raise UsageError(
                "A Timer takes no arguments here. Give them to the Timer, through `setup` or "
                "`globals`, or pass the callable itself with its arguments."
            )
        return spec_of(subject, keywords)
    if not callable(subject):
        raise UsageError(
            f"What is counted must be a callable or a Timer, not {type(subject).__name__}. "
            "Write `instructions.count(parse, doc)`, not `instructions.count(parse(doc))`."
        )
    spec = spec_of(Timer(subject, **keywords))
    spec.args, spec.kwargs = args, kwargs
    return spec


def _marked_keywords(item: pytest.Item) -> dict[str, Any]:
    """The keywords of the module's, the class's and the test's markers. The closest wins."""
    keywords: dict[str, Any] = {}
    for marker in item.iter_markers("instrbench"):
        if marker.args or "stmt" in marker.kwargs:
            raise UsageError(
                "The `instrbench` marker takes only Timer's keywords, and no statement: "
                '`@pytest.mark.instrbench(limit="2%")`.'
            )
        keywords = {**marker.kwargs, **keywords}
    return keywords


def _under_ci() -> bool:
    return any(os.environ.get(name, "").lower() not in ("", "0", "false") for name in _CI_VARIABLES)
