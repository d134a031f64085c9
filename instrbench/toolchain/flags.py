"""Reading a compiler's flags: the files that they stand for, and the folders that they search."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

HEADER_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
LIBRARY_VARIABLES = ("LIBRARY_PATH",)

_DEEPEST = 8  # response files inside response files
# "-O3 -DNDEBUG"
_SEVERAL = re.compile(r"-\S.*\s--?[A-Za-z]")
# "-I include"      "-C opt-level=3"      "--edition 2021"
_WITH_VALUE = re.compile(r"-[-\w]+\s")


def expanded(flags: Sequence[str], home: Path, depth: int = _DEEPEST) -> Iterator[str]:
    """`flags`, with the words of each `@file` in its place."""
    for flag in flags:
        words = None
        if flag.startswith("@") and depth:
            with suppress(OSError, ValueError):  # The compiler will say what is wrong.
                words = shlex.split(os.fsdecode((home / flag[1:]).read_bytes()))
        yield from [flag] if words is None else expanded(words, home, depth - 1)


def all_words(flags: Sequence[str], home: Path) -> list[str]:
    """What the preprocessor and the linker get too: `-Wl,-L,lib` is `-L` and `lib`."""
    passed = (
        flag.split(",")[1:] if flag.startswith(("-Wl,", "-Wp,")) else [flag]
        for flag in expanded(flags, home)
        if flag not in ("-Xlinker", "-Xpreprocessor")
    )
    return list(expanded([word for words in passed for word in words], home))


def header_folders(flags: Sequence[str], home: Path) -> list[Path]:
    """Where a new header could take the place of one that is in use."""
    named = folders(all_words(flags, home), home, "-I", "-isystem", "-iquote", "-idirafter")
    return [*named, *_listed_in(HEADER_VARIABLES, home), Path("/usr/local/include")]


def library_folders(flags: Sequence[str], home: Path) -> list[Path]:
    """Where `-l` looks, apart from the system's folders."""
    return [*folders(all_words(flags, home), home, "-L"), *_listed_in(LIBRARY_VARIABLES, home)]


def named_libraries(flags: Sequence[str], home: Path) -> list[Path]:
    """The files in `library_folders` that an `-l` may stand for."""
    # rustc's are written -lstatic=name too.
    names = [name.rpartition("=")[2] for name in _values(all_words(flags, home), "-l")]
    files = [f"lib{name}{suffix}" for name in names for suffix in (".so", ".a")]
    files += [name[1:] for name in names if name.startswith(":")]
    places = (folder / file for folder in library_folders(flags, home) for file in files)
    return list(filter(os.path.isfile, places))


def folders(flags: Sequence[str], home: Path, *options: str) -> list[Path]:
    """The folders that `flags` give to any of `options`, as `-Idir` or `-I dir`."""
    return [home / value for value in _values(flags, *options)]


def joined_flags_hints(flags: Sequence[str], failed: bool) -> list[str]:
    """For each flag that looks like several. Without an error, only for the clearest."""
    return [
        f"The flag {flag!r} reaches the compiler as one word. If it is several, write "
        f"{', '.join(map(repr, flag.split()))}."
        for flag in flags
        if _SEVERAL.match(flag) or (failed and _WITH_VALUE.match(flag))
    ]


def _values(flags: Sequence[str], *options: str) -> list[str]:
    return [
        flag.removeprefix(option) or following
        for flag, following in zip(flags, [*flags[1:], ""], strict=False)
        for option in options
        if flag.startswith(option)
    ]


def _listed_in(variables: Sequence[str], home: Path) -> list[Path]:
    values = filter(None, map(os.getenv, variables))
    return [home / entry for value in values for entry in value.split(os.pathsep)]
