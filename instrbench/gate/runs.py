"""The runs of a history: which files, in what order, and with only their totals in memory."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from instrbench.errors import ReadError, UsageError
from instrbench.results.artifact import Artifact, natural_order
from instrbench.results.costs import Costs, FunctionCost
from instrbench.results.stats import CallgrindStats
from instrbench.results.symbols import Symbol

Source = str | os.PathLike[str] | Mapping[str, CallgrindStats]

ORDERS = ("auto", "given", "created")

# Two names, such as base.json and head.json, are often alphabetical by chance.
_LEAST_GLOB = 3


def load_runs(sources: Iterable[Source] | Source, order: str) -> tuple[list[Artifact], list[str]]:
    """The runs, oldest first, and a note if that is not the order that they were given in."""
    if order not in ORDERS:
        raise UsageError(f"{order!r} is not an order. Use one of {', '.join(ORDERS)}.")
    given = [sources] if isinstance(sources, str | os.PathLike | Mapping) else list(sources)
    if not given:
        raise UsageError(
            "A history needs artifacts. Name files, or a folder such as artifacts/runs."
        )
    runs = [run for source in given for run in _load(source)]
    undated = next((run for run in runs if run.created is None), None)
    if order == "created" and undated is not None:
        raise UsageError(
            f"{undated.path or 'An artifact'} does not say when it was created. "
            "Name the files oldest first, with --order given."
        )
    if order == "created":
        return _by_creation(runs), []
    if order == "auto" and undated is None and _looks_like_glob(given):
        ordered = _by_creation(runs)
        if any(a is not b for a, b in zip(runs, ordered, strict=True)):
            return ordered, [
                "The files came in alphabetical order, as from a wildcard, so they were put in "
                "the order of their creation. --order given keeps them as they came."
            ]
    return runs, []


def _load(source: Source) -> list[Artifact]:
    if isinstance(source, Mapping):
        return [_totals_only(source if isinstance(source, Artifact) else Artifact(source))]
    if not isinstance(source, str | os.PathLike):
        raise UsageError(
            f"A history takes paths and Artifacts, not a {type(source).__name__}. "
            "Use Artifact({name: stats})."
        )
    if not os.path.isdir(source):
        return [_totals_only(Artifact.load(source))]
    files = [
        Path(source, name)
        for name in sorted(os.listdir(source), key=natural_order)
        if name.endswith((".json", ".json.gz")) and not name.startswith(".")
    ]
    if not files:
        raise ReadError(
            f"{source} holds no .json or .json.gz file. Name a folder of artifacts, such as "
            "artifacts/runs, or name profiles one by one."
        )
    runs = [_totals_only(Artifact.load(file)) for file in files]
    return _by_creation(runs) if all(run.created for run in runs) else runs


def _by_creation(runs: Sequence[Artifact]) -> list[Artifact]:
    return sorted(runs, key=lambda run: run.created or "")


def _looks_like_glob(sources: Sequence[Source]) -> bool:
    names = [os.fspath(each) for each in sources if isinstance(each, str | os.PathLike)]
    # A shell sorts by bytes, or in most locales without regard to case and punctuation.
    keys: tuple[Callable[[str], str], ...] = (str, lambda name: re.sub(r"[\W_]", "", name.lower()))
    return len(sources) == len(names) >= _LEAST_GLOB and any(
        names == sorted(names, key=key) for key in keys
    )


def _totals_only(artifact: Artifact) -> Artifact:
    """Drop all but the totals: hundreds of runs do not fit in memory with their functions."""

    def reduced(stats: CallgrindStats) -> CallgrindStats:
        totals = tuple(stats.costs.totals[event] for event in stats.costs.events)
        costs = Costs(stats.costs.events, {Symbol("", "total"): FunctionCost(totals, totals, 0)})
        memory = stats.memory and replace(stats.memory, functions=())
        return replace(
            stats,
            costs=costs,
            baseline=Costs(),
            source_text={},
            call_tree=None,
            facts={},
            memory=memory,
        )

    return artifact.replace({name: reduced(stats) for name, stats in artifact.items()})
