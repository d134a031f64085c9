"""Name patterns. Names hold brackets, so only `*` and `?` are special."""

import re
from functools import lru_cache


def matches(pattern: str, name: str) -> bool:
    """Whether `pattern` fits all of `name`, or all of it before its parameters."""
    return _compiled(pattern).fullmatch(name) is not None


def specificity(pattern: str) -> int:
    """The number of characters that a pattern spells out."""
    return len(pattern) - pattern.count("*") - pattern.count("?")


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> re.Pattern[str]:
    # `sort*` fits `sorted` and `sort[n=10]`.
    wild = re.escape(re.sub(r"\*+", "*", pattern)).replace(r"\*", ".*").replace(r"\?", ".")
    return re.compile(wild + r"(?:\[.*\])?", re.DOTALL)
