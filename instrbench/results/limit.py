"""Limits: how much a count may grow."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction

from instrbench.errors import UsageError
from instrbench.results.costs import INSTRUCTIONS
from instrbench.results.figures import parse_size

# `2.5%`, `1,500 instructions`, `D1mr=10%` or `peak_bytes=1.5MB`, and the comma before the next
_ONE = re.compile(
    r"""\s*(?:(?P<event>[A-Za-z]\w*)\s*=\s*)?\+?(?:
        (?P<percent>[0-9]+(?:\.[0-9]*)?|\.[0-9]+)\s*%
      | (?P<size>[0-9]+(?:\.[0-9]+)?\s*(?i:[KMG]i?)?B)
      | (?P<count>[1-9][0-9]{0,2}(?:,[0-9]{3})+|[0-9]+(?:_[0-9]+)*)(?:\s*instructions?)?
    )\s*(?:,(?=.)|\Z)""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Limit:
    """The growth allowed to one event: a percentage of the base, or a count."""

    amount: Decimal
    percent: bool

    def allowance(self, base: int) -> Fraction:
        """The largest delta that passes."""
        amount = Fraction(self.amount)
        return amount * abs(base) / 100 if self.percent else amount

    def __str__(self) -> str:
        return f"{self.amount.normalize():f}%" if self.percent else f"{self.amount:,}"


@dataclass(frozen=True)
class Limits:
    """A limit on instructions, and on other events. `first | second` prefers the second's."""

    main: Limit | None = None
    events: Mapping[str, Limit] = field(default_factory=dict)

    def __or__(self, other: "Limits") -> "Limits":
        return Limits(other.main or self.main, {**self.events, **other.events})

    def __str__(self) -> str:
        named = [f"{event}={limit}" for event, limit in self.events.items()]
        return ",".join([str(self.main), *named] if self.main else named)


DEFAULT_LIMIT = Limit(Decimal(1), percent=True)


def parse_limits(text: str | int | Limits) -> Limits:
    """Read `"2%"`, `500` or `"2%,D1mr=10%"`."""
    if isinstance(text, Limits):
        return text
    spelled, position = str(text), 0
    found: dict[str, Limit] = {}
    while position < len(spelled) or not found:
        match = _ONE.match(spelled, position)
        event = (match and match["event"]) or INSTRUCTIONS
        # A second limit on one event is most likely a decimal comma, as in "2,5%".
        if match is None or event in found or (match["size"] and not event.endswith("_bytes")):
            raise UsageError(
                f"{text!r} is not a limit. Give a percentage such as '2.5%', a whole number of "
                "instructions such as 500, or one limit per event, such as '2%,D1mr=10%'. "
                "A figure in bytes also takes a size, as in 'peak_bytes=64KB'."
            )
        if event == "time" and not match["percent"]:
            raise UsageError(f"The limit on time in {text!r} must be a percentage, as 'time=400%'.")
        count = parse_size(match["size"]) if match["size"] else match["count"]
        amount = match["percent"] or str(count).replace(",", "")
        found[event] = Limit(Decimal(amount), percent=match["percent"] is not None)
        position = match.end()
    return Limits(found.pop(INSTRUCTIONS, None), found)
