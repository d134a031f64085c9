"""What a name in a generated module can stand for, and the arithmetic that sizes are made with."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple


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
        return f"[{','.join(map(str, self.sizes))}]"


def allocate(sizes: Any, strides: Any, dtype: Any = None) -> Tensor | Unknown:
    """A tensor with a storage of its own."""
    layout = view(Unknown(""), sizes, strides)
    if isinstance(layout, Unknown) or not isinstance(dtype, DType):
        return layout
    return Tensor(Storage(layout.span * dtype.size), layout.sizes, layout.strides, dtype)


def view(base: Any, sizes: Any, strides: Any, offset: Any = 0) -> Tensor | Unknown:
    """What `reinterpret_tensor` gives. The layout is known even where `base` is not."""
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
