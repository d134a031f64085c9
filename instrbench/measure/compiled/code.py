"""What a statement in C, C++ or Rust is built from."""

import glob
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from instrbench.errors import MeasurementError
from instrbench.host.flags import folders, named_libraries, read_entries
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


@dataclass(frozen=True)
class CompiledCode:
    """A Timer's keywords of these names. The statement and its set-ups are in the `task`."""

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
    """As a C compiler's `-x` calls it."""
    return LANGUAGES.get(source.suffix)


def _matching(name: str, home: Path) -> list[Path]:
    """The file of this name, or else the files that it is a pattern for, sorted."""
    if os.path.isfile(os.path.normpath(home / name)):
        return [home / name]
    files = [home / each for each in sorted(glob.glob(name, root_dir=home, recursive=True))]
    if not (files := [file for file in files if file.is_file()]):
        problem = "matches no file" if glob.escape(name) != name else "was not found"
        raise MeasurementError(f"The source {name} {problem}. Relative paths start at {home}.")
    return files


def with_compile_commands(benchmark: Benchmark[CompiledCode]) -> Benchmark[CompiledCode]:
    """With each listed source's flags. The statement takes the first such source's in its
    language, and so does a source that is not listed. The Timer's own `flags` follow them."""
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
    """So that a diff shows a change of the build type, which the definition does not hold."""
    flags = (flag for each in code.source_flags.values() for flag in each)
    decisive = " ".join(dict.fromkeys(filter(_DECISIVE.fullmatch, flags)))
    return {"compile_commands": decisive} if code.source_flags else {}
