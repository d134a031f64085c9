"""What a statement in C, C++ or Rust is built from: sources, flags and compile_commands.json."""

import glob
import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from instrbench.errors import MeasurementError, ReadError
from instrbench.host.compilers import expanded, folders, named_libraries
from instrbench.host.files import read_whole
from instrbench.host.project import project_roots
from instrbench.measure.benchmark import Benchmark

LANGUAGES = {".c": "c", ".s": "assembler", ".S": "assembler-with-cpp"}
LANGUAGES |= dict.fromkeys((".cpp", ".cc", ".cxx", ".c++", ".C"), "c++")
# The harness around the statement needs C99 or C++11, and its calls must be declared.
_NOT_FOR_THE_STATEMENT = re.compile(
    r"-ansi|-std=(?:(?:c|gnu)(?:89|90|\+\+98|\+\+03)|iso9899:199[04].*)|-Wno-.*implicit.*"
)
# What the statement needs of every source's flags: its headers, and its run-time library.
_SHARED = re.compile(r"-(?:I|isystem|iquote|idirafter|f(?:lto|sanitize|openmp|profile)|-coverage)")
# -O3  -march=x86-64-v3  -fno-plt  -DNDEBUG, but no flag that holds the checkout's path
_DECISIVE = re.compile(r"-(?:[Omf]|std=|[DU]NDEBUG)[^/]*")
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


@dataclass(frozen=True)
class CompiledCode:
    """The Timer's keywords for compiled code. The statement and its set-ups are in the `task`."""

    sources: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    compiler: str | None = None
    compile_commands: str | None = None
    # In place of `flags`, for the sources that it lists, once it has been read.
    source_flags: Mapping[Path, tuple[str, ...]] = field(default_factory=dict, compare=False)

    def find_sources(self, home: Path) -> list[Path]:
        found = (path for name in self.sources for path in _matching(name, home))
        return list(dict.fromkeys(Path(os.path.normpath(path)) for path in found))

    def roots(self, home: Path) -> list[Path]:
        """The checkouts that the code comes from."""
        beside = (source.parent for source in self.find_sources(home))
        return project_roots(home, *beside, *folders(self.flags, home, "-I"))

    def prebuilt(self, home: Path) -> list[Path]:
        """The objects and libraries that are linked as they are."""
        sources = [path for path in self.find_sources(home) if not language_of(path)]
        named = [home / flag for flag in self.flags if flag.endswith((".a", ".o", ".rlib"))]
        built = [path for path in (*sources, *named) if path.suffix != ".rs"]
        return [*built, *named_libraries(self.flags, home)]


def language_of(source: Path) -> str | None:
    """The language of a source file, as a C compiler's `-x` names it."""
    return LANGUAGES.get(source.suffix)


def _matching(name: str, home: Path) -> list[Path]:
    """Find the file of this name, or else the files that match it as a pattern."""
    if os.path.isfile(os.path.normpath(home / name)):
        return [home / name]
    files = [home / each for each in sorted(glob.glob(name, root_dir=home, recursive=True))]
    if not (files := [file for file in files if file.is_file()]):
        problem = "matches no file" if glob.escape(name) != name else "was not found"
        raise MeasurementError(f"The source {name} {problem}. Relative paths start at {home}.")
    return files


def with_compile_commands(benchmark: Benchmark[CompiledCode]) -> Benchmark[CompiledCode]:
    """Give each source its flags from compile_commands.json, followed by the Timer's own.

    The statement, and any source that is not listed, take the flags of the first listed source in
    the statement's language.
    """
    code, home = benchmark.code, benchmark.home
    if code.compile_commands is None:
        return benchmark
    entries = read_entries(home / code.compile_commands, code.find_sources(home))
    alike = [e for path, e in entries.items() if language_of(path) == benchmark.definition.language]
    first = [*alike, *entries.values()][0]
    shared = dict.fromkeys(f for e in entries.values() for f in e.flags if _SHARED.match(f))
    flags = [flag for flag in first.flags if not _NOT_FOR_THE_STATEMENT.fullmatch(flag)]
    code = replace(
        code,
        flags=(*flags, *(flag for flag in shared if flag not in flags), *code.flags),
        compiler=code.compiler or (first.compiler if alike else None),
        source_flags={path: (*entry.flags, *code.flags) for path, entry in entries.items()},
    )
    return replace(benchmark, code=code)


def flag_facts(code: CompiledCode) -> dict[str, object]:
    """The flags that decide the build type, as a fact, so that a diff shows when they change."""
    flags = (flag for each in code.source_flags.values() for flag in each)
    decisive = " ".join(dict.fromkeys(filter(_DECISIVE.fullmatch, flags)))
    return {"compile_commands": decisive} if code.source_flags else {}


class _Entry(NamedTuple):
    """How one source is compiled. The paths in it are absolute."""

    compiler: str  # a command, which may have several words
    flags: tuple[str, ...]


def read_entries(path: Path, sources: Sequence[Path]) -> dict[Path, _Entry]:
    """Read the first entry of each of `sources`. `path` is compile_commands.json or its folder."""
    file = path / "compile_commands.json" if path.is_dir() else path
    if not file.is_file():
        raise MeasurementError(f"{file} was not found. {_WRITE_IT}")
    wanted = {os.path.realpath(source): source for source in sources}
    found: dict[Path, _Entry] = {}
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


def _entry(listed: Any, folder: Path, source: Path) -> _Entry:
    given = listed.get("arguments") or shlex.split(listed["command"])
    real = os.path.realpath(source)
    words = [word for word in expanded(given, folder) if os.path.realpath(folder / word) != real]
    start = next((i for i, word in enumerate(words) if word.startswith("-")), len(words))
    compiler = [str(folder / word) if os.sep in word else word for word in words[:start]]
    flags = list(_flags(_without_precompiled(words[start:]), folder))
    # A precompiled header may be old, or made with other flags. Only a first include can be one.
    first = [f"-include{os.devnull}"] if any(f.startswith("-include") for f in flags) else []
    return _Entry(shlex.join(compiler), (*first, *flags))


def _without_precompiled(words: Sequence[str]) -> Iterator[str]:
    """Drop a precompiled header: `-Xclang -include-pch -Xclang a.pch`, as CMake gives clang."""
    remaining = iter(words)
    for word in remaining:
        option = next(remaining, "") if word == "-Xclang" else word
        if option in ("-include-pch", "-include"):
            path = next((each for each in remaining if each != "-Xclang"), "")
            yield from [option, path] if option == "-include" else []
        else:
            yield from [word, option] if word == "-Xclang" else [word]


def _flags(words: Iterable[str], folder: Path) -> Iterator[str]:
    """Keep the flags that shape the code, each as one word and with absolute paths."""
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
