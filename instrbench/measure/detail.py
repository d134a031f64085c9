"""From a profile's costs to those that a result keeps: plain names, and only the useful detail."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import pairwise

from instrbench.host.build import GENERATED
from instrbench.host.files import read_source
from instrbench.results.costs import CallCost, Costs, Line, Symbol, cycles, standardize

STATEMENT = Symbol("<stmt>", "statement", "benchmark")

# /venv/site-packages/instrbench/worker/native/heap.c
_OWN_FILE = re.compile(r".*/instrbench/worker/(?:native|harness|include|preload)/")
# /cache/builds/0123456789abcdef0123456789abcdef.bin      /venv/.../_native.cpython-311-x.so
_OWN_BINARY = re.compile(r".*/(?:[0-9a-f]{32}\.bin|(_native|_steady)\.cpython-[^/]*\.so)")
OWN_OBJECT = "instrbench"  # what results call the harness's extensions
# The `parse` of app::Parser::parse<T>(char const*) const, and of <app::Parser>::parse::{{closure}}
_LEAF = re.compile(r"(\w+)(?:<.*>)?(?:\(.*|(?:::\{.*\}|::h[0-9a-f]{16}|::<.*>|\.\w+)*$)")
# void std::sort<int*>(int*, int*)      <core::str::Chars as ...>::next
_STANDARD = re.compile(r"(?:[^(<]* |<)?(?:std|core|alloc|hashbrown|__gnu_cxx)(?:\[\w+\])?::")
# /usr/include/c++/12/bits/stl_iterator.h      /rustc/0123abcd/library/core/src/ptr/non_null.rs
_FOREIGN_FILE = re.compile(r"/(?:usr|rustc|rust/deps)/|.*/(?:include/c\+\+|rustlib/src)/")
SMALLEST_CALL = 0.005  # of the total
LONGEST_LINE = 500  # characters
_MARGIN = 5  # lines
_LONGEST_FUNCTION = 2000  # lines


@lru_cache(maxsize=1 << 14)
def plain_file(file: str) -> str:
    """A file's name without the folders that instrbench was built or works in."""
    file = _OWN_FILE.sub("instrbench/", file.removeprefix(f"{GENERATED}/"))
    return os.path.normpath(file) if file.startswith("/") else file


@lru_cache(maxsize=1 << 16)
def plain_symbol(symbol: Symbol) -> Symbol:
    own = _OWN_BINARY.fullmatch(symbol.object)
    where = symbol.object if not own else OWN_OBJECT if own[1] else STATEMENT.object
    return Symbol(plain_file(symbol.file), symbol.function, where)


def without_callers(costs: Costs) -> Costs:
    """Drop the callers that the region was found under, which ran no instruction inside it."""
    functions = {name: cost for name, cost in costs.functions.items() if any(cost.self)}
    totals = Costs(costs.events, functions).totals
    most = [totals[event] for event in costs.events]
    return Costs(
        costs.events,
        {
            name: cost._replace(inclusive=tuple(map(min, cost.inclusive, most)))
            for name, cost in functions.items()
        },
        {pair: call for pair, call in costs.calls.items() if functions.keys() >= set(pair)},
        {name: lines for name, lines in costs.lines.items() if name in functions},
    )


def in_own_files(costs: Costs) -> Costs:
    """Move the user's functions out of headers, to the files that they are written in.

    Callgrind gives a function the file of the first instruction that it meets, which may have been
    inlined from anywhere.
    """

    def own_file(name: Symbol) -> str | None:
        if (
            not name.file.startswith("/")
            or name.file.endswith((".c", ".cc", ".cpp"))
            or _STANDARD.match(name.function)
        ):
            return None
        files = {line.file for line in costs.lines.get(name, ())} - {name.file}
        if not files or not (leaf := _LEAF.search(name.function)):
            return None
        written = re.compile(rf"\b{leaf[1]}\s*[(<]")
        own = (
            f for f in (name.file, *sorted(files)) if f[:1] == "/" and not _FOREIGN_FILE.match(f)
        )
        found = next((file for file in own if written.search("\n".join(read_source(file)))), None)
        return None if found == name.file else found

    moved = {name: name._replace(file=file) for name in costs.functions if (file := own_file(name))}
    return costs.renamed(lambda name: moved.get(name, name)) if moved else costs


def trim(
    costs: Costs, generated: Mapping[str, str], full: bool = False
) -> tuple[Costs, dict[str, dict[int, str]]]:
    """Smaller costs, and the source text of the lines that they keep. Totals do not change.

    Lines are kept for functions with own or inlined source on this machine or in `generated`,
    and calls that cost at least 0.5% of the total. `full` keeps every line and every call.
    """

    @cache
    def text_of(file: str) -> Sequence[str]:
        if file in generated:
            return generated[file].split("\n")
        return read_source(file) if os.path.isabs(file) else []

    def has_source(file: str, lines: Iterable[Line]) -> bool:
        # Rust inlines the user's closures into functions of its standard library.
        inlined = (each for each in {line.file for line in lines} if not each.startswith("/usr/"))
        return any(map(text_of, (file, *inlined)))

    lines = {
        name: each
        for name, each in costs.lines.items()
        # The harness inlines Python's headers, which are not the user's source either.
        if full or (name.object != OWN_OBJECT and has_source(name.file, each))
    }
    sources: dict[str, dict[int, str]] = {}
    for name, each in lines.items():
        for file, number in (*each, *_context(each, name.file)):
            if 0 < number <= len(text := text_of(file)):
                sources.setdefault(file, {})[number] = text[number - 1].rstrip()[:LONGEST_LINE]
    calls = costs.calls if full else _large_calls(costs)
    return Costs(costs.events, costs.functions, calls, lines), sources


def _large_calls(costs: Costs) -> dict[tuple[Symbol, Symbol], CallCost]:
    """Keep the large calls, and those without which a report could not give their figures."""
    # Reports join `f` and `f.part.0`, so their calls are kept or dropped together.
    pairs = {pair: (standardize(pair[0]), standardize(pair[1])) for pair in costs.calls}
    callees: dict[Symbol, Counter[Symbol]] = defaultdict(Counter)
    for pair, (caller, callee) in pairs.items():
        callees[caller][callee] += costs.calls[pair].inclusive
    least = costs.total * SMALLEST_CALL
    large = {(a, b) for a, b in pairs.values() if a == b or callees[a][b] >= least}
    # The calls in a cycle overlap, so the cost of dropped ones could not be found by subtraction.
    recursive = set[Symbol]().union(*cycles([*callees], callees.__getitem__))
    whole = recursive & {callee for caller, callee in large if caller != callee}
    kept = (pair for pair, joined in pairs.items() if joined in large or joined[1] in whole)
    return {pair: costs.calls[pair] for pair in kept}


def _context(lines: Iterable[Line], home: str) -> Iterator[Line]:
    """The neighbours of `lines`. A line that costs nothing today may be edited next."""
    by_file = defaultdict(list)
    for file, number in lines:
        if number and (file == home or not file.startswith("/usr/")):  # Nobody edits those.
            by_file[file].append(number)
    for file, numbers in by_file.items():
        # An inlined function has no prologue, so its first and last lines often cost nothing.
        margin = range(0) if file == home else range(-_MARGIN, _MARGIN + 1)
        around = (number + step for number in numbers for step in margin)
        yield from (Line(file, number) for number in {*_span(numbers), *around})


def _span(numbers: Iterable[int]) -> Iterable[int]:
    """The lines between those that cost something, which a diff needs to align two versions."""
    ordered = sorted(numbers)
    for number, following in pairwise(ordered):
        # A long gap is not this function's body: it lies before another that was inlined.
        if following - number < 25 and number - ordered[0] < _LONGEST_FUNCTION:
            yield from range(number, following)
