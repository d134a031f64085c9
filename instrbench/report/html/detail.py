"""What an HTML report says about one benchmark, as the data that its script draws."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

from instrbench.gate.explain.functions import FunctionDelta
from instrbench.gate.result import BenchmarkDiff, Change
from instrbench.model.facts import fact_text, flatten
from instrbench.model.stats import CallgrindStats
from instrbench.model.symbols import Symbol, standardize
from instrbench.report import cells, listing, overview, stacks
from instrbench.report.explanation import allocator_calls, cause, second_run
from instrbench.report.html import source as html_source
from instrbench.report.html.page import Names, packed, paragraph
from instrbench.report.listing import FunctionRow
from instrbench.report.remarks import of_result

Data = dict[str, Any]

_PYTHON, _NATIVE = "Python functions", "Native functions"
_ESTIMATE = (
    "Estimated stacks, rebuilt from caller edges. The total and each function's own cost are exact."
)


@dataclass(frozen=True)
class Details:
    """Builds each benchmark's data, with at most `most` functions, frames and source lines."""

    names: Names
    most: int | None

    def of_result(self, stats: CallgrindStats, event: str) -> Data:
        total = listing.total(stats, event)
        return {
            "headline": "" if total is None else f"{total:,} {cells.printable(cells.unit(event))}",
            "remarks": _remarks(of_result(stats).items()),
            "tables": list(_tables({"": stats})),
            **self._profile(stats, event),
        }

    def of_change(self, row: BenchmarkDiff) -> Data:
        event = row.deciding.event
        notes = [*row.notes, *(row.hints if event == row.event else ()), *allocator_calls(row)]
        if (culprit := row.culprit) and culprit.delta != culprit.own.delta:
            name, delta = culprit.own.function, cells.signed(culprit.delta)
            notes.append(f"With what it calls, {name} changed by {delta}.")
        sides = {k: s for k, s in (("base", row.base_stats), ("head", row.head_stats)) if s}
        counted = {k: s for k, s in sides.items() if listing.total(s, event) is not None}
        changed = row.functions if event == row.event else row.functions_in(event)
        if changed:
            profile = self._comparison(row, changed, event)
        elif counted:
            side, stats = list(counted.items())[-1]
            why = "No function's cost changed" if len(counted) > 1 else "Only one side has counts"
            notes.append(f"{why}, so this shows the {side}.")
            profile = self._profile(stats, event)
        else:
            profile = {}
        remarks = [
            ("error", [row.error]),
            ("incomparable", row.reasons),
            ("warning", row.warnings),
            ("not counted", [", ".join(row.head_stats.uncounted if row.head_stats else ())]),
            ("note", notes),
        ]
        limits = {change.event: change for change in (row, *row.other_events)}
        return {
            "headline": row.verdict if row.error or row.reasons else overview.headline(row),
            "remarks": _remarks(remarks),
            "tables": list(_tables(sides, limits)),
            **profile,
        }

    def _profile(self, stats: CallgrindStats, event: str) -> Data:
        if listing.total(stats, event) is None:
            return {}
        views = []
        if stacks.has_python_stacks([stats], event):
            note = f"The exact call tree of {second_run([stats])}."
            table = self._functions(listing.python_functions(stats, event), stats)
            views.append(self._view(_PYTHON, note, stacks.python_stacks([stats]), table))
        table = self._functions(listing.native_functions(stats, event), stats)
        views.append(self._view(_NATIVE, _ESTIMATE, stacks.native_stacks([stats], event), table))
        sources = html_source.of_result(stats, event, self.names)
        return {"unit": cells.unit(event), "views": views, **self._sources(sources)}

    def _comparison(self, row: BenchmarkDiff, changed: Sequence[FunctionDelta], event: str) -> Data:
        assert row.base_stats is not None and row.head_stats is not None
        sides = row.base_stats, row.head_stats
        views = []
        if event == row.event and stacks.has_python_stacks(sides, event):
            note = f"The exact call trees of {second_run(sides)}."
            table = self._deltas(row.python_functions)
            views.append(self._view(_PYTHON, note, stacks.python_stacks(sides), table))
        frames = stacks.native_stacks(sides, event)
        views.append(self._view(_NATIVE, _ESTIMATE, frames, self._deltas(changed)))
        first = [row.culprit.own] if row.culprit and not row.culprit.python else []
        listed = list(dict.fromkeys([*first, *changed]))
        sources = html_source.of_change(row, listed, event, self.names)
        return {"unit": cells.unit(event), "diff": True, "views": views, **self._sources(sources)}

    def _view(
        self, title: str, note: str, frames: Sequence[stacks.StackFrame], table: Data
    ) -> Data:
        return {"title": title, "note": note, **self._flame(frames), **table}

    def _named(self, file: str, function: str, object: str) -> tuple[int, int]:
        return self.names[function], self.names[cells.place(file, object)]

    def _functions(self, rows: Sequence[FunctionRow], stats: CallgrindStats) -> Data:
        def values(row: FunctionRow) -> tuple[int, ...]:
            file = standardize(Symbol(row.file, row.function), stats.roots).file
            return *self._named(file, row.function, row.object), row.self, row.inclusive, row.calls

        shown, rest = listing.split(rows, self.most)
        return _table(map(values, shown), [row.self for row in rest])

    def _deltas(self, rows: Sequence[FunctionDelta]) -> Data:
        def values(row: FunctionDelta) -> tuple[int, ...]:
            named = self._named(row.file, row.function, row.object)
            return *named, row.base, row.head, self.names[cause(row).replace("->", "→")]

        shown, rest = listing.split(rows, self.most)
        return _table(map(values, shown), [row.delta for row in rest])

    def _flame(self, frames: Sequence[stacks.StackFrame]) -> Data:
        """Rows of parent, name, place, width, then each side's inclusive and own cost.

        Row 0 is the whole. A frame is as wide as its larger side, so that what is gone still shows.
        """
        own = [(0,) * (len(frames[0].self) if frames else 1), *(frame.self for frame in frames)]
        parents = [-1, *(frame.parent + 1 for frame in frames)]
        widths = [max(costs) for costs in own]
        moved = [abs(costs[-1] - costs[0]) for costs in own]
        inclusive = [list(column) for column in zip(*own, strict=True)]
        for column in (widths, moved, *inclusive):
            for index in range(len(frames), 0, -1):
                column[parents[index]] += column[index]

        # Both measures only shrink down a stack, so a frame that is kept has its parent kept.
        def importance(index: int) -> float:
            return max(widths[index] / (widths[0] or 1), moved[index] / (moved[0] or 1))

        visible = [index for index, width in enumerate(widths) if width > 0 or not index]
        kept = sorted([0, *sorted(visible[1:], key=importance, reverse=True)[: self.most]])
        position = {old: new for new, old in enumerate(kept)}
        rows = (
            (
                position.get(parents[index], 0),
                *self._named(*(frames[index - 1].symbol if index else Symbol("", "all"))),
                widths[index],
                *(column[index] for column in inclusive),
                *own[index],
            )
            for index in kept
        )
        return {"frames": packed(rows), "framesLeftOut": len(visible) - len(kept)}

    def _sources(self, blocks: Iterator[html_source.Block]) -> Data:
        kept: list[html_source.Block] = []
        lines = 0
        for block in blocks:
            if self.most is not None and lines >= self.most:
                return {"sources": kept, "moreSources": True}
            kept.append(block)
            lines += block.size
        return {"sources": kept}


def _table(rows: Iterable[Sequence[int]], rest: Sequence[int]) -> Data:
    return {"functions": packed(rows), "rest": packed([(len(rest), sum(rest))])}


def _remarks(kinds: Iterable[tuple[str, Iterable[str | None]]]) -> list[tuple[str, str]]:
    return [(kind, paragraph(text)) for kind, texts in kinds for text in texts if text]


def _tables(
    sides: dict[str, CallgrindStats], limits: dict[str, Change] | None = None
) -> Iterator[Data]:
    events = [listing.events(stats) for stats in sides.values()]
    names = list(dict.fromkeys(name for each in events for name in each))
    if len(names) > 1:
        headers = [side or "count" for side in sides]
        rows = [[name, *(cells.count(each.get(name)) for each in events)] for name in names]
        if limits is not None and len(sides) > 1:
            headers += ["delta", "change", "limit"]
            for name, row in zip(names, rows, strict=True):
                change = limits.get(name) or Change(
                    name, events[0].get(name), events[1].get(name), None
                )
                row += overview.change_cells(change)
        rows = [[cells.printable(text) for text in row] for row in rows]
        yield {
            "title": "Events",
            "headers": ["event", *headers],
            "rows": rows,
            "numbers": True,
            "open": True,
        }
    for title, read in {"Facts": _facts, "Definition": _definition, "Environment": _origin}.items():
        columns = [read(stats) for stats in sides.values()]
        rows = [
            [cells.printable(name), *dict.fromkeys(_text(each.get(name)) for each in columns)]
            for name in dict.fromkeys(name for each in columns for name in each)
        ]
        if rows:
            differ = any(len(row) > 2 for row in rows)
            yield {
                "title": title,
                "headers": ["", *sides] if differ else [],
                "rows": rows,
                "open": read is _facts,
            }


def _facts(stats: CallgrindStats) -> Data:
    return {k: fact_text(v) if v is None else v for k, v in flatten(stats.facts).items()}


def _definition(stats: CallgrindStats) -> Data:
    spec = stats.task_spec
    values = {
        "stmt": spec.stmt,
        "setup": "" if spec.setup == "pass" else spec.setup,
        "global_setup": spec.global_setup,
        "description": spec.description,
        "number": stats.number_per_run,
        "repeats": stats.repeats,
        "part of": stats.part and stats.part.whole,
        **_fields(stats.definition),
    }
    return {name: value for name, value in values.items() if value}


def _origin(stats: CallgrindStats) -> Data:
    return {name: value for name, value in flatten(_fields(stats.environment)).items() if value}


def _fields(record: Any) -> Data:
    return {} if record is None else {f.name: getattr(record, f.name) for f in fields(record)}


def _text(value: object) -> str:
    if value is None:
        return cells.NOTHING
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        value = " ".join(value)
    return paragraph(fact_text(value))
