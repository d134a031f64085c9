"""Mistakes that would let a change through in silence."""

import pytest
from support import make_stats

from instrbench import Artifact, diff
from instrbench.results.limit import parse_limits
from instrbench.results.names import covered, parse_keywords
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
