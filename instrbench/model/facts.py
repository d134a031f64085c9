"""Reading a result's `facts`: the JSON values that are stored beside its counts."""

import json
from collections.abc import Mapping
from typing import Any

from instrbench.model.stats import CallgrindStats


def recompile_reason(stats: CallgrindStats) -> str | None:
    """Why torch.compile compiled this graph's function again, if it did."""
    if "recompile_reason" not in stats.facts:
        return None
    return str(stats.facts["recompile_reason"] or "only a TORCH_TRACE says why")


def flatten(facts: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested facts under dotted names."""
    flat: dict[str, Any] = {}
    for name, value in facts.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def fact_text(value: object) -> str:
    """A fact as a report shows it: text as it is, and anything else as JSON."""
    if value is None:
        return "unknown"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=dict)
