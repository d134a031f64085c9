"""Mistakes that would let a change through in silence."""

from dataclasses import replace

import pytest
from support import ENVIRONMENT, make_stats

from instrbench import Artifact, diff
from instrbench.results.limit import parse_limits
from instrbench.results.names import covered, parse_keywords
from instrbench.results.warnings import Coded
from instrbench.settings import Settings
from instrbench.testing import assert_growth


def test_a_misspelt_pattern_or_rename_is_pointed_out():
    side = {"parse[n=1]": make_stats(100)}
    settings = Settings(limits={"prase*": parse_limits("0%"), "elsewhere": parse_limits("0%")})
    assert diff(side, side, settings=settings, renames={"pars": "read"}).notes == (
        "The limit for 'prase*' matches no benchmark here. Did you mean 'parse'?",
        "The limit for 'elsewhere' matches no benchmark here.",
        "The rename for 'pars' matches no benchmark here. Did you mean 'parse'?",
    )


@pytest.mark.parametrize(
    ("kept", "keywords", "missing"),
    [
        (["test_it::first"], "", ["test_it::second"]),
        ([], "", ["test_it::first", "test_it::second"]),  # The test is skipped now.
        ([], "test_other", []),
    ],
)
def test_a_labelled_count_that_a_test_stops_making_is_missing(kept, keywords, missing):
    base = dict.fromkeys(["test_it::first", "test_it::second", "test_other"], make_stats(100))
    head = Artifact({name: base[name] for name in (*kept, "test_other")})
    selected = covered(parse_keywords(keywords), {"test_it", "test_other"}, head)
    rows = diff(base, head, selected=selected).benchmarks
    assert sorted(row.name for row in rows if row.verdict == "missing") == missing


@pytest.mark.parametrize("stated", ["1", "n"])
def test_growth_that_levels_off_is_judged_by_its_rise(stated):
    counts = {n: min(n, 2000) ** 2 for n in (500, 1000, 2000, 4000, 8000)}
    with pytest.raises(AssertionError):
        assert_growth(counts, stated)
    assert_growth(counts, "n^2")


def test_the_sum_of_two_processes_says_so(tmp_path):
    for pid in (1, 2):
        (tmp_path / f"run{pid}").write_text(f"pid: {pid}\nevents: Ir\nfn=main\n1 10\n")
    [stats] = Artifact.load(tmp_path).values()
    assert stats.counts() == 20
    assert "sum of 2 processes in 2 files" in stats.warnings[0]


@pytest.mark.parametrize("code", ["stale-build", "memory-not-counted", "other-pin", "shared-code"])
@pytest.mark.parametrize("name", ["old", "new"])
def test_a_result_that_is_not_of_the_code_in_question_does_not_pass(code, name):
    base = {"old": make_stats(100)}
    head = base | {name: replace(make_stats(100), warnings=(Coded(code, "Why."),))}
    row = diff(base, head)[name]
    assert (row.verdict, row.reasons, row.warnings) == ("incomparable", (f"Why. [{code}]",), ())
    assert diff(base, head, settings=Settings(ignore_warnings=(code,))).passed
    assert diff(head, head | base).passed == (name == "old" and code == "memory-not-counted")


@pytest.mark.parametrize(
    ("old", "verdict"),
    [("GCC 12.2 -O3 shared", "regressed"), (None, "regressed"), ("GCC 12.2 -O2", "incomparable")],
)
def test_two_builds_of_one_python_are_different_environments(old, verdict):
    def side(total, build):
        environment = replace(ENVIRONMENT, python="CPython 3.11.7", python_build=build)
        return {"it": replace(make_stats(total), environment=environment)}

    row = diff(side(100, old), side(125, "GCC 12.2 -O3 shared"))["it"]
    assert (row.verdict, row.notes) == (verdict, ())
