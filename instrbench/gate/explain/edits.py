"""The edit behind a delta: the function that holds it, and its lines in both versions."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import NamedTuple

from instrbench.gate.explain.functions import FunctionDelta, inclusive_costs, pairs
from instrbench.gate.matching import match_unique
from instrbench.results.costs import INSTRUCTIONS, Symbol, standard_file, standardize
from instrbench.results.counts import indentation, python_text
from instrbench.results.stats import CallgrindStats

_SIMILAR = 0.5
_MOST_COMPARISONS = 2500
# `// a`, `/* a */`, or ` * a` inside a longer comment
_COMMENT = re.compile(r"//.*|/\*.*?(?:\*/|$)|^\s*\*(?:\s.*|/|$)")
_PYTHON_COMMENT = re.compile(r"""#[^"']*$""")  # `# a`, but not the end of `"#a"`


class LineDelta(NamedTuple):
    """One line's cost on both sides. Its number is None on a side that does not have it."""

    file: str
    base_line: int | None
    head_line: int | None
    base: int
    head: int
    text: str | None  # the head's, or the base's for a line that is gone
    edit: str | None  # "edited", "added" or "removed"

    @property
    def delta(self) -> int:
        return self.head - self.base

    @property
    def line(self) -> int:
        """Its number in the head, or in the base for a line that is gone. 0 is unknown."""
        return self.head_line or self.base_line or 0


@dataclass
class FileCosts:
    """One function's cost in one file, and what was stored of that file's text."""

    costs: Counter[int] = field(default_factory=Counter)
    text: Mapping[int, str] = field(default_factory=dict)
    is_python: bool = False  # Its text is then the whole function, and nothing else.


_Aligned = tuple[int | None, int | None, str | None]


def line_deltas(
    base: CallgrindStats, head: CallgrindStats, function: FunctionDelta, event: str
) -> tuple[LineDelta, ...]:
    """The lines whose cost changed. They sum to the function's delta, unless there are none.

    Where no edited line's cost moved with the function's, edits that cost the same are listed too.
    """
    sides = (base, function.base_symbols), (head, function.head_symbols)
    old, new = (costs_by_file(side, symbols, event) for side, symbols in sides)
    if (function.base_symbols and not old) or (function.head_symbols and not new):
        return ()
    homes = {standardize(each, side.roots).file for side, symbols in sides for each in symbols}
    keys = (lambda file: file.rpartition("/")[2], lambda file: file in homes or file)
    for before, after in match_unique(old.keys() - new, new.keys() - old, keys).items():
        old[after] = old.pop(before)

    rows = [
        row
        for file in {*old, *new}
        for row in _file_deltas(file, old.get(file, FileCosts()), new.get(file, FileCosts()))
    ]
    if not any(row.edit for row in rows):
        first = set()
    else:
        # A new call can be expensive while the function's own cost falls by chance.
        cost, new_cost = inclusive_costs(base, head, function, event)
        direction = new_cost - cost or function.delta
        # An edited loop condition costs less than the body that it runs more often, and an edited
        # constant costs nothing.
        first = {row for row in rows if row.edit and row.delta * direction > 0} or {
            row for row in rows if not row.delta and _changes_code(row, old)
        }
    listed = (row for row in rows if row.delta or row in first)
    return tuple(sorted(listed, key=lambda r: (r not in first, -abs(r.delta), r.file, r.line)))


def _changes_code(row: LineDelta, old: Mapping[str, FileCosts]) -> bool:
    if row.edit != "edited" or row.base_line is None:
        return False
    file = old[row.file]
    comment = _PYTHON_COMMENT if file.is_python else _COMMENT
    before, after = (comment.sub("", text) for text in (file.text[row.base_line], row.text or ""))
    return _squeezed(before) != _squeezed(after)


def costs_by_file(
    stats: CallgrindStats, symbols: Sequence[Symbol], event: str
) -> dict[str, FileCosts]:
    """Sum these symbols' lines, by standard file name. Empty unless each symbol has lines."""
    files: dict[str, FileCosts] = defaultdict(FileCosts)
    for symbol in symbols:
        costs = stats.costs_with(symbol)
        select = costs.selector(event)
        if symbol not in costs.lines and select(costs.functions[symbol].self):
            return {}
        for (name, number), vector in costs.lines.get(symbol, {}).items():
            file = files[standard_file(name, stats.roots)]
            file.costs[number] += select(vector)
            file.text = stats.source_text.get(name, file.text)
            file.is_python = costs is not stats.costs
    for file in files.values():
        file.text = python_text(file.costs, file.text) if file.is_python else file.text
    return dict(files)


def _file_deltas(name: str, old: FileCosts, new: FileCosts) -> Iterator[LineDelta]:
    aligned = list(_align(old.text, new.text, new.is_python)) if old.text and new.text else []
    placed_old, placed_new = {a for a, _, _ in aligned}, {b for _, b, _ in aligned}
    rest_old, rest_new = (
        sorted(old.costs.keys() - placed_old),
        sorted(new.costs.keys() - placed_new),
    )
    if len(rest_old) == len(rest_new) and (0 in rest_old) == (0 in rest_new):
        # Without text, the same number of lines is taken to be the same lines, perhaps shifted.
        aligned += [(a, b, None) for a, b in zip(rest_old, rest_new, strict=True)]
    else:
        gone, came = set(rest_old), set(rest_new)
        aligned += [(n if n in gone else None, n if n in came else None, None) for n in gone | came]
    for a, b, edit in aligned:
        text = old.text.get(a or 0) if b is None else new.text.get(b)
        before, after = 0 if a is None else old.costs[a], 0 if b is None else new.costs[b]
        yield LineDelta(name, a, b, before, after, text, edit)


def _align(old: Mapping[int, str], new: Mapping[int, str], is_python: bool) -> Iterator[_Aligned]:
    """Pair the lines of two versions of a file, of which only some lines may be known."""
    olds, news = sorted(old), sorted(new)
    matcher = SequenceMatcher(
        None, [_squeezed(old[n]) for n in olds], [_squeezed(new[n]) for n in news], autojunk=False
    )
    for kind, i, i_end, j, j_end in matcher.get_opcodes():
        gone, came = olds[i:i_end], news[j:j_end]
        if kind == "equal":
            for before, after in zip(gone, came, strict=True):
                # Indenting a line of Python may move it into a loop.
                moved = is_python and _depth(old, before) != _depth(new, after)
                yield before, after, "edited" if moved else None
            continue
        # Only lines with a cost are stored. If the other version has a gap of the same size here,
        # a line that it lacks was probably there, and did not run.
        shifts = {
            news[b] - olds[a]
            for a, b in ((i - 1, j - 1), (i_end, j_end))
            if 0 <= a < len(olds) and 0 <= b < len(news)
        }
        shift = shifts.pop() if len(shifts) == 1 and not is_python else None
        if shift is not None:
            yield from ((a, None, None) for a in gone if a + shift > 0 and a + shift not in new)
            yield from ((None, b, None) for b in came if b - shift > 0 and b - shift not in old)
            gone = [a for a in gone if a + shift <= 0 or a + shift in new]
            came = [b for b in came if b - shift <= 0 or b - shift in old]
        for a, b in _pair_similar(gone, came, old, new):
            yield a, b, "added" if a is None else "removed" if b is None else "edited"


def _pair_similar(
    gone: list[int], came: list[int], old: Mapping[int, str], new: Mapping[int, str]
) -> Iterator[tuple[int | None, int | None]]:
    """Pair the lines of a rewritten block: in order if it kept its size, else by similarity."""
    if len(gone) == len(came):
        yield from zip(gone, came, strict=True)
        return
    pairs: dict[int, int] = {}
    if len(gone) * len(came) <= _MOST_COMPARISONS:
        scores = [
            (SequenceMatcher(None, _squeezed(old[a]), _squeezed(new[b])).ratio(), a, b)
            for a in gone
            for b in came
        ]
        for score, a, b in sorted(scores, reverse=True):
            if score >= _SIMILAR and a not in pairs and b not in pairs.values():
                pairs[a] = b
    yield from ((a, pairs.get(a)) for a in gone)
    yield from zip_longest((), sorted(set(came) - set(pairs.values())))


def _depth(function: Mapping[int, str], number: int) -> int:
    """How far a line is indented beyond the function's first."""
    line = function[number]
    return indentation(line) - indentation(next(iter(function.values()))) if line else 0


def _squeezed(text: str) -> str:
    return "".join(text.split())


class Culprit(NamedTuple):
    """A function that holds most of a delta. `base` and `head` include all that it calls."""

    own: FunctionDelta
    base: int
    head: int
    python: bool = False

    @property
    def delta(self) -> int:
        return self.head - self.base


def edited_function(
    base: CallgrindStats, head: CallgrindStats, event: str, python: bool = False
) -> Culprit | None:
    """The innermost function that holds most of the delta and whose source changed."""
    if not base.source_text or base.source_text == head.source_text:
        return None
    candidates = (
        Culprit(function, *inclusive_costs(base, head, function, event), python)
        for function in pairs(base, head, event, python)
        if function.base_symbols
        and any(name in head.costs_with(name).lines for name in function.head_symbols)
    )
    for found in _innermost(candidates, head.costs.totals[event] - base.costs.totals[event]):
        if any(line.edit for line in line_deltas(base, head, found.own, event)):
            return found
    return None


def python_caller(
    base: CallgrindStats, head: CallgrindStats, first: FunctionDelta
) -> Culprit | None:
    """Find the Python function behind the delta, if `first`, the largest row, is only a callee.

    This needs no edit to be seen: that function is called as often as before, while what it calls
    is new or called more often.
    """
    if first.base_calls and first.head_calls:
        by_cost = _by_cost_per_call(Culprit(first, first.base, first.head))
        if 2 * by_cost * first.delta > first.delta**2:
            return None
    candidates = (
        Culprit(function, *inclusive_costs(base, head, function, INSTRUCTIONS), python=True)
        for function in pairs(base, head, INSTRUCTIONS, python=True)
        if function.base_calls and function.head_calls
    )
    delta = head.costs.total - base.costs.total
    return next(
        (c for c in _innermost(candidates, delta) if _is_most(_by_cost_per_call(c), delta)), None
    )


def _by_cost_per_call(found: Culprit) -> int:
    """The part of a function's delta that the number of its calls does not explain."""
    return found.head - found.base * found.own.head_calls // found.own.base_calls


def _innermost(candidates: Iterator[Culprit], delta: int) -> list[Culprit]:
    large = (found for found in candidates if _is_most(found.delta, delta))
    return sorted(large, key=lambda found: (found.base + found.head, found.own))


def _is_most(part: int, delta: int) -> bool:
    return part * delta > 0 and 4 * abs(part) >= 3 * abs(delta)
