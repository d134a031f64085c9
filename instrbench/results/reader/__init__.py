"""Reads profiles in Callgrind's format, whoever wrote them, into Costs."""

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from instrbench.errors import ReadError, UsageError
from instrbench.host.files import StrPath, read_chunks
from instrbench.results.costs import CallCost, Costs
from instrbench.results.reader.parser import Header, Lines, Parser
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
    """Like `read_dumps`, for files that are already open. `group` gets the whole header."""
    parser, names = Parser[str](), []
    parts = 0
    with paused_collector():
        for lines in files:
            names.append(lines.name)
            parts += parser.parse(lines, group)
        tallies = parser.tallies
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
    """Turn off Python's cycle collector, which would scan a growing result and free nothing."""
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
    """Sum the parts whose trigger is wanted: the first event's total, and calls by callee.

    Unlike an inclusive cost, such a sum counts a recursive call once for each level around it.
    """
    parser = Parser[str]()
    parser.parse(Lines(str(path), read_chunks(path)), lambda h: "" if wanted(h.trigger) else None)
    total = 0
    sums: dict[Symbol, CallCost] = {}
    for tally in parser.tallies.values():
        for node in tally.nodes.values():
            total += unpack(len(tally.events), node.own)[0]
            for callee, (count, packed) in node.callees.items():
                before = sums.get(callee.symbol, CallCost(0, 0))
                cost = unpack(len(tally.events), packed)[0]
                sums[callee.symbol] = CallCost(before.calls + count, before.inclusive + cost)
    return total, sums
