"""Assertions on counts, for any test runner. A failure lists the functions responsible."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import TypeVar

from instrbench.errors import CountAssertionError, NotFoundError, UsageError
from instrbench.gate import growth
from instrbench.gate.diff import diff
from instrbench.report import cells, listing, memory, remarks, text
from instrbench.report.explanation import FUNCTIONS
from instrbench.report.listing import FunctionRow, View
from instrbench.results.artifact import Artifact
from instrbench.results.figures import MEMORY_FIGURES, parse_size
from instrbench.results.limit import Limits, parse_limits
from instrbench.results.stats import CallgrindStats
from instrbench.results.symbols import Symbol, standardize
from instrbench.results.warnings import BLOCKING, code_of

__all__ = [
    "assert_at_most",
    "assert_growth",
    "assert_memory",
    "assert_no_allocations",
    "assert_within",
]

# pytest then points at the caller's line.
__tracebackhide__ = True

Size = TypeVar("Size", int, float)

_LONGEST_NAME = 50
_LARGEST_CACHED_INT = 256

_FIRST_RUN = (
    "The counted runs do a small part of the first run's work, since the warm-up uses up the input "
    "or fills a cache. To check the warm path alone, count with `first_run=False`."
)


def assert_at_most(stats: CallgrindStats, n: float, *, event: str | None = None) -> None:
    """Fail if the total over all runs, of instructions or of `event`, is above `n`.

    A first run that does most of the work is held against `n` too.
    """
    _require_stats(stats, "stats")
    if isinstance(n, bool) or not isinstance(n, Real) or not n >= 0:
        raise UsageError(f"The most allowed must be a count, such as 2_000_000, not {n!r}.")
    if event in MEMORY_FIGURES:
        assert_memory(stats, **{event: n})
        return
    total = stats.stats(event=event).sum()
    if total <= n:
        if event is None and (first := _real_work(stats)) > n:
            said = f"Its first run took {first:,} instructions, over the most allowed, {int(n):,}."
            _fail([[said], [_FIRST_RUN]])
        return
    name, most, runs = _name(stats), int(n), stats.number_per_run or 1
    headline = (
        f"{total:,} {cells.unit(listing.event_of(stats, event))}"
        f"{f' in {runs:,} runs' if runs > 1 else ''} is {total - most:,} over the most allowed, "
        f"{most:,}."
    )
    details = text.details(name, stats, View(event=event), 2 * FUNCTIONS)
    _fail([[headline], *details, remarks.flat(remarks.of_artifact(Artifact({name: stats})))])


def assert_memory(
    stats: CallgrindStats,
    *,
    allocations: float | None = None,
    allocated_bytes: float | str | None = None,
    peak_bytes: float | str | None = None,
    retained_bytes: float | str | None = None,
) -> None:
    """Fail if a memory figure is above its ceiling. Bytes may be given as a size: `"24 MB"`."""
    _require_stats(stats, "stats")
    given = zip(
        MEMORY_FIGURES, (allocations, allocated_bytes, peak_bytes, retained_bytes), strict=True
    )
    ceilings = {figure: _ceiling(figure, most) for figure, most in given if most is not None}
    if not ceilings:
        raise UsageError('Give assert_memory a ceiling, such as `peak_bytes="24 MB"`.')
    stats.counts()  # It raises the error of a benchmark that failed.
    if stats.memory is None:
        remedy = "Count it with `memory=True`; if you did, its warnings say what went wrong."
        raise NotFoundError(
            "\n".join([f"This result has no memory figures. {remedy}", *stats.warnings])
        )
    found, runs = stats.memory.figures(), stats.number_per_run or 1
    if over := [figure for figure in ceilings if found[figure] > ceilings[figure]]:
        headlines = [
            f"{figure} is {found[figure]:,}{f' in {runs:,} runs' if runs > 1 else ''}: "
            f"{found[figure] - ceilings[figure]:,} over the most allowed, {ceilings[figure]:,}."
            for figure in over
        ]
        name = _name(stats)
        said = remarks.flat(remarks.of_artifact(Artifact({name: stats})))
        _fail([headlines, *memory.of_result(name, stats, 2 * FUNCTIONS, over[0]), said])


def assert_no_allocations(stats: CallgrindStats) -> None:
    """Fail if the counted runs allocate at all."""
    assert_memory(stats, allocations=0)


def _ceiling(figure: str, most: object) -> int:
    if isinstance(most, str) and figure.endswith("_bytes"):
        return parse_size(most)
    if isinstance(most, bool) or not isinstance(most, Real) or not 0 <= float(most) < float("inf"):
        raise UsageError(f"The most allowed of {figure} must be a count, not {most!r}.")
    return int(float(most))


def assert_within(
    stats: CallgrindStats, baseline: CallgrindStats, limit: str | int | Limits | None = None
) -> None:
    """Fail unless `stats` passes the gate against `baseline`.

    It fails if it grew by more than `limit` (else its own, else 1%), fell by more than 90%, or is
    not comparable.
    """
    _require_stats(stats, "stats")
    _require_stats(baseline, "baseline")
    if limit is not None:
        stated = str(parse_limits(limit))
        stats, baseline = replace(stats, limit=stated), replace(baseline, limit=stated)
    name = _name(stats)
    result = diff({name: baseline}, {name: stats})
    if not result.passed:
        _fail(text.failure(result[name], result))


def assert_growth(counts: Mapping[Size, CallgrindStats | int], at_most: str) -> None:
    """Fail if the counts, by size, grow faster than `at_most`: 1, log n, n, n log n, n^2 or n^3.

    Use three or more sizes, best doubling over a factor of 16 or more. Counts are taken per run.
    """
    stated = growth.parse_class(at_most)
    if not isinstance(counts, Mapping) or not all(isinstance(size, Real) for size in counts):
        raise UsageError("assert_growth takes results by numeric size: {1000: stats, ...}.")
    results: dict[float, CallgrindStats | int] = {
        float(size): counts[size] for size in sorted(counts)
    }
    per_run: dict[float, float] = {size: _per_run(result) for size, result in results.items()}
    measured = {size: r for size, r in results.items() if isinstance(r, CallgrindStats)}
    found, subject, advice = growth.classify(per_run), "count", []
    largest = results[max(results)]
    if (
        not growth.is_worse(found, stated)
        and isinstance(largest, CallgrindStats)
        and _real_work(largest)
    ):
        per_run |= {size: stats.first_run for size, stats in measured.items() if stats.first_run}
        found, subject, advice = growth.classify(per_run), "first run", [_FIRST_RUN]
    if not growth.is_worse(found, stated):
        return

    rows = []
    for before, size in zip((None, *per_run), per_run, strict=False):
        step = ""
        if before is not None and per_run[before]:
            step = f"x{per_run[size] / per_run[before]:,.2f} for x{size / before:,.2f} the size"
        rows.append([f"{size:,.12g}", f"{per_run[size]:,.0f}", step])
    blocks = [
        [f"The {subject}'s growth is {found}, but at most {stated} is allowed."],
        cells.table(rows, "rrl", ["size", "per run", "growth"]),
        advice,
    ]
    if len(measured) == len(results) and not advice:
        if all(stats.call_tree for stats in measured.values()):
            blocks.append(
                _growing_functions("Python functions", listing.python_functions, measured, stated)
            )
        blocks.append(_growing_functions("Functions", listing.native_functions, measured, stated))
        smallest = measured[min(measured)].definition
        if smallest and smallest.language == "python" and min(measured) <= _LARGEST_CACHED_INT:
            blocks.append(
                ["note: CPython's ints are cheaper up to 256, which can look like growth."]
            )
    _fail(blocks)


def _growing_functions(
    kind: str,
    functions: Callable[[CallgrindStats, None], list[FunctionRow]],
    results: Mapping[float, CallgrindStats],
    stated: str,
) -> list[str]:
    """The functions whose own cost grows too fast, the most expensive at the largest size first."""
    costs: dict[float, Counter[Symbol]] = {size: Counter() for size in results}
    places = {}
    for size, stats in results.items():
        for row in functions(stats, None):
            name = standardize(Symbol(row.file, row.function), stats.roots)
            costs[size][name] += row.self
            places[name] = cells.place(name.file, row.object)
    rows = []
    for name, _ in costs[max(results)].most_common():
        own = {size: costs[size][name] / (s.number_per_run or 1) for size, s in results.items()}
        if growth.is_worse(found := growth.classify(own), stated):
            rows.append([f"{own[max(own)]:,.0f}", found, name.function, places[name]])
    if not rows:
        return []
    lines = cells.table(rows[:FUNCTIONS], "rlfp")
    return [f"{kind} that grow faster than {stated}, at the largest size", *cells.indented(lines)]


def _real_work(stats: CallgrindStats) -> int:
    """The first run's count, if a counted run does a small part of that work. Otherwise 0."""
    first = stats.first_run or 0
    return first if first >= 4 * _per_run(stats) else 0


def _per_run(result: CallgrindStats | int) -> float:
    if isinstance(result, Real) and 0 <= float(result) < float("inf"):
        return float(result)
    stats = _require_stats(result, "Each result")
    return stats.counts() / (stats.number_per_run or 1)


def _require_stats(value: object, role: str) -> CallgrindStats:
    if not isinstance(value, CallgrindStats):
        raise UsageError(
            f"{role} must be a CallgrindStats, not {type(value).__name__}. Pass what "
            "collect_callgrind() or instructions.count() returns, or Artifact.load(path)[name]."
        )
    # assert_memory says more about figures that are lacking.
    if doubts := [w for w in value.warnings if code_of(w) in {*BLOCKING} - {"memory-not-counted"}]:
        _fail([doubts])
    return value


def _name(stats: CallgrindStats) -> str:
    return cells.shorten(" ".join(stats.task_spec.title.split()), _LONGEST_NAME) or "the benchmark"


def _fail(blocks: Sequence[Sequence[str]]) -> None:
    raise CountAssertionError(cells.screen(blocks).rstrip("\n"))
