"""Reading the symbols and debug information of programs and libraries, mostly with binutils."""

import mmap
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Set
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from instrbench.host.files import cached_per_version
from instrbench.host.processes import run_tool

_LARGEST_SEARCHED = 64 << 20  # bytes
# 0000000000001139 000000000000001c T spin      (assembly may give no size)
_SYMBOL = re.compile(r"([0-9a-f]+) (?:([0-9a-f]{2,}) )?([TtWwi]) (.+?)(?:@.*)?")
#  <2><9a>: Abbrev Number: 5 (DW_TAG_inlined_subroutine)
_ENTRY = re.compile(r" <(\d+)><([0-9a-f]+)>: Abbrev Number: \d+(?: \(DW_TAG_(\w+)\))?")
#     <9b>   DW_AT_name : spin          <a0>   DW_AT_abstract_origin: <0x2e>
_ATTRIBUTE = re.compile(
    r" +<\w+> +DW_AT_(?:name *: (?:\(.*?\): |\(string\) )?(.*)"
    r"|(?:abstract_origin|specification) *: .*<0x([0-9a-f]+)>)"
)

# (indirect line string, offset: 0x1e): /src/table.c
_TEXT = r"(?:\([^)\n]*\): |\((?:line_)?str(?:ing|p)\) )*(.*)"
#     <12>   DW_AT_comp_dir    : /src
_UNIT_ATTRIBUTE = re.compile(rf"DW_AT_(name|comp_dir|stmt_list) *: {_TEXT}")
#  The Directory Table (offset 0x22, lines 2, columns 1):      and its rows, up to an empty line
_TABLE = re.compile(r"^ The (Directory|File Name) Table.*\n((?:.+\n)*)", re.MULTILINE)
# "  1\t/usr/include"      "  2\t1\t0\t0\tstdio.h"      "  2\t1 0x9f3a...\tstdio.h"
_ROW = re.compile(rf"^ +(\d+)\t(?:(\d+)[^\t\n]*\t(?:[^\t\n]*\t)*)?{_TEXT}", re.MULTILINE)
# table.c                 12              0x1139       1       x
_DECODED_LINE = re.compile(r"^(\S.*?) +\d+ +(0x[0-9a-f]+)", re.MULTILINE)
# /src/table.c:12 (discriminator 3)      but not ??:0 or table.c:?
_PLACE = re.compile(r"(?!\?\?:)(.*):(\d+)(?: \(discriminator \d+\))?")


class Defined(NamedTuple):
    """A function in the symbol table of the file `object`."""

    name: str
    object: str
    address: int
    is_indirect: bool  # It only chooses among versions, as glibc's memcpy does.
    size: int = 0


class Place(NamedTuple):
    """A line of source, and the function that it is in. What is unknown is empty, or 0."""

    file: str
    line: int
    function: str


@cached_per_version
def functions(path: str) -> Set[Defined]:
    """The functions that a file has symbols for."""
    return {
        Defined(found[4], path, int(found[1], 16), found[3] == "i", int(found[2] or "0", 16))
        for table in ([], ["-D"])
        for line in run_tool("nm", "-CS", "--defined-only", *table, path).output.splitlines()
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
    return f" {name} " in run_tool("readelf", "-SW", path).output


def inlined_into(path: str, name: str) -> list[str]:
    """Find the functions into which `name` was inlined, by the file's debug information."""
    if not has_section(path, ".debug_info"):  # readelf would go on to a separate file, as libc's.
        return []
    names: dict[str, str] = {}
    origins: dict[str, str] = {}
    scopes: dict[str, str] = {}
    copies: list[tuple[str, str]] = []
    around: list[tuple[str, str]] = []
    entry = None
    for line in _dump(path, "info").splitlines():
        if found := _ENTRY.match(line):
            depth, tag = int(found[1]), found[3] or ""
            del around[depth:]
            entry = found[2] if tag.endswith(("subprogram", "routine", "space", "_type")) else None
            if entry and depth > 1 and around:
                scopes[entry] = around[-1][0]
            if entry and tag == "inlined_subroutine":
                copies += [(entry, host) for host, kind in around if kind == "subprogram"][-1:]
            around.append((found[2], tag))
        elif entry and "DW_AT_linkage_name" in line and " _ZN" in line:
            scopes.setdefault(entry, "")  # With -g1, only this shows that it has a scope.
        elif entry and (found := _ATTRIBUTE.match(line)):
            (origins if found[2] else names)[entry] = found[2] or found[1].partition("<")[0]

    def qualified(entry: str) -> str:
        while entry in origins:
            entry = origins[entry]
        own = names.get(entry, "")
        return f"{qualified(scopes[entry])}::{own}" if entry in scopes else own

    hosts = {qualified(host) for copy, host in copies if qualified(copy) == name}
    return sorted(hosts - {name})


def sources_of(binary: Path) -> set[Path]:
    """Find a binary's source files on this machine. This needs debug information and readelf."""
    found, folders = set(), defaultdict(set)  # The folders are by the offset of their line table.
    units = run_tool("readelf", "--debug-dump=info", "--dwarf-depth=1", binary).output
    for unit in units.split("DW_TAG_compile_unit")[1:]:
        said = dict(_UNIT_ATTRIBUTE.findall(unit))
        folder = Path(said.get("comp_dir", ""))
        source = folder / said.get("name", "").partition("/@/")[0]  # src/lib.rs/@/crate.1a2b-cgu.0
        if source.is_absolute() and os.path.isfile(source):
            found.add(source)
            folders[int(said.get("stmt_list", "0"), 16)].add(folder)
    for offset, name in set(_line_table_files(binary)) if found else ():
        found |= {folder / name for folder in folders[offset]}
    return {Path(os.path.normpath(source)) for source in found if os.path.isfile(source)}


def source_names(binary: Path) -> set[str]:
    """The names of a binary's source files, which its symbols keep without debug information."""
    rows = (
        line.split(maxsplit=7) for line in run_tool("readelf", "-sW", binary).output.splitlines()
    )
    return {os.path.basename(row[7]) for row in rows if len(row) == 8 and row[3] == "FILE"}


def functions_at(binary: str, file_names: Collection[str]) -> set[Place] | None:
    """Each line that has code, in the sources of these names. None without debug information."""
    if not (rows := _DECODED_LINE.findall(_dump(binary, "decodedline", "-W"))):
        return None
    addresses = {int(at, 16) for name, at in rows if os.path.basename(name) in file_names}
    innermost = (places[0] for places in places_at(binary, addresses).values())
    return {place for place in innermost if place.line and place.function}


def places_at(binary: str, addresses: Iterable[int]) -> dict[int, list[Place]]:
    """Find the code at each address: the innermost function, then those it is inlined into."""
    words = "".join(f"{address:#x}\n" for address in sorted(addresses))
    lines = iter(run_tool("addr2line", "-afiC", "-e", binary, stdin=words).output.splitlines())
    found: dict[int, list[Place]] = {}
    for line in lines:  # An address is followed by pairs of a function and its line.
        if line.startswith("0x"):
            places = found[int(line, 16)] = []
        else:
            known = _PLACE.fullmatch(next(lines, ""))
            file, number = (known[1], int(known[2])) if known else ("", 0)
            places.append(Place(file, number, line.removeprefix("??")))
    return found


def _line_table_files(binary: Path) -> Iterator[tuple[int, str]]:
    """The offset of each line table, with each file that it names."""
    for table in _dump(binary, "rawline").split("\n  Offset:")[1:]:
        offset, parts = int(table.partition("\n")[0], 16), dict(_TABLE.findall(table))
        folders = {number: name for number, _, name in _ROW.findall(parts.get("Directory", ""))}
        for _, folder, name in _ROW.findall(parts.get("File Name", "")):
            yield offset, os.path.join(folders.get(folder, ""), name)


def _dump(binary: Path | str, section: str, *options: str) -> str:
    """Print a whole section of a file's debug information, unless that would take minutes."""
    if not os.path.isfile(binary) or os.path.getsize(binary) > _LARGEST_SEARCHED:
        return ""
    return run_tool("readelf", f"--debug-dump={section}", *options, binary).output
