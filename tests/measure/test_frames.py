"""Dividing the cost among Python functions."""

import asyncio
import sys
import threading

import pytest

from instrbench import Timer
from instrbench.errors import NotFoundError


def leaf(n=300):
    total = 0
    for i in range(n):
        total += i
    return total


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def even(n):
    return n == 0 or odd(n - 1)


def odd(n):
    leaf()
    return n != 0 and even(n - 1)


def numbers():
    for _ in range(3):
        yield leaf()


def raises():
    raise ValueError(leaf())


def key(value):
    return leaf()


async def waits():
    await asyncio.sleep(0)
    return leaf()


def in_thread():
    return leaf()


async def everything():
    fib(10)
    even(10)
    list(numbers())
    try:
        raises()
    except ValueError:
        sorted([2, 1], key=key)
    thread = threading.Thread(target=in_thread)
    thread.start()
    thread.join()
    await waits()


def by_name(counts):
    return {row.partition(":")[2]: count for count, row in counts if "test_frames" in row}


@pytest.fixture(scope="module")
def stats():
    return Timer(everything, python_functions=True).collect_callgrind(2)


def test_the_gated_total_does_not_change():
    plain, stats = (Timer(leaf, python_functions=on).collect_callgrind(2) for on in (False, True))
    assert stats.counts() == plain.counts() < stats.call_tree.total
    with pytest.raises(NotFoundError, match="python_functions=True"):
        plain.python_stats()


def test_nearly_all_is_attributed(stats):
    assert 0.99 * stats.call_tree.total < stats.python_stats().sum() <= stats.call_tree.total
    assert stats.warnings == ()


def test_calls_are_exact(stats):
    calls = by_name((count, name) for name, count in stats.call_tree.calls().items())
    assert (calls["fib"], calls["even"], calls["odd"], calls["key"]) == (2 * 177, 2 * 6, 2 * 5, 4)
    assert calls["leaf"] == 2 * (5 + 3 + 1 + 2 + 1 + 1)


def test_the_tree_charges_each_caller_for_its_own_calls(stats):
    contexts = stats.call_tree.contexts
    leaves = {
        contexts[each.parent].function.partition(":")[2]: each
        for each in contexts
        if each.function.endswith(":leaf")
    }
    assert set(leaves) == {"odd", "numbers", "raises", "key", "waits", "in_thread"}
    per_call = [each.self / each.calls for each in leaves.values()]
    assert max(per_call) < 1.02 * min(per_call)


def test_recursion_is_not_counted_twice(stats):
    own, inclusive = by_name(stats.python_stats()), by_name(stats.python_stats(inclusive=True))
    assert inclusive["fib"] == own["fib"]
    assert inclusive["even"] == own["even"] + inclusive["odd"]
    assert 0 < own["odd"] < inclusive["odd"] / 10


def test_names_are_relative_and_have_no_line(stats):
    names = [row for _, row in stats.python_stats()]
    assert "tests/measure/test_frames.py:leaf" in names
    assert "threading.py:Thread.start" in names


def test_what_cannot_be_followed_loses_only_the_attribution():
    def deep():
        sys.setrecursionlimit(10**6)

        def down(n):
            return n and down(n - 1)

        down(600_000)

    stats = Timer(deep, python_functions=True, warmup=1).collect_callgrind(1)
    assert stats.counts() > 600_000 * 100
    assert stats.call_tree is None
    assert "could not be divided among Python functions" in stats.warnings[0]
