"""The offline HTML pages. This module has what they share: the template, and safe data for it."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import jinja2

import instrbench
from instrbench.report import cells

T = TypeVar("T")
Data = dict[str, Any]


class Cell(NamedTuple):
    """A cell of the table of benchmarks. It sorts by `value`, or as text where that is None."""

    text: str
    value: int | float | None = None
    style: str = ""


class Row(NamedTuple):
    name: str
    cells: list[Cell]
    detail: Data  # parsed by the page only when the row is chosen
    warnings: int = 0
    trend: str = ""  # the path of a sparkline


class Numbered(dict[T, int]):
    """Gives each distinct key a number, so that a page holds a repeated text only once."""

    def __missing__(self, key: T) -> int:
        self[key] = len(self)
        return self[key]


def packed(rows: Iterable[Iterable[int]]) -> str:
    """Rows of integers as text, since JavaScript rounds JSON's numbers above 2^53."""
    return ",".join(" ".join(map(str, row)) for row in rows)


def paragraph(text: str) -> str:
    return "\n".join(cells.printable_lines(text))


def render(scripts: Sequence[str], **values: object) -> str:
    """Fill in page.html, with these `scripts` beside those that every page has."""
    loader = jinja2.PackageLoader("instrbench.report.html")
    engine = jinja2.Environment(
        loader=loader,
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    engine.filters |= {"data": _data, "printable": cells.printable}
    engine.globals["verbatim"] = lambda name: loader.get_source(engine, name)[0]
    engine.globals |= dict.fromkeys(("tally", "notes", "way_out", "remarks", "unplotted"), "")
    engine.globals["version"] = instrbench.__version__
    return engine.get_template("page.html").render(scripts=scripts, **values)


def _data(value: object) -> str:
    """JSON that is safe in a script element, which only a `<` can end."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
