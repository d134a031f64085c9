from collections import Counter

import pytest


@pytest.fixture
def words():
    return [f"word{n % 97}" for n in range(1000)]


def test_count(benchmark, words):
    assert len(benchmark(Counter, words)) == 97


def test_sort(benchmark, words):
    benchmark.pedantic(list.sort, setup=lambda: ((words.copy(),), {}), rounds=3)
