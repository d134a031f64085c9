import operator
import threading
from functools import partial

import pytest

from instrbench import FunctionCounts, Timer, diff
from instrbench.errors import UsageError
from instrbench.inductor import count_nodes
from instrbench.inductor.sending import torch_benchmark
from instrbench.measure.benchmark import RunOptions
from instrbench.measure.run import count_all

pytestmark = [
    pytest.mark.torch,
    pytest.mark.xdist_group("torch"),
    pytest.mark.usefixtures("one_worker"),
]


@pytest.fixture(scope="module")
def module(torch):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.act = torch.nn.ReLU()
            self.register_buffer("scale", torch.ones(1))

        def forward(self, x, rows=2):
            return self.act(torch.ops.aten.mul.Tensor(x, self.scale)).view(rows, -1)

    return torch.fx.symbolic_trace(Model())


@pytest.fixture(scope="module")
def small(torch, module):
    return count_nodes(module, torch.ones(16))


@pytest.fixture(scope="module")
def large(torch, module):
    return count_nodes(module, torch.ones(1 << 16))


def test_the_table_has_every_node_and_the_remainder(small):
    assert isinstance(small, FunctionCounts)
    assert [(*node[:3], node.instructions > 0) for node in small.nodes] == [
        ("placeholder", "x", "x", False),
        ("placeholder", "rows", "rows", False),
        ("get_attr", "scale", "scale", False),
        ("call_function", "mul_tensor", "aten.mul.Tensor", True),
        ("call_module", "act", "act", True),
        ("call_method", "view", "view", True),
        ("output", "output", "output", False),
        ("", "<interpreter>", "", True),
    ]
    lines = small.table().splitlines()
    assert lines[0].split() == ["opcode", "name", "target", "instructions"]
    assert lines[-1].split() == ["total", f"{small.sum():,}"]
    frame = small.to_dataframe()
    assert [tuple(row) for row in frame.itertuples(index=False)] == list(small.nodes)


def test_the_total_is_one_call_of_the_module(torch, large):
    def written_out():
        act, scale, x = torch.nn.ReLU(), torch.ones(1), torch.ones(1 << 16)

        class Model(torch.nn.Module):
            def forward(self, x, rows=2):
                return self.act(torch.ops.aten.mul.Tensor(x, self.scale)).view(rows, -1)

        model = Model()
        model.act, model.scale = act, torch.nn.Buffer(scale)
        return partial(model, x)

    timer = Timer(operator.call, written_out, warmup=3)
    whole = count_all([torch_benchmark("whole", timer)], RunOptions())["whole"].counts()
    assert large.stats.counts() == pytest.approx(whole, rel=0.05)
    assert large.nodes[-1].instructions < whole / 2


def test_a_difference_lands_on_the_nodes_that_do_more(small, large):
    delta = {name: count for count, name in large - small}
    vectors = (1 << 16) // 8
    assert delta["mul_tensor"] > vectors
    assert delta["act"] > vectors
    assert abs(delta.get("view", 0)) < vectors / 10
    assert diff({"m": small.stats}, {"m": large.stats})["m"].verdict == "regressed"


def test_an_exported_program_is_counted_under_the_callers_autocast(torch):
    x = torch.ones(4, 8)
    program = torch.export.export(torch.nn.Linear(8, 8), (x,))
    with torch.autocast("cpu", torch.bfloat16):
        counts = count_nodes(program, x)
    plain = count_nodes(program.module(), x)
    for each in counts, plain:
        assert [n.target for n in each.nodes if n.opcode.startswith("call")] == [
            "aten.linear.default"
        ]
    assert {name: n for n, name in counts - plain}["linear"] > 5000  # for the casts
    with pytest.raises(UsageError, match="inputs do not fit the graph"):
        count_nodes(program, torch.ones(5, 8))


def test_wrong_arguments(torch, module):
    with pytest.raises(UsageError, match=r"not a ReLU.*symbolic_trace"):
        count_nodes(torch.nn.ReLU(), torch.ones(1))
    with pytest.raises(UsageError, match="inputs do not fit the graph"):
        count_nodes(module)
    with pytest.raises(UsageError, match="Argument 1, a lock, cannot be pickled"):
        count_nodes(module, threading.Lock())
