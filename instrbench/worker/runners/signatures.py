"""What a set-up of another tool's benchmark can be called with."""

import inspect
from collections.abc import Callable


def takes_nothing(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return False
    except ValueError:  # A built-in need not have a signature.
        return True
    return True
