"""Loading a library of ours into another process, through LD_PRELOAD."""

from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path


def built_library(name: str) -> str | None:
    """A library that setup.py lists. It is None if there was no compiler at installation."""
    spec = find_spec(f"instrbench.worker._{name}")
    return spec.origin if spec else None


def preloading(
    library: Path | str, link: Path, environ: Mapping[str, str], *, last: bool = False
) -> dict[str, str]:
    """LD_PRELOAD with `library` before what `environ` preloads, or `last`.

    It is named by a `link` in a scratch folder. LD_PRELOAD cannot hold a space, and the length of
    a path would move counts.
    """
    with suppress(FileExistsError):
        link.symlink_to(library)
    given = environ.get("LD_PRELOAD", "")
    return {"LD_PRELOAD": (f"{given} {link}" if last else f"{link} {given}").strip()}
