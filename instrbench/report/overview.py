"""The table of benchmarks at the top of `show` and `diff`: which rows it has, and their cells."""

import os
from collections import Counter
from collections.abc import Sequence

from instrbench.gate.figures import Change
from instrbench.gate.result import BenchmarkDiff, Diff, Verdict
from instrbench.report import cells, listing
from instrbench.report.cells import Table
from instrbench.report.listing import View
from instrbench.results.artifact import Artifact
from instrbench.results.costs import INSTRUCTIONS
from instrbench.results.environment import Environment
from instrbench.results.figures import MEMORY_FIGURES, SIDE_FIGURES, duration

HEADERS = ("benchmark", "base", "head", "delta", "change", "limit", "verdict")
KINDS = "brrrrrl"

_WITHIN_LIMIT = 10
_QUIET = (Verdict.UNCHANGED, Verdict.UNTOUCHED)


def of_artifact(artifact: Artifact, view: View) -> Table:
    """An artifact's table of totals."""
    events = {listing.event_of(s, view.event) for s in artifact.values() if s.error is None}
    headers = ["benchmark", cells.units(events), "number", "per run"]
    if has_first_runs := any(stats.first_run for stats in artifact.values()):
        headers.append("first run")
    if has_times := any(stats.time for stats in artifact.values()):
        headers += ["time", "spread"]
    rows = []
    for name, stats in artifact.items():
        total, number, time = listing.total(stats, view.event), stats.number_per_run, stats.time
        each = cells.NOTHING
        if total is not None and number:
            each = f"{total / number:,.1f}" if total % number else cells.count(total // number)
        text = cells.count(total) if stats.error is None else "FAILED"
        rows.append([name, text, cells.count(number), each])
        if has_first_runs:
            rows[-1].append(cells.count(stats.first_run))
        if has_times:
            rows[-1] += [time.amount, f"{time.spread:.0%}"] if time else [cells.NOTHING] * 2
    return Table(rows, "b".ljust(len(headers), "r"), headers)


def listed(result: Diff, view: View) -> list[BenchmarkDiff]:
    """Choose the table's rows: those over their limit, or else those that moved within it."""
    if view.all or len(result) == 1:
        return list(result.benchmarks)
    crossed = [row for row in result.benchmarks if row.verdict not in _QUIET]
    # A whole that decides for its parts is shown beside them, even if it is unchanged.
    wholes = {row.whole for row in crossed if not row.gated}
    crossed += [r for r in result.benchmarks if r.name in wholes and r.verdict is Verdict.UNCHANGED]
    moved = [row for row in result.benchmarks if row.delta or len(_shown(row)) > 1]
    return crossed or moved[:_WITHIN_LIMIT]


def hidden(result: Diff, rows: Sequence[BenchmarkDiff]) -> list[str]:
    """A line that says how many unchanged and untouched benchmarks are not among `rows`."""
    rest = Counter(row.verdict for row in result.benchmarks) - Counter(r.verdict for r in rows)
    untouched = rest.pop(Verdict.UNTOUCHED, 0)
    parts = [f"{rest.total():,}{' more' if rows else ''} unchanged"] if rest else []
    parts += [f"{untouched:,} out of the change's reach, and not counted"] if untouched else []
    return [f"{', '.join(parts)} (--all lists them)"] if parts else []


def headline(row: BenchmarkDiff) -> str:
    """One benchmark's verdict and its cause, on one line."""
    change, causes = row.deciding, list(filter(None, (row.error, *row.reasons)))
    if causes:
        return f"{row.verdict}: {cells.printable_lines(causes[0])[0]}"
    if change.delta is None:
        return row.verdict.value
    delta = amounts(change)[2]
    event = cells.printable(cells.unit(change.figure))
    share = "" if change.percent is None else f" ({cells.percent(change.percent)})"
    return f"{row.verdict}: {delta} {event}{share}, limit {change.limit}"


def _shown(row: BenchmarkDiff, everything: bool = False) -> list[Change]:
    """The figures with a limit, but for those that tell nothing, unless `everything` is wanted."""

    def tells(change: Change) -> bool:
        if change.figure == "time":
            return everything or row.is_decided_by_time
        if change.figure == "syscalls" and not (change.base or change.head):
            return False
        return everything or bool(change.delta) or change.figure not in SIDE_FIGURES

    return list(filter(tells, row.changes))


def of_diff(rows: Sequence[BenchmarkDiff], view: View) -> Table:
    return Table([line for row in rows for line in row_cells(row, view.all)], KINDS, HEADERS)


def row_cells(row: BenchmarkDiff, everything: bool) -> list[list[str]]:
    """A benchmark's line of the table, and a line for each other figure that is worth one."""
    changes = _shown(row, everything)

    def line(change: Change, word: str) -> list[str]:
        named = len(changes) > 1 or change.event != INSTRUCTIONS
        return [
            f"{row.name} ({cells.unit(change.figure)})" if named else row.name,
            *amounts(change)[:2],
            *change_cells(change),
            word,
        ]

    def decides(change: Change) -> bool:
        crossed = change.direction == row.deciding.direction != 0 and not row.reasons
        return change is row.deciding or (crossed and change.figure in SIDE_FIGURES)

    return [line(change, verdict(row) if decides(change) else "") for change in changes]


def verdict(row: BenchmarkDiff) -> str:
    word = row.verdict.value if row.passed else row.verdict.upper()
    return f"{word}, not gated" if row.passed and not row.gated else word


def amounts(change: Change) -> list[str]:
    """A change's base, head and delta."""
    base, head, delta = change.sides().values()
    if change.figure == "time" and base and head:
        return [duration(base), duration(head), "+" * (head > base) + duration(head - base)]
    return [cells.count(base), cells.count(head), cells.signed(delta)]


def change_cells(change: Change) -> list[str]:
    """A change's delta, percentage and limit."""
    limit = str(change.limit or cells.NOTHING)
    return [amounts(change)[2], cells.percent(change.percent), limit]


def file_name(artifact: Artifact) -> str:
    """An artifact's path, with a mark if it is a shard or partial."""
    name = "this run" if artifact.path is None else os.fspath(artifact.path)
    if artifact.shard is not None:
        name += f" (shard {artifact.shard.index}/{artifact.shard.count})"
    return f"{name} (partial)" if artifact.partial else name


def commit(artifact: Artifact) -> str:
    commits = {
        f"{e.commit[:7]}{'-dirty' if e.dirty else ''}" for e in environments(artifact) if e.commit
    }
    return f"{len(commits)} commits" if len(commits) > 1 else "".join(commits)


def environment(artifact: Artifact) -> str:
    used = environments(artifact)
    tools = [
        *sorted({e.compiler for e in used if e.compiler}),
        *sorted({e.python for e in used if e.python}),
        *sorted({f"Valgrind {e.valgrind}" for e in used if e.valgrind}),
        *sorted({e.architecture for e in used if e.architecture}),
    ]
    return ", ".join(tools) or ("unknown environment" if artifact else "nothing counted")


def describe(artifact: Artifact) -> tuple[str, str, str]:
    """An artifact's name, its commit unless that is the name, and its environment."""
    name, hashed = file_name(artifact), commit(artifact)
    return name, "" if hashed == name else hashed, environment(artifact)


def environments(artifact: Artifact) -> list[Environment]:
    return [stats.environment for stats in artifact.values() if stats.environment]


def memory_totals(artifact: Artifact) -> Table:
    rows = [
        [n, *map(cells.count, listing.memory_figures(s).values())]
        for n, s in artifact.items()
        if s.memory
    ]
    return Table(rows, "brrrr", ["benchmark", *MEMORY_FIGURES])
