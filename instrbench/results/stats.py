"""CallgrindStats: one benchmark's result, with PyTorch's interface."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from instrbench.errors import MeasurementError, NotFoundError
from instrbench.host.messages import plural
from instrbench.results.costs import Costs, FunctionCost, Symbol, standard_file, standardize
from instrbench.results.counts import CallTree, FunctionCounts
from instrbench.results.definition import Definition, Part, Plan, TaskSpec
from instrbench.results.environment import Environment
from instrbench.results.figures import Memory, Time
from instrbench.results.syscalls import SystemCall, by_name, per_run


class LineCount(NamedTuple):
    count: int  # type: ignore[assignment]  # named like FunctionCount's
    file: str
    line: int
    function: str
    text: str | None


@dataclass(frozen=True, kw_only=True)
class Extras:
    """Further figures of a result. One that was not measured is left out."""

    plan: Plan | None = None  # None where measuring decides nothing, and in older files
    first_run: int | None = None  # its instructions, where the plan has it counted
    first_run_blocks: int | None = None  # its weight, which shows a change where it is not
    includes: tuple[str, ...] = ()  # work that results without a plan left out, such as "imports"
    ranges: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # of figures that varied
    samples: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # every count of those
    repeated: int | None = None  # how many of the instructions are the turns of a `rep` prefix
    system_calls: tuple[SystemCall, ...] | None = None  # None in older files
    memory: Memory | None = None
    time: Time | None = None
    untimed: str | None = None  # why there is no time, though one was asked for


@dataclass(frozen=True, repr=False)
class _Fields(Extras):
    task_spec: TaskSpec
    number_per_run: int | None  # None where the origin is unknown
    built_with_debug_symbols: bool = True
    stmt_callgrind_out: str | None = None  # the profile's text, if it was retained
    costs: Costs = field(default_factory=Costs)
    baseline: Costs = field(default_factory=Costs)  # the empty loop: reported, never subtracted
    definition: Definition | None = None
    environment: Environment | None = None
    limit: str | None = None
    warnings: tuple[str, ...] = ()
    error: str | None = None
    roots: tuple[str, ...] = ()  # checkout and temporary folders, which standardizing removes
    source_text: Mapping[str, Mapping[int, str]] = field(default_factory=dict)  # by file and line
    call_tree: CallTree | None = None
    repeats: tuple[int, ...] = ()  # every repeat's total, where there were several
    part: Part | None = None
    uncounted: tuple[str, ...] = ()  # work that is known to be left out
    facts: Mapping[str, Any] = field(default_factory=dict)  # JSON values; a diff notes changes


class CallgrindStats(_Fields):
    """One benchmark's result. Every count is a total over all `number_per_run` runs.

    A benchmark that failed has an `error`, and asking for its counts raises that error.
    """

    def __init__(
        self,
        task_spec: TaskSpec,
        number_per_run: int | None,
        built_with_debug_symbols: bool = True,
        baseline_inclusive_stats: FunctionCounts | None = None,
        baseline_exclusive_stats: FunctionCounts | None = None,
        stmt_inclusive_stats: FunctionCounts | None = None,
        stmt_exclusive_stats: FunctionCounts | None = None,
        stmt_callgrind_out: str | None = None,
        **fields: Any,
    ) -> None:
        for name, tables in (
            ("costs", (stmt_exclusive_stats, stmt_inclusive_stats)),
            ("baseline", (baseline_exclusive_stats, baseline_inclusive_stats)),
        ):
            fields[name] = _with_rows(fields.get(name) or Costs(), *tables)
        super().__init__(
            task_spec, number_per_run, built_with_debug_symbols, stmt_callgrind_out, **fields
        )

    def __hash__(self) -> int:
        return hash((self.task_spec, self.number_per_run, self.costs.total))

    @property
    def _measured(self) -> Costs:
        if self.error is not None:
            raise MeasurementError(f"This benchmark failed, so it has no counts: {self.error}")
        return self.costs

    @property
    def stmt_exclusive_stats(self) -> FunctionCounts:
        return self.stats()

    @property
    def stmt_inclusive_stats(self) -> FunctionCounts:
        return self.stats(inclusive=True)

    @property
    def baseline_exclusive_stats(self) -> FunctionCounts:
        return _rows(self.baseline, inclusive=False)

    @property
    def baseline_inclusive_stats(self) -> FunctionCounts:
        return _rows(self.baseline, inclusive=True)

    @property
    def method(self) -> int:
        """The way in which it was counted. A result that does not say is of method 1."""
        return self.definition.method if self.definition else 1

    @property
    def counted_by(self) -> Plan:
        """Its plan. A result without one is of one warm call."""
        return self.plan or Plan(first_run=self.first_run is not None)

    @property
    def events(self) -> dict[str, int]:
        """Totals by event name."""
        return dict(self._measured.totals)

    @property
    def syscalls(self) -> dict[str, float] | None:
        """System calls per run, by name. None if the result is too old to have them."""
        if self.system_calls is None:
            return None
        totals = by_name(self.system_calls).most_common()
        return {name: per_run(total, self.number_per_run or 1) for name, total in totals}

    def counts(self, *, denoise: bool = False) -> int:
        """The total of instructions; `denoise` leaves out CPython's dictionary lookups."""
        return self.stats().denoise().sum() if denoise else self._measured.total

    def stats(self, inclusive: bool = False, *, event: str | None = None) -> FunctionCounts:
        """Counts by function: its own, or `inclusive` of what it calls."""
        return _rows(self._measured, inclusive, event)

    def delta(self, other: CallgrindStats, inclusive: bool = False) -> FunctionCounts:
        """These counts minus `other`'s. Standardize both first if they come from two builds."""
        return self.stats(inclusive) - other.stats(inclusive)

    def calls(self) -> FunctionCounts:
        """How often each function was called."""
        functions = self._measured.functions.items()
        return FunctionCounts.from_rows((cost.calls, name.row) for name, cost in functions)

    def lines(self, *, event: str | None = None) -> tuple[LineCount, ...]:
        """Counts by source line of compiled code, largest first."""
        return self._lines(self._measured, event)

    def python_lines(self) -> tuple[LineCount, ...]:
        """Counts by line of Python, largest first. They divide the rows of `python_stats()`."""
        return self._lines(self._tree.costs)

    def _lines(self, costs: Costs, event: str | None = None) -> tuple[LineCount, ...]:
        select = costs.selector(event)
        rows = (
            LineCount(count, file, line, name.function, self.source_text.get(file, {}).get(line))
            for name, lines in costs.lines.items()
            for (file, line), vector in lines.items()
            if (count := select(vector))
        )
        return tuple(sorted(rows, key=lambda row: (-row[0], row.file, row.line, row.function)))

    def costs_with(self, function: Symbol) -> Costs:
        """The costs that hold this function: Callgrind's, or those of the Python functions."""
        return self.costs if function in self.costs.functions else self.python_costs

    @property
    def python_costs(self) -> Costs:
        """The costs of the Python functions. They are empty without the second run."""
        return self.call_tree.costs if self.call_tree else Costs()

    def python_stats(self, inclusive: bool = False) -> FunctionCounts:
        """Counts by Python function, from the second run that `python_functions=True` makes."""
        return self._tree.counts(inclusive)

    @property
    def _tree(self) -> CallTree:
        if not self._measured or self.call_tree is None:
            raise NotFoundError(
                "This result has no Python functions. Count it with `python_functions=True` or "
                "`--python-functions`; if you did, its warnings say what went wrong."
            )
        return self.call_tree

    def as_standardized(self) -> CallgrindStats:
        """The same result, with names that are the same from one build or folder to the next."""
        symbol = partial(standardize, roots=self.roots)
        file = partial(standard_file, roots=self.roots)
        return replace(
            self,
            costs=self.costs.renamed(symbol, file),
            baseline=self.baseline.renamed(symbol, file),
            source_text={file(name): text for name, text in self.source_text.items()},
            roots=(),
            stmt_callgrind_out=None,
        )

    def __repr__(self) -> str:
        lines = [object.__repr__(self), self.task_spec.summarize()]
        if self.error is not None:
            return "\n".join([*lines, f"Failed: {self.error}"])
        empty = self.baseline_exclusive_stats
        lines += [
            f"{'All':>30}{'Noisy symbols removed':>31}",
            f"    Instructions: {self.counts():>12}{self.counts(denoise=True):>27}",
            f"    Baseline:     {empty.sum():>12}{empty.denoise().sum():>27}",
        ]
        if self.number_per_run is not None:
            threads = plural(self.task_spec.num_threads, "thread")
            lines.append(f"{self.number_per_run} runs per measurement, {threads}")
        return "\n".join([*lines, *(f"Warning: {warning}" for warning in self.warnings)])


def without_time(stats: CallgrindStats) -> CallgrindStats:
    """Drop the time, for a baseline: it differs on every run, and between machines."""
    return replace(stats, time=None, untimed=None)


def _rows(costs: Costs, inclusive: bool, event: str | None = None) -> FunctionCounts:
    select = costs.selector(event)
    rows = (
        (select(cost.inclusive if inclusive else cost.self), name.row)
        for name, cost in costs.functions.items()
    )
    return FunctionCounts.from_rows(rows, inclusive)


def _with_rows(
    costs: Costs, exclusive: FunctionCounts | None, inclusive: FunctionCounts | None
) -> Costs:
    """`costs`, or the costs that PyTorch's two tables describe where either is given."""
    if exclusive is None and inclusive is None:
        return costs
    own, below = (
        {name: count for count, name in FunctionCounts.from_rows(rows)}
        for rows in (
            _rows(costs, False) if exclusive is None else exclusive,
            _rows(costs, True) if inclusive is None else inclusive,
        )
    )
    functions = {
        Symbol.from_row(name): FunctionCost((own.get(name, 0),), (below.get(name, 0),), 0)
        for name in own | below
    }
    return Costs(functions=functions)


def recompile_reason(stats: CallgrindStats) -> str | None:
    """Why torch.compile compiled this graph's function again, if it did."""
    if "recompile_reason" not in stats.facts:
        return None
    return str(stats.facts["recompile_reason"] or "only a TORCH_TRACE says why")


def flatten(facts: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested facts, joining their names with dots."""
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
