"""The gate's figures: first runs, `strict`, old baselines and the simulations."""

import json

import pytest
from support import make_stats

from instrbench import diff
from instrbench.gate.explain.causes import contradictions
from instrbench.report import FORMATS, render
from instrbench.results.definition import Definition
from instrbench.results.merge import with_spread
from instrbench.settings import Settings


def result(total=1000, method=2, limit=None, warnings=(), **extras):
    made = Definition("c", warmup=10, method=method)
    return make_stats(total, definition=made, limit=limit, warnings=warnings, **extras)


@pytest.mark.parametrize(
    ("limit", "first_run", "verdict"),
    [
        (None, 101_000, "unchanged"),
        (None, 101_001, "regressed"),
        (None, 98_999, "improved"),
        ("25%", 125_000, "unchanged"),
        ("25%", 125_001, "regressed"),
        ("500", 100_501, "regressed"),
        ("50000", 150_000, "unchanged"),
        (None, None, "unchanged"),
    ],
)
def test_a_first_run_is_gated_at_the_benchmarks_limit(limit, first_run, verdict):
    base, head = result(first_run=100_000), result(limit=limit, first_run=first_run)
    assert diff({"a": base}, {"a": head})["a"].verdict == verdict


def test_a_first_run_that_grew_is_shown():
    found = diff({"a": result(first_run=100_000)}, {"a": result(first_run=300_000)})
    screens = {name: render(found, name) for name in FORMATS}
    (line,) = [line for line in screens["text"].splitlines() if "REGRESSED" in line]
    assert line.split()[:4] == ["a", "(first_run)", "100,000", "300,000"]
    assert all("+200,000" in screens[name] for name in ("markdown", "html", "junit", "csv"))
    (row,) = json.loads(screens["json"])["benchmarks"]
    assert row["first_run"] == {"base": 100_000, "head": 300_000, "delta": 200_000}
    (shown,) = json.loads(render(found.head, "json"))["benchmarks"]
    assert (shown["method"], shown["first_run"]) == (2, 300_000)


def test_under_strict_only_the_heads_warnings_fail():
    warned = result(warnings=("It may mislead.",))
    base = {"now": result(), "before": warned, "worse": result(500)}
    head = {"now": warned, "before": result(), "worse": warned, "new": warned}
    found = diff(base, head, settings=Settings(strict=True))
    verdicts = dict.fromkeys(["now", "new"], "suspicious")
    assert {n: found[n].verdict for n in head} == verdicts | {
        "before": "unchanged",
        "worse": "regressed",
    }
    assert diff(base, {"now": warned}, selected="now".__eq__).passed


def test_two_methods_are_incomparable_and_the_screen_says_how_to_record_again():
    found = diff({"a": result(method=1)}, {"a": result(2000)})
    assert (found["a"].verdict, found.exit_status) == ("incomparable", 4)
    assert "method 1 -> 2. Record the baseline again: `instrbench run" in render(found)


@pytest.mark.parametrize(
    ("head", "said"),
    [
        ({"Ir": 133_000, "Bcm": 8}, "rose, but mispredicted branches fell (10,000 -> 8)"),
        ({"Ir": 100_000, "D1mr": 9000}, "held still, but first-level cache misses rose"),
        ({"Ir": 80_000, "DLmr": 900}, "fell, but last-level cache misses rose"),
        ({"Ir": 133_000, "Bcm": 20_000}, None),
        ({"Ir": 133_000, "Bcm": 9_500}, None),
    ],
)
def test_simulations_that_contradict_the_instructions(head, said):
    events = "Bim I1mr D1mr D1mw ILmr DLmr DLmw".split()  # noqa: SIM905
    base = dict.fromkeys(events, 0) | {"Ir": 100_000, "Bcm": 10_000}
    assert [said in note for note in contradictions(base, base | head)] == [True] * bool(said)


def test_a_tiny_spread_is_no_warning():
    small, large = (with_spread([result(1_000_000), result(n)])[0] for n in (1_000_099, 1_000_101))
    assert (small.warnings, small.repeats, len(large.warnings)) == ((), (1_000_000, 1_000_099), 1)
