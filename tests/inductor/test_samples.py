"""Replays of what torch 2.13 generated, built against the installed torch's headers."""

import sys

import pytest

from instrbench import diff
from instrbench.inductor import count_files
from instrbench.inductor.counting import graph_benchmarks
from instrbench.inductor.read import read_graphs
from instrbench.measure.benchmark import RunOptions
from instrbench.measure.run import count_all
from instrbench.settings import Settings

pytestmark = [
    pytest.mark.torch,
    pytest.mark.usefixtures("torch_installed"),
    pytest.mark.xdist_group("torch-samples"),
]

FILES = ("pointwise", "norm", "mlp_forward", "mlp_backward", "rename_base", "rename_head")


@pytest.fixture(scope="module")
def counted(samples):
    """All in one replay, so that libtorch is loaded once."""
    graphs = {}
    for name in (*FILES, "two_threads"):
        (graphs[name],) = read_graphs([samples / f"{name}_output_code.py"]).values()
    with graph_benchmarks(graphs, Settings()) as benchmarks:
        return count_all(benchmarks, RunOptions())


def test_known_counts(counted):
    compiler, packages = counted["norm"].environment.compiler, counted["norm"].environment.packages
    if not (compiler.startswith("gcc 12.") and packages["torch"].startswith("2.13.0")):
        pytest.skip("these counts are those of gcc 12 and torch 2.13.0")
    expected = {
        "pointwise/cpp_fused_add_mul_relu_sigmoid_0": 61_473,
        "norm/cpp_fused__softmax_native_layer_norm_0": 86_741,
        "mlp_forward/cpp_fused_relu_0": 666,
        "mlp_forward/cpp_fused_tanh_1": 2_280,
        "mlp_backward/cpp_fused_tanh_backward_0": 104,
        "mlp_backward/cpp_fused_sum_threshold_backward_1": 1_069,
        "mlp_backward/cpp_fused_sum_2": 194,
    }
    assert {name: counted[name].counts() for name in expected} == expected


def test_a_kernel_includes_what_it_calls_in_libtorch(counted):
    tanh = counted["mlp_forward/cpp_fused_tanh_1"]
    assert {n for n, name in tanh.calls() if "Sleef_tanh" in name} == {128 // 8}
    assert tanh.stats(inclusive=True)[0] == (tanh.counts(), "cpp_fused_tanh.cpp:cpp_fused_tanh")


def test_a_kernel_for_two_threads_does_all_its_work_on_one(counted):
    kernel = counted["two_threads/cpp_fused_add_mul_relu_sigmoid_0"]
    assert {n for n, name in kernel.calls() if "Sleef_exp" in name} == {8192 // 8}
    assert "several threads" in kernel.warnings[0]


def test_kernels_match_across_compiles(counted):
    base, head = ({n: s for n, s in counted.items() if n.startswith(side)} for side in FILES[-2:])
    result = diff(base, head, renames={"rename_base": "rename_head"})
    assert {row.name: (row.verdict, row.gated) for row in result.benchmarks} == {
        "rename_head": ("regressed", True),
        "rename_head/cpp_fused_abs_0": ("new", False),
        "rename_head/cpp_fused_relu_1": ("unchanged", False),
        "rename_head/cpp_fused_mul_tanh_2": ("new", False),
        "rename_base/cpp_fused_tanh_1": ("missing", False),
    }
    relu, tanh = (counted[f"rename_base/cpp_fused_{name}"] for name in ("relu_0", "tanh_1"))
    assert counted["rename_base"].counts() == 2 * relu.counts() + tanh.counts()


def test_a_replay_does_not_import_torch(counted, samples, monkeypatch):
    for name in [name for name in sys.modules if name.partition(".")[0] == "torch"]:
        monkeypatch.delitem(sys.modules, name)
    artifact = count_files(samples / "mlp_backward_output_code.py")
    assert artifact["graph1.backward"].counts() == counted["mlp_backward"].counts()
    assert "torch" not in sys.modules
