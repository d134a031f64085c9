"""Unpacking what was shipped, and giving each run its input as the first run had it."""

from __future__ import annotations

import io
import sys
from _pickle import Pickler, Unpickler

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

_Function = type(lambda: None)
_Module = type(sys)
_IMMUTABLE = frozenset({type(None), bool, int, float, complex, str, bytes, range})
_LARGEST_CAPTURE = 256 << 20
_HEAP_TYPE = 1 << 9

# Classes, functions, modules and sentinels: a copy refers to the same ones.
_shared: dict[int, object] = {}


def unpack(payload: bytes) -> dict[str, Any]:
    """The other end of measure/shipping.py."""
    parts: dict[str, Any] = _Unpacker(io.BytesIO(payload)).load()
    return parts


def refresher(inputs: Any, stmt: object, warnings: list[str]) -> Callable[[], Any]:
    """A function that copies `inputs`, and undoes `stmt`'s work on what it captures."""
    captures = [_Capture(*found, warnings) for found in _captured(stmt)]
    try:
        frozen = _freeze(inputs) if any(inputs) else None
    except Exception as error:
        frozen = None
        warnings.append(
            f"The input cannot be copied ({error}), so all runs share it. Build it in `setup`."
        )

    def refresh() -> Any:
        for capture in captures:
            capture.restore()
        return inputs if frozen is None else _thaw(frozen)

    return refresh


class _Capture:
    """A variable that the statement reaches without being passed it."""

    def __init__(
        self, name: str, value: Any, rebind: Callable[[Any], None] | None, warnings: list[str]
    ) -> None:
        self.name, self.value, self.rebind, self.warnings = name, value, rebind, warnings
        self.runs = 0
        self.frozen: bytes | None = None
        try:
            self.frozen = _freeze(value, _LARGEST_CAPTURE)
        except Exception:
            if hasattr(value, "__next__") or isinstance(value, list | dict | set):
                self._warn()

    def _warn(self) -> None:
        self.warnings.append(
            f"The statement uses `{self.name}`, which cannot be copied, so later runs may find it "
            "used up. Make it in `setup`, which runs again before each."
        )

    def restore(self) -> None:
        self.runs += 1
        if self.frozen is None or self.runs == 1:
            return
        if self.runs == 2 and self._is_unchanged():
            self.frozen = None
            return
        fresh, value = _thaw(self.frozen), self.value
        # In place where that can be done, since other code may hold the same object.
        if type(value) in (list, bytearray):
            value[:] = fresh
        elif type(value) in (dict, set):
            value.clear()
            value.update(fresh)
        elif self.rebind:
            self.rebind(fresh)
        elif hasattr(value, "__setstate__") and hasattr(value, "__getstate__"):
            value.__setstate__(fresh.__getstate__())
        elif all(base.__flags__ & _HEAP_TYPE for base in type(value).__mro__[:-1]) and hasattr(
            value, "__dict__"
        ):
            vars(value).clear()
            vars(value).update(vars(fresh))
        else:
            self.frozen = None
            self._warn()

    def _is_unchanged(self) -> bool:
        try:
            return _freeze(self.value, _LARGEST_CAPTURE) == self.frozen
        except Exception:
            return False


def _captured(stmt: Any) -> Iterator[tuple[str, Any, Callable[[Any], None] | None]]:
    """The mutable values that a callable holds: (name, value, a way to replace it)."""
    for name, value, rebind in _held(stmt):
        if type(value) not in _IMMUTABLE and not _is_shared(value):
            yield name, value, rebind


def _held(stmt: Any) -> Iterator[tuple[str, Any, Callable[[Any], None] | None]]:
    if type(stmt) is _Function:
        code, variables = stmt.__code__, stmt.__globals__
        for name, cell in zip(code.co_freevars, stmt.__closure__ or (), strict=True):
            try:
                value = cell.cell_contents
            except ValueError:
                continue
            yield name, value, _setter(cell.__setattr__, "cell_contents")
        for name in dict.fromkeys(_names(code)):
            if name in variables and not name.startswith("__"):
                yield name, variables[name], _setter(variables.__setitem__, name)
        for value in stmt.__defaults__ or ():
            yield "a default argument", value, None
    elif type(stmt).__name__ == "partial":
        yield from _held(stmt.func)
        for value in (*stmt.args, *stmt.keywords.values()):
            yield "an argument of partial()", value, None
    elif stmt is not None:
        yield "self", getattr(stmt, "__self__", stmt), None


def _setter(assign: Callable[[str, Any], None], key: str) -> Callable[[Any], None]:
    return lambda value: assign(key, value)


def _names(code: Any) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if type(constant) is type(code):
            yield from _names(constant)


def _is_shared(value: object) -> bool:
    return type(value) in (_Function, object) or isinstance(value, type | _Module)


def _find_shared(key: int) -> object:
    return _shared[key]


class _Freezer(Pickler):
    def reducer_override(self, value: object) -> Any:
        if value is _find_shared or not (_is_shared(value) or hasattr(value, "cache_info")):
            return NotImplemented
        _shared[id(value)] = value
        return _find_shared, (id(value),)


class _Unpacker(Unpickler):
    def persistent_load(self, value: Any) -> Any:
        return value


class _Bounded(io.BytesIO):
    room = 0

    def write(self, data: Any) -> int:
        if self.room and self.tell() + memoryview(data).nbytes > self.room:
            raise MemoryError("it is too large")
        return super().write(data)


def _freeze(value: object, room: int = 0) -> bytes:
    buffer = _Bounded()
    buffer.room = room
    _Freezer(buffer, 5).dump(value)
    return buffer.getvalue()


def _thaw(frozen: bytes) -> Any:
    return Unpickler(io.BytesIO(frozen)).load()
