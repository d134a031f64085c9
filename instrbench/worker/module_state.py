"""What a caller may have changed in a module, which the worker imports afresh."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_Function = type(lambda: None)


def settings_of(module: object) -> dict[str, str]:
    """The module's public numbers, words and functions, as two processes can compare them."""
    public = [item for item in getattr(module, "__dict__", {}).items() if item[0][:1] != "_"]
    return {name: shown for name, value in public if (shown := _shown(value))}


def _shown(value: Any) -> str | None:
    kind = type(value)
    if kind is _Function:
        return f"the function {value.__code__.co_qualname}"
    # Times and paths differ from one import to the next.
    is_number = kind in (bool, int, float) and abs(value) < 1e9
    is_word = kind is str and len(value) < 40 and "/" not in value
    return repr(value) if is_number or is_word else None
