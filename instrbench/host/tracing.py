"""Finding out which files a program uses, by running it under worker/preload/tracer.c."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from instrbench.errors import ToolError
from instrbench.host.scratch import built_library, new_folder, preloading


@dataclass
class Footprint:
    """The real paths that some processes have used, whether or not anything was there."""

    named: set[str] = field(default_factory=set)  # all of them, even if only looked for
    listed: set[str] = field(default_factory=set)  # folders
    opened: Counter[str] = field(default_factory=Counter)
    mapped: Counter[str] = field(default_factory=Counter)  # as code, which follows an opening
    programs: set[str] = field(default_factory=set)
    runs_programs: bool = False  # False where all its own work was done in a server's fork
    is_whole: bool = True  # False after a system call whose files cannot be followed

    @property
    def code(self) -> set[str]:
        """The programs and libraries that were loaded."""
        return self.programs | self.mapped.keys()

    def only_loads(self, path: str) -> bool:
        """Whether this file was never opened but to be run."""
        return self.opened[path] <= self.mapped[path]

    def add(self, other: "Footprint") -> None:
        self.named |= other.named
        self.listed |= other.listed
        self.opened += other.opened
        self.mapped += other.mapped
        self.programs |= other.programs
        self.is_whole &= other.is_whole

    def note(self, kind: str, path: str) -> None:
        """Add a record of the log. The letters are those of `enum kind` in tracer.c."""
        self.named.add(path)
        if kind == "l":
            self.listed.add(path)
        elif kind == "o":
            self.opened[path] += 1
        elif kind == "m":
            self.mapped[path] += 1
        elif kind == "x":
            self.programs.add(path)
        elif kind == "?":
            self.is_whole = False


class Tracer:
    """Traces several commands, each under a key, and divides what they used among owners.

    A command may be a server that forks for each owner. What the server itself uses is everyone's.
    """

    def __init__(self, watched: Collection[str] = ()) -> None:
        self.watched = watched  # the Python files whose functions are to be noted as they run
        self._folder = new_folder()
        self._logs: dict[Hashable, Path] = {}
        self._owners: dict[Hashable, list[tuple[str, int | None]]] = defaultdict(list)

    def prefix(self, key: Hashable, environ: Mapping[str, str]) -> list[str]:
        """What to put before a command that runs with these variables."""
        if not (library := built_library("tracer")):
            raise ToolError("instrbench was installed without a C compiler, so it cannot trace.")
        preload = preloading(library, self._folder / "tracer.so", {})["LD_PRELOAD"]
        log = self._logs.setdefault(key, self._folder / os.urandom(8).hex())
        # The library takes over `false`, which fails if that could not be loaded.
        start = ["/usr/bin/env", f"LD_PRELOAD={preload}", "/bin/false"]
        return [*start, str(log), environ.get("LD_PRELOAD", "")]

    def assign(self, owner: str, key: Hashable, fork: int | None = None) -> None:
        """Give `owner` a command: the whole, or the server and the family of this one `fork`."""
        self._owners[key].append((owner, fork))

    def footprints(self) -> dict[str, Footprint]:
        """What each owner has used. The commands must have ended."""
        found: dict[str, Footprint] = defaultdict(Footprint)
        for key, owners in self._owners.items():
            parts = _divide(self._logs[key], {fork for _, fork in owners if fork})
            for owner, fork in owners:
                for part in {None, fork}:
                    found[owner].add(parts[part])
                found[owner].runs_programs |= bool(parts[fork].programs)
        return dict(found)


def _divide(log: Path, forks: Collection[int]) -> dict[int | None, Footprint]:
    """The footprint of each of these forks with its descendants. The rest is under None."""
    parts: dict[int | None, Footprint] = defaultdict(Footprint)
    text = os.fsdecode(log.read_bytes()) if log.exists() else ""
    records = [(each[0], *each[1:].split(" ", 1)) for each in text.split("\0")[:-1]]
    births = [(int(child), int(parent)) for kind, parent, child in records if kind == "f"]
    parents = dict(births)
    # If an id was given out twice, its records cannot be told apart.
    is_certain = bool(forks) and len(parents) == len(births)

    def fork_of(thread: int | None) -> int | None:
        while is_certain and thread is not None and thread not in forks:
            thread = parents.get(thread)
        return thread if is_certain else None

    for kind, thread, path in records:
        if kind != "f":
            parts[fork_of(int(thread))].note(kind, path)
    parts[None].is_whole &= any(part.programs for part in parts.values())
    return parts
