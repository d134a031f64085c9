"""What a diff says of times. They are made up, so nothing here depends on a clock."""

import csv
import json
import random
from dataclasses import replace

import pytest
from support import make_stats, run_here

from instrbench import Artifact, Timer, diff
from instrbench.errors import ReadError
from instrbench.gate.clock import disagreement
from instrbench.measure.benchmark import RunOptions, Target
from instrbench.measure.choices import from_spec
from instrbench.measure.timing import Counted, add_times
from instrbench.report.formats import FORMATS
from instrbench.results.baselines import reviewable
from instrbench.results.figures import Time


def timed(total, samples, machine="here", session="turns"):
    samples = samples if isinstance(samples, list) else [samples] * 10
    return make_stats(total, time=Time(tuple(samples), machine, session))


@pytest.mark.parametrize(
    ("total", "seconds", "said"),
    [
        (133_000, 1 / 5.3, "33% more instructions, but 5.3 times faster here"),
        (80_000, 1.3, "20% fewer instructions, but 1.3 times slower here"),
        (100_400, 2.5, "0.4% more instructions, but 2.5 times slower here"),
        (99_999, 0.4, "under 0.1% fewer instructions, but 2.5 times faster here"),
        (133_000, 0.85, None),
        (133_000, 4, None),
        (50_000, 0.2, None),
        (101_000, 0.6, None),
        (100_000, 9, None),
    ],
)
def test_the_line(total, seconds, said):
    assert disagreement(timed(100_000, 1), timed(total, seconds)) == said


def test_four_rounds_in_five_must_show_it():
    base = timed(100, 1)
    assert disagreement(base, timed(133, [0.2] * 8 + [1] * 2))
    assert not disagreement(base, timed(133, [0.2] * 7 + [1] * 3))
    assert not disagreement(timed(100, [1] * 6), timed(133, [0.2] * 6))


def test_separate_runs_need_a_wider_margin_and_the_same_machine():
    base = timed(100, 1, session="")
    assert not disagreement(base, timed(133, 0.6, session=""))
    assert disagreement(base, timed(133, 0.4, session=""))
    assert not disagreement(base, timed(133, 0.1, machine="there", session=""))


@pytest.mark.parametrize("rounds", [7, 21])
def test_noise_does_not_raise_it(rounds):
    """The machine drifts threefold, a sample varies by a third, and one in ten is far slower."""
    draw = random.Random(0)

    def noisy(drift):
        return [each * draw.uniform(1, 1.33) * draw.choice([1] * 9 + [4]) for each in drift]

    for _ in range(500):
        drift = [draw.uniform(1, 3) for _ in range(rounds)]
        assert not disagreement(timed(100, noisy(drift)), timed(106, noisy(drift)))


def test_time_decides_nothing():
    slower = diff({"a": timed(100_000, 1)}, {"a": timed(100_001, 50)})
    faster = diff({"a": timed(100, 50)}, {"a": timed(133, 1)})
    assert (slower["a"].verdict, slower.exit_status) == ("unchanged", 0)
    assert (faster["a"].verdict, faster.exit_status) == ("regressed", 3)


@pytest.fixture
def stored(tmp_path):
    untimed = make_stats(7, untimed="It cannot be.")
    Artifact({"a": timed(300, 53e-6), "b": untimed}).save(tmp_path / "base.json")
    head = timed(399, [9e-6, 10e-6, 10e-6, 11e-6, 12e-6] * 2)
    Artifact({"a": head, "b": untimed}).save(tmp_path / "head.json")
    return lambda *words: run_here(tmp_path, *words).stdout


def test_the_screens(stored):
    assert stored("show", "head.json").splitlines()[2:5] == [
        "benchmark      instructions    number    per run    CPU time    spread",
        "a                       399         1        399     10.0 us       10%",
        "b                         7         1          7           -         -",
    ]
    assert stored("diff", "base.json", "head.json").splitlines()[-5:-2] == [
        "note: a: 33% more instructions, but 5.3 times faster here",
        "note: a: 53.0 us -> 10.0 us of CPU per run: 0.19 times (0.19 to 0.21)",
        "note: b: Not timed: It cannot be.",
    ]


def test_the_other_formats(stored):
    shown = {f: stored("show", "head.json", "--format", f) for f in FORMATS}
    compared = {f: stored("diff", "base.json", "head.json", "--format", f) for f in FORMATS}
    a, b = json.loads(shown["json"])["benchmarks"]
    assert a["time"] == pytest.approx({"median": 10e-6, "iqr": 1e-6})
    assert "time" not in b and b["not_timed"] == "It cannot be."
    time = json.loads(compared["json"])["benchmarks"][0]["time"]
    assert (time["base"], time["head"]) == pytest.approx((53e-6, 10e-6))
    for table, column in ((shown, "time_median"), (compared, "time_head")):
        a, b = csv.DictReader(table["csv"].splitlines())
        assert (float(a[column]), b[column]) == (pytest.approx(10e-6), "")
    for name in ("markdown", "html"):
        assert "10.0 us" in shown[name] and "5.3 times faster here" in compared[name]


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
