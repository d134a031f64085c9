"""The end of a run of pytest: the summary of its counts, and `--instrbench-save`."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import pytest

from instrbench.errors import InstrbenchError
from instrbench.gate.figures import Change
from instrbench.gate.result import Verdict
from instrbench.host.files import check_writable
from instrbench.host.words import plural
from instrbench.report import cells, remarks
from instrbench.results.artifact import Artifact, now, partial_path
from instrbench.results.costs import INSTRUCTIONS
from instrbench.results.document import read_document
from instrbench.results.schema import VERSION
from instrbench.results.stats import CallgrindStats

_HEADERS = ("test", "old", "new", "delta", "change", "limit", "verdict")
_MOST_QUIET_ROWS = 30


@dataclass(frozen=True)
class Record:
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
