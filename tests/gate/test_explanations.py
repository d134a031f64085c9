import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import make_stats

from instrbench import Timer, diff
from instrbench.report.explanation import explain
from instrbench.report.export import json as json_report
from instrbench.report.listing import View
from instrbench.results.costs import Costs, FunctionCost, Line, Symbol
from instrbench.results.counts import CallTree, Context


def row(base, head):
    return diff({"k": base}, {"k": head})["k"]


def deltas(base, head):
    return [(f.file, f.function, f.delta) for f in row(base, head).functions]


def called(**functions):
    costs = {Symbol("k.c", n): FunctionCost((c,), (c,), k) for n, (c, k) in functions.items()}
    return make_stats({}, costs=Costs(functions=costs))


def source(*lines, first=1, file="k.c"):
    """One function of (cost, text) lines. A line without text was not stored."""
    numbered = dict(enumerate(lines, first))
    total, symbol = (sum(cost for cost, _ in lines),), Symbol(file, "f")
    by_line = {Line(file, n): (cost,) for n, (cost, _) in numbered.items() if cost}
    costs = Costs(functions={symbol: FunctionCost(total, total, 1)}, lines={symbol: by_line})
    text = {n: text for n, (_, text) in numbered.items() if text is not None}
    return make_stats({}, costs=costs, source_text={file: text})


def changed_lines(base, head):
    result = row(base, head)
    return [(n.base_line, n.head_line, n.delta, n.edit) for n in result.lines(result.functions[0])]


def test_folders_objects_and_compiler_suffixes_are_no_change():
    base = make_stats({"/a/k.c:f [/a/x]": 10, "/a/k.c:g": 5}, roots=("/a",))
    head = make_stats({"/b/k.c:f.part.0 [/b/x]": 7, "/b/k.c:f": 3, "/b/k.c:g": 9}, roots=("/b",))
    assert deltas(base, head) == [("k.c", "g", 4)]


def test_a_function_that_moved_file_is_one_row():
    base = make_stats({"a.c:f": 100, "x/p.c:init": 1, "x/q.c:init": 50})
    head = make_stats({"b.c:f": 103, "y/p.c:init": 1, "y/q.c:init": 50})
    assert deltas(base, head) == [("b.c", "f", 3)]


NAMES = [f"{file}:{name}" for file in ("a.c", "b.c", "x/a.c") for name in ("f", "f.cold", "g")]
TABLES = st.dictionaries(st.sampled_from(NAMES), st.integers(0, 1000))


@given(TABLES, TABLES)
def test_functions_sum_to_the_delta_largest_first(base, head):
    result = row(make_stats(base), make_stats(head))
    sizes = [abs(function.delta) for function in result.functions]
    assert sum(function.delta for function in result.functions) == result.delta
    assert sizes == sorted(sizes, reverse=True)


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        ((2000, 20), "called more often"),
        ((2010, 20), "called more often"),
        ((500, 5), "called less often"),
        ((2000, 10), "dearer per call"),
        ((4000, 20), "called more often and dearer per call"),
        ((2000, 0), None),
    ],
)
def test_more_calls_are_told_from_more_expensive_calls(head, cause):
    assert row(called(f=(1000, 10)), called(f=head)).functions[0].cause == cause


def test_calls_to_the_allocator_are_shown_where_they_change():
    result = row(called(malloc=(50, 1), calloc=(9, 1)), called(malloc=(500, 10), calloc=(9, 1)))
    assert result.allocator_calls == {"malloc": (1, 10)}
    assert result.hints == ("All of the delta lies in the allocator.",)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        ("_int_malloc", "the allocator, whose cost also moves with the heap's layout"),
        ("instrbench_heap_free", "the allocator"),
        ("pymalloc_alloc.isra.0", "the allocator"),
        ("_PyType_Lookup", "hash lookups"),
        ("unicodekeys_lookup_unicode", "hash lookups"),
    ],
)
def test_a_delta_in_the_allocator_or_in_lookups_is_named(function, words):
    base, head = (
        called(f=(100, 1), **{function: (10, 1)}),
        called(f=(140, 1), **{function: (70, 1)}),
    )
    (hint,) = row(base, head).hints
    assert hint.startswith(f"60% of the delta lies in {words}")


def test_hashing_ids_is_among_the_lookups():
    base, head = called(f=(100, 1), long_hash=(50, 9)), called(f=(100, 1), long_hash=(90, 9))
    assert row(base, head).hints[0].startswith("All of the delta lies in hash lookups")


def test_a_small_share_and_a_similar_name_are_not():
    assert not row(called(f=(1, 1), free=(1, 1)), called(f=(91, 1), free=(11, 1))).hints
    assert not row(called(free_list=(1, 1)), called(free_list=(91, 1))).hints


def test_an_inserted_line_does_not_change_the_later_ones():
    base = source((10, "a();"), (20, "b();"), (30, "c();"))
    head = source((10, "a();"), (7, "new();"), (20, "  b();"), (30, "c();"), first=40, file="m.c")
    assert changed_lines(base, head) == [(None, 41, 7, "added")]


def test_an_edited_line_comes_before_the_more_expensive_lines_that_it_drives():
    base = source((10, "for (i = 0; i < n; i++)"), (100, "work();"))
    head = source((0, "// twice"), (20, "for (i = 0; i < 2 * n; i++)"), (200, "work();"))
    assert changed_lines(base, head) == [(1, 2, 10, "edited"), (2, 3, 100, None)]


def test_a_line_that_only_began_to_run_is_not_an_edit():
    base = source((1, "if (x)"), (0, None), (1, "return;"))
    head = source((1, "if (x)"), (50, "slow();"), (1, "return;"))
    assert changed_lines(base, head) == [(None, 2, 50, None)]


def test_a_line_that_stopped_running_beside_one_that_began_is_not_an_edit():
    base = source((1, "if (x) {"), (50, "slow();"), (0, None), (1, "}"))
    head = source((1, "if (x) {"), (0, None), (80, "slower();"), (1, "}"))
    assert changed_lines(base, head) == [(None, 3, 80, None), (2, None, -50, None)]


def test_an_edited_constant_comes_first_though_it_costs_the_same():
    base = source((1, "int n = 10;"), (1, "go(); // once"), (10, "while (n--) step();"))
    head = source((1, "int n = 90;"), (1, "go(); // only once"), (90, "while (n--) step();"))
    assert changed_lines(base, head) == [(1, 1, 0, "edited"), (3, 3, 80, None)]


def calling(library, *lines):
    """`source`, whose function also spends `library` in memset, and which `main` calls."""
    stats = source(*lines)
    ((symbol, cost),) = stats.costs.functions.items()
    whole = cost.self[0] + library
    functions = {
        Symbol("main.c", "main"): FunctionCost((5,), (5 + whole,), 1),
        symbol: cost._replace(inclusive=(whole,)),
        Symbol("???", "memset", "libc.so.6"): FunctionCost((library,), (library,), 1),
    }
    return replace(stats, costs=replace(stats.costs, functions=functions))


def first_rows(base, head):
    blocks = explain(row(base, head), View())
    return [" ".join(" ".join(block[:2]).split()) for block in blocks]


def test_an_edited_function_leads_when_its_cost_lies_in_what_it_calls():
    base = calling(10, (20, "work();"), (3, "memset(p, 0, 8);"))
    head = calling(910, (5, "work();"), (4, "memset(p, 0, size);"))
    assert first_rows(base, head) == [
        "Where k changed, by edited function +886 f k.c +900 in what it calls, -14 in itself",
        "Lines of f +1 k.c:2 edited memset(p, 0, size);",
        "Where k changed, by native function +900 memset libc more expensive per call",
    ]


def test_it_leads_even_if_its_own_cost_is_the_same():
    base, head = calling(10, (3, "memset(p, 0, 8);")), calling(910, (3, "memset(p, 0, 800);"))
    edited = row(base, head).culprit
    assert (edited.own.function, edited.own.delta, edited.delta) == ("f", 0, 900)
    assert first_rows(base, head)[1] == "Lines of f 0 k.c:1 edited memset(p, 0, 800);"


def test_a_function_whose_code_is_the_same_does_not_lead():
    base, head = calling(10, (3, "memset(p, 0, n);")), calling(910, (3, "memset(p, 0, n); // all"))
    assert row(base, head).culprit is None


def chain(*functions):
    """Python functions as (name, calls, own cost), each called by the one before."""
    contexts = tuple(Context(n - 1, f"m.py:{f[0]}", *f[1:]) for n, f in enumerate(functions))
    total = sum(context.self for context in contexts)
    return make_stats(total, call_tree=CallTree(contexts, total))


@pytest.mark.parametrize("before", [[], [("copy", 1, 10)]], ids=["new", "called more often"])
def test_the_python_function_that_makes_the_extra_calls_leads(before):
    base = chain(("main", 1, 50), ("f", 5, 100), *before)
    head = chain(("main", 1, 50), ("f", 5, 100), ("copy", 90, 900))
    grown = "+890" if before else "+900"
    assert first_rows(base, head)[0] == (
        f"Where k changed, by Python caller {grown} f m.py {grown} of it in what it calls"
    )


def test_a_python_function_that_is_more_expensive_itself_needs_no_caller():
    base = chain(("main", 1, 50), ("g", 1, 50), ("f", 5, 100))
    head = chain(("main", 1, 50), ("g", 1, 550), ("f", 5, 900))
    assert first_rows(base, head)[0].startswith("Where k changed, by Python function +800 f ")


def test_glibc_is_named_where_a_baseline_has_only_its_file():
    name = "./string/../sysdeps/x86_64/multiarch/memcmp-avx2-movbe.S:memcmp"
    rows = first_rows(make_stats({name: 1}), make_stats({name: 9}))
    assert rows == ["Where k changed +8 memcmp glibc more expensive per call"]


def test_json_has_the_culprit_and_keeps_the_largest_function_first():
    base, head = calling(10, (3, "memset(p, 0, 8);")), calling(910, (4, "memset(p, 0, n);"))
    (found,) = json.loads(json_report.diff(diff({"k": base}, {"k": head}), View()))["benchmarks"]
    assert [function["function"] for function in found["functions"]] == ["memset", "f"]
    culprit = found["culprit"]
    assert (culprit["function"], culprit["delta"], culprit["inclusive_delta"]) == ("f", 1, 901)
    assert culprit["lines"][0]["text"] == "memset(p, 0, n);"


def test_a_line_of_a_distant_header_does_not_widen_the_table():
    file = "/opt/python/3.11.7/include/python3.11/cpython/unicodeobject.h"
    base, head = source((1, "a();"), file=file), source((9, "a();"), file=file)
    assert first_rows(base, head)[1] == "Lines of f +8 .../cpython/unicodeobject.h:1 a();"


def test_lines_without_text_survive_a_shift():
    base, head = source((5, None), (9, None)), source((5, None), (19, None), first=8)
    assert changed_lines(base, head) == [(2, 9, 10, None)]


LINES = st.lists(
    st.tuples(st.integers(1, 9), st.sampled_from(["a();", "ab();", "}", None])), min_size=1
)


@given(LINES, LINES)
def test_lines_sum_to_their_function(base, head):
    result = row(source(*base), source(*head))
    assert sum(n.delta for f in result.functions for n in result.lines(f)) == result.delta


KERNEL = """
__attribute__((noinline)) int scan(const char *s, int n) {
    int found = 0;
    for (int i = 0; i < n; i++)
        found += s[i] == 'a';
    return found;
}
"""


def test_a_planted_slowdown_is_traced_to_its_line_under_valgrind(tmp_path):
    edit = "found += (s[i] * 7 + found) % 13 == 3;"
    edited = "// Every line has shifted.\n" + KERNEL.replace("found += s[i] == 'a';", edit)
    sides = []
    for folder, text in {"old": KERNEL, "new": edited}.items():
        file = tmp_path / folder / "k.c"
        file.parent.mkdir()
        file.write_text(text)
        setup, header = "static char s[1000];", "int scan(const char *, int);"
        timer = Timer("keep(scan(s, 1000));", setup, header, language="c", sources=[file])
        sides.append(timer.collect_callgrind(1))
    result = row(*sides)
    (function,) = result.functions
    line = result.lines(function)[0]
    assert (function.function, function.cause) == ("scan", "dearer per call")
    assert (line.base_line, line.head_line, line.edit, line.text.strip()) == (5, 6, "edited", edit)


HEADER = """\
static inline int mix(int a, int b) {
    volatile int t = a;
    for (int k = 0; k < 2; k++)
        t += b;
    return t;
}
"""


def test_an_edited_line_of_a_header_is_marked_though_it_cost_nothing_before(tmp_path):
    """The short loop is unrolled, which leaves its `for` line without an instruction."""
    sides = []
    for folder, text in {"old": HEADER, "new": HEADER.replace("k < 2", "k < 50")}.items():
        (file := tmp_path / folder / "k.c").parent.mkdir()
        file.with_name("mix.h").write_text(text)
        file.write_text('#include "mix.h"\nint work(int n) { return mix(n, n); }\n')
        timer = Timer("keep(work(7));", "", "int work(int);", language="c", sources=[file])
        sides.append(timer.collect_callgrind(1))
    result = row(*sides)
    line = result.lines(result.functions[0])[0]
    assert (Path(line.file).name, line.line, line.base, line.edit) == ("mix.h", 3, 0, "edited")
