"""Noticing that Callgrind misses returns on this machine, and correcting its profiles.

On aarch64 Callgrind misses returns, so a function is charged with what its callers do afterwards.
The address and the source line of each instruction are right all the same, and so is the set of
functions that ran. So each instruction is given to the function that holds its address.
"""

import os
import platform
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from instrbench.errors import InstrbenchError
from instrbench.host import binaries
from instrbench.host.build import WORKER, compile_object, link
from instrbench.host.compilers import Compiler, find_compiler
from instrbench.host.files import cached_per_version
from instrbench.host.processes import run_tool
from instrbench.host.scratch import temporary_folder
from instrbench.measure.valgrind import find_valgrind, fixed_environment
from instrbench.results.costs import UNKNOWN, Symbol
from instrbench.results.reader import read_profile

LOSES_RETURNS = "Callgrind does not see functions return on this machine"

# `probed` has a jump and calls into libc. It does far less than main() does after it.
_PROGRAM = """
#include <stdlib.h>
void probed(void) { for (int i = 0; i < 3; i++) free(malloc(8)); }
int main(void) { probed(); for (int i = 0; i < 100000; i++) continue; }
"""
_MOST_IN_PROBED = 100_000  # instructions
# ob=(3) /lib/libc.so.6      cfn=(12) free'2      fi=(7)      fn=main
_NAME = re.compile(r"(c?)(ob|f[nlie])=(?:\((\d+)\) ?)?(.*?)(?:'\d+)?")
_TABLES = {"ob": "objects", "fn": "functions", "fl": "files", "fi": "files", "fe": "files"}
_PAGE = 4096


@cache
def sees_returns() -> bool:
    """Whether Callgrind knows which function is running. Totals and lines are right either way.

    On aarch64, Valgrind takes a plain branch for a call, so Callgrind's stack goes wrong.
    """
    return platform.machine() == "x86_64" or probe_returns()


def probe_returns() -> bool:
    """Count inside one function, and see whether the count ends where the function does."""
    with suppress(InstrbenchError), temporary_folder() as folder:
        run_probe(find_compiler("c"), [], ["--toggle-collect=probed"], folder)
        return 0 < read_profile(*folder.glob("profile.*")).total < _MOST_IN_PROBED
    return False


def run_probe(
    compiler: Compiler, flags: Sequence[str], options: Sequence[str], folder: Path
) -> None:
    """Build a small program with `flags`, and count it with Valgrind's `options`, in `folder`."""
    built = compile_object(compiler, "probe.c", ["-O0", *flags], WORKER, {"probe.c": _PROGRAM})
    program = link(compiler, [built], [], WORKER)
    run_tool(
        *find_valgrind().command(folder), *options, program, cwd=folder, env=fixed_environment({})
    )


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
