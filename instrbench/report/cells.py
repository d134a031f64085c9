"""Numbers, names and tables, spelled the same way in every report."""

import unicodedata
from collections.abc import Iterable, Sequence

from instrbench.report import layout, names
from instrbench.results.costs import INSTRUCTIONS
from instrbench.results.symbols import UNKNOWN

NOTHING = "-"
RED, GREEN, YELLOW = 31, 32, 33


def printable(text: str) -> str:
    """`text` on one line, with escapes for control characters and for bytes that are not UTF-8."""
    return text if text.isprintable() else "".join(map(_visible, text))


def _visible(character: str) -> str:
    if character.isprintable() or unicodedata.category(character) == "Zs":
        return character
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character.encode("unicode_escape").decode()


def printable_lines(text: str) -> list[str]:
    return [printable(line.expandtabs(4).rstrip()) for line in text.rstrip().split("\n")]


def shorten(text: str, room: int = 72) -> str:
    return names.cut(text, room)


def count(value: int | None) -> str:
    return NOTHING if value is None else f"{value:,}"


def signed(value: int | None) -> str:
    return f"{value:+,}" if value else count(value)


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


def paint(text: str, colour: int | None, wanted: bool) -> str:
    return f"\x1b[{colour}m{text}\x1b[0m" if wanted and colour else text


def table(
    rows: Iterable[Sequence[str]],
    kinds: str,
    headers: Sequence[str] = (),
    colours: Sequence[int | None] = (),
) -> list[str]:
    """The lines of a table. `kinds` are as in `lay_out`; `colours` paint each row's last cell."""
    texts = [[printable(cell) for cell in row] for row in rows]
    if not texts:
        return []
    blocks = layout.lay_out(texts, kinds, [printable(header) for header in headers])
    for lines, (*_, word), colour in zip(blocks[bool(headers) :], texts, colours, strict=False):
        if word and lines[-1].endswith(word):
            lines[-1] = lines[-1].removesuffix(word) + paint(word, colour, True)
    return [line for lines in blocks for line in lines]


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" if line else line for line in lines]


def screen(blocks: Iterable[Sequence[str]]) -> str:
    """Blocks of lines, with a blank line between those that hold any."""
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"
