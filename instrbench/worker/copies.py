"""Copies by pickle: unpacking what was shipped, and giving each run its own arguments."""

# This is imported onto the fresh heap, so an edit moves the addresses of the user's objects, and
# with them the counts of code that hashes those.

from __future__ import annotations

import io
import sys
from _pickle import Pickler, Unpickler

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_Function = type(lambda: None)
_Module = type(sys)
_LARGEST_SNAPSHOT = 256 << 20

# Classes, functions, modules and sentinels: a copy refers to the same ones.
_shared: dict[int, object] = {}


def unpack(payload: bytes) -> dict[str, Any]:
    """The other end of the shipping module."""
    unpickler = _Unpacker(io.BytesIO(payload))
    parts: dict[str, Any] = unpickler.load()
    # What came from a script or a test module can be pickled by name, as it could be there.
    memo: Any = unpickler.memo
    for value in memo.copy().values():
        if type(value) is _Function or issubclass(type(value), type):
            module, name = str(value.__module__), value.__qualname__
            if module.isidentifier() and module not in sys.stdlib_module_names:
                home = sys.modules.setdefault(module, _Module(module))
                if name.isidentifier() and not hasattr(home, "__file__"):
                    setattr(home, name, value)
    return parts


def copier(inputs: Any, warnings: list[tuple[str, str]]) -> Callable[[], Any]:
    """A function that returns a new copy of `inputs` as they are now."""
    try:
        frozen = _freeze(inputs)
    except Exception as error:
        text = f"The input cannot be copied ({error}), so all runs share it. Build it in `setup`."
        warnings.append(("shared-input", text))
        return lambda: inputs
    return lambda: _thaw(frozen)


def snapshot(
    value: Any, assign: Callable[[Any], None] | None
) -> tuple[Callable[[], bool], Callable[[], None] | None] | None:
    """A test that `value` is as it is now, and a way to put it back; None if it cannot be seen.

    `assign` replaces it, where it cannot be put back in place.
    """
    kind = type(value)
    try:
        if hasattr(kind, "tell") and not issubclass(kind, io.BytesIO | io.StringIO):
            position = value.tell()
            if not value.writable():
                return lambda: _at(value, position), lambda: value.seek(position)
        frozen = _freeze(value, _LARGEST_SNAPSHOT)
    except Exception:
        return None

    def is_same() -> bool:
        try:
            return _freeze(value, _LARGEST_SNAPSHOT) == frozen
        except Exception:
            return False

    if hasattr(kind, "__array_interface__") and value.shape:
        return is_same, lambda: value.__setitem__(..., _thaw(frozen))
    if kind is bytearray or kind.__module__ == "array":
        return is_same, lambda: value.__setitem__(slice(None), _thaw(frozen))
    if issubclass(kind, io.BytesIO | io.StringIO) or kind.__module__ == "random":
        return is_same, lambda: value.__setstate__(_thaw(frozen).__getstate__())
    if assign is None:
        return is_same, None
    return is_same, lambda: assign(_thaw(frozen))


def _at(file: Any, position: int) -> bool:
    try:
        return bool(file.tell() == position)
    except (OSError, ValueError):
        return False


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
