"""Running one test inside the worker, with fixtures that count, and saying how it ended."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Generator
from pathlib import Path
from traceback import walk_tb
from typing import TYPE_CHECKING, Any

import pytest

from instrbench.frameworks.pytest.inside.benchmark_fixture import BenchmarkFixture
from instrbench.frameworks.pytest.inside.instructions_fixture import (
    InstructionsInWorker,
    give_up_when_idle,
)
from instrbench.frameworks.pytest.inside.items import kind_of, node_name, skip_reason
from instrbench.worker import suite
from instrbench.worker.counting import Stop

if TYPE_CHECKING:
    from instrbench.worker.counting import Counting
    from instrbench.worker.messages import Report

_READS_STATS = (
    "The test reads `benchmark.stats`, which holds pytest-benchmark's timings. Counting takes "
    "none, so it is None, as under `--benchmark-disable`. Put those lines under "
    "`if benchmark.stats:`."
)
_GONE = (
    "pytest did not collect this test under Valgrind. Give it the same name on every run: "
    "its parameters' ids must not come from a clock, a random number or an environment variable."
)


class OneTest:
    """A plugin for the process that runs one test."""

    def __init__(self) -> None:
        self.tools: list[str] = []
        self._collected: list[pytest.Item] = []
        self._by_name: dict[str, pytest.Item] = {}
        self._collection_errors: list[str] = []
        self._counting: Counting | None = None
        self._benchmark: BenchmarkFixture | None = None
        self._instructions: InstructionsInWorker | None = None
        self._reports: list[pytest.TestReport] = []
        self._raised: list[BaseException] = []
        self._skip_variables: list[str] = []

    def index(self, session: pytest.Session) -> None:
        """Do before the fork what every job would have to."""
        self._by_name = {node_name(item): item for item in (*self._collected, *session.items)}
        modules = [getattr(item, "module", None) for item in self._collected]
        plugins = session.config.pluginmanager.get_plugins()
        modules += [p for p in plugins if str(getattr(p, "__file__", "")).endswith("conftest.py")]
        for module in filter(None, modules):  # What their functions change is put back.
            setattr(module, suite.MARK, True)
        for name, module in list(sys.modules.items()):
            if name.startswith(("instrbench.worker", "instrbench.frameworks")):
                vars(module)["__tracebackhide__"] = True

    def run(self, session: pytest.Session, name: str, counting: Counting | None) -> Report:
        if not self._by_name:
            self.index(session)
        if name not in self._by_name:
            return {"error": "\n".join(self._collection_errors) or _GONE}
        item, self._counting = self._by_name[name], counting
        if counting and (factory := getattr(item.config, "_tmp_path_factory", None)):
            # pytest's own is numbered, and its name would grow.
            factory._given_basetemp, factory._basetemp = Path(counting.folder, "tmp"), None
        if counting and counting.request.get("runs_outside_too"):
            give_up_when_idle()
        warms_up = bool(counting and counting.warms_up)
        outcome = self._run(item)
        is_outside_too = counting and "runs_outside_too" in counting.request
        if "skipped" in outcome and not (self._has_begun() or is_outside_too):
            # A fixture may skip all but a run of the benchmarks.
            vars(item.config.option).update(
                codspeed=True, benchmark_only=True, benchmark_enable=True
            )
            self._reports, self._benchmark, self._instructions = [], None, None
            if counting:
                counting.warms_up = warms_up
            outcome = self._run(item)
        return outcome

    def _has_begun(self) -> bool:
        """Whether the test has come as far as something to count."""
        has_stopped = bool(self._counting and self._counting.has_stopped)
        return has_stopped or bool(self._benchmark and self._benchmark.was_used)

    def _run(self, item: pytest.Item) -> Report:
        if (counting := self._counting) and counting.warms_up:
            # With its parent as the next test, only the test's own fixtures are torn down.
            item.ihook.pytest_runtest_protocol(item=item, nextitem=item.parent)
            counting.warms_up, self._benchmark = False, None
            self._reports = [report for report in self._reports if report.failed]
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        return self._outcome()

    def _outcome(self) -> Report:
        if failed := [report for report in self._reports if report.failed]:
            report, error = failed[0], self._raised[0] if self._raised else None
            crash = getattr(report.longrepr, "reprcrash", None)
            reason = crash.message if crash else getattr(report.longrepr, "errorstring", "")
            first_line = reason.strip().partition("\n")[0] or report.longreprtext.partition("\n")[0]
            stats_were_read = self._benchmark and self._benchmark.stats_were_read
            if stats_were_read and isinstance(error, AttributeError | TypeError):
                return {"error": f"{_READS_STATS}\n{report.longreprtext}"}
            said = f"The test failed: {first_line}\n{report.longreprtext}"
            return {"error": said, "asserted": isinstance(error, AssertionError)}
        # What is skipped or expected to fail after its call has been counted keeps that count.
        is_counted = (
            self._benchmark and self._benchmark.was_used and not self._benchmark.call_raised
        )
        if not is_counted and (skipped := [report for report in self._reports if report.skipped]):
            return {"skipped": skip_reason(skipped[0]), "skip_variables": self._skip_variables}
        if self._benchmark and self._benchmark.call_raised:
            return {"skipped": "its call raises, as the test expects, and so cannot be counted"}
        return {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_load_initial_conftests(self) -> None:
        self.tools = [name for name in sys.modules if "." not in name]

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._collected.append(item)  # Deselecting was the dry run's business.

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._collection_errors.append(report.longreprtext)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self) -> Generator[None, None, None]:
        yield from _ending_quietly()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        if self._counting and kind_of(item) == "marker":
            self._count_whole(item)
        yield from _ending_quietly()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self) -> Generator[None, None, None]:
        yield from _ending_quietly()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        """Note the strings of a function that reads the environment and calls `pytest.skip`."""
        if call.excinfo and call.excinfo.errisinstance(pytest.skip.Exception):
            codes = [frame.f_code for frame, _ in walk_tb(call.excinfo.tb)]
            own = (code for code in codes[-2:] if {"environ", "getenv"} & {*code.co_names})
            self._skip_variables = [c for code in own for c in code.co_consts if type(c) is str]

    def pytest_exception_interact(self, call: pytest.CallInfo[None]) -> None:
        self._raised += [call.excinfo.value] if call.excinfo else []

    def _count_whole(self, item: Any) -> None:
        """Count the test's function. An async one needs its plugin, so that is counted too."""
        is_plain = inspect.isroutine(getattr(item, "obj", None))
        where = "obj" if is_plain and not inspect.iscoroutinefunction(item.obj) else "runtest"
        test, fixture = (
            getattr(item, where),
            BenchmarkFixture(item, self._counting.call if self._counting else None),
        )

        @functools.wraps(test)
        def counted(*args: Any, **kwargs: Any) -> Any:
            return fixture(test, *args, **kwargs)

        setattr(item, where, counted)
        item.addfinalizer(lambda: setattr(item, where, test))

    @pytest.fixture
    def codspeed_benchmark(self, request: pytest.FixtureRequest) -> BenchmarkFixture:
        count = self._counting.call if self._counting else None
        if self._counting and kind_of(request.node) == "instructions":
            is_gated_here = "runs_outside_too" in self._counting.request
            count = None if is_gated_here else self._counts_of(request.node).benchmark
        self._benchmark = self._benchmark or BenchmarkFixture(request.node, count)
        return self._benchmark

    @pytest.fixture
    def benchmark(self, codspeed_benchmark: BenchmarkFixture) -> BenchmarkFixture:
        return codspeed_benchmark

    @pytest.fixture
    def benchmark_weave(self, benchmark: BenchmarkFixture) -> object:
        return benchmark.weave

    @pytest.fixture
    def instructions(self, request: pytest.FixtureRequest) -> InstructionsInWorker:
        return self._counts_of(request.node)

    def _counts_of(self, item: pytest.Item) -> InstructionsInWorker:
        if self._counting is None:
            pytest.skip("It needs Valgrind.")
        self._instructions = self._instructions or InstructionsInWorker(item, self._counting)
        return self._instructions


def _ending_quietly() -> Generator[None, None, None]:
    """Where the job has what it came for, go on to the teardown as after a skip."""
    try:
        yield
    except Stop:
        pytest.skip()
