"""Noticing a program or library that was not built again after its sources were edited."""

import os
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from instrbench.model.words import some
from instrbench.toolchain.build import WORKER
from instrbench.toolchain.debug_sources import sources_of

# A checkout writes a committed library and its sources moments apart, in either order.
_GRACE_SECONDS = 2
# /usr/lib/libz.so.1      /usr/include/stdio.h      /opt/python/lib/libpython3.11.so.1.0
_SYSTEM = re.compile(
    r"(?:/usr)?/(?:s?bin|include|lib(?:32|64|exec)?)/|.*/(?:(?:lib)?python3[^/]*$|lib-dynload/)"
)


def stale_warnings(binaries: Iterable[Path]) -> list[str]:
    """A warning for each of these that is older than a source in its debug information."""
    return [
        f"{binary.name} is older than its source {some(edited, 3)}, so old code was counted. "
        "Build it again; `instrbench run --rebuild` runs the `build` setting first."
        for binary in sorted(set(binaries))
        if (edited := _edited_since(binary))
    ]


def _edited_since(binary: Path) -> list[str]:
    if _SYSTEM.match(str(binary)) or binary.is_relative_to(WORKER) or not os.path.isfile(binary):
        return []
    built = binary.stat().st_mtime
    sources = (each for each in _sources(binary, built) if os.path.isfile(each))
    return sorted({each.name for each in sources if each.stat().st_mtime > built + _GRACE_SECONDS})


@lru_cache(maxsize=1 << 10)
def _sources(binary: Path, _built: float) -> list[Path]:
    return [source for source in sources_of(binary) if not _SYSTEM.match(str(source))]
