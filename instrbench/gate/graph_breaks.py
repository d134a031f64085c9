"""Finds the graph breaks that came or went between two runs of torch.compile.

One break moves work among graphs and changes most of their facts. A diff names the break, and
leaves those consequences out.
"""

from collections.abc import Sequence

from instrbench.gate.matching import Pair
from instrbench.model.stats import CallgrindStats
from instrbench.model.words import some


def causes(pairs: Sequence[Pair]) -> dict[str, str]:
    """A sentence for each graph whose breaks changed, or for the model that decides for it."""
    found = [(pair, sentence) for pair in pairs if (sentence := _change(pair))]
    # A model's own reasons say more than its graphs' do.
    return {pair.decided_by: text for pair, text in found if pair.decided_by} | {
        pair.name: text for pair, text in found if not pair.decided_by
    }


def _change(pair: Pair) -> str | None:
    old, new = _reasons(pair.base), _reasons(pair.head)
    if added := [reason for reason in new if reason not in old]:
        return f"A graph break appeared, which moves work among the graphs: {some(added, 3)}."
    if gone := [reason for reason in old if reason not in new]:
        return f"A graph break is gone, which moves work among the graphs: {some(gone, 3)}."
    return None


def _reasons(stats: CallgrindStats | None) -> list[str]:
    """A model has a list of them, and a graph has those that ended it in one text."""
    facts = stats.facts if stats else {}
    reasons = facts.get("graph_breaks") or facts.get("restart_reasons") or []
    return [str(each).rstrip(".") for each in (reasons if isinstance(reasons, list) else [reasons])]
