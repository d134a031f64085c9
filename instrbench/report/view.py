"""What the user asked to see."""

from dataclasses import dataclass


@dataclass(frozen=True)
class View:
    """How much a report shows. It never changes a verdict."""

    all: bool = False  # hide no benchmark and no function
    lines: bool = False  # source lines
    event: str | None = None  # in place of instructions; a Diff already knows its own
    brief: bool = False  # totals without functions, as at the end of a run
    colour: bool = False
    strict: bool = False  # A warning has failed this run, which has no Diff to say so.
