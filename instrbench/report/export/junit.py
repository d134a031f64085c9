"""`--format junit`: a test case per benchmark, for a CI system's test page."""

from collections.abc import Mapping, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from instrbench.errors import EXIT_GATE_FAILED
from instrbench.gate.result import BenchmarkDiff, Diff, Verdict
from instrbench.report import cells, listing, overview, remarks
from instrbench.report.explanation import explain
from instrbench.report.listing import View
from instrbench.report.text import totals
from instrbench.results.artifact import Artifact


def show(artifact: Artifact, view: View) -> str:
    cases = []
    for name, stats in artifact.items():
        total = listing.total(stats, view.event)
        unit = cells.unit(listing.event_of(stats, view.event))
        case = _case(name, {unit: total, **listing.memory_figures(stats)})
        if stats.error is not None:
            lines = cells.printable_lines(stats.error)
            SubElement(case, "error", type="failed", message=lines[0]).text = "\n".join(lines)
        elif view.strict and stats.warnings:
            message = cells.printable_lines(stats.warnings[0])[0]
            SubElement(case, "failure", type=Verdict.SUSPICIOUS.value, message=message)
        _add_output(case, stats.warnings)
        cases.append(case)
    if artifact.partial:
        cases.append(_whole_run("error", "the run was interrupted"))
    return _document(cases)


def diff(result: Diff, view: View) -> str:
    cases = [_comparison(row, view) for row in result.benchmarks]
    if result.way_out and cases and (worst := cases[0].find("*[@message]")) is not None:
        worst.text = cells.screen([[worst.text or ""], remarks.way_out(result)])
    if result.problem:
        cases.append(_whole_run("error" if result.head.partial else "failure", result.problem))
    return _document(cases)


def _comparison(row: BenchmarkDiff, view: View) -> Element:
    values = {"base": row.base, "head": row.head, "delta": row.delta, "verdict": row.verdict}
    for name, figure in row.memory.items():
        values |= {f"{name}_{side}": getattr(figure, side) for side in ("base", "head", "delta")}
    case = _case(row.name, values)
    if not row.passed:
        causes = [
            line
            for text in filter(None, (row.error, *row.reasons))
            for line in cells.printable_lines(text)
        ]
        message = overview.headline(row)
        kind = "failure" if row.exit_status == EXIT_GATE_FAILED else "error"
        blocks = [totals([row], View()), causes, *explain(row, view)]
        SubElement(case, kind, type=row.verdict.value, message=message).text = cells.screen(blocks)
    _add_output(case, (*row.warnings, *row.notes))
    return case


def _case(name: str, values: Mapping[str, object]) -> Element:
    case = Element("testcase", classname="instrbench", name=cells.printable(name), time="0")
    if known := {key: value for key, value in values.items() if value is not None}:
        properties = SubElement(case, "properties")
        for key, value in known.items():
            SubElement(properties, "property", name=cells.printable(key), value=str(value))
    return case


def _whole_run(kind: str, message: str) -> Element:
    case = _case("the whole run", {})
    SubElement(case, kind, message=message)
    return case


def _add_output(case: Element, sentences: Sequence[str]) -> None:
    if sentences:
        SubElement(case, "system-out").text = "\n".join(cells.printable_lines("\n".join(sentences)))


def _document(cases: Sequence[Element]) -> str:
    tally = {
        "name": "instrbench",
        "tests": str(len(cases)),
        "failures": str(sum(case.find("failure") is not None for case in cases)),
        "errors": str(sum(case.find("error") is not None for case in cases)),
    }
    root = Element("testsuites", tally)
    SubElement(root, "testsuite", tally, skipped="0").extend(cases)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
