from dataclasses import replace

import pytest
from support import ENVIRONMENT, make_stats

from instrbench import Artifact
from instrbench.errors import NotFoundError, ReadError, UsageError
from instrbench.gate.history import history
from instrbench.results.costs import Costs, FunctionCost, Symbol
from instrbench.results.limit import parse_limits
from instrbench.settings import Settings

CLANG = replace(ENVIRONMENT, compiler="clang 14.0.6")


def follow(*results, **options):
    """The points of one benchmark, from totals or results. None is a run without it."""
    results = [make_stats(r) if isinstance(r, int) else r for r in results]
    return history([{"x": r} if r else {} for r in results], **options).benchmarks["x"]


def marks(points):
    return {point.run: " ".join(point.marks) for point in points if point.marks}


@pytest.mark.parametrize(
    ("totals", "expected"),
    [
        ((1000, 1000, 1000), {}),
        ((1000, 1010, 1000, 1010), {}),
        ((1000, 1011, 1011, 900, 10), {2: "step", 4: "step", 5: "step"}),
        ((1000, 1005, 1010, 1011, 1011, 1015), {4: "drift", 6: "drift"}),
        ((1000, 1008, 1016, 1012, 1016), {3: "drift"}),
        ((1000, 993, 999, 1005), {4: "drift"}),
        ((1000, 1008, 1100, 1108), {3: "step"}),
        ((1000, 992, 984, 976), {}),
        ((0, 0, 1), {3: "step"}),
    ],
)
def test_steps_and_drift(totals, expected):
    assert marks(follow(*totals)) == expected


def test_a_drift_is_measured_from_the_lowest_count():
    last = follow(1000, 993, 999, 1005)[-1]
    assert (last.drift_since, last.drift.delta, last.change.delta) == (2, 12, 6)


def test_limits_come_from_where_the_gates_do():
    assert marks(follow(1000, 1030, 1060, limit="5%")) == {3: "drift"}
    assert marks(follow(1000, 1002, 1004, limit=3)) == {3: "drift"}
    assert marks(follow(1000, make_stats(1030, limit="5%"), limit="1%")) == {}
    assert marks(follow(1000, 1030, settings=Settings(limits={"x*": parse_limits("5%")}))) == {}


def test_another_environment_is_not_a_step_and_starts_drift_anew():
    runs = 1000, 1008, make_stats(1500, environment=CLANG), make_stats(1508, environment=CLANG)
    points = follow(*runs)
    assert marks(points) == {3: "environment"}
    assert points[2].notes == ("The compiler differs: gcc 12.2.0 -> clang 14.0.6.",)
    assert points[2].change.delta is None
    assert marks(follow(*runs, ignore_environment=True)) == {3: "step environment"}


def test_a_new_package_is_marked_and_compared_but_a_new_commit_is_not_marked():
    upgraded = replace(ENVIRONMENT, packages={"numpy": "2.0"})
    committed = replace(upgraded, commit="a" * 40)
    later = make_stats(2000, environment=upgraded), make_stats(2000, environment=committed)
    assert marks(follow(1000, *later)) == {2: "step environment"}


def test_another_number_is_not_a_step():
    points = follow(100, make_stats(1000, number=10), make_stats(1100, number=10))
    assert marks(points) == {2: "incomparable", 3: "step"}
    assert points[1].notes == ("`number` differs: 1 -> 10.",)


def test_a_count_is_held_against_the_last_one_across_gaps_and_failures():
    points = follow(None, 1000, None, None, 1008, make_stats(0, error="boom"), 1016)
    assert marks(points) == {2: "new", 3: "missing", 6: "failed", 7: "drift"}
    assert [point.total for point in points] == [1000, None, 1008, None, 1016]


def test_a_benchmark_may_fail_from_the_start():
    assert marks(follow(make_stats(0, error="boom"), 1000, 1100)) == {1: "failed", 3: "step"}


def test_an_interrupted_run_misses_nothing():
    runs = [{"x": make_stats(1)}, Artifact({}, partial=True), {"x": make_stats(2)}]
    assert marks(history(runs).benchmarks["x"]) == {3: "step"}


def test_a_declared_rename_keeps_one_line():
    runs = [{"old": make_stats(100)}, {"new": make_stats(200)}, {"new": make_stats(200)}]
    found = history(runs, settings=Settings(renames={"old": "new"})).benchmarks
    assert {name: marks(points) for name, points in found.items()} == {"new": {2: "step"}}


def test_another_event_is_followed_in_the_runs_that_counted_it():
    def misses(count):
        cost = FunctionCost((50, count), (50, count), 1)
        return make_stats(0, costs=Costs(("Ir", "D1mr"), {Symbol("a.c", "f"): cost}))

    points = follow(50, misses(10), misses(20), event="D1mr", limit="5%")
    assert [(p.run, p.total, p.marks) for p in points] == [(2, 10, ("new",)), (3, 20, ("step",))]
    with pytest.raises(NotFoundError, match="D1mw"):
        follow(50, event="D1mw")


def test_the_frame_keeps_large_counts_exact_beside_failures():
    runs = [{"x": make_stats(2**60 + 1)}, {"x": make_stats(0, error="boom")}, {"x": make_stats(1)}]
    frame = history(runs).to_dataframe()
    assert frame["total"].fillna(-1).tolist() == [2**60 + 1, -1, 1]
    assert frame[frame["step"]]["run"].tolist() == [3]
    assert frame[frame["failed"]]["notes"].tolist() == ["boom"]


@pytest.fixture
def files(tmp_path):
    """b.json, c.json and a.json, created in that order and counting 1, 2 and 3."""
    for day, name in enumerate("bca", start=1):
        created = f"2026-01-0{day}T00:00:00Z"
        Artifact({"x": make_stats(day)}, created=created).save(tmp_path / f"{name}.json")
    (tmp_path / ".gitignore").write_text("*\n")
    return lambda names: [tmp_path / f"{name}.json" for name in names]


def totals(result):
    return [point.total for point in result.benchmarks["x"]]


def test_order(files, tmp_path):
    assert totals(history(files("cab"))) == [2, 3, 1]
    assert totals(history(files("cab"), order="created")) == [1, 2, 3]
    assert totals(history(tmp_path)) == [1, 2, 3]
    assert totals(history(files("ab"))) == [3, 1]
    assert totals(history(files("abc"), order="given")) == [3, 1, 2]
    globbed = history(files("abc"))
    assert totals(globbed) == [1, 2, 3]
    assert "--order given" in globbed.notes[0]


def test_a_folder_without_dates_goes_by_the_numbers_in_its_names(tmp_path):
    for number in (10, 2, 1):
        Artifact({"x": make_stats(number)}).save(tmp_path / f"run-{number}.json.gz")
    assert totals(history(tmp_path)) == [1, 2, 10]
    with pytest.raises(UsageError, match="when it was created"):
        history(tmp_path, order="created")


def test_profiles_of_different_names_are_one_benchmark(tmp_path):
    paths = [tmp_path / name for name in ("one.out", "two.out", "three.out")]
    for path, count in zip(paths, (100, 100, 150), strict=True):
        path.write_text(f"events: Ir\nfl=a.c\nfn=f\n1 {count}\n")
    (points,) = history(paths).benchmarks.values()
    assert marks(points) == {3: "step"}


def test_bad_input(tmp_path):
    with pytest.raises(ReadError, match=r"holds no \.json"):
        history(tmp_path)
    with pytest.raises(UsageError, match="needs artifacts"):
        history([])
    with pytest.raises(UsageError, match="not a CallgrindStats"):
        history([make_stats(1)])
    with pytest.raises(UsageError, match="not an order"):
        history([{}], order="newest")
    with pytest.raises(NotFoundError, match="No benchmark is selected"):
        follow(1, selected=lambda name: False)
