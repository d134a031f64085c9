from textwrap import dedent

import pytest
from support import make_stats

from instrbench.errors import InstrbenchError, MeasurementError, UsageError
from instrbench.results.counts import CallTree, Context
from instrbench.results.warnings import Coded
from instrbench.testing import assert_at_most, assert_growth, assert_within


def failure(assertion, *arguments):
    with pytest.raises(AssertionError) as raised:
        assertion(*arguments)
    assert isinstance(raised.value, InstrbenchError)
    return f"{raised.value}\n"


def test_at_most_passes_at_the_number_and_lists_functions_above_it():
    stats = make_stats({"k.c:scan": 900, "k.c:skip": 100}, number=10)
    assert_at_most(stats, 1000)
    assert failure(assert_at_most, stats, 999) == dedent("""\
        1,000 instructions in 10 runs is 1 over the most allowed, 999.

        Functions of kernel();
            self    share    inclusive    calls  function    file
             900    90.0%          900        1  scan        k.c
             100    10.0%          100        1  skip        k.c
        """)


def test_within_passes_at_the_limit_and_lists_functions_above_it():
    base, head = make_stats({"k.c:scan": 900, "k.c:skip": 100}), make_stats({"k.c:scan": 1020})
    assert_within(head, base, "2%")
    assert failure(assert_within, head, base, 19) == dedent("""\
        regressed: +20 instructions (+2.00%), limit 19

        benchmark      base    head    delta    change    limit  verdict
        kernel();     1,000   1,020      +20    +2.00%       19  REGRESSED

        Where kernel(); changed
          +120  scan  k.c  more expensive per call
          -100  skip  k.c  gone
        """)


def test_the_argument_beats_the_results_own_limit():
    head = make_stats(110, limit="50%")
    assert_within(head, make_stats(100))
    assert failure(assert_within, head, make_stats(100), "1%").startswith("regressed")


def test_within_fails_on_a_collapse_and_on_another_number():
    assert failure(assert_within, make_stats(1), make_stats(100), "1%").startswith("suspicious")
    assert failure(assert_within, make_stats(9, number=2), make_stats(9)).startswith("incomparable")


def test_failures_lead_with_python_functions():
    def result(n):
        return make_stats(n, call_tree=CallTree((Context(-1, "lib.py:parse", 1, n),), n))

    messages = [
        failure(assert_at_most, result(200), 1),
        failure(assert_within, result(200), result(100)),
        failure(assert_growth, {n: result(n * n) for n in (10, 20, 40)}, "n"),
    ]
    assert all(message.index("lib.py") < message.index("kernel.c") for message in messages)


def test_growth_is_per_run_and_names_what_grew():
    def result(n, runs):
        return make_stats({"k.c:read": 9 * n * runs, "k.c:dedupe": n * n * runs}, number=runs)

    counts = {400: result(400, 1), 100: result(100, 50), 200: result(200, 7)}
    assert_growth(counts, "n^2")
    assert failure(assert_growth, counts, "n log n") == dedent("""\
        The count's growth is n^2, but at most n log n is allowed.

          size    per run  growth
           100     10,900
           200     41,800  x3.83 for x2.00 the size
           400    163,600  x3.91 for x2.00 the size

        Functions that grow faster than n log n, at the largest size
          160,000  n^2  dedupe  k.c
        """)


def test_growth_takes_plain_counts():
    assert_growth({1: 5, 10: 50, 100: 500}, "n")
    assert "growth is n," in failure(assert_growth, {1: 5, 10: 50, 100: 500}, "log n")


def test_a_failed_result_never_passes():
    failed = make_stats({}, error="It crashed.")
    with pytest.raises(MeasurementError, match="It crashed"):
        assert_at_most(failed, 10)
    assert failure(assert_within, failed, make_stats(1)).startswith("failed: It crashed.")


@pytest.mark.parametrize(
    ("assertion", "arguments"),
    [
        (assert_at_most, (5, 10)),
        (assert_at_most, (make_stats(5), float("nan"))),
        (assert_within, (make_stats(5), "base.json")),
        (assert_growth, ([1, 2, 3], "n")),
        (assert_growth, ({}, "n")),
        (assert_growth, ({0: make_stats(1), 5: make_stats(5), 50: make_stats(50)}, "n")),
        (assert_growth, ({1: None, 10: None, 100: None}, "n")),
    ],
)
def test_wrong_arguments(assertion, arguments):
    with pytest.raises(UsageError):
        assertion(*arguments)


def test_a_call_that_the_warm_up_has_emptied_passes_no_ceiling():
    emptied = {n: make_stats(900, first_run=50 * n * n) for n in (100, 200, 400, 800, 1600)}
    with pytest.raises(AssertionError, match=r"(?s)first run took 500,000 .*`first_run=False`"):
        assert_at_most(emptied[100], 1000)
    assert_at_most(emptied[100], 500_000)
    assert_at_most(make_stats(900, first_run=1500), 1000)
    with pytest.raises(AssertionError, match=r"first run's growth is n\^2"):
        assert_growth(emptied, "n")
    assert_growth({n: make_stats(n, first_run=10**7 + n) for n in emptied}, "n")


def test_a_count_of_an_old_build_passes_no_ceiling():
    stale = make_stats(5, warnings=(Coded("stale-build", "libshop.so is older than shop.c."),))
    with pytest.raises(AssertionError, match="is older than"):
        assert_at_most(stale, 1000)
