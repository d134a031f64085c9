"""Errors, warnings and notes, each said once however many benchmarks it is true of."""

from collections.abc import Iterable
from typing import NamedTuple

from instrbench.gate.history import History, Mark
from instrbench.gate.result import Diff
from instrbench.model.facts import recompile_reason
from instrbench.model.stats import CallgrindStats
from instrbench.model.words import some
from instrbench.report import timing
from instrbench.report.cells import indented, printable, printable_lines
from instrbench.report.names import benchmark
from instrbench.report.view import View
from instrbench.store.artifact import Artifact

_MOST_NOTES = 20
_LONGEST_NAME = 80


class Remark(NamedTuple):
    kind: str  # "error", "warning", "note" and so on
    text: str  # safe to print, with the names of its benchmarks first

    @property
    def lines(self) -> list[str]:
        return f"{self.kind}: {self.text}".split("\n")


def of_result(stats: CallgrindStats) -> dict[str, Iterable[str | None]]:
    """What is to be said of one result, by kind."""
    agree = len(stats.repeats) > len(set(stats.repeats)) == 1
    return {
        "error": [stats.error],
        "warning": stats.warnings,
        "not counted": [", ".join(stats.uncounted)],
        "not timed": [stats.extras.untimed],
        "recompile": [recompile_reason(stats)],
        "note": [f"All {len(stats.repeats)} repeats agree: the spread is 0."] if agree else [],
    }


def of_artifact(artifact: Artifact) -> list[Remark]:
    said = {name: of_result(stats) for name, stats in artifact.items()}
    return [
        remark
        for kind in next(iter(said.values()), ())
        for remark in grouped(kind, ((n, text) for n in said for text in said[n][kind]), len(said))
    ]


def of_diff(result: Diff, view: View) -> list[Remark]:
    """Errors, reasons, warnings and notes. Only times and notes are ever cut short."""
    rows, size = result.benchmarks, len(result)
    notes = grouped("note", ((r.name, t) for r in rows for t in r.notes), size)
    deciding_first = sorted(rows, key=lambda row: not row.gated)
    times = grouped("time", ((r.name, timing.of_row(r)) for r in rows), size)
    return [
        *grouped("error", ((r.name, r.error) for r in rows), size),
        *grouped("incomparable", ((r.name, t) for r in rows for t in r.reasons), size),
        *grouped("warning", ((r.name, t) for r in deciding_first for t in r.warnings), size),
        *_cut_short(times, view),
        *grouped("not timed", ((r.name, timing.untimed(r)) for r in rows), size),
        *(Remark("note", printable(note)) for note in result.notes),
        *_cut_short(notes, view),
    ]


def _cut_short(remarks: list[Remark], view: View) -> list[Remark]:
    if view.all or len(remarks) <= _MOST_NOTES + 1:
        return remarks
    kind, rest = remarks[0].kind, len(remarks) - _MOST_NOTES
    return [*remarks[:_MOST_NOTES], Remark(kind, f"{rest:,} more {kind}s (--all lists them)")]


def of_history(history: History) -> list[Remark]:
    said: dict[str, list[tuple[str, str]]] = {"error": [], "note": []}
    for name, points in history.benchmarks.items():
        for point in points:
            kind = "error" if Mark.FAILED in point.marks else "note"
            said[kind] += ((name, f"run {point.run}: {note}") for note in point.notes)
    return [
        *(remark for kind in said for remark in grouped(kind, said[kind], len(history.benchmarks))),
        *(Remark("note", note) for note in history.notes),
    ]


def grouped(kind: str, said: Iterable[tuple[str, str | None]], benchmarks: int) -> list[Remark]:
    """A remark for each distinct sentence among (name, sentence), of so many benchmarks."""
    names_by_text: dict[str, list[str]] = {}
    for name, text in said:
        if text:
            names_by_text.setdefault(text, []).append(name)
    remarks = []
    for text, names in names_by_text.items():
        who = (
            f"all {benchmarks:,} benchmarks"
            if len(names) == benchmarks > 3
            else some((benchmark(name, _LONGEST_NAME) for name in names), 3)
        )
        first, *more = printable_lines(text)
        remarks.append(Remark(kind, "\n".join([f"{printable(who)}: {first}", *indented(more)])))
    return remarks


def flat(remarks: Iterable[Remark]) -> list[str]:
    return [line for remark in remarks for line in remark.lines]
