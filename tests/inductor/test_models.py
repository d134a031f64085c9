"""A whole model: its graphs weighed by their runs, its library calls and the caller's settings."""

import pytest

from instrbench.inductor import count_kernels

pytestmark = [
    pytest.mark.torch,
    pytest.mark.slow,
    pytest.mark.xdist_group("torch"),
    pytest.mark.usefixtures("one_worker"),
]

ROWS = (8, 8, 8, 32)


@pytest.fixture(scope="module")
def counted(torch):
    """The graph break in the loop leaves `model` eager, and `block` runs once for each size."""

    def block(x, weight):
        product = x @ weight
        print(end="")
        return product.relu()

    def attend(q):
        return torch.nn.functional.scaled_dot_product_attention(q, q, q)

    def model(inputs, weight):
        for x in inputs:
            block(x, weight)
        return weight.cos().view(-1), attend(weight.view(1, 1, 64, 64))

    attention = torch.nn.attention
    inputs = [torch.ones(rows, 64) for rows in ROWS]
    with attention.sdpa_kernel(attention.SDPBackend.MATH):
        return count_kernels(model, inputs, torch.ones(64, 64), dynamic=True, library_calls=True)


def graph_of(counted, function):
    (name,) = (n for n, stats in counted.items() if stats.facts.get("function") == function)
    return name


def test_each_run_of_a_graph_is_in_the_total_at_its_own_size(counted):
    graphs = {n: stats for n, stats in counted.items() if stats.facts.get("calls_per_model")}
    assert sorted(stats.facts["calls_per_model"] for stats in graphs.values()) == [1, 4, 4]
    at_first_size = sum(s.counts() * s.facts["calls_per_model"] for s in graphs.values())
    # Each further row has 64 * 64 products, of which an instruction makes eight.
    further = (ROWS[-1] - ROWS[0]) * 64 * 64 // 8
    assert further < counted["model"].counts() - at_first_size < 4 * further


def test_the_model_names_its_breaks_and_what_ran_eagerly(counted):
    (reason,) = counted["model"].facts["graph_breaks"]
    assert "`print`" in reason
    assert counted["model"].uncounted == ("eager aten.cos([64,64])",)
    assert counted["model"].warnings == ()


def test_the_callers_attention_backend_is_used(counted):
    graph = graph_of(counted, "attend")
    parts = [stats for name, stats in counted.items() if name.startswith(f"{graph}/")]
    assert {stats.facts["operator"] for stats in parts if "operator" in stats.facts} == {
        "extern_kernels.bmm"
    }
