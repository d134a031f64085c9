import pytest

from instrbench.errors import ReadError
from instrbench.inductor.read.module import read_module

ONE = {"k_0": ("float* p, const int64_t n", "")}
DOUBLING = "".join(f"\ndef f{n}():\n    f{n + 1}()\n    f{n + 1}()" for n in range(50))


@pytest.fixture
def sample(samples):
    return lambda name: read_module((samples / f"{name}_output_code.py").read_text(), name)


def shapes(module):
    return {k.name: k.error or [call.shapes for call in k.calls] for k in module.kernels}


def test_buffers_are_followed_through_reuse_and_extern_kernels(sample):
    module = sample("rename_base")
    assert shapes(module) == {
        "cpp_fused_relu_0": ["float32[64,128]"] * 2,
        "cpp_fused_tanh_1": ["float32[64,128]"],
    }
    assert module.uncounted == ("extern_kernels.mm([64,128], [128,128]) x3",)
    assert not module.has_control_flow


def test_dynamic_sizes_and_constants(sample):
    assert shapes(sample("dynamic_after_break")) == {
        "cpp_fused_sum_0": ["float32[12,50], float32[12], 12, 50"]
    }
    assert sample("constant").kernels[0].calls[0].storages == (64 * 128 * 4, 16 * 4, 64 * 16 * 4)


def test_a_fallback_is_listed_and_its_result_takes_the_asserted_layout(sample):
    module = sample("fallback")
    assert module.uncounted == ("aten.cumsum.default([64,128])", "aten.sort.stable([64,128])")
    assert module.kernels[1].calls[0].storages == (64 * 128 * 4,)


def test_views_share_their_storage(sample):
    (call,) = sample("concatenate").kernels[0].calls
    places = [(buffer.storage, buffer.start) for buffer in call.arguments]
    assert places == [(0, 0), (1, 0), (1, 0), (1, 512 * 4), (2, 0)]


def test_pools_and_item_sizes(sample):
    assert [k.calls[0].storages for k in sample("memory_planning").kernels] == [
        (1024, 1024),
        (1024,),
        (1024,),
    ]
    assert sample("mixed_dtypes").kernels[0].calls[0].storages == (
        200,
        512,
        256,
        400,
        200,
        512,
        128,
    )


@pytest.mark.parametrize(("name", "calls"), [("cond", [1, 1, 1, 1]), ("while_loop", [1, 2, 1])])
def test_control_flow_is_followed_once(sample, name, calls):
    module = sample(name)
    assert [len(kernel.calls) for kernel in module.kernels] == calls
    assert module.has_control_flow


def test_a_size_that_depends_on_the_data_fails_one_kernel(sample):
    module = sample("nonzero")
    assert module.kernels[0].error is None
    assert "argument 1 comes from aten.nonzero.default" in module.kernels[1].error
    assert not module.has_control_flow


def test_partitions_are_followed(make_module):
    code = make_module("self.partitions[0]([x])", **ONE) + (
        "def partition_0(args):\n    y, = args\n    k_0(y, y.size(0))\n"
        "runner = Runner(partitions=[partition_0])\n"
    )
    assert shapes(read_module(code, "m")) == {"k_0": ["float32[64], 64"]}


def test_triton_and_tensor_methods_are_listed(make_module):
    code = make_module("triton_poi_add_3.run(x, 64, stream=get_raw_stream(0))", "x.copy_(x)")
    module = read_module(code + "triton_poi_add_3 = async_compile.triton('t', '')\n", "m")
    assert module.uncounted == ("Tensor.copy_([64], [64])", "triton_poi_add([64])")


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("(-1) + 3*(65 // 2) % 7", 4),
        ("max(1, math.ceil(7 / 2))**2", 16),
        ("x.stride()[0] + x.shape[-1]", 65),
        ("3 if 2 > 1 else 4", 3),
        ("align(65)", 128),
    ],
)
def test_size_arithmetic(make_module, expression, value):
    (kernel,) = read_module(make_module(f"k_0(x, {expression})", **ONE), "m").kernels
    assert kernel.calls[0].arguments[1] == value


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("k_0(x, 9**9**9**9)", "does not fit in 64 bits"),
        ("k_0(x, 1 // 0)", "arithmetic that fails"),
        ("k_0(x, 'a' * 10**12)", "not a number"),
        ("k_0(x, 1 << 10**12)", "the expression on line"),
        ("k_0(x, x.item())", "Tensor.item"),
        ("k_0(x, 1.5)", "cannot be passed as 'int64_t'"),
        ("k_0(x)", "takes 2 arguments and is given 1"),
        ("k_0(y, 1)", "y, which the module does not set"),
        ("k_0(empty_strided_cpu((2**40,), (1,), torch.float32), 1)", "allows 4 GiB"),
        ("k_0(empty_strided_cpu((-1,), (1,), torch.float32), 1)", "no tensor can have"),
        ("k_0(reinterpret_tensor(x, (4,), (1,), -1), 1)", "starts before its buffer"),
        ("assert_size_stride(x, (32,), (1,)); k_0(x, 1)", "where the code asserts [32]"),
        ("n = 1\n    if x.item(): n = 2\n    k_0(x, n)", "a branch that depends on the data"),
        ("pass", "no call of it was found"),
    ],
)
def test_what_cannot_be_worked_out_says_why(make_module, statement, cause):
    (kernel,) = read_module(make_module(statement, **ONE), "m").kernels
    assert cause in kernel.error


def test_the_python_is_never_executed(make_module, tmp_path):
    touch = f"open({str(tmp_path / 'ran')!r}, 'w')"
    read_module(make_module(f"k_0(x, {touch})", **ONE) + touch, "m")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda code: code[: code.index("extern")], "not valid Python"),
        (lambda code: code[: code.index("def call")], "no function `call`"),
        (lambda code: code + "call = 1", "no function `call`"),
        (lambda code: code.replace("k_0(x, 1)", "call(args)"), "too deeply nested"),
        (lambda code: code.replace("k_0(x, 1)", "f0()") + DOUBLING, "too deeply nested"),
        (lambda code: code.replace("cpp_pybinding", "cpp"), "torch 2.3 and newer"),
    ],
)
def test_a_damaged_module_is_refused(make_module, edit, cause):
    with pytest.raises(ReadError, match=cause):
        read_module(edit(make_module("k_0(x, 1)", **ONE)), "m")


def test_cpp_wrapper_is_refused(sample):
    with pytest.raises(ReadError, match=r"cpp_wrapper.*TORCHINDUCTOR_CPP_WRAPPER=0"):
        sample("cpp_wrapper")


def test_avx512_is_refused(sample):
    with pytest.raises(ReadError, match=r"AVX-512.*ATEN_CPU_CAPABILITY=avx2.*MARCH=x86-64-v3"):
        sample("avx512_mocked_isa")
