"""Accepting a change once, with `Instrbench-Accept: CEILING PATTERN` in a commit or a description.

This reads such lines, turns the failures that they cover into `accepted`, and writes the lines
that a failing diff still needs.
"""

import math
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from os.path import commonprefix

from instrbench.errors import UsageError
from instrbench.gate.diff import severity
from instrbench.gate.figures import Change
from instrbench.gate.result import BenchmarkDiff, Diff, Verdict
from instrbench.results.costs import INSTRUCTIONS
from instrbench.results.limit import Limit, Limits, parse_limits
from instrbench.results.names import matches

KEY = "Instrbench-Accept"

# Instrbench-Accept: 8% test_parse*        or, in Markdown:   - `Instrbench-Accept: any old_name`
_LINE = re.compile(rf"^[ \t*+-]*(`?){KEY}\b(.*?)\1[ \t\r]*$", re.IGNORECASE | re.MULTILINE)
_HIDDEN = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)  # <!-- a template's example -->
_FORM = "Write a ceiling and a pattern, as in '8% test_parse*', 'syscalls=3 save' or 'any old'."
_PASTE = (
    "If this is meant, put the following in a commit's message or the pull request's description."
)


@dataclass(frozen=True, eq=False)
class Allowance:
    """The growth that one line accepts. A `ceiling` of None is `any`."""

    ceiling: Limits | None
    pattern: str
    source: str  # where the line stands, such as "commit 1a2b3c4"

    @classmethod
    def parse(cls, text: str, source: str) -> "Allowance":
        words = text.split(maxsplit=1)
        try:
            if len(words) == 2:
                ceiling = None if words[0].lower() == "any" else parse_limits(words[0])
                return cls(ceiling, words[1].rstrip(), source)
        except UsageError:
            pass
        raise UsageError(f"{text.strip()!r} in {source} accepts nothing. {_FORM}")

    def covers(self, change: Change) -> bool:
        """Whether a figure is within the ceiling. A bare percentage holds for every figure."""
        if self.ceiling is None:
            return True
        bare = self.ceiling.main
        fits = bare and (bare.percent or _is_instructions(change))
        limit = self.ceiling.events.get(change.figure, bare if fits else None)
        return limit is not None and replace(change, limit=limit).direction <= 0

    def __str__(self) -> str:
        return f"{'any' if self.ceiling is None else self.ceiling} {self.pattern}"


def read(texts: Iterable[tuple[str, str]]) -> tuple[list[Allowance], list[str]]:
    """The allowances in (source, text) pairs, and a note on each line that is malformed."""
    found, notes = [], []
    for source, text in texts:
        for _, rest in _LINE.findall(_HIDDEN.sub("", text)):
            try:
                found.append(Allowance.parse(rest.lstrip().removeprefix(":"), source))
            except UsageError as error:
                notes.append(str(error))
    return found, notes


def apply(result: Diff, allowed: Sequence[Allowance], former: Diff | None = None) -> Diff:
    """Mark as `accepted` what the lines cover, and what fails only by the `former` limits."""
    rows, unused = [], dict.fromkeys(allowed)
    for row in result.benchmarks:
        names = {row.name, row.base_name or row.name}
        own = [each for each in allowed if any(matches(each.pattern, name) for name in names)]
        for each in own:
            unused.pop(each, None)
        if _needs_accepting(row, result):
            row = _with_allowances(row, own)
        elif former and row.name in former and not (old := former[row.name]).passed:
            row = _accepted(row, f"Its limit was {old.deciding.limit} before this change.")
        rows.append(row)
    is_whole = result.head.shard is None
    notes = (f"{str(each)!r} in {each.source} matches no benchmark here." for each in unused)
    changed = replace(result, benchmarks=tuple(sorted(rows, key=severity)))
    return changed.with_notes(*notes) if is_whole else changed


def with_lines_to_paste(result: Diff, known: Iterable[str] = ()) -> Diff:
    """Add the lines that accept all that fails. Each matches only benchmarks that need it.

    `known` names benchmarks that the diff may lack, such as those of other shards.
    """
    names = {*result, *known}
    failing = [row for row in result.benchmarks if _needs_accepting(row, result)]
    grown = {row.name: row for row in failing if row.verdict is Verdict.REGRESSED}
    others = {row.name for row in failing} - grown.keys()
    lines = [
        *(f"{_ceiling(grown[n] for n in group)} {p}" for p, group in _patterns(grown, names)),
        *(f"any {pattern}" for pattern, _ in _patterns(others, names)),
    ]
    if not lines:
        return result
    return replace(result, way_out=_PASTE, accept_lines=tuple(f"{KEY}: {each}" for each in lines))


def _needs_accepting(row: BenchmarkDiff, result: Diff) -> bool:
    """Whether the row fails in a way that can be meant. A benchmark that does not run cannot be."""
    if row.verdict is Verdict.NEW and row.gated:
        return result.problem is not None and not result.head.partial  # Nothing was compared.
    return not row.passed and row.verdict is not Verdict.FAILED


def _with_allowances(row: BenchmarkDiff, own: Sequence[Allowance]) -> BenchmarkDiff:
    if row.verdict is Verdict.REGRESSED:
        over = (change for change in row.changes if change.direction > 0)
        used = [next((each for each in own if each.covers(change)), None) for change in over]
    else:
        used = [next((each for each in own if each.ceiling is None), None)]
    if all(used):
        said = (f"{str(each)!r} in {each.source}" for each in dict.fromkeys(filter(None, used)))
        return _accepted(row, f"Accepted by {' and '.join(said)}.")
    notes = (f"{str(each)!r} in {each.source} does not cover this." for each in own)
    return replace(row, notes=(*row.notes, *notes))


def _accepted(row: BenchmarkDiff, note: str) -> BenchmarkDiff:
    notes = (note, *row.reasons, *row.notes)
    return replace(row, verdict=Verdict.ACCEPTED, reasons=(), notes=notes)


def _is_instructions(change: Change) -> bool:
    return change.figure in (INSTRUCTIONS, "first_run")


def _ceiling(rows: Iterable[BenchmarkDiff]) -> Limits:
    """A ceiling for all that is over its limit, with room for the edits of a review."""
    over = defaultdict(list)
    for row in rows:
        for change in (each for each in row.changes if each.direction > 0):
            over["" if _is_instructions(change) else change.figure].append(change)
    limits = {name: _limit_for(changes) for name, changes in over.items()}
    return Limits(limits.pop("", None), limits)


def _limit_for(changes: Sequence[Change]) -> Limit:
    if changes[0].figure == "time":  # The next run's time may well be twice as long.
        ratio = max((each.head or 0) / (each.base or 1) for each in changes)
        return Limit(Decimal(100 * math.ceil(2 * ratio - 1)), percent=True)
    if changes[0].figure == "syscalls" or not all(each.base for each in changes):
        most = max(each.deltas[1] / each.per for each in changes)
        return Limit(Decimal(math.ceil(most)), percent=False)
    percent = max(100 * each.deltas[1] / (each.base or 1) for each in changes)
    return Limit(Decimal(math.ceil(1.05 * percent + 0.5)), percent=True)


def _patterns(wanted: Iterable[str], known: set[str]) -> Iterator[tuple[str, list[str]]]:
    """Group these names by the shortest prefix that no other benchmark has."""
    names = sorted(wanted)
    others = sorted(known - set(names))
    groups = defaultdict(list)
    for name in names:
        place = bisect(others, name)
        neighbours = others[max(place - 1, 0) : place + 1]
        length = max((len(_shared([name, other])) + 1 for other in neighbours), default=0)
        groups[name[:length], length].append(name)
    for (_, length), group in groups.items():
        stem, bracket, _ = (prefix := _shared(group)).partition("[")
        is_family = stem and bracket and all(matches(stem, name) for name in group)
        pattern = stem if is_family and length <= len(stem) + 1 else prefix + "*"
        yield _on_one_line(pattern if group[1:] else group[0]), group


def _shared(names: Sequence[str]) -> str:
    return commonprefix(names)  # noqa: RUF071 - These are no paths.


def _on_one_line(pattern: str) -> str:
    """Put the wildcard `?` for each character that a line would lose."""
    visible = "".join(each if each.isprintable() else "?" for each in pattern)
    return re.sub(r"^ | $|<(?=!--)", "?", visible)
