"""Reads profiles in Callgrind's format, whoever wrote them, into Costs."""

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from instrbench.errors import ReadError, UsageError
from instrbench.host.reading import StrPath, read_chunks
from instrbench.results.costs import CallCost, Costs
from instrbench.results.reader.parser import Parser
from instrbench.results.reader.source import Header, Lines
from instrbench.results.reader.tally import Tally
from instrbench.results.reader.tokens import unpack
from instrbench.results.symbols import Symbol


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


def read_call_sums(
    path: StrPath, wanted: Callable[[str], bool]
) -> tuple[int, dict[Symbol, CallCost]]:
    """The first event's total in the parts whose trigger is wanted, and the sums by callee.

    Unlike an inclusive cost, such a sum counts a recursive call once for each level around it.
    """
    tallies: dict[tuple[str, ...], Tally] = {}

    def choose(header: Header) -> Tally:
        fresh = Tally(header.events)
        return tallies.setdefault(header.events, fresh) if wanted(header.trigger) else fresh

    Parser(choose).parse(Lines(str(path), read_chunks(path)))
    total = 0
    sums: dict[Symbol, CallCost] = {}
    for events, tally in tallies.items():
        for node in tally.nodes.values():
            total += unpack(len(events), node.own)[0]
            for callee, (count, packed) in node.callees.items():
                before = sums.get(callee.symbol, CallCost(0, 0))
                cost = unpack(len(events), packed)[0]
                sums[callee.symbol] = CallCost(before.calls + count, before.inclusive + cost)
    return total, sums
