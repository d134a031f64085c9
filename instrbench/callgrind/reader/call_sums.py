"""The calls into each function, added up as a profile has them, at every level of a recursion."""

from collections.abc import Callable

from instrbench.callgrind.reader.header import Header
from instrbench.callgrind.reader.packing import unpack
from instrbench.callgrind.reader.parser import Parser
from instrbench.callgrind.reader.source import Lines
from instrbench.callgrind.reader.tally import Tally
from instrbench.host.reading import StrPath, read_chunks
from instrbench.model.costs import CallCost
from instrbench.model.symbols import Symbol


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
