"""Giving each instruction to the function that holds its address, where Callgrind gets that wrong.

On aarch64 Callgrind misses returns, so a function is charged with what its callers do afterwards.
The address and the source line of each instruction are right all the same, and so is the set of
functions that ran.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from instrbench.host import binaries
from instrbench.host.files import cached_per_version
from instrbench.measure.probes import sees_returns
from instrbench.results.symbols import UNKNOWN, Symbol

# ob=(3) /lib/libc.so.6      cfn=(12) free'2      fi=(7)      fn=main
_NAME = re.compile(r"(c?)(ob|f[nlie])=(?:\((\d+)\) ?)?(.*?)(?:'\d+)?")
_TABLES = {"ob": "objects", "fn": "functions", "fl": "files", "fi": "files", "fe": "files"}
_PAGE = 4096


class _Instruction(NamedTuple):
    charged_to: Symbol
    address: int  # inside its program or library, which the profile does not name
    file: str
    line: int
    counts: str


def with_true_functions(profile: bytes) -> bytes:
    """Correct the functions in a profile that Callgrind has just written, if it misses returns.

    The totals stay as they are. The calls are dropped, since their costs cannot be corrected.
    """
    if sees_returns():
        return profile
    rows = list(_read(os.fsdecode(profile)))
    owners = _Owners({row.charged_to for row in rows if isinstance(row, _Instruction)})
    lines, place = [], None
    for row in rows:
        if isinstance(row, str):
            lines.append(row)
            place = None
            continue
        if place != (owner := owners.of(row), row.file):
            place = owner, row.file
            lines.append(f"ob={owner.object}\nfl={owner.file}\nfn={owner.function}\nfi={row.file}")
        lines.append(f"{row.address:#x} {row.line} {row.counts}")
    return os.fsencode("\n".join(lines))


def _read(profile: str) -> Iterator[_Instruction | str]:
    """Yield a profile's instructions, and the lines of its headers as they are."""
    names: dict[tuple[str, str], str] = {}
    current: dict[str, str] = defaultdict(lambda: UNKNOWN)
    address = number = 0
    lines = iter(profile.split("\n"))
    for line in lines:
        if found := _NAME.fullmatch(line):
            of_callee, key, id_, name = found.groups()
            if name:
                names[_TABLES[key], id_] = name
            if not of_callee:
                current[key] = names.get((_TABLES[key], id_), UNKNOWN)
                current["file"] = current[key if key in ("fi", "fe") else "fl"]
        elif line.startswith("calls="):
            next(lines, None)  # The call's cost, which does not move the position.
        elif found := re.fullmatch(r"([\d+*-]\S*) (\S+) ([\d ]+)", line):  # +4 -2 1000
            address, number = _moved(address, found[1]), _moved(number, found[2])
            function = Symbol(current["fl"], current["fn"], current["ob"])
            yield _Instruction(function, address, current["file"], number, found[3])
        else:
            yield line


def _moved(position: int, change: str) -> int:
    if change == "*":
        return position
    return position + int(change, 0) if change[0] in "+-" else int(change, 0)


class _Owners:
    """Finds which of the functions that `ran` holds an instruction."""

    def __init__(self, ran: Collection[Symbol]) -> None:
        self._by_page: dict[int, list[tuple[range, Symbol]]] = defaultdict(list)
        self._without_symbol = set(ran)
        for function in sorted(ran):
            for span in _spans(function):
                self._without_symbol.discard(function)
                for page in range(span.start // _PAGE, span.stop // _PAGE + 1):
                    self._by_page[page].append((span, function))

    def of(self, instruction: _Instruction) -> Symbol:
        charged_to, address, file = instruction[:3]
        holders = [each for span, each in self._by_page[address // _PAGE] if address in span]
        # The addresses of two libraries overlap, so the source file has to decide between them.
        holders = [each for each in holders if (each.file == UNKNOWN) == (file == UNKNOWN)]
        if charged_to in self._without_symbol:
            holders.append(charged_to)
        return max(
            holders,
            key=lambda each: (
                each.file == file,
                each not in self._without_symbol,
                each.object == charged_to.object,
            ),
            default=Symbol(file, UNKNOWN, UNKNOWN),
        )


def _spans(function: Symbol) -> list[range]:
    # Callgrind gives a symbol with its version, as in malloc@@GLIBC_2.17.
    return _spans_by_name(function.object).get(function.function.partition("@")[0], [])


@cached_per_version
def _spans_by_name(path: str) -> dict[str, list[range]]:
    spans = defaultdict(list)
    for each in binaries.functions(path):
        if each.size:
            spans[each.name].append(range(each.address, each.address + each.size))
    return spans
