"""The exact call tree of a benchmark's Python functions."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from instrbench.model.counts import FunctionCounts


class Context(NamedTuple):
    """One Python function, as called through one chain of callers."""

    parent: int  # an index into `CallTree.contexts`, always a smaller one; -1 for a root
    function: str  # "file.py:qualified.name"
    calls: int
    self: int  # instructions, those of the C code that it calls included


@dataclass(frozen=True)
class CallTree:
    """The result of the second, hooked run. Recursion is folded into its outermost call."""

    contexts: tuple[Context, ...]
    total: int  # of the hooked run, with what no context accounts for

    def inclusive(self) -> list[int]:
        """Each context's cost with that of all the contexts below it."""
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
