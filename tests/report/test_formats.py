import csv
import io
import json
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from support import make_stats

from instrbench import Artifact, diff
from instrbench.cli.reporting import Report, conclude
from instrbench.report import render
from instrbench.results.definition import Definition
from instrbench.settings import Settings
from instrbench.workflows.baseline import Gate

NAMES = ["a|b", "`c`", "<script>", "=1+1", "@you", "x\\|y", "*z* &amp; _w_", "007", "```\n# h"]
FAILED = make_stats({}, error="It crashed.\n\x1b[31mred")


def awkward(total):
    return Artifact({name: make_stats({f"k.c:{name}": total}) for name in NAMES})


def spelled(names):
    return sorted(name.replace("\n", "\\n") for name in names)


@pytest.fixture
def mixed():
    base = {name: make_stats(100) for name in ("grew", "same", "gone", "broke")}
    return diff(base, {"grew": make_stats(150), "same": make_stats(100), "broke": FAILED})


def test_markdown_screen(mixed):
    assert render(mixed, "markdown").split("\n\n")[:5] == [
        "### instrbench FAILED: 1 failed, 1 regressed, 1 missing, 1 unchanged",
        "```text\n"
        "base  this run  gcc 12.2.0, Valgrind 3.19.0, x86_64\n"
        "head  this run  same environment\n"
        "```",
        "| benchmark | base | head | delta | change | limit | verdict |\n"
        "| :-- | --: | --: | --: | --: | --: | :-- |\n"
        "| `broke` | 100 | - | - | - | 1% | FAILED |\n"
        "| `grew` | 100 | 150 | +50 | +50.00% | 1% | REGRESSED |\n"
        "| `gone` | 100 | - | - | - | 1% | MISSING |",
        "1 more unchanged (--all lists them)",
        "```text\nWhere grew changed\n  +50  kernel  kernel.c  more expensive per call\n```",
    ]


@pytest.mark.parametrize(
    "subject", [awkward(1), diff(awkward(1), awkward(2))], ids=["show", "diff"]
)
def test_names_stay_text(subject):
    page = MarkdownIt("commonmark").enable("table").render(render(subject, "markdown"))
    tree = ElementTree.fromstring(f"<div>{page}</div>")
    assert sorted(code.text for code in tree.iterfind(".//td/code")) == spelled(NAMES)
    assert {e.tag for e in tree} == {"h3", "pre", "table"}

    cases = ElementTree.fromstring(render(subject, "junit")).iter("testcase")
    assert sorted(case.get("name") for case in cases) == spelled(NAMES)

    names = [row["name"] for row in csv.DictReader(io.StringIO(render(subject, "csv")))]
    assert sorted(names) == spelled(f"'{n}" if n[0] in "=@" else n for n in NAMES)

    records = json.loads(render(subject, "json"))["benchmarks"]
    assert sorted(record["name"] for record in records) == sorted(NAMES)


def test_markdown_fits_a_comment_and_keeps_the_worst():
    def side(growth):
        return Artifact(
            {
                f"{'é' * 150}{n}": make_stats(1000 + growth * n, warnings=(f"{'w' * 300}{n}",))
                for n in range(1, 2001)
            }
        )

    text = render(diff(side(0), side(20)), "markdown")
    assert len(text.encode()) < 65_536
    assert "2000` | 1,000 | 41,000 |" in text
    assert "more rows did not fit" in text
    assert len(render(side(1), "markdown").encode()) < 65_536


def test_junit_tells_errors_from_failures(mixed):
    suite = ElementTree.fromstring(render(mixed, "junit"))[0]
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["4", "2", "1"]
    failure = suite.find("testcase[@name='grew']/failure")
    assert failure.get("message") == "regressed: +50 instructions (+50.00%), limit 1%"
    assert "+50  kernel" in failure.text


def test_junit_fails_an_empty_comparison():
    assert ElementTree.fromstring(render(diff({}, {}), "junit")).get("failures") == "1"


def test_csv_of_a_diff_keeps_numbers_as_numbers():
    assert render(diff({"k": make_stats(300)}, {"k": make_stats(200)}), "csv") == (
        "name,event,base,head,delta,percent,limit,verdict,gated,notes\n"
        "k,Ir,300,200,-100,-33.3333,1%,improved,True,\n"
    )


def test_csv_has_a_column_per_scalar_fact():
    facts = {"graph": "fwd", "shapes": [1], "metrics": {"bytes": None, "kernels": 2}, "name": "f"}
    artifact = Artifact({"a": make_stats(5, facts=facts, uncounted=("mm",)), "b": make_stats(6)})
    assert render(artifact, "csv") == (
        "name,number,total,error,warnings,uncounted,graph,metrics.bytes,metrics.kernels,fact.name\n"
        "a,1,5,,,mm,fwd,,2,f\n"
        "b,1,6,,,,,,,\n"
    )


def test_trackers_get_what_was_counted():
    gemm = make_stats(1200, definition=Definition("c", params={"n": 64}))
    artifact = Artifact({"gemm[n=64]": gemm, "broke": FAILED})
    measures = {"instructions": {"value": 1200}}
    expected = {
        "bencher": {"gemm[n=64]": measures},
        "bencher-v1": {"gemm": [{"parameters": {"n": 64}, "measures": measures}]},
        "github-benchmark": [{"name": "gemm[n=64]", "unit": "instructions", "value": 1200}],
    }
    for subject in (artifact, diff({"gemm[n=64]": make_stats(1)}, artifact)):
        assert {format: json.loads(render(subject, format)) for format in expected} == expected


def test_json_of_a_diff(mixed):
    document = json.loads(render(mixed, "json"))
    keys = ("name", "base", "head", "delta", "verdict")
    assert document["passed"] is False
    assert [[record[key] for key in keys] for record in document["benchmarks"]] == [
        ["broke", 100, None, None, "failed"],
        ["grew", 100, 150, 50, "regressed"],
        ["gone", 100, None, None, "missing"],
        ["same", 100, 100, 0, "unchanged"],
    ]
    (function,) = document["benchmarks"][1]["functions"]
    assert (function["function"], function["file"], function["delta"]) == ("kernel", "kernel.c", 50)


def test_json_of_an_artifact():
    artifact = Artifact({"a": make_stats({"k.c:f [app]": 1, "k.c:g": 2}, number=3), "b": FAILED})
    good, bad = json.loads(render(artifact, "json"))["benchmarks"]
    assert (good["number"], good["total"], good["events"]) == (3, 3, {"Ir": 3})
    assert good["functions"] == [
        {"function": "g", "file": "k.c", "object": "", "self": 2, "inclusive": 2, "calls": 1},
        {"function": "f", "file": "k.c", "object": "app", "self": 1, "inclusive": 1, "calls": 1},
    ]
    assert (bad["total"], bad["error"], bad["functions"]) == (None, FAILED.error, [])


def test_a_diff_is_a_table_in_jupyter_and_a_screen_when_printed():
    result = diff(awkward(1), awkward(2))
    tree = ElementTree.fromstring(f"<div>{result._repr_html_()}</div>")
    assert sorted(row[0].text for row in tree.iterfind(".//tbody/tr")) == spelled(NAMES)
    assert f"{result}\n" == render(result)


@pytest.mark.parametrize(("strict", "status", "failures"), [(False, 0, "0"), (True, 3, "1")])
def test_junit_agrees_with_the_status_where_a_warning_fails(tmp_path, strict, status, failures):
    run = Artifact({"sound": make_stats(100), "doubtful": make_stats(100, warnings=("Empty.",))})
    report = Report("junit", output=tmp_path / "report.xml")
    with pytest.raises(SystemExit, match=str(status)):
        conclude(run, None, Gate(Settings(strict=strict)), report)
    assert ElementTree.parse(tmp_path / "report.xml").getroot().get("failures") == failures
