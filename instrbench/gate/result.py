"""What a diff found. Every report reads these, and none decides anything itself."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from instrbench.errors import (
    EXIT_ERROR,
    EXIT_GATE_FAILED,
    EXIT_INCOMPARABLE,
    EXIT_PASSED,
    NotFoundError,
)
from instrbench.gate.explain import causes, edits, functions
from instrbench.gate.explain.functions import FunctionDelta, memory_deltas
from instrbench.gate.figures import Change, TimeChange
from instrbench.results.costs import INSTRUCTIONS
from instrbench.results.counts import dataframe
from instrbench.results.figures import MEMORY_FIGURES, MemoryFunction
from instrbench.results.stats import CallgrindStats

if TYPE_CHECKING:
    import pandas as pd

    from instrbench.results.artifact import Artifact


class Verdict(StrEnum):
    """Worst first. Each equals its name in lower case."""

    FAILED = "failed"
    INCOMPARABLE = "incomparable"
    REGRESSED = "regressed"
    SUSPICIOUS = "suspicious"
    MISSING = "missing"
    ACCEPTED = "accepted"
    IMPROVED = "improved"
    NEW = "new"
    UNCHANGED = "unchanged"
    UNTOUCHED = "untouched"  # not counted, since nothing that it reads differs

    def __repr__(self) -> str:
        return repr(self.value)


_STATUSES = {
    Verdict.FAILED: EXIT_ERROR,
    Verdict.INCOMPARABLE: EXIT_INCOMPARABLE,
    Verdict.REGRESSED: EXIT_GATE_FAILED,
    Verdict.SUSPICIOUS: EXIT_GATE_FAILED,
    Verdict.MISSING: EXIT_GATE_FAILED,
}


class NotRun(NamedTuple):
    """A changed function that no benchmark ran."""

    file: str  # from the repository's top
    function: str | None  # None for a source file of which no binary has any code


def _weight(figure: Change) -> tuple[bool, bool, float]:
    size = float("inf") if figure.percent is None else abs(figure.percent)
    return figure.direction > 0, figure.direction < 0, size


@dataclass(frozen=True, repr=False)
class BenchmarkDiff(Change):
    """One benchmark's verdict, and its totals in the event that is shown."""

    name: str
    verdict: Verdict
    base_stats: CallgrindStats | None
    head_stats: CallgrindStats | None
    base_name: str | None  # differs from `name` after a rename; None for a new benchmark
    figures: tuple[Change, ...] = ()  # all but the event that is shown
    gated: bool = True  # False for a part whose whole decides in its place
    reasons: tuple[str, ...] = ()  # why it is incomparable
    warnings: tuple[str, ...] = ()  # why a count may mislead
    notes: tuple[str, ...] = ()  # what else changed
    improvement_fails: bool = False  # so that a baseline cannot go slack

    @property
    def changes(self) -> tuple[Change, ...]:
        """The event that is shown, and all else that has a limit."""
        return self, *(figure for figure in self.figures if figure.limit)

    @property
    def other_events(self) -> tuple[Change, ...]:
        """Callgrind's other events that have a limit."""
        return tuple(each for each in self.figures if each.figure == each.event)

    @property
    def first_run(self) -> Change | None:
        """The first runs' instructions, where a side's counted run is a small part of them."""
        return self._figure("first_run")

    @property
    def syscalls(self) -> Change | None:
        """The system calls that are gated, over all the runs, where both sides have them."""
        return self._figure("syscalls")

    @property
    def time(self) -> TimeChange | None:
        """The picoseconds per run, where both sides were timed."""
        return next((each for each in self.figures if isinstance(each, TimeChange)), None)

    @property
    def is_decided_by_time(self) -> bool:
        """Whether the time is over its limit, or is the one reason for `improved`."""
        if (time := self.time) is None or self.reasons:
            return False
        return time.direction > 0 or (time.direction < 0 and time is self.deciding)

    @property
    def times_first_run(self) -> bool:
        """Whether `time` is that of the very first call, and not of the counted ones."""
        return self.time is not None and self.time.is_first_run

    def _figure(self, name: str) -> Change | None:
        return next((figure for figure in self.figures if figure.figure == name), None)

    @property
    def memory(self) -> dict[str, Change]:
        """The memory figures by name. It is empty unless a side has them."""
        return {figure.figure: figure for figure in self.figures if figure.figure in MEMORY_FIGURES}

    @property
    def leading_memory_figure(self) -> Change | None:
        """The memory figure that moved most. One that is over its limit comes first."""
        moved = (figure for figure in self.memory.values() if figure.delta)
        return max(moved, key=_weight, default=None)

    @cached_property
    def memory_functions(self) -> tuple[MemoryFunction, ...]:
        """The functions whose memory figures changed, those behind the leading figure first."""
        base, head = (side.memory if side else None for side in (self.base_stats, self.head_stats))
        if base is None or head is None or not (leading := self.leading_memory_figure):
            return ()
        return memory_deltas(base, head, leading.figure, 1 if (leading.delta or 0) > 0 else -1)

    @property
    def error(self) -> str | None:
        """Why the head has no count."""
        return self.head_stats.error if self.head_stats else None

    @property
    def whole(self) -> str | None:
        """The benchmark that this one is a part of."""
        stats = self.head_stats or self.base_stats
        return stats.part.whole if stats and stats.part else None

    @property
    def deciding(self) -> Change:
        """The event that the verdict is about: the first with a limit, or the one that crossed."""
        wanted = {Verdict.REGRESSED: 1, Verdict.ACCEPTED: 1, Verdict.IMPROVED: -1}.get(self.verdict)
        limited = [change for change in self.changes if change.limit] or [self]
        return next((change for change in limited if change.direction == wanted), limited[0])

    @property
    def exit_status(self) -> int:
        status = _STATUSES.get(self.verdict, EXIT_PASSED)
        if self.verdict is Verdict.IMPROVED and self.improvement_fails:
            status = EXIT_GATE_FAILED
        return EXIT_PASSED if status == EXIT_GATE_FAILED and not self.gated else status

    @property
    def passed(self) -> bool:
        return self.exit_status == EXIT_PASSED

    @property
    def _sides(self) -> tuple[CallgrindStats, CallgrindStats] | None:
        if self.delta is None or self.base_stats is None or self.head_stats is None:
            return None
        return self.base_stats, self.head_stats

    @cached_property
    def functions(self) -> tuple[FunctionDelta, ...]:
        """The functions whose own cost changed, largest change first. They sum to `delta`."""
        return self.functions_in(self.event)

    def functions_in(self, event: str) -> tuple[FunctionDelta, ...]:
        """`functions`, for another event that both sides counted."""
        return functions.native_deltas(*self._sides, event) if self._sides else ()

    @cached_property
    def python_functions(self) -> tuple[FunctionDelta, ...]:
        """The Python functions whose own cost changed, where both sides have them."""
        if self._sides is None or self.event != self._sides[1].costs.main_event:
            return ()
        return functions.python_deltas(*self._sides)

    @cached_property
    def culprit(self) -> edits.Culprit | None:
        """The edited function, else the Python caller, behind most of the delta."""
        if self._sides is None:
            return None
        event = self.deciding.event
        found = edits.edited_function(*self._sides, event)
        if found is None and event == self.event and self.python_functions:
            found = edits.edited_function(*self._sides, event, python=True)
            return found or edits.python_caller(*self._sides, self.python_functions[0])
        return found

    def lines(
        self, function: FunctionDelta, event: str | None = None
    ) -> tuple[edits.LineDelta, ...]:
        """A native or Python function's lines whose cost changed: edited ones, then by size."""
        return edits.line_deltas(*self._sides, function, event or self.event) if self._sides else ()

    @cached_property
    def allocator_calls(self) -> Mapping[str, tuple[int, int]]:
        """Calls in base and head to `malloc`, `operator new` and their like, where they differ."""
        return causes.allocator_calls(*(side.costs for side in self._sides)) if self._sides else {}

    @cached_property
    def hints(self) -> tuple[str, ...]:
        """Sentences on a delta that lies in the allocator, in hash lookups or in `rep`."""
        if not self.functions or self._sides is None:
            return ()
        base, head = (side.repeated or 0 for side in self._sides)
        turns = head - base if self.event == INSTRUCTIONS else 0
        return causes.hints(self.functions, bool(self.allocator_calls), turns)

    def __repr__(self) -> str:
        shown = ("name", "verdict", "event", "base", "head", "limit")
        values = (f"{name}={getattr(self, name)}" for name in shown)
        return f"BenchmarkDiff({', '.join(values)})"


@dataclass(frozen=True, repr=False, eq=False)
class Diff(Mapping[str, BenchmarkDiff]):
    """A mapping from name to BenchmarkDiff, worst first, and the verdict on them all."""

    base: Artifact
    head: Artifact
    benchmarks: tuple[BenchmarkDiff, ...]
    notes: tuple[str, ...] = ()  # on the comparison as a whole
    way_out: str = ""  # how to accept what fails, where that can be done
    accept_lines: tuple[str, ...] = ()  # the lines that `way_out` speaks of
    not_run: tuple[NotRun, ...] = ()  # only `compare` knows these

    @cached_property
    def _by_name(self) -> dict[str, BenchmarkDiff]:
        return {benchmark.name: benchmark for benchmark in self.benchmarks}

    def __getitem__(self, name: str) -> BenchmarkDiff:
        if name not in self._by_name:
            raise NotFoundError(f"This diff has no benchmark {name!r}. `list(diff)` names them.")
        return self._by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self.benchmarks)

    @cached_property
    def problem(self) -> str | None:
        """Why the gate fails whatever the benchmarks' verdicts are."""
        if self.head.partial:
            return "the head's run was interrupted"
        # One shard may well hold nothing old; the diff of the merged shards answers for that.
        is_part = self.head.shard is not None and self.head.shard.count > 1
        may_be_empty = is_part and bool(self.base or self.base.shard)
        has_compared = any(row.gated and row.verdict is not Verdict.NEW for row in self.benchmarks)
        return None if has_compared or may_be_empty else "nothing was compared"

    @cached_property
    def exit_status(self) -> int:
        """0 passed; else 1 could not measure, before 4 not comparable, before 3 the gate failed."""
        statuses = {benchmark.exit_status for benchmark in self.benchmarks}
        if self.problem:
            statuses.add(EXIT_ERROR if self.head.partial else EXIT_GATE_FAILED)
        order = (EXIT_ERROR, EXIT_INCOMPARABLE, EXIT_GATE_FAILED)
        return next((status for status in order if status in statuses), EXIT_PASSED)

    @property
    def passed(self) -> bool:
        return self.exit_status == EXIT_PASSED

    @property
    def summary(self) -> str:
        """The last line of a report: `FAILED: 1 regressed, 9 unchanged`."""
        deciding = [b for b in self.benchmarks if b.gated or not b.passed]
        tally = Counter(benchmark.verdict for benchmark in deciding)
        counts = [f"{tally[verdict]:,} {verdict}" for verdict in Verdict if tally[verdict]]
        if parts := len(self) - len(deciding):
            counts.append(f"{parts:,} not gated")
        word = {EXIT_PASSED: "PASSED", EXIT_INCOMPARABLE: "NOT COMPARABLE"}
        text = "; ".join(filter(None, (self.problem, ", ".join(counts))))
        text = text or "this shard has nothing to compare"
        return f"{word.get(self.exit_status, 'FAILED')}: {text}"

    def with_notes(self, *notes: str) -> Diff:
        return replace(self, notes=tuple(dict.fromkeys([*self.notes, *notes])))

    def to_dataframe(self) -> pd.DataFrame:
        """A row per benchmark: name, event, base, head, delta, percent, limit and verdict."""
        records = [
            {"name": b.name, **b.record(), "verdict": b.verdict.value} for b in self.benchmarks
        ]
        types = {
            **dict.fromkeys(("name", "event"), "string"),
            **dict.fromkeys(("base", "head", "delta"), "Int64"),
            "percent": "float64",
            **dict.fromkeys(("limit", "verdict"), "string"),
        }
        return dataframe(records, types)
