"""Lists and amounts in a sentence, worded the same way in every message."""

from collections.abc import Iterable


def some(names: Iterable[str], most: int = 5) -> str:
    """List the first few names, as in `a, b, c and 4 more`."""
    listed = list(names)
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more


def plural(number: int, noun: str) -> str:
    """Join a number and a noun, as in `1 run` or `2,000 runs`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
