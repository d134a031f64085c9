"""`--format markdown`: a pull-request comment. If it is too long, the worst rows are kept."""

import re
from collections.abc import Iterable, Sequence

from instrbench.gate.result import Diff
from instrbench.host.messages import plural
from instrbench.report import cells, names, overview, remarks, text
from instrbench.report.explanation import explain_all
from instrbench.report.listing import View
from instrbench.results.artifact import Artifact

# In bytes. Together they leave a workflow room for a few lines within GitHub's 65,536 characters.
_HEADER, _TABLE, _REMARKS, _DETAILS, _ACCEPTING = 2_000, 25_000, 10_000, 20_000, 5_000
_LONGEST_NAME, _LONGEST_LINE, _LONGEST_BLOCK = 100, 400, 30


def show(artifact: Artifact, view: View) -> str:
    totals, allocating = overview.of_artifact(artifact, view), overview.memory_totals(artifact)
    failed_first = sorted(totals.rows, key=lambda row: artifact[row[0]].error is None)
    room = _TABLE // 2 if allocating.rows else _TABLE
    details = (
        block for name, stats in artifact.items() for block in text.details(name, stats, view, 5)
    )
    return cells.screen(
        [
            ["### instrbench"],
            _fenced([text.artifact_header(artifact)], _HEADER),
            _table(totals._replace(rows=failed_first), room),
            _table(allocating, room),
            _fenced((remarks.flat([each]) for each in remarks.of_artifact(artifact)), _REMARKS),
            [] if view.brief else _fenced(([*block, ""] for block in details), _DETAILS),
        ]
    )


def diff(result: Diff, view: View) -> str:
    rows = overview.listed(result, view)
    return cells.screen(
        [
            [f"### instrbench {result.summary}"],
            _fenced([text.diff_header(result)], _HEADER),
            _table(overview.of_diff(rows, view), _TABLE),
            overview.hidden(result, rows),
            _fenced(([*block, ""] for block in explain_all(result, view)), _DETAILS),
            _fenced((remarks.flat([each]) for each in remarks.of_diff(result, view)), _REMARKS),
            [result.way_out] if result.way_out else [],
            _fenced(([line] for line in result.accept_lines), _ACCEPTING),
        ]
    )


def _code(name: str) -> str:
    """Mark a name as code, in which GitHub finds no markup, mention or link."""
    name = cells.printable(name)
    if re.fullmatch(r"[^`|<>\\]+", name):
        return f"`{name}`"
    return "<code>{}</code>".format(re.sub(r"[^\w ]|_", lambda m: f"&#{ord(m[0])};", name))


def _table(table: cells.Table, room: int) -> list[str]:
    """Write a table whose first column alone holds names."""

    def line(row: Iterable[str]) -> str:
        return f"| {' | '.join(row)} |"

    def header(text: str) -> str:  # A profile chooses the name of its event.
        is_plain = re.fullmatch("[A-Za-z0-9 ]+", text)
        return text if is_plain else _code(names.cut(text, _LONGEST_NAME))

    if not (rows := [(cells.printable(name), rest) for name, *rest in table.rows]):
        return []
    short = names.distinct((name for name, _ in rows), _LONGEST_NAME, names.benchmark)
    kept, _ = _fitting(([line([_code(short[name]), *rest])] for name, rest in rows), room)
    rule = ("--:" if kind == "r" else ":--" for kind in table.kinds)
    lines = [line(map(header, table.headers)), line(rule), *kept]
    if rest := len(rows) - len(kept):
        lines += ["", f"{plural(rest, 'more row')} did not fit; --format text has them all."]
    return lines


def _fenced(blocks: Iterable[Sequence[str]], room: int) -> list[str]:
    lines, whole = _fitting(map(_clipped, blocks), room)
    if not whole:
        lines.append("The rest did not fit; --format text has it all.")
    body = "\n".join(lines).rstrip()
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return [f"{fence}text", body, fence] if body else []


def _clipped(block: Sequence[str]) -> list[str]:
    if len(block) > _LONGEST_BLOCK:
        block = [*block[: _LONGEST_BLOCK - 6], "  ...", *block[-5:]]
    return [cells.shorten(line, _LONGEST_LINE) for line in block]


def _fitting(blocks: Iterable[list[str]], room: int) -> tuple[list[str], bool]:
    """The lines of the first blocks that fit in `room` bytes, and whether that was all."""
    lines: list[str] = []
    for block in blocks:
        room -= sum(len(line.encode()) + 1 for line in block)
        if room < 0:
            return lines, False
        lines += block
    return lines, True
