"""What the HTML reports share: the template engine, and data that is safe inside a page."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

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
    """Numbers what a page uses again and again, so that it holds each only once."""

    def __missing__(self, key: T) -> int:
        self[key] = len(self)
        return self[key]


def packed(rows: Iterable[Iterable[int]]) -> str:
    """Rows of integers as text, since JavaScript rounds JSON's numbers above 2^53."""
    return ",".join(" ".join(map(str, row)) for row in rows)


def paragraph(text: str) -> str:
    return "\n".join(cells.printable_lines(text))


def render(template: str, **values: object) -> str:
    import jinja2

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
    return engine.get_template(template).render(version=instrbench.__version__, **values)


def _data(value: object) -> str:
    """JSON for a script element, which nothing but a `<` can end or derail."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
