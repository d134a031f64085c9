"""A cache of build products, valid while every file that went into them has the same content."""

import hashlib
import json
import os
import re
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from filelock import FileLock

from instrbench.host.files import write_atomically
from instrbench.host.scratch import cache_folder, temporary_folder

# A file's times only show an edit once the clock has moved on from them.
_SETTLED_NS = 2_000_000_000
# __has_include(<zlib.h>)      .incbin "table.bin"
_MENTION = re.compile(rb'(?:__has_include\s*\(|\.include\b|\.incbin\b)\s*\\?["<]([^"<>\\\n\0]+)')
_BINARY = re.compile(r"\.(?:o|a|so|bin|gch|pch|rlib)\b")


def cached_build(
    key: object,
    suffix: str,
    searched: Sequence[Path],
    produce: Callable[[Path], Iterable[Path]],
    on_read: Callable[[Iterable[Path]], object] | None = None,
) -> Path:
    """Return the file that `produce(output)` writes, from the cache if that is still valid.

    `key` holds the command and all else that is known beforehand, as JSON values. `produce` returns
    the files that it read, and may use `output`'s folder. `searched` are the folders in which a new
    file could replace one of those. `on_read` is called with the files, even on a cache hit.
    """
    folder = cache_folder("builds", for_programs=True)
    name = hashlib.sha256(json.dumps(key, default=str).encode()).hexdigest()[:32]
    manifest = folder / f"{name}.json"
    with FileLock(folder / f"{name}.lock"):
        with suppress(OSError, ValueError, KeyError, TypeError):
            known = json.loads(manifest.read_bytes())
            product = folder / f"{known['product']}{suffix}"
            inputs = [Path(path) for path in known["state"]["inputs"]]
            state = _state(inputs, searched, known["state"]["mentioned"])
            if digest(product) == known["product"] and known["state"] == state:
                if on_read:
                    on_read(inputs)
                return product
        with temporary_folder() as work:
            output = work / f"output{suffix}"
            output.touch()
            started = output.stat().st_ctime_ns
            read = list(produce(output))
            inputs = [path for path in read if work not in path.parents]
            if on_read:
                on_read(inputs)
            made = digest(output)
            product = folder / f"{made}{suffix}"
            # Products are named by content, so one that is being run is never overwritten.
            if not product.exists() or digest(product) != made:
                write_atomically(product, output.read_bytes())
            product.chmod(0o755)
            state = _state(inputs, searched, _mentioned(read))
            if all(path.stat().st_ctime_ns <= started for path in inputs):
                write_atomically(manifest, json.dumps({"product": made, "state": state}))
            return product


def digest(path: Path) -> str:
    """A hash of a file's content."""
    stat = path.stat()
    settled = time.time_ns() - stat.st_ctime_ns > _SETTLED_NS
    return (_digest if settled else _digest.__wrapped__)(path, stat.st_ino, stat.st_ctime_ns)


@lru_cache(maxsize=1 << 14)
def _digest(path: Path, *_stamp: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _mentioned(files: Iterable[Path]) -> list[str]:
    """The files that code tests for, or hands to the assembler: compilers do not list those."""
    own = (file for file in files if file.parts[1:2] != ("usr",) and not _BINARY.search(file.name))
    return sorted({os.fsdecode(n) for file in own for n in _MENTION.findall(file.read_bytes())})


def _state(
    inputs: Sequence[Path], searched: Sequence[Path], mentioned: Sequence[str]
) -> dict[str, object]:
    """What must not change for a cached product to stay valid."""
    found = (folder / name for folder in searched for name in mentioned)
    names = {_family(part) for path in inputs for part in path.parts}
    return {
        "inputs": {str(path): digest(path) for path in inputs},
        "mentioned": mentioned,
        "found": {str(path): digest(path) for path in found if os.path.isfile(path)},
        "rivals": sorted({file for folder in searched for file in _namesakes(folder, names)}),
    }


def _family(name: str) -> str:
    """The name by which a search finds a file: `-lz` finds both libz.a and libz.so."""
    return name.partition(".")[0] if name.startswith("lib") else name


def _namesakes(folder: Path, names: set[str], depth: int = 6) -> Iterable[str]:
    """The files under `folder` that a search for one of the inputs could find."""
    with suppress(OSError):
        for entry in os.scandir(folder):
            if _family(entry.name) not in names:
                continue
            if not entry.is_dir():
                yield entry.path
            elif depth:
                yield from _namesakes(Path(entry.path), names, depth - 1)
