"""The values in a generated module: tensors, library calls, and the arithmetic of sizes."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from instrbench.inductor.setups import Operand

# extern_kernels.addmm      aten.convolution_backward.default      aten._int_mm.default
_LIBRARY_OPERATOR = re.compile(
    r"extern_kernels\.(?:(?:add|b|baddb|_int_|_weight_int8pack_)?mm|convolution)"
    r"|aten\.(?:\w*(?:mm|mv|convolution\w*|attention\w*)|dot)\.\w+"
)
_ALIGNMENT = 64  # of torch's storages


class DType(NamedTuple):
    name: str
    cpp: str
    size: int


DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("float32", "float", 4),
        DType("float64", "double", 8),
        DType("float16", "at::Half", 2),
        DType("bfloat16", "at::BFloat16", 2),
        DType("bool", "bool", 1),
        DType("complex32", "at::complex<at::Half>", 4),
        DType("complex64", "at::complex<float>", 8),
        DType("complex128", "at::complex<double>", 16),
        *(DType(f"int{bits}", f"int{bits}_t", bits // 8) for bits in (8, 16, 32, 64)),
        *(DType(f"uint{bits}", f"uint{bits}_t", bits // 8) for bits in (8, 16, 32, 64)),
        *(
            DType(f"float8_{layout}", f"at::Float8_{layout}", 1)
            for layout in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz")
        ),
    )
}
# The second table is how Inductor spelled them in 2024.
CPP_DTYPES = {dtype.cpp: dtype for dtype in DTYPES.values()} | {
    "half": DTYPES["float16"],
    "bfloat16": DTYPES["bfloat16"],
    "long": DTYPES["int64"],
    "int": DTYPES["int32"],
    "short": DTYPES["int16"],
    "signed char": DTYPES["int8"],
    "unsigned char": DTYPES["uint8"],
    "float8_e4m3fn": DTYPES["float8_e4m3fn"],
    "float8_e5m2": DTYPES["float8_e5m2"],
}


@dataclass(frozen=True)
class Unknown:
    """A value that only running the graph would give. `why` completes "it comes from ..."."""

    why: str
    dtype: DType | None = None  # if it is a library call's result


@dataclass(frozen=True, eq=False)
class Storage:
    """One allocation, which several tensors may view. `size` is in bytes, and 0 if unknown."""

    size: int = 0


@dataclass(frozen=True)
class Tensor:
    storage: Storage
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType | None = None  # a fallback's result has none until a kernel's signature says
    offset: int = 0  # in elements
    pool_offset: int = 0  # in bytes

    @property
    def span(self) -> int:
        """Elements from the first to the last, gaps included."""
        if 0 in self.sizes:
            return 0
        return 1 + sum((n - 1) * step for n, step in zip(self.sizes, self.strides, strict=True))

    @property
    def shape(self) -> str:
        return listed(self.sizes)


def listed(numbers: Iterable[int]) -> str:
    return f"[{','.join(map(str, numbers))}]"


def allocate(sizes: Any, strides: Any, dtype: Any = None) -> Tensor | Unknown:
    """Make a tensor with a storage of its own."""
    layout = view(Unknown(""), sizes, strides)
    if isinstance(layout, Unknown) or not isinstance(dtype, DType):
        return layout
    return Tensor(Storage(layout.span * dtype.size), layout.sizes, layout.strides, dtype)


def view(base: Any, sizes: Any, strides: Any, offset: Any = 0) -> Tensor | Unknown:
    """Do what `reinterpret_tensor` does. The layout is known even where `base` is not."""
    if unknown := first_unknown((sizes, strides, offset)):
        return unknown
    lists = isinstance(sizes, tuple) and isinstance(strides, tuple) and len(sizes) == len(strides)
    if not (lists and all(type(n) is int and n >= 0 for n in (*sizes, *strides))):
        return Unknown("sizes or strides that no tensor can have")
    if type(offset) is not int:
        return Unknown("an offset that is not an integer")
    if not isinstance(base, Tensor):
        base = Tensor(Storage(), (), (), base.dtype if isinstance(base, Unknown) else None)
    return Tensor(base.storage, sizes, strides, base.dtype, base.offset + offset, base.pool_offset)


def first_unknown(values: tuple[Any, ...]) -> Unknown | None:
    """The first unknown among these values and the items of those that are tuples."""
    items = (item for value in values for item in (value if type(value) is tuple else (value,)))
    return next((item for item in items if isinstance(item, Unknown)), None)


@dataclass(frozen=True)
class LibraryCall:
    """A matrix product, a convolution or attention, which runs in one of torch's libraries.

    Its cost follows from shapes, strides and types, so it can be counted on made-up data. The cost
    of other operators, such as `sort` and `nonzero`, depends on the data: they stay uncounted.
    """

    operator: str  # "extern_kernels.addmm"
    args: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]

    @property
    def stem(self) -> str:
        return self.operator.split(".")[1]

    @property
    def shapes(self) -> str:
        return ", ".join(each.dtype + listed(each.sizes) for each in self._operands())

    @property
    def strides(self) -> str:
        return ", ".join(listed(operand.strides) for operand in self._operands())

    def _operands(self) -> Iterator[Operand]:
        values = *self.args, *(value for _, value in self.keywords)
        return (value for value in values if isinstance(value, Operand))


def floating_type(name: str, values: tuple[Any, ...]) -> DType | None:
    """Return the type that a library call computes in, which is also its result's."""
    if not _LIBRARY_OPERATOR.fullmatch(name):
        return None
    types = (value.dtype for value in values if isinstance(value, Tensor) and value.dtype)
    return next((dtype for dtype in types if "float" in dtype.name), None)


def library_call(
    name: str, args: tuple[Any, ...], keywords: Mapping[Any, Any]
) -> LibraryCall | None:
    """Describe a library call. Return None for any other call, or if an argument is unknown."""
    values = (*args, *keywords.values())
    if not _LIBRARY_OPERATOR.fullmatch(name) or first_unknown(values) or None in keywords:
        return None
    # The module does not write down the type of a fallback's result.
    shared = floating_type(name, values)
    if not shared and any(isinstance(value, Tensor) and not value.dtype for value in values):
        return None

    def described(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        dtype = value.dtype or shared
        assert dtype is not None
        start = (value.pool_offset + value.offset * dtype.size) % _ALIGNMENT
        return Operand(value.sizes, value.strides, start // dtype.size, value.span, dtype.name)

    named = tuple((key, described(value)) for key, value in keywords.items())
    return LibraryCall(name, tuple(map(described, args)), named)


OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda base, power: base**power if abs(power) <= 64 else math.inf,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "align": lambda size: (size + 63) // 64 * 64,
    "float": float,
    "int": int,
    "max": max,
    "min": min,
    "round": lambda number: round(number),  # with digits, an integer's cost has no bound
    "math.ceil": math.ceil,
    "math.floor": math.floor,
    "math.log2": math.log2,
    "math.sqrt": math.sqrt,
    "math.trunc": math.trunc,
    "torch.sym_max": max,
    "torch.sym_min": min,
}


def calculate(function: Callable[..., Any], *numbers: Any) -> Any:
    """Apply one of the functions above, to numbers only, and keep the result within 64 bits."""
    if unknown := first_unknown(numbers):
        return unknown
    if not all(isinstance(number, int | float) for number in numbers):
        return Unknown("arithmetic on something that is not a number")
    try:
        return bounded(function(*numbers))
    except (ArithmeticError, TypeError, ValueError) as error:
        return Unknown(f"arithmetic that fails ({error})")


def bounded(number: Any) -> Any:
    if isinstance(number, int | float) and -(2**63) <= number < 2**63:
        return number
    return Unknown("a number that does not fit in 64 bits")
