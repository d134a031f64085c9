"""What a statement in C, C++ or Rust is built from."""

import os
from dataclasses import dataclass
from pathlib import Path

from instrbench.errors import MeasurementError
from instrbench.host.project import project_roots
from instrbench.toolchain.build import folders


@dataclass(frozen=True)
class CompiledCode:
    """A Timer's keywords of these names. The statement and its set-ups are in the `task`."""

    sources: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    compiler: str | None = None

    def find_sources(self, home: Path) -> list[Path]:
        sources = [Path(os.path.normpath(home / name)) for name in self.sources]
        for given, path in zip(self.sources, sources, strict=True):
            if not path.is_file():
                raise MeasurementError(
                    f"The source {given} was not found. Relative paths start at {home}."
                )
        return sources

    def roots(self, home: Path) -> list[Path]:
        """The checkouts that the code comes from."""
        beside = (source.parent for source in self.find_sources(home))
        return project_roots(home, *beside, *folders(self.flags, home, "-I"))
