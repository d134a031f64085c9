"""Refuses source that was generated for other vectors than AVX2's.

Inductor writes the vector width into its loops, while `at::vec` takes its own from the build. Such
source still builds and exits 0, but skips half of its data.
"""

import re
from collections.abc import Iterator

from instrbench.errors import ReadError
from instrbench.inductor.read.values import CPP_DTYPES

_VECTOR_BYTES = 32
_FLOAT_LANES = 8

# static_cast<int64_t>(8L)
_NUMBER = r"(?:static_cast<\w+>\()?(\d{1,18})L?\)?"
# for(int64_t x0=static_cast<int64_t>(0L); x0<static_cast<int64_t>(64L); x0+=8L)
_LOOP = re.compile(rf"\s*for\s*\(\w+ [xi]\d+=(.*?); [xi]\d+<(.*?); [xi]\d+\+={_NUMBER}\)")
# auto tmp0 = at::vec::VectorizedN<double,2>::loadu(in_ptr0 + x0, 8);
_VECTOR = re.compile(
    r"= at::vec::(?:VectorizedN?|VecMask|convert)<([\w:]+)(?:, ?(\d{1,3}))?(?:,[\w:, ]+)?>"
    r"(?:::loadu\(|::from\(|\(tmp\d+\);)"
)
# _mm512_add_ps(a, b)      #pragma omp simd simdlen(16)
_ONLY_AVX512 = re.compile(r"\b_mm512_|\b__m512|\b_tile_loadd\b|\bsimdlen\(16\)")
# const at::BFloat16* in_ptr0
_SIXTEEN_BIT_FLOAT = re.compile(r"\b(?:BFloat16|Half|bfloat16|half)\b")


def check_vector_width(source: str, what: str) -> None:
    """Raise a ReadError unless `source` is scalar, or was generated for AVX2."""
    if _ONLY_AVX512.search(source) or ("at::vec::" in source and _is_too_wide(source)):
        raise ReadError(
            f"{what} was generated for AVX-512, which Valgrind cannot run. Built for AVX2 it "
            "would skip half of its data, and count half. Compile the model again with "
            "ATEN_CPU_CAPABILITY=avx2 and TORCHINDUCTOR_CPP_MARCH=x86-64-v3 in the environment."
        )
    if "at::vec::" in source and _is_too_narrow(source):
        raise ReadError(
            f"{what} was generated for 128-bit vectors, as on Arm, and would count wrongly when "
            "built for AVX2. Compile the model again on x86-64 with ATEN_CPU_CAPABILITY=avx2 and "
            "TORCHINDUCTOR_CPP_MARCH=x86-64-v3 in the environment."
        )


def _is_too_wide(source: str) -> bool:
    # A loop steps by a vector of floats, or of 16-bit floats where it works on nothing else.
    widest = _FLOAT_LANES * 2 if _SIXTEEN_BIT_FLOAT.search(source) else _FLOAT_LANES
    for line, step in _lines_with_steps(source):
        if step > widest:
            return True
        for cpp_type, vectors in _VECTOR.findall(line):
            dtype = CPP_DTYPES.get(cpp_type)
            if dtype and step * dtype.size > int(vectors or 1) * _VECTOR_BYTES:
                return True
    return False


def _lines_with_steps(source: str) -> Iterator[tuple[str, int]]:
    """Each line, with the largest step of the loops around it."""
    loops: list[tuple[int, int]] = []
    for line in source.splitlines():
        indent = len(line) - len(line.lstrip())
        if line.strip() == "}":
            loops = [loop for loop in loops if loop[0] < indent]
        elif loop := _LOOP.match(line[:1000]):
            loops.append((indent, int(loop[3])))
        yield line, max((step for _, step in loops), default=1)


def _is_too_narrow(source: str) -> bool:
    for line in source.splitlines():
        if (loop := _LOOP.match(line[:1000])) and int(loop[3]) == _FLOAT_LANES // 2:
            start, end = (re.fullmatch(_NUMBER, bound) for bound in loop.group(1, 2))
            # Some versions write the tail of a wider loop as a loop of a single short step.
            if not (start and end) or int(end[1]) - int(start[1]) > int(loop[3]):
                return True
    return False
