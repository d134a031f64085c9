"""Assertions on counts, for any test runner. A failure lists the functions responsible."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from numbers import Real
from typing import TypeGuard, TypeVar

from instrbench.errors import CountAssertionError, NotFoundError, UsageError
from instrbench.gate import growth
from instrbench.gate.diff import diff
from instrbench.report import cells, listing, remarks, text
from instrbench.report.explanation import FUNCTIONS
from instrbench.report.listing import FunctionRow, View
from instrbench.results.artifact import Artifact
from instrbench.results.costs import Symbol, standardize
from instrbench.results.figures import MEMORY_FIGURES, parse_size
from instrbench.results.limit import Limits, parse_limits
from instrbench.results.stats import CallgrindStats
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

Size = TypeVar("Size", bound=float)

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
    if not (_is_count(n) or n == math.inf):
        raise UsageError(f"The most allowed must be a count, such as 2_000_000, not {n!r}.")
    if event in MEMORY_FIGURES:
        assert_memory(stats, **{event: n})
        return
    if (total := stats.stats(event=event).sum()) > n:
        unit = cells.unit(listing.event_of(stats, event))
        headline = f"{total:,} {unit}{_in_runs(stats)} is {_excess(total, int(n))}"
        details = text.details(_name(stats), stats, View(event=event), 2 * FUNCTIONS)
        _fail([[headline], *details, _remarks(stats)])
    if event is None and (first := _real_work(stats)) > n:
        headline = f"Its first run took {first:,} instructions, over the most allowed, {int(n):,}."
        _fail([[headline], [_FIRST_RUN]])


def assert_memory(
    stats: CallgrindStats,
    *,
    allocations: float | None = None,
    allocated_bytes: float | str | None = None,
    peak_bytes: float | str | None = None,
    retained_bytes: float | str | None = None,
) -> None:
    """Fail if a memory figure is above its ceiling. Bytes may be given as a size: `"24 MB"`.

    What the runs take with mmap is in no figure, so it has to fit under each ceiling on bytes too.
    """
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
    over, mapped = {}, stats.memory.mapped_bytes or 0
    for figure, most in ceilings.items():
        found, subject = stats.memory.figures()[figure], figure
        if found <= most and figure.endswith("_bytes"):
            found, subject = found + mapped, f"{figure}, with all it maps,"
        if found > most:
            over[figure] = f"{subject} is {found:,}{_in_runs(stats)}: {_excess(found, most)}"
    if over:
        functions = listing.who_allocates(_name(stats), stats, 2 * FUNCTIONS, next(iter(over)))
        _fail([list(over.values()), *functions, _remarks(stats)])


def assert_no_allocations(stats: CallgrindStats) -> None:
    """Fail if the counted runs allocate at all."""
    assert_memory(stats, allocations=0)


def _ceiling(figure: str, most: object) -> int:
    if isinstance(most, str) and figure.endswith("_bytes"):
        return parse_size(most)
    if not _is_count(most):
        raise UsageError(f"The most allowed of {figure} must be a count, not {most!r}.")
    return int(float(most))


def _is_count(value: object) -> TypeGuard[float]:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf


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
    per_run = {float(size): _per_run(counts[size]) for size in sorted(counts)}
    results = {float(n): each for n, each in counts.items() if isinstance(each, CallgrindStats)}
    if growth.is_worse(growth.classify(per_run), stated):
        causes = _causes_of_growth(results, stated) if len(results) == len(counts) else ()
        _fail([*_growth_table("count", per_run, stated), *causes])
    if max(per_run) in results and _real_work(results[max(per_run)]):
        per_run |= {size: stats.first_run for size, stats in results.items() if stats.first_run}
        if growth.is_worse(growth.classify(per_run), stated):
            _fail([*_growth_table("first run", per_run, stated), [_FIRST_RUN]])


def _growth_table(subject: str, per_run: Mapping[float, float], stated: str) -> list[list[str]]:
    steps = {
        size: f"x{per_run[size] / per_run[before]:,.2f} for x{size / before:,.2f} the size"
        for before, size in pairwise(per_run)
        if per_run[before]
    }
    rows = [[f"{n:,.12g}", f"{per_run[n]:,.0f}", steps.get(n, "")] for n in per_run]
    return [
        [f"The {subject}'s growth is {growth.classify(per_run)}, but at most {stated} is allowed."],
        cells.table(rows, "rrl", ["size", "per run", "growth"]),
    ]


def _causes_of_growth(results: Mapping[float, CallgrindStats], stated: str) -> Iterator[list[str]]:
    if all(stats.call_tree for stats in results.values()):
        yield _growing_functions("Python functions", listing.python_functions, results, stated)
    yield _growing_functions("Functions", listing.native_functions, results, stated)
    smallest = results[min(results)].definition
    if smallest and smallest.language == "python" and min(results) <= _LARGEST_CACHED_INT:
        yield ["note: CPython's ints are cheaper up to 256, which can look like growth."]


def _growing_functions(
    kind: str,
    functions: Callable[[CallgrindStats, None], list[FunctionRow]],
    results: Mapping[float, CallgrindStats],
    stated: str,
) -> list[str]:
    """The functions whose own cost grows too fast, the most expensive at the largest size first."""
    costs: dict[float, Counter[Symbol]] = {size: Counter() for size in sorted(results)}
    places = {}
    for size, stats in results.items():
        for row in functions(stats, None):
            name = standardize(Symbol(row.file, row.function), stats.roots)
            costs[size][name] += row.self
            places[name] = cells.place(name.file, row.object)
    rows = []
    for name, _ in costs[max(results)].most_common():
        own = {size: costs[size][name] / (results[size].number_per_run or 1) for size in costs}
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
    if _is_count(result):
        return result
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


def _in_runs(stats: CallgrindStats) -> str:
    return f" in {stats.number_per_run:,} runs" if (stats.number_per_run or 1) > 1 else ""


def _excess(found: int, most: int) -> str:
    return f"{found - most:,} over the most allowed, {most:,}."


def _remarks(stats: CallgrindStats) -> list[str]:
    return remarks.flat(remarks.of_artifact(Artifact({_name(stats): stats})))


def _fail(blocks: Sequence[Sequence[str]]) -> None:
    raise CountAssertionError(cells.screen(blocks).rstrip("\n"))
