"""Which symbols the name of a function stands for, and Callgrind's patterns for them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest

from instrbench.results.costs import Costs
from instrbench.results.symbols import Symbol, standardize

_OPERATOR = re.compile(r"\boperator(?:\(\)|\[\]|[-+*/%^&|~!=<>,]+| \w+)")
_BRACKETS = re.compile(r"<[^<>]*>|\([^()]*\)|\[[^\[\]]*\]")
_ANONYMOUS = "(anonymous namespace)::"
# With these, `lost_track` can read a profile.
ADDRESS_OPTIONS = ("--dump-instr=yes", "--compress-pos=no", "--compress-strings=no")

# swapcontext      jump_fcontext      slp_switch      co_swap
_SWITCH = re.compile(
    r"(?:swap|set|switch|jump|ontop)_?f?(?:context|stack)"
    r"|(?:co|ctx|context|fiber|stack|slp)_?(?:swap|switch)",
    re.IGNORECASE,
)
# Go's runtime does these on its thread's own stack, and whether it does varies from run to run.
_GO_SWITCH = re.compile(r"runtime\.(?:morestack|mcall|systemstack)")
# fn=main'2      cfn=drive      calls=1 0x401763 19
_PROFILE_LINE = re.compile(r"^(?:(c?fn)=(.*?)(?:'\d+)?|calls=\d+ 0x([0-9a-f]+).*)$", re.MULTILINE)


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
        """Patterns to try first, where the program itself has the symbols `known`."""
        if self.has_wildcards:
            return [_ascii(self.text)]
        meant = sorted(set(filter(self.means, known)))
        name = exactly(meant[0] if len(meant) == 1 else self.text)
        return [name] if "?" in name else [name, f"{name}@*", f"{name}(*)"]

    def means(self, symbol: str) -> bool:
        """Compilers' copies of a function count, but not a cold part, which lies inside it."""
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
    """The narrowest pattern for a symbol, whose own * would match anything."""
    return _ascii(symbol.replace("*", "?"))


def matches(patterns: Iterable[str], symbol: str) -> bool:
    escaped = (re.escape(each).replace(r"\*", ".*").replace(r"\?", ".") for each in patterns)
    return bool(re.fullmatch("|".join(escaped), _ascii(symbol)))


def stem(pattern: str) -> str:
    """What comes before the first wildcard.

    Callgrind's table of patterns loses entries in silence, unless their stems are distinct and it
    is given them in sorted order.
    """
    return re.split(r"[*?]", pattern, maxsplit=1)[0]


def batches(symbols: Iterable[str]) -> list[list[str]]:
    """Patterns for these symbols, in as few lists as give each list distinct stems."""
    by_stem = defaultdict(list)
    for pattern in sorted(set(map(exactly, symbols))):
        by_stem[stem(pattern)].append(pattern)
    return [list(filter(None, batch)) for batch in zip_longest(*by_stem.values())]


def _ascii(text: str) -> str:
    """Callgrind's patterns match bytes, and hold only ASCII safely."""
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


# Whether Callgrind lost track of a function, because the program switched to another stack.
# Callgrind takes a rise of the stack pointer for a return. After a switch to a fiber's stack at a
# higher address it believes that the function has ended. When control comes back, it records the
# real returns as calls: calls into the middle of a function, which no program makes.
def left_go_stack(counted: Costs) -> bool:
    return any(_GO_SWITCH.match(name) for name in _ran(counted))


def may_have_switched(counted: Costs, functions: set[str]) -> bool:
    """Whether a count inside `functions` shows a switch, or what may be a return as a call."""
    calls = {(caller.function, callee.function) for caller, callee in counted.calls}
    return any(map(_SWITCH.search, _ran(counted))) or any(
        caller in functions and (callee, caller) in calls and not _is_same(caller, callee)
        for caller, callee in calls
    )


def lost_track(whole_profile: str, counted: Costs, functions: set[str]) -> bool:
    """Whether one of `functions`, or its caller in its place, was entered in the middle."""
    entries: dict[str, set[tuple[int, str]]] = defaultdict(set)
    current = {"fn": "", "cfn": ""}
    for kind, name, address in _PROFILE_LINE.findall(whole_profile):
        if kind:
            current[kind] = name
        else:
            entries[current["cfn"]].add((int(address, 16), current["fn"]))

    def resumers(function: str) -> set[str]:
        start = min(entries[function], default=(0, ""))[0]
        sources = {source for address, source in entries[function] if address != start}
        return {source for source in sources if not _is_same(source, function)}

    callers = {caller for function in functions for _, caller in entries[function]}
    return any(map(resumers, functions)) or any(resumers(c) & _ran(counted) for c in callers)


def _ran(costs: Costs) -> set[str]:
    return {symbol.function for symbol, cost in costs.functions.items() if cost.self[0]}


def _is_same(one: str, other: str) -> bool:
    """A function's cold part jumps into its middle, and is entered in its own."""
    return one == other or ".cold" in one or ".cold" in other
