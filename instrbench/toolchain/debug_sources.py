"""The source files that a program, library or archive was built from, through readelf."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from instrbench.host.tools import run_tool

_LARGEST_SEARCHED = 64 << 20  # bytes; of a larger file only the compiled sources, without headers
# (indirect line string, offset: 0x1e): /src/table.c
_TEXT = r"(?:\([^)\n]*\): |\((?:line_)?str(?:ing|p)\) )*(.*)"
#     <12>   DW_AT_comp_dir    : /src
_ATTRIBUTE = re.compile(rf"DW_AT_(name|comp_dir) *: {_TEXT}")
#  The Directory Table (offset 0x22, lines 2, columns 1):      and its rows, up to an empty line
_TABLE = re.compile(r"^ The (Directory|File Name) Table.*\n((?:.+\n)*)", re.MULTILINE)
# "  1\t/usr/include"      "  2\t1\t0\t0\tstdio.h"      "  2\t1 0x9f3a...\tstdio.h"
_ROW = re.compile(rf"^ +(\d+)\t(?:(\d+)[^\t\n]*\t(?:[^\t\n]*\t)*)?{_TEXT}", re.MULTILINE)


def sources_of(binary: Path) -> set[Path]:
    """Those that are on this machine. There are none without debug information, or readelf."""
    found, folders = set(), set()
    for unit in _dump(binary, "info", "--dwarf-depth=1").split("DW_TAG_compile_unit")[1:]:
        said = dict(_ATTRIBUTE.findall(unit))
        folder = Path(said.get("comp_dir", ""))
        source = folder / said.get("name", "").partition("/@/")[0]  # src/lib.rs/@/crate.1a2b-cgu.0
        if source.is_absolute() and os.path.isfile(source):
            found.add(source)
            folders.add(folder)
    if found and binary.stat().st_size <= _LARGEST_SEARCHED:
        found |= {folder / name for name in set(_line_table_files(binary)) for folder in folders}
    return {Path(os.path.normpath(source)) for source in found if os.path.isfile(source)}


def _line_table_files(binary: Path) -> Iterator[str]:
    folders: dict[str, str] = {}
    for kind, rows in _TABLE.findall(_dump(binary, "rawline")):
        if kind == "Directory":
            folders = {number: name for number, _, name in _ROW.findall(rows)}
        else:
            for _, folder, name in _ROW.findall(rows):
                yield os.path.join(folders.get(folder, ""), name)


def _dump(binary: Path, section: str, *options: str) -> str:
    return run_tool("readelf", f"--debug-dump={section}", *options, binary).output
