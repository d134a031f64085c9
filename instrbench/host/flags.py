"""Reading a compiler's flags: the files that they stand for, and the folders that they search."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from instrbench.errors import MeasurementError, ReadError
from instrbench.host.reading import read_whole

HEADER_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
LIBRARY_VARIABLES = ("LIBRARY_PATH",)

_DEEPEST = 8  # response files inside response files
_WRITE_IT = (
    "Have the build write it first: `cmake -DCMAKE_EXPORT_COMPILE_COMMANDS=ON`, `meson setup` or "
    "`bear -- make`."
)
# Each is followed by a path, in the same word or the next.
_PATH_OPTIONS = ("-I", "-isystem", "-iquote", "-idirafter", "-include", "-imacros", "--sysroot")
# -Iinclude      --sysroot=/opt/sdk
_PATH_OPTION = re.compile(rf"({'|'.join(_PATH_OPTIONS)})=?(.*)", re.DOTALL)
_DROPPED_WITH_VALUE = {"-o", "-x", "-MF", "-MT", "-MQ", "-MJ", "--serialize-diagnostics"}
# Outputs, warnings and debug information are ours to choose, and change no instruction.
# `-Wno-` stays, as it may turn off what the compiler would otherwise refuse.
# -c  -MD  -oa.o  -Wall  -Wp,-MMD,a.d  -pedantic  -g3  -fdiagnostics-color=always
_DROPPED = re.compile(
    r"-(?:c$|-$|M|o|x|W(?![ap],|no-)|Wp,-M|pedantic|g(?:\d|gdb|dwarf|split|line|z|$)|save-temps"
    r"|f(?:color-)?diagnostics)"
)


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


class Entry(NamedTuple):
    """How one source is compiled. The paths in it are absolute."""

    compiler: str  # a command, which may have several words
    flags: tuple[str, ...]


def read_entries(path: Path, sources: Sequence[Path]) -> dict[Path, Entry]:
    """The first entry of each of `sources` that has one. `path` is the file, or its folder."""
    file = path / "compile_commands.json" if path.is_dir() else path
    if not file.is_file():
        raise MeasurementError(f"{file} was not found. {_WRITE_IT}")
    wanted = {os.path.realpath(source): source for source in sources}
    found: dict[Path, Entry] = {}
    try:
        for listed in json.loads(read_whole(file)):
            folder = file.parent / listed["directory"]
            source = wanted.get(os.path.realpath(folder / listed["file"]))
            if source and source not in found:
                found[source] = _entry(listed, folder, source)
    except (ReadError, ValueError, TypeError, KeyError, IndexError) as error:
        raise MeasurementError(
            f"{file} is not a list of commands, each with its `directory` and `file` "
            f"({type(error).__name__}: {error}). {_WRITE_IT}"
        ) from None
    if not found:
        raise MeasurementError(
            f"{file} has no command for any of the `sources`. Name files that this build compiles; "
            "if the project has moved, have the build write it again."
        )
    return {source: found[source] for source in sources if source in found}


def _entry(listed: Any, folder: Path, source: Path) -> Entry:
    given = listed.get("arguments") or shlex.split(listed["command"])
    real = os.path.realpath(source)
    words = [word for word in expanded(given, folder) if os.path.realpath(folder / word) != real]
    start = next((i for i, word in enumerate(words) if word.startswith("-")), len(words))
    compiler = [str(folder / word) if os.sep in word else word for word in words[:start]]
    flags = list(_flags(_without_precompiled(words[start:]), folder))
    # A precompiled header may be old, or made with other flags. Only a first include can be one.
    has_include = any(flag.startswith("-include") for flag in flags)
    return Entry(shlex.join(compiler), (*[f"-include{os.devnull}"] * has_include, *flags))


def _without_precompiled(words: Sequence[str]) -> Iterator[str]:
    """CMake gives clang `-Xclang -include-pch -Xclang a.pch -Xclang -include -Xclang a.h`."""
    remaining = iter(words)
    for word in remaining:
        option = next(remaining, "") if word == "-Xclang" else word
        if option in ("-include-pch", "-include"):
            path = next((each for each in remaining if each != "-Xclang"), "")
            yield from [option, path] if option == "-include" else []
        else:
            yield from [word, option] if word == "-Xclang" else [word]


def _flags(words: Iterable[str], folder: Path) -> Iterator[str]:
    remaining = iter(words)
    for word in remaining:
        if word in _DROPPED_WITH_VALUE:
            next(remaining, None)
        elif word in ("-Xclang", "-mllvm", "-Xpreprocessor", "-Xassembler"):
            yield from (word, next(remaining, ""))
        elif word in ("-D", "-U"):
            yield word + next(remaining, "")
        elif found := _PATH_OPTION.fullmatch(word):
            option, name = found[1], found[2] or next(remaining, "")
            # A file to include first is looked for in the include folders too.
            is_searched = option in ("-include", "-imacros") and not (folder / name).exists()
            joint = "=" if option == "--sysroot" else ""
            yield f"{option}{joint}{name if is_searched else os.path.normpath(folder / name)}"
        elif not _DROPPED.match(word):
            yield word
