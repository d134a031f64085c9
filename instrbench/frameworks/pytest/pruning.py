"""`--instrbench-prune`: deleting the baselines of what this run shows to be gone.

Not having run is no such proof: a test may be deselected or skipped, or its file may not import.
"""

import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from instrbench.errors import InstrbenchError
from instrbench.frameworks.pytest.inside.items import node_name
from instrbench.frameworks.pytest.summary import Record
from instrbench.host.words import plural
from instrbench.report import cells
from instrbench.results.baselines import Baselines

_KEY = "instrbench_stale"
_NO_PARAMETERS = "NOTSET"


class Pruning:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.baselines = Baselines(config.rootpath)
        self.children: dict[str, list[str]] = {}  # of each file and class that was collected
        self.names: dict[str, str] = {}  # by node id
        self.passed: set[str] = set()
        self.unfinished: set[str] = set()
        self.checked: set[str | None] = set()
        self.stale: set[str] = set()  # files, below the root
        self.said: list[str] = []

    # Innermost, to see a collector's children before other plugins filter them.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        # --last-failed reports the files that it passes over as empty.
        whole = report.passed and not self.config.getoption("lf", False)
        if whole and isinstance(collector, pytest.Module | pytest.Class):
            found = self.children.setdefault(node_name(collector), [])
            found += map(node_name, report.result)
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if name := self.names.get(report.nodeid):
            if not report.passed or hasattr(report, "wasxfail"):
                self.unfinished.add(name)
            elif report.when == "call":
                self.passed.add(name)
        self.checked |= {Record.decode(text).baseline for text in getattr(report, "instrbench", ())}

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.names = {item.nodeid: node_name(item) for item in session.items}

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self.stale.update(getattr(node, "workeroutput", {}).get(_KEY, ()))

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        codes = pytest.ExitCode
        if exitstatus not in (codes.OK, codes.TESTS_FAILED, codes.NO_TESTS_COLLECTED):
            self.said = ["No baseline was pruned, because the run did not finish."]
            return
        root = self.baselines.root
        stored = self.baselines.stored()
        self.stale |= {str(path.relative_to(root)) for name, path in stored if self._is_gone(name)}
        if hasattr(self.config, "workeroutput"):
            self.config.workeroutput[_KEY] = sorted(self.stale)
            return
        self.said = [f"Pruned {plural(len(self.stale), 'baseline')}."]
        try:
            for file in sorted(self.stale):
                self.baselines.remove(root / file)
                self.said.append(f"  {cells.printable(file)}")
        except InstrbenchError as error:
            self.said[0] = f"error: {error}"
            session.exitstatus = codes.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        for line in self.said:
            terminalreporter.write_line(line)

    def _is_gone(self, name: str) -> bool:
        file = Path(os.path.normpath(self.baselines.root / name.partition("::")[0]))
        if not os.path.lexists(file):
            start = self.config.invocation_params.dir
            return any(file.is_relative_to(os.path.normpath(start / a)) for a in self.config.args)
        pieces = name.split("::")
        for node in ("::".join(pieces[:end]) for end in range(1, len(pieces) + 1)):
            if node in self.children and not any(_may_own(c, name) for c in self.children[node]):
                return True
            if node in self.passed and node not in self.unfinished:
                return name not in self.checked
        return False


def _may_own(child: str, name: str) -> bool:
    """A test whose parameters are empty here is skipped, whatever ids it has elsewhere."""
    test, _, parameters = child.rpartition("[")
    is_its_own = name == child or name.startswith(f"{child}::")
    return is_its_own or (_NO_PARAMETERS in parameters and name.startswith(f"{test}["))
