from math import log2, sqrt

import pytest

from instrbench.errors import UsageError
from instrbench.gate.growth import classify, parse_class

CURVES = [
    ("1", lambda n: 40),
    ("1", lambda n: 400 + 17 * (n % 7 % 2)),
    ("log n", lambda n: 9 * log2(n)),
    ("n", lambda n: 50 * sqrt(n)),
    ("n", lambda n: 3 * n + 20 * log2(n)),
    ("n log n", lambda n: 5 * n * log2(n) + 20 * n),
    ("n log n", lambda n: n * log2(n) - 1.44 * n),
    ("n^2", lambda n: n * n + 100 * n),
    ("n^2", lambda n: n * (n - 1) / 2),
    ("n^3", lambda n: n**3 / 6 + 10 * n * n),
    ("worse than n^3", lambda n: n**4),
]


@pytest.mark.parametrize("overhead", [0, 10**7])
@pytest.mark.parametrize(
    "sizes", [(100, 200, 400, 800), (100, 1000, 10_000), range(500, 5001, 500)]
)
def test_classes_are_told_apart_under_overhead_and_lower_terms(sizes, overhead):
    found = [classify({n: overhead + round(curve(n)) for n in sizes}) for _, curve in CURVES]
    assert found == [name for name, _ in CURVES]


def test_growth_that_sets_in_late_is_seen():
    assert classify({100: 500, 200: 500, 400: 500, 800: 2000, 1600: 8000}) == "n^2"


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ((10, 1000), "3 or more sizes"),
        ((100, 150, 300), "too close"),
        ((100, 101, 10_000), "too close"),
        ((0, 10, 100), "at least 1"),
    ],
)
def test_sizes_that_cannot_tell_are_refused(sizes, message):
    with pytest.raises(UsageError, match=message):
        classify(dict.fromkeys(sizes, 1))


def test_spellings():
    texts = ["O(1)", "log(n)", "linear", "O(N*log(N))", "n**2", "n³"]
    assert list(map(parse_class, texts)) == ["1", "log n", "n", "n log n", "n^2", "n^3"]
    with pytest.raises(UsageError, match="not a growth class"):
        parse_class("2^n")
