"""When the clock decides, and what a diff says of it. The times are given, and never measured."""

import csv
import itertools
import json
from dataclasses import replace

import pytest
from support import make_stats, run_here

from instrbench import Artifact, Timer, diff
from instrbench.errors import MeasurementError, ReadError, UsageError
from instrbench.gate import clock
from instrbench.measure.benchmark import Reading, RunOptions, Target
from instrbench.measure.choices import from_spec
from instrbench.measure.timing import Counted, add_times, add_times_in_turns
from instrbench.report import FORMATS, render
from instrbench.results.baselines import reviewable
from instrbench.results.costs import Costs, FunctionCost, Symbol
from instrbench.results.figures import PAIRS, Memory, Time
from instrbench.results.syscalls import SystemCall


def taking(samples, session="turns", **fields):
    samples = samples if isinstance(samples, list) else [samples] * PAIRS
    return Time(tuple(samples), session, **fields)


def timed(total, samples, **fields):
    return make_stats(total, time=taking(samples), **fields)


def decision(base, head, limit=None):
    row = diff({"a": base}, {"a": head}, limit)["a"]
    return row.verdict, row.deciding.figure


@pytest.mark.parametrize(
    ("total", "seconds", "limit", "verdict", "figure"),
    [
        (1000, 1.51, None, "regressed", "time"),
        (1000, 1.5, None, "unchanged", "Ir"),
        (200, 11, None, "regressed", "time"),
        (50, 11, None, "regressed", "time"),
        (50, 0.05, None, "suspicious", "Ir"),
        (1160, 0.26, None, "improved", "time"),
        (1160, 0.67, None, "regressed", "Ir"),
        (1000, 0.6, None, "improved", "time"),
        (500, 0.5, None, "improved", "Ir"),
        (1020, 9, None, "regressed", "Ir"),
        # One pair that disagrees, or too few pairs, leave it to the count.
        (1000, [9, 9, 9, 1.4], None, "unchanged", "Ir"),
        (1160, [0.1, 0.7, 0.1, 0.1], None, "regressed", "Ir"),
        (1000, [9, 9, 9], None, "unchanged", "Ir"),
        (1000, 4.9, "time=400%", "unchanged", "Ir"),
        (1000, 5.1, "time=400%", "regressed", "time"),
        (1160, 0.6, "time=400%", "improved", "time"),
        (1160, 0.8, "time=10%", "regressed", "Ir"),
        # Instructions that may double may take twice as long.
        (2000, 2.9, "100%", "unchanged", "Ir"),
        (2000, 3.1, "100%", "regressed", "time"),
    ],
)
def test_the_decision(total, seconds, limit, verdict, figure):
    base = timed(1000, [1] * len(seconds) if isinstance(seconds, list) else 1)
    assert decision(base, timed(total, seconds), limit) == (verdict, figure)


@pytest.mark.parametrize(
    ("total", "seconds", "limit", "verdict"),
    [
        (1000, 1.9, None, "unchanged"),
        (1000, 0.55, None, "unchanged"),
        (1000, 2.1, None, "regressed"),
        (900, 1.9, None, "regressed"),
        (1000, 1.9, "time=50%", "regressed"),
    ],
)
def test_the_same_work_with_no_cause_may_only_have_moved(total, seconds, limit, verdict):
    head = make_stats(total, time=taking(seconds, is_unexplained=True))
    result = diff({"a": timed(1000, 1)}, {"a": head}, limit)
    assert result["a"].verdict == verdict
    is_noted = "1.9 times slower with the same work" in render(result)
    assert is_noted == (verdict == "unchanged" and seconds > 1)


def test_one_noisy_pair_does_not_make_a_large_factor_one_of_layout():
    head = make_stats(1000, time=taking(3.7, is_unexplained=True))
    assert decision(timed(1000, [1, 2, 1, 1]), head) == ("regressed", "time")


@pytest.mark.parametrize("base", [None, taking(1, ""), taking(1, "another")])
@pytest.mark.parametrize("limit", [None, "time=10%"])
def test_only_times_that_were_taken_in_turns_decide(base, limit):
    assert decision(make_stats(1000, time=base), timed(1000, 50), limit) == ("unchanged", "Ir")


def test_a_limit_on_time_is_a_percentage():
    with pytest.raises(UsageError, match="must be a percentage"):
        diff({}, {}, "time=5")


def test_a_speed_up_pays_for_system_calls_but_not_for_memory():
    base = timed(1000, 1, system_calls=(), memory=Memory(1, 1, 1, 0))
    head = timed(900, 0.2, system_calls=(SystemCall("write", "f", 1),), memory=base.memory)
    assert decision(base, head) == ("improved", "time")
    assert decision(base, replace(head, memory=Memory(2, 1, 1, 0))) == ("regressed", "allocations")


@pytest.mark.parametrize(
    ("first_run", "first", "total", "warm", "expected"),
    [
        (9000, 5, 1000, 1, ("regressed", "time")),
        (9000, 5, 1000, 0.1, ("regressed", "time")),
        (9900, 0.1, 1000, 1, ("improved", "time")),
        (9900, 1, 1000, 0.1, ("regressed", "first_run")),
        (9000, 0.1, 1100, 1, ("regressed", "Ir")),
    ],
)
def test_each_time_speaks_for_its_own_work(first_run, first, total, warm, expected):
    base = make_stats(1000, first_run=9000, time=taking(1, first_run=taking(10)))
    head = make_stats(total, first_run=first_run, time=taking(warm, first_run=taking(10 * first)))
    assert decision(base, head) == expected


def side(seconds, log, name="h"):
    """A benchmark whose rounds take these seconds, and then the last of them for ever."""
    rounds = itertools.chain(seconds, itertools.repeat(seconds[-1]))

    def read(_):
        log.append(name)
        if (wall := next(rounds)) is None:
            raise MeasurementError("It broke. Then it said more.")
        return {"a": Reading(wall, wall)}

    benchmark = replace(from_spec(Timer().spec, "a"), target=Target(None, time=lambda *_: read))
    return Counted([benchmark], {"a": make_stats(10**7)})


def in_turns(base, head):
    log = []
    sides = [side(base, log, "b"), side(head, log)]
    wanted = {("a", "a"): clock.undecided(None, 1, 1)}
    old, new = (each["a"] for each in add_times_in_turns(sides, wanted, {}, RunOptions()))
    return old, new, "".join(log)


def test_one_round_clears_a_benchmark():
    old, new, turns = in_turns([1], [1.1])
    assert (turns, old.time.samples, new.time.samples) == ("bh", (1,), (1.1,))


def test_a_suspect_gets_every_pair_and_the_sides_take_turns():
    old, new, turns = in_turns([1], [9, 2, 30, 2])
    assert new.time.samples == (2,) * PAIRS and turns.startswith("bhhbbhhb")
    assert decision(old, new) == ("regressed", "time")


@pytest.mark.parametrize(
    ("base", "head"),
    [([1], [9, 9, 1]), ([1], [9] * 7 + [1]), ([1], [9] * 7 + [0.1]), ([1e-6], [9e-6])],
    ids=["a burst of load", "one slow process", "both ways", "a page fault"],
)
def test_noise_ends_the_timing_early(base, head):
    old, new, _ = in_turns(base, head)
    assert len(new.time.samples) < PAIRS and decision(old, new) == ("unchanged", "Ir")


def test_a_side_that_is_fast_only_now_and_then_needs_more_pairs():
    lucky = [1, 9, 9, 9, 9, 9, 9]
    assert decision(*in_turns(lucky * 5 + [9], [9])[:2]) == ("unchanged", "Ir")
    old, new, _ = in_turns(lucky * 10, [9])
    assert len(new.time.samples) == 10 and decision(old, new) == ("regressed", "time")


def test_a_side_that_fails_natively_leaves_the_verdict_to_the_count():
    old, new, _ = in_turns([1], [9] * 8 + [None])
    assert (old.time, new.time, old.untimed) == (None, None, None)
    assert new.untimed == "It failed without Valgrind: It broke."


def simulated(calls=(), **events):
    """A result in which `hot` has these events, and `main` one of each."""
    names = ("Ir", "Ge", "Bcm", "Bim", "D1mr", "D1mw", "I1mr", "DLmr", "DLmw", "ILmr")
    hot, main = tuple(events.get(name, 0) for name in names), (1,) * len(names)
    functions = {
        Symbol("a.c", name): FunctionCost(cost, cost, 1)
        for name, cost in (("hot", hot), ("main", main))
    }
    return make_stats(0, costs=Costs(names, functions), system_calls=calls)


@pytest.mark.parametrize(
    ("head", "waiting", "said"),
    [
        (simulated(Ge=9000, Bcm=50), 0, "locked instructions (1 -> 9,001), most of them in hot"),
        (simulated(Bcm=9000, Ge=50), 0, "mispredicted branches (2 -> 9,002), most of them in hot"),
        (simulated(D1mr=9000, DLmr=9000), 0, "last-level cache misses (3 -> 9,003)"),
        (simulated((SystemCall("write", "log", 90),)), 0, "calls (0 -> 90), most of them in log"),
        (simulated((SystemCall("fsync", "save", 1),)), 90e-6, "waiting, in fsync called by save"),
        (simulated(Ge=9, Bcm=9), 0, "No system call, wait, locked instruction, cache miss or"),
    ],
)
def test_the_likely_cause(head, waiting, said):
    fast, slow = taking(10e-6), taking(110e-6, waiting=waiting)
    assert said in clock.cause(simulated(), head, fast, slow)
    assert said.partition(" (")[0] in clock.cause(head, simulated(), slow, fast)


@pytest.fixture
def stored(tmp_path):
    untimed = make_stats(7, untimed="It cannot be.")
    Artifact({"a": timed(300, 53e-6), "b": untimed}).save(tmp_path / "base.json")
    head = make_stats(399, time=taking([9e-6, 10e-6, 10e-6, 13e-6], cause="It is <this>."))
    Artifact({"a": head, "b": untimed}).save(tmp_path / "head.json")
    return lambda *words: run_here(tmp_path, *words).stdout


def test_the_screens(stored):
    assert stored("show", "head.json").splitlines()[2:5] == [
        "benchmark      instructions    number    per run     time    spread",
        "a                       399         1        399  10.0 us       10%",
        "b                         7         1          7        -         -",
    ]
    assert stored("diff", "base.json", "head.json").splitlines()[3:] == [
        "benchmark            base     head     delta    change    limit  verdict",
        "a (instructions)      300      399       +99   +33.00%        -",
        "a (time)          53.0 us  10.0 us  -43.0 us   -81.13%     100%  improved",
        "1 more unchanged (--all lists them)",
        "",
        "The clock decided on a",
        "  It was 4.1 to 5.9 times faster, in all 4 pairs of fresh processes.",
        "  It is <this>.",
        "",
        "note: b: Not timed: It cannot be.",
        "",
        "PASSED: 1 improved, 1 unchanged",
    ]


def test_the_other_formats(stored):
    shown = {f: stored("show", "head.json", "--format", f) for f in FORMATS}
    compared = {f: stored("diff", "base.json", "head.json", "--format", f) for f in FORMATS}
    a, b = json.loads(shown["json"])["benchmarks"]
    assert a["time"] == pytest.approx({"median": 10e-6, "iqr": 1e-6})
    assert "time" not in b and b["not_timed"] == "It cannot be."
    row = json.loads(compared["json"])["benchmarks"][0]
    time = row["time"]
    assert (row["decided_by"], time["cause"]) == ("time", "It is <this>.")
    assert (time["base"], time["head"]) == pytest.approx((53e-6, 10e-6))
    for table, column in ((shown, "time_median"), (compared, "time_head")):
        a, b = csv.DictReader(table["csv"].splitlines())
        assert (float(a[column]), b[column]) == (pytest.approx(10e-6), "")
    for name in ("markdown", "html"):
        assert "10.0 us" in shown[name] and "4.1 to 5.9 times faster" in compared[name]


def test_baselines_hold_no_time(stored, tmp_path):
    stored("diff", "base.json", "head.json", "--accept")
    accepted = Artifact.load(tmp_path / "base.json")
    assert accepted["a"].counts() == 399 and "time" not in (tmp_path / "base.json").read_text()
    assert reviewable(timed(1, 1)).time is None


def test_a_damaged_time_is_refused(stored, tmp_path):
    document = json.loads((tmp_path / "head.json").read_text())
    document["benchmarks"][0]["extras"]["time"]["samples"] = []
    (tmp_path / "head.json").write_text(json.dumps(document))
    with pytest.raises(ReadError, match="A time needs samples"):
        Artifact.load(tmp_path / "head.json")


def test_a_stopwatch_that_breaks_costs_no_count():
    def broken(*_):
        raise KeyError("time")

    benchmark = replace(from_spec(Timer().spec), target=Target(None, time=broken))
    stats = add_times(Counted([benchmark], {benchmark.name: make_stats(5)}), RunOptions())
    assert stats[benchmark.name].counts() == 5
    assert "please report KeyError('time')" in stats[benchmark.name].untimed
