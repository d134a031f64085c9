import pytest
from support import make_stats

from instrbench import FunctionCount, FunctionCounts, InstrbenchError
from instrbench.results.costs import CallCost, Costs, FunctionCost, Symbol, standardize


def table(inclusive=False, **rows):
    return FunctionCounts(tuple(FunctionCount(n, name) for name, n in rows.items()), inclusive)


def test_arithmetic_merges_sorts_and_drops_zeros():
    assert list(table(a=5, b=3) - table(a=5, c=1, b=1)) == [(2, "b"), (-1, "c")]
    assert list(table(a=5, b=-5, c=1) * 0.5) == [(2, "a"), (-2, "b")]
    assert list(table(ab=1, ac=2, b=3).transform(lambda name: name[0])) == [(3, "b"), (3, "a")]


def test_inclusive_and_exclusive_do_not_mix():
    with pytest.raises(InstrbenchError, match="cannot be combined"):
        table(a=1) + table(True, a=1)


def test_long_tables_are_cut_but_slices_are_not():
    long = table(**{f"f{n}": 100 - n for n in range(30)})
    assert repr(long).split("\n")[9:12] == ["   92  f8", "  ...", "   79  f21"]
    assert len(repr(long[:25]).split("\n")) == 1 + 25 + 2


def test_denoise_knows_todays_names():
    rows = [
        "dictobject.c:lookdict_unicode",
        "x.c:unicodekeys_lookup_unicode",
        "x.c:_Py_dict_lookup",
    ]
    assert table(**dict.fromkeys([*rows, "x.c:PyDict_New"], 1)).denoise().sum() == 1


def test_frames_and_notebooks():
    assert table(a=2).to_dataframe().to_dict("records") == [{"count": 2, "function": "a"}]
    assert "&lt;lambda&gt;" in table(**{"<lambda>": 1})._repr_html_()


@pytest.mark.parametrize(
    ("row", "parts"),
    [
        ("a.c:f [/lib/x.so]", ("a.c", "f", "/lib/x.so")),
        ("???:ns::f(int (&) [3])", ("???", "ns::f(int (&) [3])", "")),
        ("ns::f() [clone .cold]", ("", "ns::f() [clone .cold]", "")),
    ],
)
def test_rows_split_and_join(row, parts):
    assert (Symbol.from_row(row), Symbol.from_row(row).row) == (parts, row)


@pytest.mark.parametrize(
    ("function", "standard"),
    [
        ("f.constprop.0.isra.0", "f"),
        ("f.part.0.cold", "f"),
        ("f.llvm.1234567", "f"),
        ("ns::f(int) [clone .isra.0] [clone .cold]", "ns::f(int)"),
        ("demo::fib::h0123456789abcdef", "demo::fib"),
        ("demo[0123456789abcdef]::fib", "demo::fib"),
        ("partition.colder", "partition.colder"),
    ],
)
def test_standardizing(function, standard):
    symbol = Symbol("/checkout/src/k.c", function, "/checkout/k.so")
    assert standardize(symbol, ("/checkout",)).row == f"src/k.c:{standard}"


def test_a_function_and_its_split_part_are_not_counted_twice():
    whole, part = Symbol("k.c", "f"), Symbol("k.c", "f.part.0")
    costs = Costs(
        functions={whole: FunctionCost((10,), (100,), 5), part: FunctionCost((90,), (90,), 2)},
        calls={(whole, part): CallCost(2, 90)},
    )
    merged = make_stats(0, costs=costs).as_standardized().costs
    assert merged.functions == {whole: FunctionCost((100,), (100,), 5)}


def test_a_split_function_keeps_its_recursive_calls():
    whole, part = Symbol("k.c", "f"), Symbol("k.c", "f.part.0")
    costs = Costs(
        functions={whole: FunctionCost((10,), (100,), 5), part: FunctionCost((90,), (90,), 2)},
        calls={(whole, part): CallCost(2, 90), (whole, whole): CallCost(4, 60)},
    )
    assert make_stats(0, costs=costs).as_standardized().costs.calls == {
        (whole, whole): CallCost(4, 60)
    }


def test_a_failed_result_has_no_count():
    with pytest.raises(InstrbenchError, match="it crashed"):
        make_stats(0, error="it crashed").counts()


def test_an_unknown_event_is_a_key_error_with_the_remedy():
    with pytest.raises(KeyError, match="--simulate"):
        make_stats(1).stats(event="D1mr")
