"""What is counted again before a verdict, and how unsteady counts are judged."""

from itertools import cycle

import pytest
from support import make_stats

from instrbench import Artifact, diff
from instrbench.gate.recount import MOST_COUNTS, Recounting
from instrbench.report import render
from instrbench.results.definition import Plan

ONE_CALL = Plan(warmup=10)


class Side:
    """Gives these totals per call in turn, and follows any plan."""

    def __init__(self, *totals, plan=ONE_CALL):
        self.totals, self.asked = cycle(totals), []
        self.first = Artifact({"a": self._count(plan)})

    def _count(self, plan):
        first_run = 10**6 if plan.first_run else None
        return make_stats(
            next(self.totals) * plan.window, plan.window, plan=plan, first_run=first_run
        )

    def __call__(self, plans, attempt):
        self.asked.append(attempt)
        return {name: self._count(plan) for name, plan in plans.items()}


def settled(base, head):
    return diff(*Recounting(diff, head, base).settle(base.first, head.first))


@pytest.mark.parametrize(
    ("base", "head", "verdict", "recounts"),
    [
        ([1000], [1005], "unchanged", 0),
        ([1000], [500], "improved", 0),
        ([1000], [1100], "regressed", 1),
        ([1000], [50], "suspicious", 1),
        ([1000, 1090, 1040], [1100, 1020, 1060], "unchanged", 2),
        ([1000], [1100, 1000, 1000], "unchanged", 2),  # one unlucky count
        ([1000, 1040, 1020], [1100, 1140, 1120], "regressed", MOST_COUNTS - 1),
        ([1000, 1001, 1002], [2000, 2001, 2002], "regressed", 2),
        ([1000, *[700] * 7], [1200, *[840] * 7], "regressed", 2),  # The first count leaves a cache.
    ],
)
def test_a_failure_is_confirmed(base, head, verdict, recounts):
    base, head = Side(*base), Side(*head)
    assert settled(base, head)["a"].verdict == verdict
    assert base.asked == head.asked == list(range(1, recounts + 1))


def test_the_report_names_what_varies():
    screen = render(settled(Side(1000, 1090, 1040), Side(1100, 1020, 1060)))
    assert "from 1,020 to 1,100" in screen and "varied most: kernel (by 80)" in screen


@pytest.mark.parametrize(
    "plan", [Plan(50, warmup=10), Plan(fresh=True, warmup=10), Plan(first_run=True, warmup=10)]
)
@pytest.mark.parametrize("needed_by", [0, 1])
def test_both_sides_get_what_either_needs(plan, needed_by):
    sides = [Side(1000, plan=plan if index == needed_by else ONE_CALL) for index in range(2)]
    if plan.window > 1 and needed_by:  # The head is asked to try one call, and still needs more.
        sides[1] = lambda plans, _, head=sides[1]: head({"a": plan}, 0)
        sides[1].first = Side(1000, plan=plan).first
    row = settled(*sides)["a"]
    assert (row.verdict, row.base_stats.plan, row.head_stats.plan) == ("unchanged", plan, plan)


@pytest.mark.parametrize(
    ("first_runs", "verdict"), [([9000, 8000, None], "unchanged"), ([9000, 9000], "incomparable")]
)
def test_a_head_that_needs_more_than_a_stored_plan_is_counted_again(first_runs, verdict):
    base = Artifact({"a": make_stats(1000, plan=ONE_CALL)})
    first, *later = (
        {"a": make_stats(1000, plan=Plan(first_run=bool(n), warmup=10), first_run=n)}
        for n in first_runs
    )
    recounting = Recounting(diff, lambda plans, attempt: later.pop(0))
    assert diff(*recounting.settle(base, Artifact(first)))["a"].verdict == verdict
    assert not later


def test_a_stored_baseline_keeps_its_range(tmp_path):
    recorded = Side(1000, 1090, 1040)
    _, stored = Recounting(diff, recorded, records=True).settle(Artifact({}), recorded.first)
    stored.save(tmp_path / "base.json")
    base = Artifact.load(tmp_path / "base.json")
    assert base["a"].ranges == {"Ir": (1000, 1090)}
    assert [diff(base, Side(n).first).passed for n in (1100, 1101)] == [True, False]


@pytest.mark.parametrize(("repeats", "verdict"), [((), "unchanged"), ((1000, 1000), "regressed")])
def test_a_baseline_that_was_counted_once_may_vary_as_the_head_does(repeats, verdict):
    base, head = Artifact({"a": make_stats(1000, repeats=repeats)}), Side(1100, 1050, 1150)
    assert diff(*Recounting(diff, head).settle(base, head.first))["a"].verdict == verdict


@pytest.mark.parametrize(
    ("base", "head", "verdict"),
    [
        ({}, {"plan": Plan(fresh=True)}, "incomparable"),
        ({}, {"plan": ONE_CALL, "includes": ("other processes",)}, "incomparable"),
        ({}, {"first_run": 4000}, "incomparable"),
        ({}, {"first_run": 3000}, "unchanged"),
        ({"first_run_blocks": 100}, {"first_run": 9000, "first_run_blocks": 104}, "unchanged"),
        ({"first_run_blocks": 100}, {"first_run": 2000, "first_run_blocks": 110}, "incomparable"),
    ],
)
def test_a_head_that_needs_more_than_its_baseline_had(base, head, verdict):
    found = diff({"a": make_stats(1000, **base)}, {"a": make_stats(1000, **head)})
    assert found["a"].verdict == verdict


@pytest.mark.parametrize(("first_run", "verdict"), [(100_000, "improved"), (960_000, "regressed")])
def test_an_emptied_call_does_not_outvote_the_real_work(first_run, verdict):
    base, head = make_stats(1000, first_run=1_000_000), make_stats(1050, first_run=first_run)
    assert diff({"a": base}, {"a": head})["a"].verdict == verdict
