"""Which symbols the name of a function stands for, and Callgrind's patterns for them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import zip_longest

from instrbench.results.costs import Symbol, standardize

_OPERATOR = re.compile(r"\boperator(?:\(\)|\[\]|[-+*/%^&|~!=<>,]+| \w+)")
_BRACKETS = re.compile(r"<[^<>]*>|\([^()]*\)|\[[^\[\]]*\]")
_ANONYMOUS = "(anonymous namespace)::"


@dataclass(frozen=True)
class Wanted:
    """A name as the user gave it: bare, with a C++ signature, or with wildcards."""

    text: str

    @cached_property
    def has_wildcards(self) -> bool:
        return bool(re.search(r"[*?]", _BRACKETS.sub("", _OPERATOR.sub("", self.text))))

    @cached_property
    def _leaf(self) -> str:
        return bare(self.text).rpartition("::")[2]

    def guess(self, known: Iterable[str]) -> list[str]:
        """Guess Callgrind's patterns for the function, given the program's `known` symbols."""
        if self.has_wildcards:
            return [_ascii(self.text)]
        meant = sorted(set(filter(self.means, known)))
        name = exactly(meant[0] if len(meant) == 1 else self.text)
        return [name] if "?" in name else [name, f"{name}@*", f"{name}(*)"]

    def means(self, symbol: str) -> bool:
        """Whether `symbol` is this function or a compiler's copy of it. A cold part is not."""
        if self.has_wildcards:
            names = [symbol] if ".cold" in symbol else [symbol, bare(symbol)]
            return any(matches([_ascii(self.text)], name) for name in names)
        if symbol == self.text:
            return True
        if ".cold" in symbol or self._leaf not in symbol:
            return False
        whole = standardize(Symbol("", symbol)).function
        if bare(self.text) == self.text:
            return bare(symbol) == self.text
        written = re.fullmatch(rf"(?:.* )?{re.escape(self.text)}(?:\(.*\))?", whole)
        return bool(written) and bare(symbol) == bare(self.text)


def exactly(symbol: str) -> str:
    """Make the narrowest pattern for a symbol. A `*` in the symbol would match anything."""
    return _ascii(symbol.replace("*", "?"))


def matches(patterns: Iterable[str], symbol: str) -> bool:
    # Only `*` and `?` are wildcards to Callgrind, so a bracket must stand for itself.
    return any(fnmatchcase(_ascii(symbol), each.replace("[", "[[]")) for each in patterns)


def stem(pattern: str) -> str:
    """What comes before the first wildcard.

    Callgrind's table of patterns loses entries in silence, unless their stems are distinct and it
    is given them in sorted order.
    """
    return re.split(r"[*?]", pattern, maxsplit=1)[0]


def batches(symbols: Iterable[str]) -> list[list[str]]:
    """Make patterns for these symbols, in as few lists as keep each list's stems distinct."""
    by_stem = defaultdict(list)
    for pattern in sorted(set(map(exactly, symbols))):
        by_stem[stem(pattern)].append(pattern)
    return [list(filter(None, batch)) for batch in zip_longest(*by_stem.values())]


def _ascii(text: str) -> str:
    """Replace each byte outside ASCII with `?`, which Callgrind's patterns can hold."""
    return text if text.isascii() else re.sub(rb"[\x80-\xff]", b"?", os.fsencode(text)).decode()


def bare(symbol: str) -> str:
    """The qualified name alone: no return type, template arguments, parameters or suffixes."""
    name = standardize(Symbol("", symbol)).function.partition("@")[0].replace(_ANONYMOUS, "")
    if name.startswith("<"):  # Rust's <Type as Trait>::method
        return name
    operator = _OPERATOR.search(name)
    name = _OPERATOR.sub("\0", name)
    while name != (shorter := _BRACKETS.sub("", name)):
        name = shorter
    name = re.sub(r"(?: const| volatile| &&?|::)+$", "", name).rpartition(" ")[2]
    return name.replace("\0", operator[0]) if operator else name
