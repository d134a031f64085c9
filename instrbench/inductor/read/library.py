"""A graph's calls of matrix products, convolutions and attention, which run in torch's libraries.

Their cost follows from shapes, strides and types, so they can be counted on made-up data. That of
other operators, such as `sort` and `nonzero`, depends on the data, and they stay uncounted.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from instrbench.inductor.read.values import DType, Tensor, first_unknown

# extern_kernels.addmm      aten.convolution_backward.default      aten._int_mm.default
_OPERATOR = re.compile(
    r"extern_kernels\.(?:(?:add|b|baddb|_int_|_weight_int8pack_)?mm|convolution)"
    r"|aten\.(?:\w*(?:mm|mv|convolution\w*|attention\w*)|dot)\.\w+"
)
_ALIGNMENT = 64  # of torch's storages


class Operand(NamedTuple):
    """A tensor argument."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int  # in elements, from the last aligned address
    span: int
    dtype: str

    @property
    def shape(self) -> str:
        return f"{self.dtype}{_listed(self.sizes)}"


@dataclass(frozen=True)
class LibraryCall:
    """Equal calls cost the same, so they are counted once."""

    operator: str  # "extern_kernels.addmm"
    args: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]

    @property
    def stem(self) -> str:
        return self.operator.split(".")[1]

    @property
    def shapes(self) -> str:
        return ", ".join(operand.shape for operand in self._operands())

    @property
    def strides(self) -> str:
        return ", ".join(_listed(operand.strides) for operand in self._operands())

    def _operands(self) -> Iterator[Operand]:
        values = *self.args, *(value for _, value in self.keywords)
        return (value for value in values if isinstance(value, Operand))


def floating_type(operator: str, values: tuple[Any, ...]) -> DType | None:
    """The type that a library call computes in. Its result has it too."""
    if not _OPERATOR.fullmatch(operator):
        return None
    types = (value.dtype for value in values if isinstance(value, Tensor) and value.dtype)
    return next((dtype for dtype in types if "float" in dtype.name), None)


def library_call(
    operator: str, args: tuple[Any, ...], keywords: Mapping[Any, Any]
) -> LibraryCall | None:
    """None for another kind of call, and for one with an argument that cannot be worked out."""
    values = (*args, *keywords.values())
    if not _OPERATOR.fullmatch(operator) or first_unknown(values) or None in keywords:
        return None
    # The module does not write down the type of a fallback's result.
    shared = floating_type(operator, values)
    if not shared and any(isinstance(value, Tensor) and not value.dtype for value in values):
        return None

    def described(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        dtype = value.dtype or shared
        assert dtype is not None
        start = (value.pool_offset + value.offset * dtype.size) % _ALIGNMENT
        return Operand(value.sizes, value.strides, start // dtype.size, value.span, dtype.name)

    named = tuple((name, described(value)) for name, value in keywords.items())
    return LibraryCall(operator, tuple(map(described, args)), named)


def _listed(numbers: tuple[int, ...]) -> str:
    return f"[{','.join(map(str, numbers))}]"
