"""Numbers, names and tables, spelled the same way in every report."""

import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from instrbench.report import names
from instrbench.results.costs import INSTRUCTIONS, UNKNOWN

NOTHING = "-"
RED, GREEN, YELLOW = 31, 32, 33

_ROOM = 98  # The screen has 100 columns, and most tables are indented.
_BETWEEN = 2  # spaces between columns, and beside a header
_LEAST, _LEAST_LAST = 10, 24  # the narrowest that a column of text gets
_SHORTEN: dict[str, Callable[[str, int], str]] = {
    "f": names.function,
    "p": names.path,
    "b": names.benchmark,
}
_WEIGHTS = {"f": 2, "p": 0.8}

# What a CI service obeys in a log: ::error::      ##[error]      ##vso[task.     ##teamcity[
_COMMAND = re.compile(r"^[^\S\n]*:(?=:)|##(?=\w*\[)", re.MULTILINE)


def printable(text: str) -> str:
    """Put `text` on one line, with escapes for control characters and non-UTF-8 bytes."""
    return text if text.isprintable() else "".join(map(_visible, text))


def _visible(character: str) -> str:
    if character.isprintable() or unicodedata.category(character) == "Zs":
        return character
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character.encode("unicode_escape").decode()


def printable_lines(text: str) -> list[str]:
    return [printable(line.expandtabs(4).rstrip()) for line in text.rstrip().split("\n")]


def without_commands(text: str) -> str:
    """Put a space into whatever a CI service would take for a command in its log."""
    return _COMMAND.sub(r"\g<0> ", text.replace("\r", "\\r"))


def shorten(text: str, room: int = 72) -> str:
    return names.cut(text, room)


def heading_name(benchmark: str, room: int = 66) -> str:
    """A benchmark's name, safe to print and short enough for a heading."""
    return names.benchmark(printable(benchmark), room)


def count(value: float | None) -> str:
    """A whole number, or a mean per run."""
    return NOTHING if value is None else f"{round(value, 3):,}"


def signed(value: float | None) -> str:
    return f"+{count(value)}" if value and value > 0 else count(value)


def percent(value: float | None) -> str:
    return NOTHING if value is None else f"{value:+,.2f}%" if value else "0.00%"


def share(part: int, whole: int) -> str:
    return f"{part / whole:z.1%}" if whole else NOTHING


def unit(event: str) -> str:
    return "instructions" if event == INSTRUCTIONS else event


def units(events: Iterable[str]) -> str:
    """The heading of a column that holds counts of these events."""
    return " or ".join(sorted({unit(event) for event in events})) or unit(INSTRUCTIONS)


def place(file: str, object: str) -> str:
    """Where a function is: its file, or else its library."""
    library = object.rpartition("/")[2]
    name, shared, _ = library.partition(".so")
    if file in ("", UNKNOWN):
        return "" if library == UNKNOWN else name
    if not object and "/../sysdeps/" in file:
        return "glibc"  # A baseline keeps no libraries' names.
    # A system library's debug information names files that the user does not have.
    system = object.startswith(("/lib", "/usr/lib")) or name in ("libc", "libm")
    return name if shared and system else file


def paint(text: str, colour: int | None) -> str:
    return f"\x1b[{colour}m{text}\x1b[0m" if colour else text


class Table(NamedTuple):
    """Cells that several formats lay out. `table` explains the fields."""

    rows: Sequence[Sequence[str]]
    kinds: str
    headers: Sequence[str] = ()

    def titled(self, title: str, *after: str) -> list[list[str]]:
        """A block with the table and further lines under a title, or none if it has no rows."""
        return [[title, *indented([*table(*self), *after])]] if self.rows else []


def table(
    rows: Iterable[Sequence[str]],
    kinds: str,
    headers: Sequence[str] = (),
    colours: Sequence[int | None] = (),
) -> list[str]:
    """Lay out a table that fits the screen, however long the names in it are.

    `kinds` has a letter for each column: `r` a number, `l` text, `f` a function, `p` a path and
    `b` a benchmark. These three are shortened. A last column `s` is source code, which is left
    whole. `colours` paint each row's last cell.
    """
    columns = [list(map(printable, column)) for column in zip(*rows, strict=True)]
    if not columns:
        return []
    headers = list(map(printable, headers))
    floors = [len(header) + _BETWEEN for header in headers] or [0] * len(kinds)
    widths = _widths(columns, kinds, floors)
    for index, (kind, column, room) in enumerate(zip(kinds, columns, widths, strict=True)):
        if kind in _SHORTEN:
            # A benchmark is chosen by its name, so that is cut only where no line can hold it.
            short = names.distinct(column, _ROOM if kind == "b" else room, _SHORTEN[kind])
            column[:] = [short[cell] for cell in column]
        widths[index] = max(floors[index], *(len(c) if len(c) <= room else 1 for c in column))
    lines = list(_row_lines(headers, kinds, widths)) if headers else []
    for row, colour in zip_longest(zip(*columns, strict=True), colours):
        lines += _row_lines(row, kinds, widths)
        if row[-1] and lines[-1].endswith(row[-1]):
            lines[-1] = lines[-1].removesuffix(row[-1]) + paint(row[-1], colour)
    return lines


def _widths(columns: Sequence[Sequence[str]], kinds: str, floors: Sequence[int]) -> list[int]:
    """Narrow the widest text column until the table fits. Functions' names give way last."""
    widths = [max(floor, *map(len, column)) for floor, column in zip(floors, columns, strict=True)]
    if kinds.endswith("s"):
        return [*_widths(columns[:-1], kinds[:-1], floors[:-1]), widths[-1]]
    widths = [w if kind == "r" else min(w, _ROOM) for w, kind in zip(widths, kinds, strict=True)]
    least = [max(floor, _LEAST) for floor in floors[:-1]] + [_LEAST_LAST]
    for _ in range(sum(widths) + _BETWEEN * (len(widths) - 1) - _ROOM):
        if free := [i for i, kind in enumerate(kinds) if kind != "r" and widths[i] > least[i]]:
            widths[max(free, key=lambda i: widths[i] / _WEIGHTS.get(kinds[i], 1))] -= 1
    return widths


def _row_lines(row: Sequence[str], kinds: str, widths: Sequence[int]) -> Iterator[str]:
    """A cell that is wider than its column ends the line, and the row goes on in the next."""
    line = ""
    for cell, kind, width in zip(row, kinds, widths, strict=True):
        if len(cell) > width:
            room = max(_ROOM - len(line), _LEAST)
            for text in textwrap.wrap(cell, room, break_on_hyphens=False):
                yield line + text
                line = " " * len(line)
            cell = ""
        line += f"{cell.strip():{'>' if kind == 'r' else '<'}{width}}" + " " * _BETWEEN
    if line.strip() or not any(row):
        yield line.rstrip()


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" if line else line for line in lines]


def screen(blocks: Iterable[Sequence[str]]) -> str:
    """Join blocks of lines, with a blank line between two blocks. Empty blocks are dropped."""
    return without_commands("\n\n".join("\n".join(block) for block in blocks if block) + "\n")
