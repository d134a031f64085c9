"""Long names on the screens: what is kept of them, and that the tables still fit."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import make_stats

from instrbench import Artifact, diff, history
from instrbench.report import names, render
from instrbench.report.listing import View
from instrbench.results.costs import Costs, FunctionCost, Symbol

KERNEL = "model.inference/cpp_fused_" + "native_layer_norm_add_mul_" * 7


def tree(key, method):
    pair = f"std::pair<{key} const, int>"
    return (
        f"std::_Rb_tree<{key}, {pair}, std::_Select1st<{pair} >, std::less<{key}>, "
        f"std::allocator<{pair} > >::{method}(std::_Rb_tree_node<{pair} >*)"
    )


def parser(kind):
    return (
        f"mylib::conversion_result_t<char> mylib::parse_{kind}<long, char>"
        "(char const*, char const*, long&, mylib::conversion_options_t<char>)"
    )


def calling(functions, cost, calls):
    file = "/usr/include/x86_64-linux-gnu/c++/12/bits/a/very/long/way/down/stl_tree.h"
    rows = {Symbol(file, name): FunctionCost((cost,), (cost,), calls) for name in functions}
    return make_stats(0, costs=Costs(functions=rows))


@pytest.mark.parametrize(
    ("name", "room", "short"),
    [
        ("int f<int>(int)", 40, "int f<int>(int)"),
        (parser("integer"), 40, "mylib::parse_integer<...>(...)"),
        (tree("long", "_M_erase"), 40, "std::_Rb_tree<...>::_M_erase(...)"),
        (tree("long", "_M_erase"), 20, "...::_M_erase(...)"),
        (tree("long", "_M_erase"), 5, "_M_erase(...)"),
        (
            "std::ostream& a::operator<< <char, traits>(std::ostream&)",
            30,
            "a::operator<< <...>(...)",
        ),
        ("bool a::operator< <char, traits>(a const&, a const&)", 30, "a::operator< <...>(...)"),
        (
            "a::b<char, traits>::operator unsigned long() const",
            10,
            "operator unsigned long() const",
        ),
        ("operator new[](unsigned long, std::nothrow_t const&)", 20, "operator new[](...)"),
        ("void (anonymous namespace)::run<(1 < 2), long>(long)", 16, "run<...>(...)"),
        ("void (*choose<long, char>(long, char))(int)", 10, "(*choose<...>(...))(...)"),
        (
            "a::sort(int*, int*)::{lambda(int, int)#1}::operator()(int, int) const",
            10,
            "sort(...)::{lambda(...)#1}::operator()(...) const",
        ),
        (
            "<alloc::vec::Vec<fn(u8) -> u8, Global> as core::ops::Drop>::drop",
            50,
            "<alloc::vec::Vec<...> as core::ops::Drop>::drop",
        ),
        ("core::iter::adapters::map_fold::{{closure}}", 10, "map_fold::{{...}}"),
        ("Parser.parse_everything.<locals>.convert_a_value", 20, "convert_a_value"),
        ("a_long_name_in_c.constprop.0", 10, "a_long_name_in_c.constprop.0"),
    ],
)
def test_a_function_keeps_its_own_name(name, room, short):
    assert names.function(name, room) == short


def test_instances_of_one_template_say_how_they_differ():
    short = names.distinct([tree("long", "find"), tree("char", "find")], 40, names.function)
    assert list(short.values()) == [
        "std::_Rb_tree<...>::find(...) [long]",
        "std::_Rb_tree<...>::find(...) [char]",
    ]


def test_a_clone_says_which_it_is():
    plain = tree("long", "find")
    short = names.distinct([plain, f"{plain} [clone .cold]"], 40, names.function)
    assert list(short.values()) == [
        "std::_Rb_tree<...>::find(...)",
        "std::_Rb_tree<...>::find(...) [.cold]",
    ]


@settings(max_examples=150)
@given(st.sets(st.lists(st.sampled_from([*"<>(){}, *", "::", "a", "word"])).map("".join)))
def test_different_names_stay_different(texts):
    for shorten in (names.function, names.cut, names.path, names.benchmark):
        long = [f"scope::run<{text}>(long, long)" for text in texts]
        assert len(set(names.distinct(long, 12, shorten).values())) == len(texts)


@pytest.mark.parametrize("format", ["text", "markdown", "junit"])
def test_every_format_names_the_functions(format):
    functions = [parser("integer"), parser("decimal"), *(tree(k, "find") for k in ("long", "char"))]
    text = render(diff({"k": calling(functions, 9, 1)}, {"k": calling(functions, 90, 2)}), format)
    assert all(word in text for word in ("parse_integer", "parse_decimal", "[long]", "[char]"))


def test_tables_fit_100_columns_and_keep_every_number():
    functions = [tree(key, "_M_get_insert_hint_unique_pos") for key in ("long", "char")]
    kernels = [f"{KERNEL}0", f"{KERNEL}1", "short", KERNEL.replace("norm", "mean", 3) + "0"]
    base, head = (
        Artifact({name: calling([*functions, "x" * 150], cost, calls) for name in kernels})
        for cost, calls in ((10**11, 138_082), (9 * 10**11, 297_495))
    )
    for subject in (head, diff(base, head), history([base, head])):
        lines = render(subject, view=View(all=True)).splitlines()
        assert max(map(len, lines)) <= 100
        assert len({line for line in lines if line.startswith("model.inference/")}) == 3
        totals = [line for line in lines if "2,700,000,000,000" in line]
        assert len(totals) == 4
    assert "x" * 150 in "".join(render(head).split())


def test_a_name_that_fits_a_line_is_never_cut():
    name = "tests/integration/test_parsing.py::TestSettings::test_parse[a-long-parameter]"
    coloured = render(diff({name: make_stats(1)}, {name: make_stats(2)}), view=View(colour=True))
    assert f"\n{name}\n  " in coloured
    assert "1%  \x1b[31mREGRESSED\x1b[0m\n" in coloured


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("tests/test_url.py::test_join", "tests/test_url.py::test_join"),
        ("tests/benchmarks/test_url.py::TestJoin::test_long", "...TestJoin::test_long"),
        ("tests/test_url.py::TestJoiningTwoLongAddresses::test_v6[::1]", "...test_v6[::1]"),
        ("addresses.TimeJoining.time_long[scale=0.5]", "...time_long[scale=0.5]"),
        ("test_url.py::test_join[a-very-long-parameter-indeed]", "...test_join[a-ve...er-indeed]"),
        ("BM_join<std::string>/1024/min_time:0.500", "BM_join<std::stri...time:0.500"),
    ],
)
def test_a_benchmark_loses_its_scopes_before_its_own_name(name, short):
    assert names.benchmark(name, 30) == short


def test_markdown_keeps_a_tests_own_name():
    own = "test_decode_a_large_integer_that_has_a_large_prefix"
    name = f"{'benchmarks/' * 8}test_integers.py::{own}"
    assert f"| `...{own}` |" in render(Artifact({name: make_stats(1)}), "markdown")


def test_the_table_and_the_heading_keep_a_tests_own_name():
    own = "test_decode_large_integer_with_a_large_prefix"
    name = f"benchmarks/test_integers.py::TestDecodingIntegersOfEverySize::{own}"
    text = render(diff({name: make_stats(1)}, {name: make_stats(2)}))
    assert f"\n...TestDecodingIntegersOfEverySize::{own}\n" in text
    assert f"Where ...{own} changed" in text
    fallen = render(diff({name: make_stats(10**6)}, {name: make_stats(1)}))
    assert f"note: ...{own}: It fell" in fallen
