"""Reads a generated module into its kernels, and the arguments of each call of one."""

from __future__ import annotations

import ast
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from instrbench.errors import ReadError
from instrbench.inductor.read.values import CPP_DTYPES, DType, LibraryCall, Storage, Tensor, Unknown
from instrbench.inductor.read.walk import Walk, without_suffix

MAX_BUFFER_BYTES = 4 << 30
# These two bounds are replay.cpp's.
_MAX_ARGUMENTS = 4096
_MAX_FLOATS = 8

# inductor_entry = CppWrapperCodeCache.load_pybinding(      cpp_wrapper_src = (
_CPP_WRAPPER = re.compile(r"^\w+ = CppWrapperCodeCache\.load|^cpp_wrapper_src = ", re.MULTILINE)
# #pragma omp for      or the ` for` of `#pragma omp parallel for`
_SHARED_OUT = re.compile(r"^ for|#pragma omp (?:for|single)\b")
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


class Buffer(NamedTuple):
    """A pointer argument: `size` bytes of one of the call's storages, from byte `start`."""

    storage: int
    start: int
    size: int
    dtype: DType
    shape: str


@dataclass(frozen=True)
class Call:
    """The arguments of one call, and the sizes in bytes of the storages that they point into."""

    arguments: tuple[Buffer | int | float, ...]
    storages: tuple[int, ...]

    @property
    def shapes(self) -> str:
        return ", ".join(
            f"{value.dtype.name}{value.shape}" if isinstance(value, Buffer) else str(value)
            for value in self.arguments
        )


@dataclass(frozen=True)
class Kernel:
    """One C++ kernel. It has an `error`, and no calls, if it cannot be replayed."""

    name: str
    source: str
    calls: tuple[Call, ...] = ()
    error: str | None = None

    @property
    def stem(self) -> str:
        return without_suffix(self.name)

    @property
    def shapes(self) -> str:
        return "; ".join(dict.fromkeys(call.shapes for call in self.calls))


@dataclass(frozen=True)
class Module:
    kernels: tuple[Kernel, ...]
    library_calls: tuple[LibraryCall, ...]  # to be counted, each as often as it is made
    other_calls: tuple[str, ...]  # not to be counted, each as often as it is made
    has_control_flow: bool

    @property
    def parts(self) -> dict[str, Kernel | LibraryCall]:
        """What gets a result of its own, by name."""
        distinct = enumerate(dict.fromkeys(self.library_calls))
        return {k.name: k for k in self.kernels} | {f"{c.stem}_{n}": c for n, c in distinct}

    @property
    def uncounted(self) -> tuple[str, ...]:
        return tally(Counter(self.other_calls))


def tally(calls: Mapping[str, int]) -> tuple[str, ...]:
    """List calls for a result's `uncounted`: each once, with how often it is made."""
    return tuple(call + f" x{n}" * (n > 1) for call, n in sorted(calls.items()) if n)


class _UnknownArgumentError(Exception):
    pass


def read_module(
    code: str, origin: str, library_calls: bool = False, inputs: tuple[Any, ...] = ()
) -> Module:
    """Work out, without running it, what `call` does with `inputs` or the module's examples."""
    if _CPP_WRAPPER.search(code):
        raise ReadError(
            f"{origin} was generated with cpp_wrapper, which calls its kernels from C++ where "
            "their buffers cannot be followed. The kernels are the same without it: compile "
            "again with TORCHINDUCTOR_CPP_WRAPPER=0 and without the `cpp_wrapper` option."
        )
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code)
        definitions, others = _definitions(tree, origin)
        walk = Walk(definitions, others, library_calls)
        walk.call_graph(tree, inputs)
    except (SyntaxError, ValueError) as error:
        raise _damaged(origin, f"it is not valid Python ({error})") from None
    except (RecursionError, MemoryError):
        raise _damaged(origin, "it is too deeply nested to follow") from None
    if code and not isinstance(walk.names.get("call"), ast.FunctionDef):
        raise _damaged(origin, "it has no function `call`")
    kernels = []
    for name, (types, source) in definitions.items():
        check_vector_width(source, f"{name} in {origin}")
        calls = [arguments for called, arguments in walk.calls if called == name]
        kernels.append(_kernel(name, types, source, calls))
    return Module(
        tuple(kernels), tuple(walk.library_calls), tuple(walk.uncounted), walk.has_control_flow
    )


def _definitions(
    tree: ast.Module, origin: str
) -> tuple[dict[str, tuple[list[str], str]], set[str]]:
    """The argument types and source of each C++ kernel, and the names of kernels of other kinds."""
    kernels, others = {}, set()
    for node in ast.walk(tree):
        match node:
            case ast.Assign(
                [ast.Name(name)],
                ast.Call(ast.Attribute(ast.Name("async_compile"), kind), arguments),
            ):
                match kind, arguments:
                    case "cpp_pybinding", [ast.List(types), ast.Constant(str(source))]:
                        names = [str(getattr(item, "value", "")) for item in types]
                        kernels[name] = (names, source)
                    case (("cpp_pybinding" | "cpp"), _):
                        raise _damaged(origin, f"{name} is not defined as torch 2.3 and newer do")
                    case _:
                        others.add(name)
    return kernels, others


def _kernel(name: str, types: list[str], source: str, calls: list[tuple[Any, ...]]) -> Kernel:
    if _divides_work_by_thread(source):
        why = (
            "The kernel divides its work by thread number, so one thread would count only a "
            "share of it. Compile the model again with OMP_NUM_THREADS=1."
        )
        return Kernel(name, source, error=why)
    try:
        if not calls:
            raise _UnknownArgumentError("no call of it was found in `call`")
        return Kernel(name, source, tuple(_call(types, arguments) for arguments in calls))
    except _UnknownArgumentError as error:
        why = (
            f"The buffers of {name} cannot be worked out: {error}. Count it from a compile with "
            "static shapes and the module as Inductor wrote it."
        )
        return Kernel(name, source, error=why)


def _divides_work_by_thread(source: str) -> bool:
    """Whether each thread picks its share by its number, so that one thread would skip work."""
    return any(
        "omp_get_thread_num" in region and not _SHARED_OUT.search(region)
        for region in source.split("#pragma omp parallel")[1:]
    )


def _call(types: list[str], values: tuple[Any, ...]) -> Call:
    if len(types) != len(values):
        raise _UnknownArgumentError(f"it takes {len(types)} arguments and is given {len(values)}")
    storages: dict[Storage, int] = {}
    arguments = tuple(
        _argument(f"argument {number}", cpp_type.removeprefix("const "), value, storages)
        for number, (cpp_type, value) in enumerate(zip(types, values, strict=True), 1)
    )
    floats = sum(isinstance(argument, float) for argument in arguments)
    if len(arguments) > _MAX_ARGUMENTS or floats > _MAX_FLOATS:
        raise _UnknownArgumentError("it has more arguments than a replay can pass")
    if (size := sum(storages.values())) > MAX_BUFFER_BYTES:
        raise _UnknownArgumentError(
            f"they take {size:,} bytes, and a replay allows {MAX_BUFFER_BYTES >> 30} GiB"
        )
    return Call(arguments, tuple(storages.values()))


def _argument(
    which: str, cpp_type: str, value: Any, storages: dict[Storage, int]
) -> Buffer | int | float:
    if isinstance(value, Unknown):
        raise _UnknownArgumentError(f"{which} comes from {value.why}")
    if cpp_type == "float" and isinstance(value, int | float):
        return float(value)
    if cpp_type in ("int64_t", "long") and isinstance(value, int):
        return int(value)
    dtype = CPP_DTYPES.get(cpp_type.removesuffix("*"))
    if not (dtype and cpp_type.endswith("*") and isinstance(value, Tensor)):
        raise _UnknownArgumentError(f"{which} cannot be passed as {cpp_type!r}")
    start, size = value.pool_offset + value.offset * dtype.size, value.span * dtype.size
    if start < 0:
        raise _UnknownArgumentError(f"{which} starts before its buffer")
    storages[value.storage] = max(storages.get(value.storage, value.storage.size), start + size)
    return Buffer(list(storages).index(value.storage), start, size, dtype, value.shape)


def _damaged(origin: str, why: str) -> ReadError:
    return ReadError(
        f"The module in {origin} cannot be read: {why}. It may be cut short, edited, or mixed "
        "with other output. Record it again with `TORCH_TRACE=trace python model.py`."
    )


def check_vector_width(source: str, what: str) -> None:
    """Raise a ReadError unless `source` is scalar, or was generated for AVX2.

    Inductor writes the vector width into its loops, while `at::vec` takes its own from the build.
    Source for another width still builds and exits 0, but skips half of its data.
    """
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
