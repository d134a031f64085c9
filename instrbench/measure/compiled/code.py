"""What a statement in C, C++ or Rust is built from."""

import glob
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from instrbench.errors import MeasurementError
from instrbench.host.project import project_roots
from instrbench.toolchain.flags import folders, named_libraries

LANGUAGES = {".c": "c", ".s": "assembler", ".S": "assembler-with-cpp"}
LANGUAGES |= dict.fromkeys((".cpp", ".cc", ".cxx", ".c++", ".C"), "c++")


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
