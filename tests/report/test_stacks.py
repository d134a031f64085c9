"""Rebuilt stacks and `--format folded`."""

import re
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import make_stats

from instrbench import Artifact, Timer, diff
from instrbench.report import render
from instrbench.report.listing import View
from instrbench.report.stacks import Graph, native_stacks
from instrbench.results.costs import CallCost, Costs, FunctionCost, Symbol
from instrbench.results.counts import CallTree, Context


def graph(functions, calls):
    """A result from {name: (self, inclusive)} and {(caller, callee): inclusive}."""
    name = {n: Symbol("a.c", n) for n in functions}
    costs = Costs(
        functions={name[n]: FunctionCost((s,), (i,), 1) for n, (s, i) in functions.items()},
        calls={(name[a], name[b]): CallCost(1, cost) for (a, b), cost in calls.items()},
    )
    return make_stats(0, costs=costs)


def folded(subject, format="folded", view=None):
    """Counts by stack, without the two frames that every stack of a benchmark starts with."""
    columns = 1 if isinstance(subject, Artifact) else 2
    lines = (line.rsplit(" ", columns) for line in render(subject, format, view).splitlines())
    return {stack.split(";", 2)[2]: tuple(map(int, counts)) for stack, *counts in lines}


DIAMOND = graph(
    {"main": (1, 111), "a": (4, 79), "b": (6, 31), "leaf": (100, 100)},
    {("main", "a"): 79, ("main", "b"): 31, ("a", "leaf"): 75, ("b", "leaf"): 25},
)
TREE = CallTree((Context(-1, "m.py:outer", 1, 30), Context(0, "m.py:<lambda>", 2, 80)), 115)


def test_a_function_is_shared_among_its_callers_by_their_calls_costs():
    assert folded(Artifact({"x": DIAMOND})) == {
        "main": (1,),
        "main;a": (4,),
        "main;a;leaf": (75,),
        "main;b": (6,),
        "main;b;leaf": (25,),
    }


def test_a_cycle_is_cut_where_it_closes():
    stats = graph(
        {"main": (1, 31), "even": (10, 30), "odd": (20, 28)},
        {("main", "even"): 30, ("even", "odd"): 28, ("odd", "even"): 25, ("odd", "odd"): 3},
    )
    assert folded(Artifact({"x": stats})) == {
        "main": (1,),
        "main;even": (10,),
        "main;even;odd": (20,),
    }


def test_what_the_stored_calls_do_not_explain_goes_under_other_callers():
    stats = graph({"main": (80, 110), "f": (20, 20), "g": (10, 10)}, {("main", "f"): 15})
    assert folded(Artifact({"x": stats})) == {
        "main": (80,),
        "main;f": (15,),
        "[other callers];f": (5,),
        "[other callers];g": (10,),
    }


def test_a_call_that_only_one_side_stored_is_not_a_change():
    base = graph({"main": (90, 100), "f": (10, 10)}, {("main", "f"): 10})
    head = graph({"main": (9000, 9010), "f": (10, 10)}, {})
    assert folded(diff({"x": base}, {"x": head})) == {"main": (90, 9000), "main;f": (10, 10)}


@st.composite
def graphs(draw):
    names, count = st.sampled_from("abcdefg"), st.integers(0, 20) | st.integers(0, 2**70)
    functions = draw(st.dictionaries(names, st.tuples(count, count), min_size=1))
    known = st.sampled_from(sorted(functions))
    return graph(functions, draw(st.dictionaries(st.tuples(known, known), count)))


@given(st.lists(graphs(), min_size=1, max_size=2))
def test_every_functions_own_cost_is_exact_in_any_graph(sides):
    frames = native_stacks(Graph(sides), "Ir")
    assert all(frame.parent < index and min(frame.self) >= 0 for index, frame in enumerate(frames))
    for side, stats in enumerate(sides):
        found = Counter()
        for frame in frames:
            found[frame.symbol.function] += frame.self[side]
        assert found == Counter({s.function: c.self[0] for s, c in stats.costs.functions.items()})


@pytest.mark.parametrize("shape", ["dense", "deep"])
def test_the_stacks_of_a_hard_graph_are_bounded(shape):
    names = [f"f{n}" for n in range(60 if shape == "dense" else 3000)]
    if shape == "dense":
        calls = {(a, b): 1000 for a in names for b in names}
    else:
        calls = dict.fromkeys(pairwise(names), 1000)
    stacks = folded(Artifact({"x": graph(dict.fromkeys(names, (1000, 1000)), calls)}))
    assert sum(count for (count,) in stacks.values()) == 1000 * len(names)
    assert len(stacks) <= 17 * len(names)
    assert max(stack.count(";") for stack in stacks) <= 200


def test_functions_of_one_name_stay_apart_and_a_moved_one_stays_the_same():
    base = make_stats({"a.c:init": 1, "b.c:init": 2, "old.c:work": 4})
    head = make_stats({"a.c:init": 1, "b.c:init": 2, "new.c:work.isra.0": 8})
    assert folded(diff({"x": base}, {"x": head})) == {
        "a.c:init": (1, 1),
        "b.c:init": (2, 2),
        "work": (4, 8),
    }


def test_python_stacks_lead_and_sum_to_the_second_run():
    artifact = Artifact({"x": make_stats(100, call_tree=TREE)})
    assert render(artifact, "folded") == (
        "x;[Python functions, second run];[outside Python functions] 5\n"
        "x;[Python functions, second run];m.py:outer 30\n"
        "x;[Python functions, second run];m.py:outer;m.py:<lambda> 80\n"
    )
    assert render(artifact, "folded-native") == "x;[estimated stacks];kernel 100\n"


def test_a_diff_with_one_python_tree_is_native():
    result = diff({"x": make_stats(100)}, {"x": make_stats(101, call_tree=TREE)})
    assert folded(result) == {"kernel": (100, 101)}


def test_names_cannot_break_a_line_or_pass_for_a_count():
    stats = make_stats({"a.rs:<[u8; 4]>::eq": 1, "a.c:two\nlines\u2028": 2, "a.c:stage 12": 4})
    lines = render(Artifact({"a;b\r\n7": stats}), "folded").splitlines()
    assert len(lines) == 3
    for line in lines:
        stack, _ = re.fullmatch(r"(.*) (\d+)", line).groups()
        assert stack.count(";") == 2
        assert not re.search(r"\s\d+(\.\d*)?$", stack)


def test_benchmarks_that_come_go_or_fail_count_zero_on_that_side():
    base = {"gone": make_stats(5), "broken": make_stats(6)}
    head = {"new": make_stats(7), "broken": make_stats(0, error="boom")}
    assert sorted(render(diff(base, head), "folded").splitlines()) == [
        "broken;[estimated stacks];kernel 6 0",
        "gone;[estimated stacks];kernel 5 0",
        "new;[estimated stacks];kernel 0 7",
    ]
    assert render(Artifact({"broken": head["broken"]}), "folded") == ""


def test_the_stacks_of_a_real_run_sum_to_each_events_total():
    stats = Timer(
        "qsort(xs, 200, sizeof *xs, order);",
        setup="static int xs[200]; for (int i = 0; i < 200; i++) xs[i] = i * 37 % 101;",
        global_setup="#include <stdlib.h>\n"
        "int order(const void *a, const void *b) { return *(int *)a - *(int *)b; }",
        language="c",
        simulate=["branch"],
    ).collect_callgrind(number=1)
    for event, total in stats.events.items():
        stacks = folded(Artifact({"x": stats}), view=View(event=event))
        assert sum(count for (count,) in stacks.values()) == total
    assert any(re.search("qsort.*;order$", stack) for stack in folded(Artifact({"x": stats})))
