"""What a diff makes of graph breaks. The kernels here need no torch."""

from dataclasses import replace

import pytest

from instrbench import Artifact, diff
from instrbench.inductor.counting import graph_benchmarks, model_benchmark
from instrbench.inductor.read.graphs import Frame, Graph
from instrbench.measure.benchmark import RunOptions
from instrbench.measure.run import count_all
from instrbench.settings import Settings

SPIN = ("float* p, const int64_t n", 'long i = n; asm volatile("1: dec %0; jnz 1b" : "+r"(i));')
KERNEL, PRODUCT = "spin_0(x, 1000)", "extern_kernels.mm(x, x)"
REASON = "Failed to trace builtin operator"


@pytest.fixture(scope="module")
def count(make_module):
    def count(blocks, *, broken, traced=False):
        """A model of blocks that each hold a product and a kernel, perhaps with a break between."""
        pieces = {"m.inference": ([PRODUCT, KERNEL] * blocks, {})}
        if broken:
            pieces = {
                "m.inference": ([PRODUCT], {"restart_reasons": REASON}),
                "m.resume.inference": ([KERNEL], {}),
            }
        graphs = {
            name: Graph(
                make_module(*calls, **({"spin_0": SPIN} if KERNEL in calls else {})),
                name,
                Frame(name),
                facts={"graph_op_count": len(calls), **facts},
                may_repeat=traced and broken,
            )
            for name, (calls, facts) in pieces.items()
        }
        with graph_benchmarks(graphs, Settings()) as each:
            runs = {graph.name: {graph.code.module: blocks if broken else 1} for graph in each}
            facts = {"graph_breaks": [f"{REASON}: print"] * broken}
            model = model_benchmark("m", each, runs, {}, facts)
            return count_all(each if traced else [model], RunOptions())

    return count


@pytest.fixture(scope="module")
def whole(count):
    return count(4, broken=False)


@pytest.fixture(scope="module")
def broken(count):
    return count(4, broken=True)


def remarks(result):
    return [line for line in repr(result).splitlines() if line.startswith(("warning:", "note:"))]


def test_the_total_is_the_same_with_and_without_a_break(whole, broken):
    assert broken["m"].counts() == 4 * broken["m.resume.inference"].counts() == whole["m"].counts()
    assert broken["m"].uncounted == whole["m"].uncounted == ("extern_kernels.mm([64], [64]) x4",)
    for result in diff(whole, broken), diff(broken, whole):
        assert result.passed
        assert [(row.name, row.verdict) for row in result.benchmarks if row.gated] == [
            ("m", "unchanged")
        ]


def test_more_blocks_behind_a_break_fail(count, broken):
    result = diff(broken, count(16, broken=True))
    assert (result["m"].verdict, result["m"].percent) == ("regressed", 300)
    assert "calls_per_model changed: 4 -> 16." in result["m.resume.inference"].notes


def test_a_diff_leads_with_the_break(whole, broken):
    for base, head, change in (whole, broken, "appeared"), (broken, whole, "is gone"):
        result = diff(base, head)
        cause, decider = remarks(result)
        assert cause.startswith(f"warning: m: A graph break {change}")
        assert decider.startswith("note: m.inference")
        assert "only its total is gated" in " ".join(repr(result).split())
        assert f"{REASON}: print" in result["m"].warnings[0]
        assert "Where" not in repr(result)


def test_a_trace_leads_with_the_break_and_says_what_it_cannot_know(count):
    result = diff(count(4, broken=False, traced=True), count(4, broken=True, traced=True))
    assert remarks(result)[0].startswith("warning: m.inference: A graph break appeared")
    assert "does not record how often a graph runs" in result["m.resume.inference"].warnings[0]
    assert "graph_op_count" not in repr(result)


def test_a_graph_that_needs_no_torch_is_no_change_of_torch(whole):
    def on(**packages):
        stats = whole["m"]
        return {"m": replace(stats, environment=replace(stats.environment, packages=packages))}

    assert diff(on(torch="2.13.0"), on())["m"].notes == ()
    assert diff(on(), on(torch="2.13.0"))["m"].notes == ()
    assert "2.13.0 -> 2.14.0" in diff(on(torch="2.13.0"), on(torch="2.14.0"))["m"].notes[0]


def test_against_a_baseline_without_a_total_the_graphs_still_decide(whole, broken):
    old = {n: replace(s, part=None) if "/" not in n else s for n, s in whole.items() if n != "m"}
    assert diff(Artifact(old), whole).passed
    assert diff(Artifact(old), broken)["m.inference"].gated
