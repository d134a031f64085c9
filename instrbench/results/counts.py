"""FunctionCounts, the table of instructions per function, and the call tree of Python functions."""

from __future__ import annotations

import html
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, overload

from instrbench.errors import UsageError
from instrbench.results.costs import Costs, FunctionCost, Line, Symbol, is_noisy

if TYPE_CHECKING:
    import pandas as pd

_LINE_WIDTH = 80
_ROWS_AT_EACH_END = 9


class FunctionCount(NamedTuple):
    count: int  # type: ignore[assignment]  # PyTorch's name, though it hides tuple.count
    function: str


@dataclass(frozen=True, repr=False)
class FunctionCounts:
    """An immutable table of (count, function) rows, largest first."""

    _data: tuple[FunctionCount, ...]
    inclusive: bool
    truncate_rows: bool = True
    _linewidth: int | None = None

    @classmethod
    def from_rows(cls, rows: Iterable[tuple[int, str]], inclusive: bool = False) -> FunctionCounts:
        """Merge the rows of one name, drop zeros and sort."""
        merged: dict[str, int] = {}
        for count, name in rows:
            merged[name] = merged.get(name, 0) + count
        kept = (FunctionCount(count, name) for name, count in merged.items() if count)
        return cls(tuple(sorted(kept, reverse=True)), inclusive)

    def __iter__(self) -> Iterator[FunctionCount]:
        return iter(self._data)

    def __len__(self) -> int:
        return len(self._data)

    @overload
    def __getitem__(self, item: int) -> FunctionCount: ...
    @overload
    def __getitem__(self, item: slice) -> FunctionCounts: ...
    def __getitem__(self, item: int | slice) -> FunctionCount | FunctionCounts:
        if isinstance(item, slice):
            return FunctionCounts(self._data[item], self.inclusive, truncate_rows=False)
        return self._data[item]

    def __add__(self, other: FunctionCounts) -> FunctionCounts:
        if not isinstance(other, FunctionCounts):
            return NotImplemented
        if self.inclusive != other.inclusive:
            raise UsageError(
                "Inclusive and exclusive counts cannot be combined. "
                "Pass the same `inclusive` to both calls of stats()."
            )
        return self.from_rows((*self, *other), self.inclusive)

    def __sub__(self, other: FunctionCounts) -> FunctionCounts:
        if not isinstance(other, FunctionCounts):
            return NotImplemented
        return self + other * -1

    def __mul__(self, other: float) -> FunctionCounts:
        return self.from_rows(((int(count * other), name) for count, name in self), self.inclusive)

    __rmul__ = __mul__

    def transform(self, map_fn: Callable[[str], str]) -> FunctionCounts:
        """Rename each row; rows that come to share a name are added up."""
        return self.from_rows(((count, map_fn(name)) for count, name in self), self.inclusive)

    def filter(self, filter_fn: Callable[[str], bool]) -> FunctionCounts:
        """Keep the rows whose name passes `filter_fn`."""
        return FunctionCounts(tuple(row for row in self if filter_fn(row[1])), self.inclusive)

    def sum(self) -> int:
        """The total of all rows."""
        return sum(count for count, _ in self)

    def denoise(self) -> FunctionCounts:
        """Drop CPython's string-keyed dictionary lookups."""
        return self.filter(lambda name: not is_noisy(name))

    def to_dataframe(self) -> pd.DataFrame:
        """A frame with the columns `count` and `function`."""
        import pandas as pd

        return pd.DataFrame(list(self._data), columns=["count", "function"])

    def _visible(self) -> list[FunctionCount | None]:
        """The rows to print, with None in place of those left out."""
        if self.truncate_rows and len(self) > 2 * _ROWS_AT_EACH_END:
            return [*self._data[:_ROWS_AT_EACH_END], None, *self._data[-_ROWS_AT_EACH_END:]]
        return list(self._data)

    def __repr__(self) -> str:
        width = max((len(str(count)) + (count < 0) for count, _ in self), default=0)
        room = max((self._linewidth or _LINE_WIDTH) - width - 4, 40)
        lines = [object.__repr__(self)]
        lines += (
            f"  {row[0]:>{width}}  {_shorten(row[1], room)}" if row else "...".rjust(width + 2)
            for row in self._visible()
        )
        if not self.inclusive:
            lines += ["", f"Total: {self.sum()}"]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        cells = [("...", "") if row is None else (f"{row[0]:,}", row[1]) for row in self._visible()]
        if not self.inclusive:
            cells.append((f"{self.sum():,}", "Total"))
        left = 'style="text-align:left"'
        body = "".join(
            f"<tr><td>{count}</td><td {left}><code>{html.escape(name)}</code></td></tr>"
            for count, name in cells
        )
        kind = "inclusive" if self.inclusive else "self"
        head = f"<tr><th>{kind}</th><th {left}>function</th></tr>"
        return f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"


def _shorten(name: str, room: int) -> str:
    if len(name) <= room:
        return name
    head = (room - 5) // 2
    return f"{name[:head]} ... {name[head + 5 - room :]}"


class Context(NamedTuple):
    """One Python function, as called through one chain of callers."""

    parent: int  # an index into `CallTree.contexts`, always a smaller one; -1 for a root
    function: str  # "file.py:qualified.name"
    calls: int
    self: int  # instructions, those of the C code that it calls included


@dataclass(frozen=True)
class CallTree:
    """Python's calls, measured in a second run. Recursion is folded into its outermost call."""

    contexts: tuple[Context, ...]
    total: int  # of the hooked run, with what no context accounts for
    # (calling context, called context, calls) for the calls back into a function that is running.
    # They are among the called context's `calls`. None in older files, which did not record them.
    recursive_calls: tuple[tuple[int, int, int], ...] | None = None
    # By function and line. Where a function has lines, they add up to its own cost. 0 is unknown.
    lines: Mapping[str, Mapping[int, int]] | None = None

    @cached_property
    def costs(self) -> Costs:
        """The functions and their lines, in the form that those of compiled code have."""
        own, below = ({name: n for n, name in self.counts(kind)} for kind in (False, True))
        functions, lines = {}, {}
        for name, calls in self.calls().items():
            symbol = Symbol.from_row(name)
            functions[symbol] = FunctionCost((own.get(name, 0),), (below.get(name, 0),), calls)
            if self.lines and name in self.lines:
                lines[symbol] = {Line(symbol.file, n): (c,) for n, c in self.lines[name].items()}
        return Costs(functions=functions, lines=lines)

    def inclusive(self) -> list[int]:
        """Each context's cost, including all that it calls."""
        costs = [context.self for context in self.contexts]
        for index in reversed(range(len(costs))):
            if (parent := self.contexts[index].parent) >= 0:
                costs[parent] += costs[index]
        return costs

    def counts(self, inclusive: bool = False) -> FunctionCounts:
        if not inclusive:
            return FunctionCounts.from_rows((c.self, c.function) for c in self.contexts)
        outermost = (
            (cost, context.function)
            for context, cost in zip(self.contexts, self.inclusive(), strict=True)
            if not self._below_itself(context)
        )
        return FunctionCounts.from_rows(outermost, inclusive=True)

    def calls(self) -> Counter[str]:
        """Calls by function. Resuming a generator or a coroutine is a call."""
        calls: Counter[str] = Counter()
        for context in self.contexts:
            calls[context.function] += context.calls
        return calls

    def _below_itself(self, context: Context) -> bool:
        parent = context.parent
        while parent >= 0 and self.contexts[parent].function != context.function:
            parent = self.contexts[parent].parent
        return parent >= 0


def python_text(numbers: Iterable[int], text: Mapping[int, str]) -> dict[int, str]:
    """Cut a Python function out of its file's `text`, given the numbers of its lines that ran."""
    ran = [number for number in numbers if number in text]
    if not ran:
        return {}
    first, last = min(ran), max(ran)
    depth, after = indentation(text[first]), last + 1
    while after in text and (not text[after] or indentation(text[after]) > depth):
        last = after if text[after] else last
        after += 1
    return {number: text[number] for number in range(first, last + 1) if number in text}


def indentation(line: str) -> int:
    return len(line) - len(line.lstrip())


def dataframe(rows: Sequence[Mapping[str, Any]], types: Mapping[str, str | None]) -> pd.DataFrame:
    """Make a frame with a column for each of `types`. "Int64" keeps counts whole beside a gap."""
    import pandas as pd

    return pd.DataFrame(
        {key: pd.Series([row.get(key) for row in rows], dtype=types[key]) for key in types}
    )
