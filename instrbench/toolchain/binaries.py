"""What programs and libraries hold, mostly through binutils."""

import mmap
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from instrbench.host.tools import run_tool

_LARGEST_SEARCHED = 64 << 20  # bytes; readelf takes minutes on more
# 0000000000001139 000000000000001c T spin      (assembly may give no size)
_SYMBOL = re.compile(r"([0-9a-f]+) (?:([0-9a-f]{2,}) )?([TtWwi]) (.+?)(?:@.*)?")
#  <2><9a>: Abbrev Number: 5 (DW_TAG_inlined_subroutine)
_ENTRY = re.compile(r" <(\d+)><([0-9a-f]+)>: Abbrev Number: \d+(?: \(DW_TAG_(\w+)\))?")
#     <9b>   DW_AT_name : spin          <a0>   DW_AT_abstract_origin: <0x2e>
_ATTRIBUTE = re.compile(
    r" +<\w+> +DW_AT_(?:name *: (?:\(.*?\): |\(string\) )?(.*)"
    r"|(?:abstract_origin|specification) *: .*<0x([0-9a-f]+)>)"
)


class Defined(NamedTuple):
    name: str
    object: str
    address: int
    is_indirect: bool  # It only chooses among versions, as glibc's memcpy does.
    size: int = 0


def functions(path: str) -> set[Defined]:
    """The functions that a file has symbols for."""
    return {
        Defined(found[4], path, int(found[1], 16), found[3] == "i", int(found[2] or "0", 16))
        for table in ([], ["-D"])
        for line in _lines("nm", "-CS", "--defined-only", *table, path)
        if (found := _SYMBOL.fullmatch(line))
    }


def is_program_with(path: Path, *texts: bytes) -> bool:
    """Whether this is an ELF file that holds one of these texts."""
    with suppress(OSError, ValueError), path.open("rb") as file:
        if file.read(4) == b"\x7fELF":
            with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
                return any(content.find(text, 0) >= 0 for text in texts)
    return False


def has_section(path: str, name: str) -> bool:
    return any(f" {name} " in line for line in _lines("readelf", "-SW", path))


def inlined_into(path: str, name: str) -> list[str]:
    """The other functions that hold a copy of `name`, by the file's debug information."""
    if not os.path.isfile(path) or os.path.getsize(path) > _LARGEST_SEARCHED:
        return []
    if not has_section(path, ".debug_info"):
        return []
    names: dict[str, str] = {}
    origins: dict[str, str] = {}
    scopes: dict[str, str] = {}
    copies: list[tuple[str, str]] = []
    around: list[tuple[str, str]] = []
    entry = None
    for line in _lines("readelf", "--debug-dump=info", path):
        if found := _ENTRY.match(line):
            depth, tag = int(found[1]), found[3] or ""
            del around[depth:]
            entry = found[2] if tag.endswith(("subprogram", "routine", "space", "_type")) else None
            if entry and depth > 1 and around:
                scopes[entry] = around[-1][0]
            if entry and tag == "inlined_subroutine":
                copies += [(entry, host) for host, kind in around if kind == "subprogram"][-1:]
            around.append((found[2], tag))
        elif entry and (found := _ATTRIBUTE.match(line)):
            (origins if found[2] else names)[entry] = found[2] or found[1].partition("<")[0]

    def qualified(entry: str) -> str:
        while entry in origins:
            entry = origins[entry]
        own = names.get(entry, "")
        return f"{qualified(scopes[entry])}::{own}" if entry in scopes else own

    hosts = {qualified(host) for copy, host in copies if qualified(copy) == name}
    return sorted(hosts - {name})


def _lines(*command: str) -> list[str]:
    return run_tool(*command).output.splitlines()
