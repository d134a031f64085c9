"""PyTorch's stored counts: NAME_inclusive and NAME_exclusive, each a list of "COUNT ROW"."""

import re
from collections.abc import Iterable, Mapping

import msgspec

from instrbench.errors import ReadError
from instrbench.model.counts import FunctionCounts
from instrbench.model.definition import TaskSpec
from instrbench.model.stats import CallgrindStats

_KINDS = ("_inclusive", "_exclusive")
_BASELINE = "baseline"
# 8959166 /tmp/Objects/dictobject.c:lookdict_unicode
_ROW = re.compile(r"\s*(-?[0-9]{1,30}) +(.+)", re.DOTALL)


def is_pytorch(keys: Iterable[str]) -> bool:
    return any(key.endswith(_KINDS) for key in keys)


def read_pytorch(name: str, stored: Mapping[str, object]) -> dict[str, CallgrindStats]:
    """Every pair of tables as a benchmark, but for the pair that is the baseline of them all."""

    def damaged(problem: str) -> ReadError:
        return ReadError(f"{name} looks like PyTorch's counts, but {problem}. Export them again.")

    def table(key: str) -> FunctionCounts:
        try:
            texts = msgspec.convert(stored.get(key), list[str])
        except (msgspec.ValidationError, ValueError):
            raise damaged(f"has no list of strings under {key!r}") from None
        rows = []
        for text in texts:
            if not (row := _ROW.fullmatch(text)):
                raise damaged(f"the row {text[:60]!r} of {key!r} is not a count and a name")
            rows.append((int(row[1]), row[2]))
        return FunctionCounts.from_rows(rows, inclusive=key.endswith("_inclusive"))

    labels = dict.fromkeys(key.rpartition("_")[0] for key in stored if key.endswith(_KINDS))
    pairs = {label: (table(label + _KINDS[0]), table(label + _KINDS[1])) for label in labels}
    empty = pairs.pop(_BASELINE, (None, None))
    if not pairs:
        raise damaged("holds only the baseline")
    return {
        label: CallgrindStats(
            TaskSpec("", "", label=label), None, True, empty[0], empty[1], inclusive, own
        )
        for label, (inclusive, own) in pairs.items()
    }
