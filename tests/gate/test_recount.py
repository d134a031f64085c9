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


def recorded(side):
    return Recounting(diff, side, records=True).settle(Artifact({}), side.first)[1]


def held_against(base, head):
    return diff(*Recounting(diff, head).settle(base, head.first))["a"]


@pytest.mark.parametrize(
    ("base", "head", "verdict", "recounts", "processes"),
    [
        ([1000], [1005], "unchanged", 0, 0),
        ([1000], [500], "improved", 0, 0),
        ([1000], [1100], "regressed", 3, 1),
        ([1000], [50], "suspicious", 3, 1),
        ([1000, 1090, 1040], [1100, 1020, 1060], "unchanged", MOST_COUNTS - 1, MOST_COUNTS - 1),
        ([1000, 1090, 1040], [1100, 1000, 1040], "unchanged", 3, 3),
        ([1000], [1100, *[1000] * 7], "unchanged", 3, 3),  # one unlucky count
        ([1000, 1000, 1000, 2000], [2000, 2000, 1000, 1000], "unchanged", 3, 2),  # a coin flip
        ([1000, 1040, 1020], [1100, 1140, 1120], "regressed", 7, 7),
        ([1000, 1001, 1002], [2000, 2001, 2002], "regressed", 3, 3),
        ([1000, *[700] * 7], [1200, *[840] * 7], "regressed", 7, 7),  # The first leaves a cache.
        ([1000, 1200, *[1000] * 6], [1100], "regressed", 15, 15),  # An outlier hides nothing.
        ([200, 900, 500, 700], [400, 1800, 1000, 1400], "regressed", 15, 15),  # The ranges overlap.
    ],
)
def test_a_failure_is_confirmed(base, head, verdict, recounts, processes):
    base, head = Side(*base), Side(*head)
    assert settled(base, head)["a"].verdict == verdict
    assert base.asked == head.asked
    assert (len(head.asked), len({*head.asked})) == (recounts, processes)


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
    ("first_runs", "verdict"),
    [
        ([9000, 8000, None, None], "unchanged"),
        ([9000] * 3 + [None], "unchanged"),
        ([9000] * 7, "incomparable"),
    ],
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


class Unlucky(Side):
    """Needs `plan`, which by chance its first count did not show."""

    def __init__(self, *totals, plan):
        super().__init__(*totals)
        self.needs = plan

    def __call__(self, plans, attempt):
        return super().__call__({name: plan | self.needs for name, plan in plans.items()}, attempt)


@pytest.mark.parametrize("plan", [Plan(50), Plan(fresh=True), Plan(first_run=True)])
def test_a_plan_that_was_too_little_by_chance_is_widened(plan):
    row = settled(Unlucky(1000, plan=plan), Unlucky(1100, *[1000] * 9, plan=plan))["a"]
    assert (row.verdict, row.base_stats.plan) == ("unchanged", ONE_CALL | plan)
    assert recorded(Unlucky(1000, plan=plan))["a"].plan == ONE_CALL | plan


def test_a_stored_baseline_keeps_its_range(tmp_path):
    recorded(Side(1000, 1090, 1040)).save(tmp_path / "base.json")
    base = Artifact.load(tmp_path / "base.json")
    assert base["a"].ranges == {"Ir": (1000, 1090)}
    assert diff(base, Side(1000).first)["a"].notes == ()
    assert [diff(base, Side(n).first).passed for n in (1100, 1101)] == [True, False]


def test_a_baseline_of_a_coin_flip_passes_both_costs_and_fails_their_doubles():
    base = recorded(Side(1000, 1000, 1000, 2000))
    verdicts = [held_against(base, Side(2000 * n, 1000 * n)).verdict for n in (1, 2)]
    assert verdicts == ["unchanged", "regressed"]


def test_a_first_run_that_fell_by_chance_excuses_nothing():
    def side(total, *first_runs):
        counts = ({"a": make_stats(total, first_run=n)} for n in cycle(first_runs))
        return Artifact(next(counts)), lambda *_: next(counts)

    (base, bases), (head, heads) = side(1000, 10**6, 1000), side(1100, 1000, 10**6)
    assert diff(*Recounting(diff, heads, bases).settle(base, head))["a"].verdict == "regressed"


@pytest.mark.parametrize(
    ("repeats", "totals", "verdict"),
    [
        ((), range(1020, 1140, 5), "unchanged"),
        ((), (1100, 1050, 1150), "regressed"),  # The head has three costs, and 1000 is not one.
        ((1000, 1000), range(1020, 1140, 5), "regressed"),
    ],
)
def test_a_baseline_that_was_counted_once_may_vary_as_the_head_does(repeats, totals, verdict):
    base, head = Artifact({"a": make_stats(1000, repeats=repeats)}), Side(*totals)
    assert held_against(base, head).verdict == verdict


def test_a_baseline_that_was_counted_once_is_not_failed_by_one_unlucky_count():
    assert held_against(Side(1000).first, Side(2000, *[1000] * 9)).verdict == "unchanged"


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
