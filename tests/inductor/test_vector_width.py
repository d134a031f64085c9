import pytest

from instrbench.errors import ReadError
from instrbench.inductor.read.module import check_vector_width

FLOAT = "auto tmp0 = at::vec::Vectorized<float>::loadu(in_ptr0 + x0);"
FILL = "auto tmp1 = at::vec::Vectorized<float>(tmp0);"
BFLOAT = "auto tmp0 = at::vec::Vectorized<at::BFloat16>::loadu(in_ptr0 + x0);"
WIDENED = "auto tmp1 = at::vec::convert<float,2,at::BFloat16,1>(tmp0);"
CONVERTED = "auto tmp1 = at::vec::convert<float>(tmp0);"
DOUBLE = "auto tmp0 = at::vec::VectorizedN<double,2>::loadu(in_ptr0 + x0);"


def loop(step, *body, end=256):
    number = "static_cast<int64_t>({}L)".format
    head = f"for(int64_t x0={number(0)}; x0<{number(end)}; x0+={number(step)})"
    return "\n".join([head, "{", *(f"    {line}" for line in body), "}", ""])


@pytest.mark.parametrize(
    "source",
    [
        loop(8, FLOAT),
        loop(8, DOUBLE),
        loop(8, BFLOAT, CONVERTED),
        loop(16, BFLOAT, WIDENED),
        loop(16, BFLOAT, WIDENED) + loop(8, FLOAT),
        loop(4, FLOAT, end=4),
        "#pragma omp simd simdlen(8)\n" + loop(1, "out[x0] = 0;"),
    ],
)
def test_avx2_and_scalar_source_passes(source):
    assert check_vector_width(source, "k") is None


@pytest.mark.parametrize(
    "source",
    [
        loop(16, FLOAT),
        loop(16, FILL),
        loop(16, DOUBLE),
        loop(32, BFLOAT, WIDENED),
        loop(16, BFLOAT, CONVERTED),
        "#pragma omp simd simdlen(16)\n" + loop(1, "out[x0] = 0;"),
        "auto sum = _mm512_add_ps(a, b);",
    ],
)
def test_avx512_source_is_refused(source):
    with pytest.raises(ReadError, match="k was generated for AVX-512"):
        check_vector_width(source, "k")


def test_source_for_arm_is_refused():
    with pytest.raises(ReadError, match="128-bit vectors"):
        check_vector_width(loop(4, FLOAT), "k")
