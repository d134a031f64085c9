"""Telling whether a statement leaves its work undone in an iterator, by asking for an item.

That runs the user's code once more, so it is a job of its own.
"""

import io
import sys
from collections.abc import Awaitable, Callable
from typing import Any


def leaves_an_iterator(
    call: tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]],
    awaiter: Callable[[Awaitable[Any]], Any],
    namespace: dict[str, Any],
    unread: list[str],
) -> bool:
    """Make the call, and say whether it leaves a new iterator that still has items.

    The iterator may be its result, or in `unread`: the variables that it assigns and never reads.
    """
    function, args, kwargs = call
    result = function(*args, **kwargs)
    if isinstance(result, Awaitable):
        result = awaiter(result)
    # One that others refer to, as after `return self`, was not made for the caller to consume.
    unshared = object()
    is_new = sys.getrefcount(result) <= sys.getrefcount(unshared)
    return any(map(_has_items_left, [result if is_new else None, *map(namespace.get, unread)]))


def _has_items_left(value: Any) -> bool:
    if hasattr(type(value), "__anext__"):
        return True
    if isinstance(value, io.IOBase):  # Making a stream is work in itself.
        return False
    try:
        next(value)
    except Exception:  # It is at its end, like the cursor of an INSERT, or no iterator.
        return False
    return True
