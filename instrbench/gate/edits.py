"""The edited function behind a delta, which may lie in what that function calls."""

from typing import NamedTuple

from instrbench.gate.functions import FunctionDelta, inclusive_costs, native_pairs
from instrbench.gate.lines import line_deltas
from instrbench.model.stats import CallgrindStats


class EditedFunction(NamedTuple):
    """A compiled function whose source changed. `delta` includes all that it calls."""

    own: FunctionDelta
    delta: int


def edited_function(
    base: CallgrindStats, head: CallgrindStats, event: str
) -> EditedFunction | None:
    """The innermost edited function that, with what it calls, holds most of the delta."""
    if not base.source_text or base.source_text == head.source_text:
        return None
    delta = head.costs.totals[event] - base.costs.totals[event]
    found = []
    for function in native_pairs(base, head, event):
        if not function.base_symbols or head.costs.lines.keys().isdisjoint(function.head_symbols):
            continue
        old, new = inclusive_costs(base, head, function, event)
        if (new - old) * delta > 0 and 2 * abs(new - old) > abs(delta):
            found.append((old + new, EditedFunction(function, new - old)))
    for _, candidate in sorted(found):
        if any(line.edit for line in line_deltas(base, head, candidate.own, event)):
            return candidate
    return None
