"""Undoing what a run did to the data that a callable reaches without being passed it.

`lambda: xs.sort()` must not meet a sorted list. So the data of the benchmark's own code is noted
before the first run and, if that run changes it, put back before each of the others. It is put back
in place, so that whatever was one object still is. A library's own state is left as the warm-up
leaves it, and so is data that only went from empty to filled, as a cache does.
"""

from __future__ import annotations

import sys
from _operator import is_

from instrbench.worker import suite

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    Assign = Callable[[Any], None]

_Function, _Module = type(lambda: None), type(sys)
_Method, _Builtin = type((lambda: None).__get__(0)), type(len)
_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, object})
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_MOST_OBJECTS = 100_000
# Their objects stand for threads, sockets and the like, which cannot be put back.
_MACHINERY = {
    *("_thread", "asyncio", "concurrent", "enum", "logging", "multiprocessing"),
    *("pathlib", "re", "socket", "threading", "typing", "weakref"),
}

SAME, FILLED, COUNTED, CHANGED = range(4)


class Captures:
    """The data that some callables reach, as it is now."""

    def __init__(self, roots: Iterable[object]) -> None:
        self._notes: list[tuple[str, Callable[[], int], Callable[[], None] | None]] = []
        self._seen: dict[int, object] = {}
        self._waiting: list[tuple[str, Any, Assign | None]] = []
        self._uncopied: list[str] = []
        # Reading an object's __dict__ makes its attributes more expensive from then on.
        self.has_touched_objects = False
        for root in roots:
            if type(root) is _Function:
                self._function(root, is_root=True)
            else:
                self._waiting.append(("self", root, None))
        while self._waiting and len(self._seen) < _MOST_OBJECTS:
            self._visit(*self._waiting.pop())

    def review(self) -> bool:
        """Call after the first run. Forget what it left alone, and say whether it used data up."""
        states = [(name, state(), restore) for name, state, restore in self._notes]
        used_up = any(state == CHANGED for _, state, _ in states)
        self._notes = [note for note, found in zip(self._notes, states, strict=True) if found[1]]
        return used_up

    def restore(self) -> None:
        for _, _, restore in self._notes:
            if restore:
                restore()

    def _visit(self, name: str, value: Any, assign: Assign | None) -> None:
        kind = type(value)
        if kind in _ATOMS or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if kind is _Function:
            self._function(value, is_root=False)
        elif kind in (_Method, _Builtin):
            self._reach(name, (value.__self__, getattr(value, "__func__", None)))
        elif kind in (staticmethod, classmethod, property):
            self._reach(name, (value.fget if kind is property else value.__func__,))
        elif issubclass(kind, type):
            if self._is_own(value.__module__):
                self._reach(name, [v for k, v in vars(value).items() if not k.startswith("__")])
                self._reach(name, (vars(value).get("__call__"), *value.__bases__))
        elif kind.__name__ == "partial":
            self._reach(name, (value.func, *value.args, *value.keywords.values()))
        elif kind in (tuple, frozenset):
            self._reach(name, value)
        elif not issubclass(kind, _Module) and _package(kind.__module__) not in _MACHINERY:
            self._object(name, value, assign)

    def _reach(self, name: str, values: Any) -> None:
        if not _ATOMS.issuperset(map(type, values)):
            self._waiting += [(name, each, None) for each in values if type(each) not in _ATOMS]

    def _is_own(self, module: object) -> bool:
        """Whether this is the suite, or a script or test module, which has no file here."""
        found = sys.modules.get(module) if isinstance(module, str) else None
        is_copied = not hasattr(found, "__file__") and module not in sys.stdlib_module_names
        return is_copied or hasattr(found, suite.MARK)

    def _function(self, function: Any, is_root: bool) -> None:
        self._seen[id(function)] = function
        code, variables = function.__code__, function.__globals__
        is_own = self._is_own(variables.get("__name__"))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            value = _content(cell)
            if is_own or is_root:
                self._variable(name, lambda c=cell: _content(c), cell.__setattr__, "cell_contents")  # type: ignore[misc]
            elif type(value) is _Function:  # What a library's decorator wraps.
                self._waiting.append((name, value, None))
        if not is_own:
            return
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        self._reach("a default argument", defaults)
        names = [name for name in _names(code) if not name.startswith("__")]
        modules = [variables[name] for name in names if type(variables.get(name)) is _Module]
        named = (vars(m) for m in modules if _package(m.__name__) not in sys.stdlib_module_names)
        for space in (variables, *named):
            for name in names:
                if name in space:
                    self._variable(name, lambda s=space, n=name: s.get(n), space.__setitem__, name)  # type: ignore[misc]

    def _variable(
        self, name: str, read: Callable[[], Any], write: Callable[[str, Any], None], key: str
    ) -> None:
        first = read()

        def state() -> int:
            if read() is first:
                return SAME
            if first is None or type(first) is bool:
                return FILLED
            return COUNTED if type(first) in (int, float) else CHANGED

        self._notes.append((name, state, lambda: write(key, first)))
        if type(first) in (list, dict, set) and not first:
            self._notes.append((name, lambda: COUNTED if first else SAME, first.clear))
        self._waiting.append((name, first, lambda fresh: write(key, fresh)))

    def _object(self, name: str, value: Any, assign: Assign | None) -> None:
        kind = type(value)
        base = next(
            b for b in kind.__mro__ if b.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE
        )
        if issubclass(base, dict):
            self._mapping(name, value, is_attributes=False)
        elif base in (list, set) or base.__name__ == "deque":
            self._collection(name, value)
        elif base in (tuple, frozenset):
            self._reach(name, value)
        elif base is not object and base not in _ATOMS:
            self._opaque(name, value, assign)
            return
        if kind is base:
            return
        self._waiting.append((name, kind, None))
        for owner in kind.__mro__:
            for slot in vars(owner).values() if "__slots__" in vars(owner) else ():
                if type(slot).__name__ == "member_descriptor":
                    self._slot(name, value, slot.__name__)
        if kind.__dictoffset__:
            self.has_touched_objects = True
            self._mapping(name, object.__getattribute__(value, "__dict__"), is_attributes=True)

    def _slot(self, name: str, value: Any, slot: str) -> None:
        self._variable(
            f"{name}.{slot}" if "." not in name else name,
            lambda: getattr(value, slot, None),
            lambda key, fresh: object.__setattr__(value, key, fresh),
            slot,
        )

    def _collection(self, name: str, value: Any) -> None:
        items = list(value)

        def restore() -> None:
            value.clear()
            (value.update if isinstance(value, set) else value.extend)(items)

        def state() -> int:
            return SAME if _same(items, value) else CHANGED if items else FILLED

        self._notes.append((name, state, restore))
        self._reach(name, items)

    def _mapping(self, name: str, value: Any, is_attributes: bool) -> None:
        keys, items = list(value), list(value.values())

        def restore() -> None:
            value.clear()
            for key, item in zip(keys, items, strict=True):
                value[key] = item

        def state() -> int:
            if _same(keys, value) and _same(items, value.values()):
                return SAME
            pairs = zip(keys, items, strict=True)
            # An attribute that is new, or was None, is something computed on first use.
            lazily = is_attributes and all(v is None or value.get(k) is v for k, v in pairs)
            return FILLED if lazily or not keys else CHANGED

        self._notes.append((name, state, restore))
        self._reach(name, keys)
        if not _ATOMS.issuperset(map(type, items)):
            self._waiting += [
                (name, item, _setter(value, key)) for key, item in zip(keys, items, strict=True)
            ]

    def _opaque(self, name: str, value: Any, assign: Assign | None) -> None:
        """Save an object whose state is in C, such as an array, so that changes can be undone."""
        from instrbench.worker.copies import snapshot

        found = snapshot(value, assign)
        if found:
            is_same, restore = found
            self._notes.append((name, lambda: SAME if is_same() else CHANGED, restore))
        elif hasattr(value, "__next__") and not hasattr(value, "write"):
            self._uncopied.append(name)


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _content(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _setter(mapping: Any, key: object) -> Assign:
    return lambda fresh: mapping.__setitem__(key, fresh)


def _same(items: list[Any], now: Any) -> bool:
    return len(items) == len(now) and all(map(is_, items, now))


def _names(code: Any) -> dict[str, None]:
    names = dict.fromkeys(code.co_names)
    for constant in code.co_consts:
        if type(constant) is type(code):
            names |= _names(constant)
    return names
