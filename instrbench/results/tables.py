"""Costs to and from the artifact's table of functions."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from instrbench.results.costs import CallCost, Costs, FunctionCost, Vector
from instrbench.results.json_text import Spread
from instrbench.results.reader.tally import LineTable
from instrbench.results.schema import Callee, Counts, Table
from instrbench.results.symbols import Symbol


class Inconsistent(Exception):
    """A benchmark's entry has the right shape, but contradicts itself."""


def write_table(costs: Costs) -> Spread:
    """Write costs so that an edit changes few lines: calls refer to names, not to indices."""
    namesakes = Counter(symbol.function for symbol in costs.functions)
    callees = defaultdict(list)
    for (caller, callee), call in sorted(costs.calls.items()):
        place = (callee.file, callee.object) if namesakes[callee.function] > 1 else ()
        callees[caller].append((callee.function, call.calls, call.inclusive, *place))

    objects: dict[str, dict[str, list[object]]] = defaultdict(lambda: defaultdict(list))
    for symbol in sorted(costs.functions, key=lambda s: (s.object, s.file, s.function)):
        own, inclusive, calls = costs.functions[symbol]
        row: dict[str, object] = {
            "function": symbol.function,
            "self": _counts(own),
            "inclusive": _counts(inclusive),
            "calls": calls,
        }
        if symbol in callees:
            row["callees"] = callees[symbol]
        if symbol in costs.lines:
            files: dict[str, dict[int, Counts]] = defaultdict(dict)
            for (file, number), vector in sorted(costs.lines[symbol].items()):
                files[file][number] = _counts(vector)
            row["lines"] = files.pop(symbol.file, {})
            if files:
                row["inlined"] = files
        objects[symbol.object][symbol.file].append(row)

    functions = {
        name: Spread({file: Spread(rows) for file, rows in in_object.items()})
        for name, in_object in objects.items()
    }
    totals = [costs.totals[event] for event in costs.events]
    return Spread({"events": costs.events, "totals": totals, "functions": Spread(functions)})


def read_table(table: Table, symbols: dict[tuple[str, str, str], Symbol]) -> Costs:
    """Read and check a table. All the tables of an artifact share `symbols`, to save memory."""
    functions: dict[Symbol, FunctionCost] = {}
    lines: dict[Symbol, Mapping[str, Mapping[int, Counts]]] = {}
    callers: list[tuple[Symbol, tuple[Callee, ...]]] = []
    width = len(table.events)
    for in_object, files in table.functions.items():
        for file, rows in files.items():
            for row in rows:
                key = file, row.function, in_object
                symbol = symbols.get(key) or symbols.setdefault(key, Symbol(*key))
                own = _vector(row.self)
                inclusive = own if row.inclusive == row.self else _vector(row.inclusive)
                if symbol in functions:
                    raise Inconsistent(f"lists the function {symbol.row!r} twice")
                if not len(own) == len(inclusive) == width:
                    raise Inconsistent(f"does not give {symbol.row!r} one count for each event")
                functions[symbol] = FunctionCost(own, inclusive, row.calls)
                if row.callees:
                    callers.append((symbol, row.callees))
                if row.lines is not None:
                    lines[symbol] = {**(row.inlined or {}), symbol.file: row.lines}

    if not len(set(table.events)) == len(table.totals) == width:
        raise Inconsistent("does not have one total for each event")
    sums = _sum((cost.self for cost in functions.values()), width)
    for event, stated, found in zip(table.events, table.totals, sums, strict=True):
        if stated != found:
            raise Inconsistent(
                f"has a total of {stated} for {event!r}, but its functions add up to {found}"
            )
    for symbol, by_file in lines.items():
        if not _adds_up(by_file, functions[symbol].self):
            raise Inconsistent(f"has lines that do not add up to the cost of {symbol.row!r}")
    return Costs(table.events, functions, _calls(callers, functions), LineTable(lines, _vector))


def _calls(
    callers: list[tuple[Symbol, tuple[Callee, ...]]], functions: Mapping[Symbol, FunctionCost]
) -> dict[tuple[Symbol, Symbol], CallCost]:
    named: dict[str, Symbol | None] = {}
    for symbol in functions if callers else ():
        named[symbol.function] = None if symbol.function in named else symbol
    calls = {}
    for caller, callees in callers:
        for call in callees:
            if call.file is None:
                callee = named.get(call.function)
            else:
                callee = Symbol(call.file, call.function, call.object or "")
            if callee is None or callee not in functions:
                raise Inconsistent(f"calls {call.function!r}, which is not one of its functions")
            calls[caller, callee] = CallCost(call.calls, call.inclusive)
    return calls


def _adds_up(by_file: Mapping[str, Mapping[int, Counts]], own: Vector) -> bool:
    counts = [count for costs in by_file.values() for count in costs.values()]
    try:
        found = (sum(counts),) if len(own) == 1 else _sum(counts, len(own))  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return False
    return not counts or found == own


def _sum(vectors: Iterable[Vector], width: int) -> Vector:
    return tuple(map(sum, zip((0,) * width, *vectors, strict=True)))


def _counts(vector: Vector) -> Counts:
    return vector[0] if len(vector) == 1 else vector


def _vector(counts: Counts) -> Vector:
    return (counts,) if isinstance(counts, int) else counts
