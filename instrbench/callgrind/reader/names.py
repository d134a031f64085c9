"""Callgrind's names for recursion levels and caller chains: `function'2'caller'caller`."""

import re
import sys
from collections.abc import Mapping

Level = tuple[str, bool]
"""A function's name, and whether it was already running further up the stack."""

_DEPTH = re.compile(r"'\d+(?:'|$)")  # '2
_NESTED_ID = re.compile(r"\((\d{1,20})\)(?='|$)")  # the (12) of (12)'2
# Rust's lifetimes (`for<'a>`, `&'a T`, `dyn T + 'a`) and characters (`f::<'x'>`) are no suffix.
_SUFFIX = re.compile(r"'(?:(?=\d+(?:'|$))|(?<=[^<& ]')(?![>,])|(?<=\) &')|(?<=\) const &'))")


def split_level(text: str, defined: Mapping[int, Level]) -> Level:
    """The function that `text` names. With --compress-mangled, it refers to a `defined` id."""
    if (nested := _NESTED_ID.match(text)) and int(nested[1]) in defined:
        name, end = defined[int(nested[1])][0], nested.end()
    elif "'" in text and (suffix := _SUFFIX.search(text, 1)):
        name, end = text[: suffix.start()], suffix.start()
    else:
        return text, False
    return sys.intern(name), _DEPTH.match(text, end) is not None
