"""Dividing a Python function's cost among its lines, under the real Valgrind."""

import platform
from collections import Counter

import pytest

from instrbench import Artifact, Timer

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="lines need x86-64")


def spin(n=20_000):
    total = 0
    for i in range(n):
        total ^= i
    return total


def countdown(n):
    if n:
        sum(range(300))  # before the recursion
        countdown(n - 1)


def pieces():
    for _ in range(5):
        sum(range(300))  # in the generator
        yield


def mixed():
    sum(range(300))  # once
    for _ in range(10):
        sum(range(300))  # ten times
    spin(5000)
    countdown(10)
    list(pieces())
    try:
        raise ValueError
    except ValueError:
        sum(range(300))  # in the handler
    if not spin:
        print("never")


@pytest.fixture(scope="module")
def stats():
    return Timer(mixed, python_functions=True).collect_callgrind(2)


def test_following_the_lines_costs_nothing_and_the_opcodes_stay_specialised():
    stats = Timer(spin, python_functions=True).collect_callgrind(1)
    loop = stats.python_lines()[:2]
    assert {line.text.strip() for line in loop} == {"for i in range(n):", "total ^= i"}
    # Some 100,000 opcodes run, so an error of one instruction in each would show.
    assert 0 < stats.call_tree.total - stats.counts() < 500
    assert 0 < stats.counts() - sum(line.count for line in loop) < 2000


def test_a_line_has_the_cost_of_its_own_work_however_it_is_reached(stats):
    cost = {line.text.partition("# ")[2]: line.count for line in stats.python_lines()}
    times = {
        "ten times": 10,
        "before the recursion": 10,
        "in the generator": 5,
        "in the handler": 1,
    }
    for comment, expected in times.items():
        assert cost[comment] / cost["once"] == pytest.approx(expected, rel=0.02), comment


def test_a_line_leaves_out_the_python_that_it_calls_and_one_that_never_ran_has_no_cost(stats):
    cost = {line.text.strip(): line.count for line in stats.python_lines()}
    assert 0 < cost["spin(5000)"] < cost["total ^= i"] / 100
    assert 'print("never")' not in cost


def test_the_lines_add_up_to_each_function_and_are_stored(stats, tmp_path):
    sums = Counter()
    for line in stats.python_lines():
        sums[f"{line.file}:{line.function}"] += line.count
    assert len(sums) == 4
    assert sums == {name: n for n, name in stats.python_stats() if not name.startswith("<stmt>")}
    Artifact({"mixed": stats}).save(tmp_path / "a.json")
    assert Artifact.load(tmp_path / "a.json")["mixed"].python_lines() == stats.python_lines()
