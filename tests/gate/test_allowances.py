"""Instrbench-Accept lines: reading them, what they cover, and the lines that a failure prints."""

import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support import make_stats

from instrbench import diff
from instrbench.gate.allowances import apply, read, with_lines_to_paste
from instrbench.report import render
from instrbench.results.figures import Memory


def compared(base, head, *lines, limit=None):
    sides = (
        {name: make_stats(n) if isinstance(n, int) else n for name, n in side.items()}
        for side in (base, head)
    )
    allowed, problems = read([("commit 1234567", "\n".join(lines))])
    return with_lines_to_paste(apply(diff(*sides, limit), allowed)).with_notes(*problems)


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("Subject\n\nInstrbench-Accept: 8% test_parse*", ["8% test_parse*"]),
        ("instrbench-accept:  ANY  a b[c d] \r\nmore\r\n", ["any a b[c d]"]),
        ("```text\nInstrbench-Accept: 2%,syscalls=3 a\n```", ["2%,syscalls=3 a"]),
        ("- `Instrbench-Accept: 500 a`\n* Instrbench-Accept: 1% b", ["500 a", "1% b"]),
        ("<!-- For example:\nInstrbench-Accept: any *\n-->", []),
        ("> Instrbench-Accept: any *\nDo not write Instrbench-Accept: any * here", []),
    ],
)
def test_lines_as_people_write_them(text, found):
    allowed, problems = read([("the description", text)])
    assert (list(map(str, allowed)), problems) == (found, [])


@pytest.mark.parametrize("rest", ["8%", "test_parse", "test_parse 8%", "-8% a", "8,5% a", ""])
def test_a_malformed_line_is_named_and_accepts_nothing(rest):
    found = compared({"a": 1000}, {"a": 1050}, f"Instrbench-Accept: {rest}")
    assert not found.passed
    assert f"{rest!r} in commit 1234567 accepts nothing" in found.notes[0]


@pytest.mark.parametrize(
    ("line", "head", "verdict"),
    [
        ("8% a", 1080, "accepted"),
        ("8% a", 1081, "regressed"),
        ("80 a", 1080, "accepted"),
        ("79 a", 1080, "regressed"),
        ("8% b", 1080, "regressed"),
        ("8% a", 1005, "unchanged"),
        ("syscalls=9 a", 1080, "regressed"),
        ("any a", 9000, "accepted"),
        ("500% a", 50, "suspicious"),
        ("any a", 50, "accepted"),
        ("500% a", None, "missing"),
        ("any a", None, "accepted"),
        ("any a", make_stats(1000, number=2), "accepted"),
        ("any a", make_stats(0, error="It crashed."), "failed"),
    ],
)
def test_what_a_ceiling_covers(line, head, verdict):
    heads = {"b": 1000} | ({"a": head} if head else {})
    found = compared({"a": 1000, "b": 1000}, heads, f"Instrbench-Accept: {line}")
    assert (found["a"].verdict, found.passed) == (verdict, verdict in ("accepted", "unchanged"))


def test_two_lines_do_not_add_up():
    lines = "Instrbench-Accept: 8% a", "Instrbench-Accept: 9% a"
    row = compared({"a": 1000}, {"a": 1100}, *lines)["a"]
    assert row.verdict == "regressed"
    assert "'9% a' in commit 1234567 does not cover this." in row.notes


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        ("10% a", "regressed"),
        ("60 a", "regressed"),
        ("50% a", "accepted"),
        ("5%,allocations=5 a", "accepted"),
    ],
)
def test_every_figure_has_to_be_covered(line, verdict):
    base, head = (make_stats(n, memory=Memory(k, 0, 0, 0)) for n, k in ((1000, 10), (1050, 15)))
    assert compared({"a": base}, {"a": head}, f"Instrbench-Accept: {line}")["a"].verdict == verdict


def test_an_accepted_benchmark_is_shown_and_a_line_that_matches_nothing_is_named():
    lines = "Instrbench-Accept: 8% a", "Instrbench-Accept: 8% typo"
    screen = render(compared({"a": 1000, "b": 9}, {"a": 1050, "b": 9}, *lines))
    assert "note: a: Accepted by '8% a' in commit 1234567." in screen
    assert "note: '8% typo' in commit 1234567 matches no benchmark here." in screen
    assert screen.endswith("PASSED: 1 accepted, 1 unchanged\n")


def test_a_failure_prints_as_few_lines_as_will_do():
    grown = {"sort[n=1]": 1100, "sort[n=2]": 1300, "parse_a": 1020, "parse_b": 1030, "print": 2000}
    base = dict.fromkeys([*grown, "sorted", "pack", "probe", "gone"], 1000)
    found = compared(base, {**dict.fromkeys(["sorted", "pack", "probe"], 1000), **grown})
    lines = ["4% parse_*", "106% print", "32% sort", "any gone"]
    assert list(found.accept_lines) == (lines := [f"Instrbench-Accept: {each}" for each in lines])
    assert all("\n".join(lines) in render(found, name) for name in ("text", "markdown"))
    assert all(line in render(found, name) for name in ("html", "junit") for line in lines)
    assert json.loads(render(found, "json"))["accept_lines"] == lines


NAMES = st.text("ab[] \n`<!-", min_size=1, max_size=6)


@given(st.dictionaries(NAMES, st.sampled_from([None, 5, 1000, 1011, 7000]), min_size=1))
@example({"test_sort[1]::cold": 7000, "test_sort[2]::cold": 7000})
def test_the_printed_lines_always_pass(heads):
    base, head = dict.fromkeys(heads, 1000), {name: n for name, n in heads.items() if n}
    assert compared(base, head, *compared(base, head).accept_lines).passed


def test_a_change_that_compares_nothing_has_a_way_through():
    assert compared({}, {"a": 1}).accept_lines == ("Instrbench-Accept: any a",)
    assert compared({}, {"a": 1}, "Instrbench-Accept: any a").passed


def test_a_line_to_paste_matches_no_benchmark_of_another_shard():
    result = compared({"test_a": 100, "test_b": 100, "kept": 100}, {"kept": 100})
    assert result.accept_lines == ("Instrbench-Accept: any test_*",)
    lines = with_lines_to_paste(result, known=["test_c"]).accept_lines
    assert lines == ("Instrbench-Accept: any test_a", "Instrbench-Accept: any test_b")
