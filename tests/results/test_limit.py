from fractions import Fraction

import pytest

from instrbench.errors import UsageError
from instrbench.results.limit import parse_limits


@pytest.mark.parametrize(
    ("text", "spelled"),
    [
        ("2%", "2%"),
        (" 2 % ", "2%"),
        ("2\N{NO-BREAK SPACE}%", "2%"),
        ("+2.50%", "2.5%"),
        (".5%", "0.5%"),
        ("100%", "100%"),
        ("0%", "0%"),
        (0, "0"),
        (500, "500"),
        ("1_000", "1,000"),
        ("1,000,000 instructions", "1,000,000"),
        ("Ir=3%", "3%"),
        ("D1mr = 10%, 2%", "2%,D1mr=10%"),
        ("1,000,Bcm=2,000", "1,000,Bcm=2,000"),
    ],
)
def test_spellings_read_and_print_back(text, spelled):
    assert str(parse_limits(text)) == spelled
    assert parse_limits(spelled) == parse_limits(text)


@pytest.mark.parametrize(
    "text", ["", "%", "-1%", -5, "2,5%", "1,500%", "0,500", "2.5", 0.02, True, "nan%", "2%,", "x="]
)
def test_what_is_not_a_limit_is_refused(text):
    with pytest.raises(UsageError, match="is not a limit"):
        parse_limits(text)


def test_the_allowance_is_exact():
    assert parse_limits("0.1%").main.allowance(10**20 + 1) == Fraction(10**20 + 1, 1000)


def test_later_limits_win_event_by_event():
    assert str(parse_limits("2%,Dr=1%,Dw=1%") | parse_limits("Dr=0")) == "2%,Dr=0,Dw=1%"
    assert str(parse_limits("2%") | parse_limits(0)) == "0"
