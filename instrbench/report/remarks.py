"""Errors, warnings and notes, each said once however many benchmarks it is true of."""

from collections.abc import Iterable
from typing import NamedTuple

from instrbench.gate.history import History, Mark
from instrbench.gate.result import Diff
from instrbench.host.messages import some
from instrbench.report.cells import indented, printable, printable_lines
from instrbench.report.clock import layout_note, why_untimed
from instrbench.report.listing import View
from instrbench.report.names import benchmark, function
from instrbench.results.artifact import Artifact
from instrbench.results.stats import CallgrindStats, recompile_reason
from instrbench.results.warnings import UNCODED, code_of

_MOST_NOTES = 20
_LONGEST_NAME = 80


class Remark(NamedTuple):
    kind: str  # "error", "warning" or "note"
    text: str  # safe to print, with the names of its benchmarks first


def with_code(warning: str) -> str:
    """A warning with the code that `ignore-warnings` takes."""
    return warning if code_of(warning) == UNCODED else f"{warning} [{code_of(warning)}]"


def of_result(stats: CallgrindStats) -> dict[str, Iterable[str | None]]:
    """One result's errors, warnings and notes, by kind. None stands for nothing to say."""
    agree = len(stats.repeats) > len(set(stats.repeats)) == 1 and not stats.ranges
    recompile = recompile_reason(stats)
    notes = [
        f"Not counted: {', '.join(stats.uncounted)}" if stats.uncounted else None,
        stats.untimed and f"Not timed: {stats.untimed}",
        recompile and f"It is a recompile: {recompile}",
        f"All {len(stats.repeats)} repeats agree: the spread is 0." if agree else None,
    ]
    return {"error": [stats.error], "warning": list(map(with_code, stats.warnings)), "note": notes}


def of_artifact(artifact: Artifact) -> list[Remark]:
    said = {name: of_result(stats) for name, stats in artifact.items()}
    return [
        remark
        for kind in next(iter(said.values()), ())
        for remark in grouped(kind, ((n, text) for n in said for text in said[n][kind]), len(said))
    ]


def of_diff(result: Diff, view: View) -> list[Remark]:
    """A diff's errors, warnings and notes. Only the list of notes is ever cut short."""
    rows, size = result.benchmarks, len(result)
    errors = ((r.name, text) for r in rows for text in (r.error, *r.reasons))
    deciding_first = sorted(rows, key=lambda row: not row.gated)
    warnings = ((r.name, with_code(text)) for r in deciding_first for text in r.warnings)
    untimed = ((r.name, f"Not timed: {why}") for r in rows if (why := why_untimed(r)))
    notes = ((r.name, text) for r in rows for text in (*r.notes, layout_note(r)))
    noted = grouped("note", [*notes, *untimed], size)
    if not view.all and (rest := len(noted) - _MOST_NOTES) > 1:
        noted[_MOST_NOTES:] = [Remark("note", f"{rest:,} more notes (--all lists them)")]
    return [
        *grouped("error", errors, size),
        *grouped("warning", warnings, size),
        *(Remark("note", printable(note)) for note in (*result.notes, *_not_run(result, view))),
        *noted,
    ]


def _not_run(result: Diff, view: View) -> list[str]:
    names = [
        f"{function(each.function, _LONGEST_NAME)} ({each.file})" if each.function else each.file
        for each in result.not_run
    ]
    listed = some(names, len(names) if view.all else 5)
    return [f"Changed, but run by no benchmark: {listed}."] if names else []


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
    """Make one remark of each sentence in the (name, sentence) pairs, naming its benchmarks."""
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
    """The remarks as lines of text."""
    return [line for remark in remarks for line in f"{remark.kind}: {remark.text}".split("\n")]


def way_out(result: Diff) -> list[str]:
    """The sentence on how to accept what fails, followed by the lines that it speaks of."""
    return [result.way_out, *result.accept_lines] if result.way_out else []
