import pytest
from words import most_common, split_words

from instrbench.testing import assert_at_most

TEXT = " ".join(f"Word{n % 97}," for n in range(1000))


def test_split_words(instructions):
    assert_at_most(instructions.count(split_words, TEXT), 3_000_000)


@pytest.mark.instrbench(limit="2%")
def test_most_common(instructions):
    instructions.check(most_common, TEXT, n=10)
