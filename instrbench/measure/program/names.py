"""Which symbols the name of a function stands for."""

import re
from dataclasses import dataclass
from functools import cached_property

from instrbench.model.symbols import Symbol, standardize

# Compilers' copies of a function. A `.cold` part is not one: it is only reached from inside.
_COPIES = ("constprop", "isra", "part", "lto_priv", "specialized")
_C_SUFFIXES = (
    *(f".{kind}.{digits}" for kind in _COPIES for digits in ("?", "??", "?.*.?")),
    *(".llvm.*", ".localalias", "@*", f"::h{'?' * 16}"),
)
_CPP_ENDINGS = ("*)", "*) const", "*&", *(f"*.{kind}.?]" for kind in _COPIES))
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
    def patterns(self) -> list[str]:
        """For Callgrind, which knows only * and ?. They may match more than is meant."""
        if self.has_wildcards:
            return [self.text]
        name = exactly(self.text)
        if bare(self.text) != self.text:
            copies = [f"{name} [clone *.{kind}.?]" for kind in _COPIES]
            return [name, *copies, f"{name}(*)", f"* {name}", f"* {name}(*)"]
        starts = (f"{name}(", f"{_ANONYMOUS}{name}(", f"{name}[abi:", f"* {name}<")
        return [
            *(name + suffix for suffix in ("", *_C_SUFFIXES)),
            *(start + ending for start in starts for ending in _CPP_ENDINGS),
            f"{name}::<*>",
        ]

    @cached_property
    def _expression(self) -> re.Pattern[str]:
        escaped = (re.escape(p).replace(r"\*", ".*").replace(r"\?", ".") for p in self.patterns)
        return re.compile("|".join(escaped))

    def toggles(self, symbol: str) -> bool:
        """Whether `patterns` match this symbol."""
        return bool(self._expression.fullmatch(symbol))

    def means(self, symbol: str) -> bool:
        if self.has_wildcards or symbol == self.text:
            return self.toggles(symbol)
        if ".cold" in symbol:
            return False
        whole = standardize(Symbol("", symbol)).function
        if bare(self.text) == self.text:
            return bare(symbol) == self.text
        written = re.fullmatch(rf"(?:.* )?{re.escape(self.text)}(?:\(.*\))?", whole)
        return bool(written) and bare(symbol) == bare(self.text)


def exactly(symbol: str) -> str:
    """The narrowest pattern for a symbol, whose own * would match anything."""
    return symbol.replace("*", "?")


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
