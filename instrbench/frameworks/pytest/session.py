"""The end of a run of pytest: the summary of its counts, saving them, and pruning baselines."""

import json
import os
from collections.abc import Generator, Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pytest

from instrbench.errors import InstrbenchError
from instrbench.frameworks.pytest.inside.items import node_name
from instrbench.gate.figures import Change
from instrbench.gate.result import Verdict
from instrbench.host.files import check_writable
from instrbench.host.messages import plural
from instrbench.host.secrets import Secrets
from instrbench.report import cells, remarks
from instrbench.results.artifact import Artifact, now, partial_path
from instrbench.results.baselines import Baselines
from instrbench.results.costs import INSTRUCTIONS
from instrbench.results.document import read_document
from instrbench.results.schema import VERSION
from instrbench.results.stats import CallgrindStats
from instrbench.settings import load_settings

_HEADERS = ("test", "old", "new", "delta", "change", "limit", "verdict")
_MOST_QUIET_ROWS = 30
_KEY = "instrbench_stale"
_NO_PARAMETERS = "NOTSET"


@dataclass
class Record:
    """One count of a test. pytest-xdist carries it from a worker as text."""

    name: str  # distinct within the run
    baseline: str | None = None  # the name that it was checked under
    old: int | None = None
    new: int | None = None
    limit: str | None = None
    outcome: str = ""  # a verdict, or what became of its baseline
    passed: bool = True
    written: str | None = None  # the file
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    artifact: str | None = None  # the whole result, if the run is to be saved

    def fail(self, outcome: str) -> None:
        self.outcome, self.passed = outcome, False

    def encode(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def decode(cls, text: str) -> "Record":
        return cls(**json.loads(text))


class Session:
    """Gathers the records of all tests, in the process that reports."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.records: dict[str, Record] = {}
        self.closing: list[str] = []
        self.path: Path | None = None
        if (given := config.getoption("instrbench_save")) is not None:
            check_writable(path := os.path.join(config.invocation_params.dir, given))
            self.path = Path(path)

    def add(self, encoded: Iterable[str]) -> None:
        self.records |= {record.name: record for record in map(Record.decode, encoded)}

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self.path is None:
            return
        stopped = exitstatus == pytest.ExitCode.INTERRUPTED or bool(session.shouldfail)
        try:
            self.closing.append(self._save(self.path, stopped))
        except InstrbenchError as error:
            self.closing.append(f"error: {error}")
            session.exitstatus = exitstatus or pytest.ExitCode.TESTS_FAILED

    def _save(self, path: Path, partial: bool) -> str:
        results: dict[str, CallgrindStats] = {}
        for record in self.records.values():
            if record.artifact is not None:
                results |= read_document(record.name, record.artifact.encode(), VERSION)[1]
        if not results:
            return f"Nothing was counted, so {path} was not written."
        path = partial_path(path) if partial else path
        Artifact(results, partial=partial, created=now()).save(path)
        marked = ", marked as partial," if partial else ""
        return f"Stored {plural(len(results), 'count')}{marked} in {path}"

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        records = sorted(self.records.values(), key=lambda r: (r.passed, _is_quiet(r), r.name))
        table = _table(records, self.config.get_verbosity() > 0)
        warnings = ((record.name, text) for record in records for text in record.warnings)
        notes = remarks.flat(remarks.grouped("warning", warnings, len(records)))
        notes += dict.fromkeys(f"note: {note}" for record in records for note in record.notes)
        terminalreporter.write_sep("=", "instrbench")
        screen = cells.screen([table, [*notes, *_advice(records), *self.closing]])
        for line in screen.splitlines():
            terminalreporter.write_line(line)


def _is_quiet(record: Record) -> bool:
    return record.outcome in ("", Verdict.UNCHANGED)


def _table(records: Sequence[Record], everything: bool) -> list[str]:
    room = len(records) if everything else sum(not _is_quiet(r) for r in records) + _MOST_QUIET_ROWS
    rows = []
    for record in records[:room]:
        change = Change(INSTRUCTIONS, INSTRUCTIONS, record.old, record.new, None)
        rows.append(
            [
                record.name,
                cells.count(record.old),
                cells.count(record.new),
                cells.signed(change.delta),
                cells.percent(change.percent),
                record.limit or cells.NOTHING,
                (record.outcome if record.passed else record.outcome.upper()) or "counted",
            ]
        )
    rest = len(records) - len(rows)
    return cells.table(rows, "brrrrrl", _HEADERS) + [f"{rest:,} more (-v lists them)"] * bool(rest)


def _advice(records: Sequence[Record]) -> list[str]:
    advice = []
    if slack := sum(record.outcome == Verdict.IMPROVED for record in records):
        advice.append(
            f"An improvement has left {plural(slack, 'baseline')} slack, so that as large a "
            "regression would pass. Tighten with `pytest --instrbench-update`."
        )
    if written := [record.written for record in records if record.written]:
        advice.append(f"Wrote {plural(len(written), 'baseline')}, to be committed:")
        advice += cells.indented(map(cells.printable, written[:_MOST_QUIET_ROWS]))
        advice += ["  ..."] * (len(written) > _MOST_QUIET_ROWS)
    return advice


class Pruning:
    """`--instrbench-prune`: deletes the baselines of what this run shows to be gone.

    Not having run is no proof: a test may be deselected or skipped, or its file may not import.
    """

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.baselines = Baselines(config.rootpath)
        self.secrets = Secrets(load_settings(config.rootpath).pass_environ)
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
            found = self.children.setdefault(self._name(collector), [])
            found += map(self._name, report.result)
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if name := self.names.get(report.nodeid):
            if not report.passed or hasattr(report, "wasxfail"):
                self.unfinished.add(name)
            elif report.when == "call":
                self.passed.add(name)
        self.checked |= {Record.decode(text).baseline for text in getattr(report, "instrbench", ())}

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.names = {item.nodeid: self._name(item) for item in session.items}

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

    def _name(self, node: pytest.Item | pytest.Collector) -> str:
        return self.secrets.out_of_name(node_name(node))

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
