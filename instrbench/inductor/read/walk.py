"""Follows a generated module's statements, without running any, to see what it would call."""

from __future__ import annotations

import ast
import re
from collections import ChainMap
from collections.abc import Collection, Iterator, MutableMapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from instrbench.inductor.read import values
from instrbench.inductor.read.values import DTYPES, DType, LibraryCall, Tensor, Unknown

_MAX_ITEMS = 100_000
_MAX_CALLS = 10_000  # of the module's own functions
# Calls that do no work on tensors. Every other call that is not followed is listed as uncounted.
# assert_alignment      torch.cuda.set_device      Tensor.clear
_HARMLESS = re.compile(
    r"assert_\w+|\w+Error|bool|len|print|globals|isinstance|device|get_raw_stream|grid|math\.\w+"
    r"|async_compile\.\w+|torch\.(?:cuda|xpu|device|_C|profiler)\b.*|record_function|maybe_profile"
    r"|Tensor\.(?:clear|item|data_ptr|storage_offset)"
)
# empty_strided_cpu      rand_strided
_ALLOCATORS = re.compile(r"(?:torch\.)?(?:rand_strided|empty_strided\w*)")
_PASS_THROUGH = ("copy_if_misaligned", "copy_misaligned", "list", "tuple")

Scope = MutableMapping[str, Any]


@dataclass
class Walk:
    """One pass over a module. Each branch and each loop's body is followed once."""

    kernels: Collection[str]
    other_kernels: Collection[str]  # Triton's and the like
    counts_library_calls: bool = False  # or else they are among the uncounted
    calls: list[tuple[str, tuple[Any, ...]]] = field(default_factory=list)
    library_calls: list[LibraryCall] = field(default_factory=list)
    uncounted: list[str] = field(default_factory=list)
    has_control_flow: bool = False
    names: Scope = field(default_factory=dict)
    followed: int = 0  # calls of the module's own functions

    def call_graph(self, module: ast.Module, given: tuple[Any, ...] = ()) -> None:
        """Follow `call` on the `given` inputs. The module's examples fill in for any None."""
        for node in module.body:
            for member in node.body if isinstance(node, ast.ClassDef) else [node]:
                if isinstance(member, ast.FunctionDef):
                    self.names[member.name] = member
            match node:
                case ast.Assign(value=ast.Call(ast.Name("Runner"), _, [ast.keyword(_, parts)])):
                    self.names["self.partitions"] = self._value(parts, self.names)
                case ast.Assign([ast.Name(name)], ast.Constant()):
                    self.names[name] = Unknown(f"the constant {name}, which has no example")
        if isinstance(entry := self.names.get("call"), ast.FunctionDef):
            inputs = self._example_inputs()
            if given and type(inputs) is tuple and len(given) == len(inputs):
                inputs = tuple(b if a is None else a for a, b in zip(given, inputs, strict=True))
            self.uncounted.clear()
            self._invoke(entry, (inputs,), self.names)

    def _example_inputs(self) -> Any:
        # Constants are made here too, as globals, so the statements run in the module's scope.
        for name in ("get_args", "benchmark_compiled_module"):
            function = self.names.get(name)
            for node in function.body if isinstance(function, ast.FunctionDef) else []:
                match node:
                    case ast.Return(ast.List() as inputs):
                        return self._value(inputs, self.names)
                    case ast.Assign(value=ast.Lambda(body=ast.Call(ast.Name("call"), [inputs]))):
                        return self._value(inputs, self.names)
                    case ast.Assign():
                        self._block([node], self.names)
        return Unknown("an input, and the module has no example inputs")

    def _invoke(self, function: ast.FunctionDef, arguments: tuple[Any, ...], outer: Scope) -> Any:
        self.followed += 1
        if self.followed > _MAX_CALLS:  # Functions that each call the next twice never end.
            raise RecursionError
        parameters = [argument.arg for argument in function.args.args if argument.arg != "self"]
        scope = ChainMap(dict(zip(parameters, arguments, strict=False)), outer)
        self._block(function.body, scope)
        return scope.maps[0].get("return")

    def _block(self, statements: list[ast.stmt], scope: Scope) -> None:
        for node in statements:
            match node:
                case ast.Assign(targets, value):
                    result = self._value(value, scope)
                    for target in targets:
                        self._assign(target, result, scope)
                case ast.AugAssign(target, op, value):
                    self._assign(target, self._value(ast.BinOp(target, op, value), scope), scope)
                case ast.Expr(value):
                    self._value(value, scope)
                case ast.Return(value):
                    scope["return"] = value and self._value(value, scope)
                    return
                case ast.FunctionDef(name):
                    scope[name] = node
                case ast.With(_, body):
                    self._block(body, scope)
                case ast.Try(body, _, orelse, final):
                    self._block(body + orelse + final, scope)
                case ast.If(test, body, orelse) | ast.While(test, body, orelse):
                    self._value(test, scope)
                    self._branches(body, orelse, scope)
                case ast.For(target, _, body, orelse):
                    self._assign(target, Unknown("a loop"), scope)
                    self._branches(body, orelse, scope)

    def _branches(self, first: list[ast.stmt], second: list[ast.stmt], scope: Scope) -> None:
        one, other = ChainMap({}, scope), ChainMap({}, scope)
        with self._conditional():
            self._block(first, one)
            self._block(second, other)
        for name in one.maps[0].keys() | other.maps[0].keys():
            scope[name] = _either(one.get(name), other.get(name))

    @contextmanager
    def _conditional(self) -> Iterator[None]:
        before = len(self.calls) + len(self.library_calls)
        yield
        self.has_control_flow |= len(self.calls) + len(self.library_calls) > before

    def _assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        match target:
            case ast.Name(name):
                scope[name] = value
            case ast.Tuple(parts) | ast.List(parts):
                if type(value) is not tuple or len(value) != len(parts):
                    wrong = Unknown("a list of another length than the code expects")
                    value = (value if isinstance(value, Unknown) else wrong,) * len(parts)
                for part, item in zip(parts, value, strict=True):
                    self._assign(part, item, scope)
            case ast.Subscript(ast.Name(name), ast.Constant(int(index))):
                if type(items := scope.get(name)) is tuple:
                    scope[name] = (*items[:index], value, *items[index + 1 :])

    def _value(self, node: ast.expr, scope: Scope) -> Any:
        match node:
            case ast.Constant(constant):
                return values.bounded(constant) if type(constant) is int else constant
            case ast.Name(name):
                return scope.get(name, Unknown(f"{name}, which the module does not set"))
            case ast.Attribute(ast.Name("torch"), name) if name in DTYPES:
                return DTYPES[name]
            case ast.Attribute(ast.Name("self"), "partitions"):
                return self.names.get("self.partitions")
            case ast.Attribute(base, "shape"):
                tensor = self._value(base, scope)
                return tensor.sizes if isinstance(tensor, Tensor) else _unknown(tensor)
            case ast.Tuple(items) | ast.List(items):
                return tuple(self._value(item, scope) for item in items)
            case ast.Subscript(base, index):
                return _item(self._value(base, scope), self._value(index, scope))
            case ast.BinOp(ast.List([ast.Constant(None)]), ast.Mult(), ast.Constant(int(length))):
                return (None,) * min(length, _MAX_ITEMS)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
                type(op) in values.OPERATORS
            ):
                operands = self._value(left, scope), self._value(right, scope)
                return values.calculate(values.OPERATORS[type(op)], *operands)
            case ast.UnaryOp(sign, operand) if type(sign) in values.OPERATORS:
                return values.calculate(values.OPERATORS[type(sign)], self._value(operand, scope))
            case ast.IfExp(test, body, orelse) if isinstance(
                chosen := self._value(test, scope), int
            ):
                return self._value(body if chosen else orelse, scope)
            case ast.Call():
                return self._call(node, scope)
        with self._conditional():
            for child in ast.iter_child_nodes(node):
                if isinstance(child, ast.expr):
                    self._value(child, scope)
        return Unknown(f"the expression on line {node.lineno} of the module")

    def _call(self, node: ast.Call, scope: Scope) -> Any:
        name, arguments = self._callee(node.func, scope)
        arguments += tuple(self._value(argument, scope) for argument in node.args)
        keywords = {word.arg: self._value(word.value, scope) for word in node.keywords}
        match name, arguments:
            case ast.FunctionDef() as function, _:
                return self._invoke(function, arguments, scope)
            case _ if name in self.kernels:
                self.calls.append((name, arguments))
                return None
            case _ if name in values.FUNCTIONS:
                return values.calculate(values.FUNCTIONS[name], *arguments)
            case _, (value,) if name in _PASS_THROUGH:
                return value
            case _, (sizes, strides, *rest) if _ALLOCATORS.fullmatch(name):
                return values.allocate(sizes, strides, rest[0] if rest else keywords.get("dtype"))
            case ("reinterpret_tensor" | "Tensor.as_strided", (base, sizes, strides, *offset)):
                return values.view(base, sizes, strides, *offset[:1])
            case "alloc_from_pool", (pool, int(offset), DType() as dtype, sizes, strides):
                tensor = values.view(pool, sizes, strides)
                if isinstance(tensor, Unknown):
                    return tensor
                return replace(tensor, dtype=dtype, pool_offset=offset)
            case "aten.view.dtype", (Tensor() as tensor, DType() as dtype) if (
                tensor.dtype and tensor.dtype.size == dtype.size
            ):
                return replace(tensor, dtype=dtype)
            case ("Tensor.size" | "Tensor.stride", (tensor, *dimension)):
                if not isinstance(tensor, Tensor):
                    return _unknown(tensor)
                numbers = tensor.sizes if name == "Tensor.size" else tensor.strides
                return _item(numbers, dimension[0]) if dimension else numbers
            case "assert_size_stride", (value, sizes, strides, *_):
                self._assign(node.args[0], _asserted(value, sizes, strides), scope)
                return None
        if self.counts_library_calls and (call := values.library_call(name, arguments, keywords)):
            self.library_calls.append(call)
        elif not _HARMLESS.fullmatch(name):
            shapes = ", ".join(value.shape for value in arguments if isinstance(value, Tensor))
            self.uncounted.append(f"{name}({shapes})")
        why = f"{name}, whose result is known only when the graph runs"
        return Unknown(why, values.floating_type(name, arguments))

    def _callee(self, node: ast.expr, scope: Scope) -> tuple[Any, tuple[Any, ...]]:
        """Return what is called, as a function of the module or a name, and a method's `self`."""
        match node:
            case ast.Attribute(ast.Name(name), _) | ast.Name(name) if name in self.other_kernels:
                return without_suffix(name), ()
            case ast.Attribute(base, method) if (root := _root(base)) is None or root in scope:
                return f"Tensor.{method}", (self._value(base, scope),)
            case ast.Name() | ast.Subscript():
                if isinstance(function := self._value(node, scope), ast.FunctionDef):
                    return function, ()
        return ast.unparse(node).removeprefix("torch.ops.")[:200], ()


def without_suffix(kernel: str) -> str:
    """A kernel's name without its place in the graph, which shifts when others come and go."""
    return re.sub(r"_\d+$", "", kernel)  # cpp_fused_relu_0


def _root(node: ast.expr) -> str | None:
    while isinstance(node, ast.Attribute):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def _asserted(value: Any, sizes: Any, strides: Any) -> Any:
    """Apply `assert_size_stride`, which alone gives the layout of a fallback's result."""
    stated = values.view(value, sizes, strides)
    if not isinstance(value, Tensor):
        return stated
    if isinstance(stated, Tensor) and stated.sizes != value.sizes:
        return Unknown(f"a tensor of shape {value.shape} where the code asserts {stated.shape}")
    return value


def _item(items: Any, index: Any) -> Any:
    if type(items) is tuple and isinstance(index, int) and -len(items) <= index < len(items):
        return items[index]
    return _unknown(items)


def _unknown(value: Any) -> Unknown:
    return value if isinstance(value, Unknown) else Unknown("a value of an unexpected type")


def _either(one: Any, other: Any) -> Any:
    """Return a name's value after an `if`, given its value after each branch."""
    if one is other or (isinstance(one, int | Tensor) and one == other):
        return one
    return Unknown("a branch that depends on the data")
