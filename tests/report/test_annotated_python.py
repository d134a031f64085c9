"""Python's lines in a diff and in each report, from results that are made by hand."""

import json

import pytest
from support import make_stats

from instrbench import Artifact, diff
from instrbench.errors import ReadError
from instrbench.report import render
from instrbench.report.listing import View
from instrbench.results.baselines import reviewable
from instrbench.results.counts import CallTree, Context

BASE = [(5, "def f(xs):"), (100, "    for x in xs:"), (300, "        use(x)"), (50, "    end()")]
HEAD = [*BASE[:2], (900, "        use(x, sorted(xs))"), BASE[3]]


def result(lines, first=1, callee=0, below=(), file="m.py"):
    """`f` has these (cost, text) lines. It calls `g`, and the text `below` follows it."""
    costs = {number: cost for number, (cost, _) in enumerate(lines, first) if cost}
    own = sum(costs.values())
    contexts = Context(-1, f"{file}:f", 1, own), Context(0, "lib.py:g", 1, callee)
    tree = CallTree(contexts, own + callee, (), {f"{file}:f": costs})
    text = dict(enumerate([*(text for _, text in lines), *below], first))
    return make_stats(own + callee, call_tree=tree, source_text={file: text})


def changes(base, head):
    row = diff({"k": base}, {"k": head})["k"]
    return [(n.base_line, n.head_line, n.delta, n.edit) for n in row.lines(row.culprit.own)]


def test_lines_are_matched_across_an_edit_above_them():
    assert changes(result(BASE), result(HEAD, first=21)) == [(3, 23, 600, "edited")]


def test_a_line_that_is_added_at_the_end_of_a_file_is_marked():
    assert changes(result(BASE), result([*BASE, (70, "    log()")])) == [(None, 5, 70, "added")]


def test_indenting_a_line_into_a_loop_is_an_edit():
    head = result([*BASE[:3], (500, "        end()")])
    assert changes(result(BASE), head) == [(4, 4, 450, "edited")]


def test_an_edit_that_only_costs_in_a_callee_is_found_among_comments_and_neighbours():
    def side(divisor, comment, callee):
        lines = [BASE[0], (9, f"    g(n // {divisor})"), (9, f"    end()  # {comment}")]
        return result(lines, callee=callee, below=["", "def h():", f"    return {divisor}"])

    assert changes(side(9, "old", 100), side(2, "new", 900)) == [(2, 2, 0, "edited")]


def test_a_base_without_lines_gives_none():
    old = CallTree(result(BASE).call_tree.contexts, 455)
    compared = diff({"k": make_stats(455, call_tree=old)}, {"k": result(HEAD)})
    assert "by Python function" in render(compared, "text")
    assert "Lines of" not in render(compared, "text")


def test_a_baseline_keeps_its_lines_under_short_names():
    base, head = (reviewable(result(side, file="/opt/lib/m.py")) for side in (BASE, HEAD))
    assert changes(base, head) == [(3, 3, 600, "edited")]


def test_stored_lines_that_do_not_add_up_are_refused(tmp_path):
    path = tmp_path / "a.json"
    Artifact({"k": result(BASE)}).save(path)
    document = json.loads(path.read_text())
    document["benchmarks"][0]["call_tree"]["lines"]["m.py:f"]["3"] += 1
    path.write_text(json.dumps(document))
    with pytest.raises(ReadError, match=r"lines that do not add up to the cost of 'm\.py:f'"):
        Artifact.load(path)


def test_every_report_of_a_diff_has_the_edited_line(visit):
    compared = diff({"k": result(BASE)}, {"k": result(HEAD)})
    for name in ("text", "markdown"):
        assert "Lines of f\n  +600  m.py:3  edited  use(x, sorted(xs))\n" in render(compared, name)
    (line,) = json.loads(render(compared, "json"))["benchmarks"][0]["python_functions"][0]["lines"]
    assert (line["line"], line["base"], line["head"], line["edit"]) == (3, 300, 900, "edited")
    shown = [" ".join(t.split()) for t in visit(compared).locator(".source tr").all_inner_texts()]
    assert shown[2:4] == ["100 100 2 for x in xs:", "+600 300 900 3 edited use(x, sorted(xs))"]


def test_show_annotates_the_source(visit):
    artifact, view = Artifact({"k": result(BASE)}), View(lines=True)
    assert " 300    65.9%       3          use(x)\n" in render(artifact, "text", view)
    lines = json.loads(render(artifact, "json", view))["benchmarks"][0]["python_lines"]
    assert {line["line"]: line["count"] for line in lines} == {1: 5, 2: 100, 3: 300, 4: 50}
    assert "use(x)" in visit(artifact).locator(".source tr", has_text="300").inner_text()
