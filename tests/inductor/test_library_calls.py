"""Matrix products, convolutions and attention, as rows of a graph."""

import sys

import pytest

from instrbench.errors import ToolError
from instrbench.inductor import count_files, replay
from instrbench.inductor.read.module import read_module

SQUARE = "a = empty_strided_cpu((128, 128), (128, 1), torch.float32)"
IMAGE = (
    "i = empty_strided_cpu((1, 4, 8, 8), (256, 1, 32, 4), torch.float64)",
    "w = empty_strided_cpu((4, 4, 1, 1), (4, 1, 4, 4), torch.float64)",
)
CONVOLUTION = (
    "c = extern_kernels.convolution(i, w, stride=(1, 1), padding=(0, 0), dilation=(1, 1), "
    "transposed=False, output_padding=(0, 0), groups=1, bias=None)",
    "assert_size_stride(c, (1, 4, 8, 8), (256, 1, 32, 4))",
)
ATTENTION = (
    "q = reinterpret_tensor(c, (1, 2, 8, 4), (64, 32, 4, 1), 9)",
    "torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default(q, q, q, 0.0, True)",
)


def test_a_result_of_one_call_has_its_type_in_the_next(make_module):
    module = read_module(make_module(*IMAGE, *CONVOLUTION, *ATTENTION), "m.py", library_calls=True)
    convolution, attention = module.library_calls
    assert convolution.strides == "[256,1,32,4], [4,1,4,4]"
    assert dict(convolution.keywords)["bias"] is None
    assert attention.shapes == ", ".join(["float64[1,2,8,4]"] * 3)
    assert (attention.args[0].offset, attention.args[3:]) == (9 % 8, (0.0, True))
    assert module.uncounted == ()


def test_what_cannot_be_counted_stays_listed(make_module):
    calls = (
        "n = torch.ops.aten.nonzero.default(a)",
        "extern_kernels.mm(a, n)",
        "torch.ops.aten.cummax.default(a, 0)",
        "torch.ops.mkl._mkl_linear(a, a)",
        "if x.item(): extern_kernels.mm(a, a)",
    )
    module = read_module(make_module(SQUARE, *calls), "m.py", library_calls=True)
    assert [call.partition("(")[0] for call in module.uncounted] == [
        "aten.cummax.default",
        "aten.nonzero.default",
        "extern_kernels.mm",
        "mkl._mkl_linear",
    ]
    assert len(module.library_calls) == 1
    assert module.has_control_flow


def test_without_torch_it_says_what_to_install(samples, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ToolError, match="library calls needs torch"):
        count_files(samples / "only_mm_output_code.py", library_calls=True)


@pytest.mark.torch
@pytest.mark.xdist_group("torch")
@pytest.mark.slow
def test_calls_become_rows_and_part_of_the_total(one_worker, make_module, tmp_path, monkeypatch):
    counted, count = [], replay.count_library_call
    monkeypatch.setattr(replay, "count_library_call", lambda *a: counted.append(a[0]) or count(*a))
    product = "extern_kernels.mm(a, a, out=empty_strided_cpu((128, 128), (128, 1), torch.float32))"
    statements = SQUARE, product, product, *IMAGE, *CONVOLUTION, *ATTENTION, "aten.sort.default(a)"
    (tmp_path / "a.py").write_text(make_module(*statements))
    (tmp_path / "b.py").write_text(make_module(SQUARE, product, "extern_kernels.mm(a, x)"))
    artifact = count_files(tmp_path / "a.py", tmp_path / "b.py", library_calls=True)

    graph = artifact["graph1.inference"]
    rows = {
        n.partition("/")[2]: s for n, s in artifact.items() if n.startswith("graph1.inference/")
    }
    assert set(rows) == {"mm_0", "convolution_1", "_scaled_dot_product_flash_attention_for_cpu_2"}
    fused_multiplies = 128**3 // 8
    assert fused_multiplies < rows["mm_0"].counts() < 3 * fused_multiplies
    assert rows["mm_0"].facts["calls_per_graph"] == 2
    assert graph.counts() == sum(row.counts() for row in rows.values()) + rows["mm_0"].counts()
    assert graph.uncounted == ("aten.sort.default([128,128])",)
    assert (graph.warnings, rows["mm_0"].warnings) == ((), ())

    assert len(counted) == 4  # The two graphs share a product.
    assert artifact["graph2.inference/mm_0"].counts() == rows["mm_0"].counts()
    assert "must be a matrix" in artifact["graph2.inference/mm_1"].error
    assert "no total, because mm_1" in artifact["graph2.inference"].error
