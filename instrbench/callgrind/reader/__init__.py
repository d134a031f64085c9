"""Reads profiles in Callgrind's format, whoever wrote them, into Costs."""

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from instrbench.callgrind.reader.header import Header
from instrbench.callgrind.reader.parser import Parser
from instrbench.callgrind.reader.source import Lines
from instrbench.callgrind.reader.tally import Tally
from instrbench.errors import ReadError, UsageError
from instrbench.host.reading import StrPath, read_chunks
from instrbench.model.costs import Costs


def read_profile(*paths: StrPath) -> Costs:
    """The sum of all the parts of all these files."""
    return read_dumps(*paths, group=lambda trigger: "")[""]


def read_dumps(*paths: StrPath, group: Callable[[str], str | None]) -> dict[str, Costs]:
    """The sums of these files' parts, by key.

    `group` gets each part's trigger, such as "Client Request: run" or "Program termination", in
    the order of the files. It returns the key to sum the part under, or None to drop it.
    """
    files = (Lines(str(path), read_chunks(path)) for path in paths)
    return read_parts(files, lambda header: group(header.trigger))


def read_parts(files: Iterable[Lines], group: Callable[[Header], str | None]) -> dict[str, Costs]:
    """`read_dumps` for files that are already open, and by the whole header."""
    tallies: dict[str, Tally] = {}
    names: list[str] = []

    def choose(header: Header) -> Tally:
        key = group(header)
        if key is None:
            return Tally(header.events)
        if key not in tallies:
            tallies[key] = Tally(header.events)
        if tallies[key].events != header.events:
            raise ReadError(
                f"{names[-1]} has a part with the events {' '.join(header.events)!r}, which cannot "
                f"be added to earlier ones with {' '.join(tallies[key].events)!r}. "
                "Give only the files of one run."
            )
        return tallies[key]

    parser = Parser(choose)
    parts = 0
    with paused_collector():
        for lines in files:
            names.append(lines.name)
            parts += parser.parse(lines)
        del parser  # its remembered lines make room for the results
        if not names:
            raise UsageError("No profile was given. Name at least one file.")
        if not parts:
            others = f", and so are the {len(names) - 1} given with it" if names[1:] else ""
            raise ReadError(
                f"{names[0]} is empty{others}. The program that wrote it may have been stopped "
                "early: run it again."
            )
        return {key: tallies.pop(key).costs() for key in list(tallies)}


@contextmanager
def paused_collector() -> Iterator[None]:
    """Python's cycle collector would walk a growing result over and over, and free nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
