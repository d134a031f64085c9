"""Records as a pandas DataFrame, for every `to_dataframe`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pandas import DataFrame


def dataframe(records: Sequence[Mapping[str, Any]], types: Mapping[str, str | None]) -> DataFrame:
    """A column for each of `types`. Counts are "Int64": one gap would make plain ones floats."""
    import pandas as pd

    return pd.DataFrame(
        {key: pd.Series([row.get(key) for row in records], dtype=types[key]) for key in types}
    )
