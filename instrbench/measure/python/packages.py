"""The versions of the installed packages that a benchmark imported."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

# What the worker and .pth files import by themselves.
_NOT_THE_USERS = {"instrbench", "cloudpickle", "_distutils_hack", "_virtualenv", "__main__"}


def package_versions(modules: Iterable[str], path: Iterable[Path]) -> dict[str, str]:
    """The version of each distribution on `path` that provides one of `modules`."""
    wanted = {name.partition(".")[0] for name in modules}
    wanted -= sys.stdlib_module_names | _NOT_THE_USERS
    versions = {}
    for folder in path:
        with suppress(OSError):
            providers = _providers(folder, folder.stat().st_mtime_ns)
            for name in wanted & providers.keys():
                versions.update(providers[name])
            wanted -= providers.keys()
    return dict(sorted(versions.items()))


@lru_cache(maxsize=64)
def _providers(folder: Path, _modified: int) -> dict[str, dict[str, str]]:
    """For each top-level module in `folder`, the distributions that it comes from."""
    # importlib.metadata.packages_distributions() takes half a second where torch is installed.
    providers: dict[str, dict[str, str]] = {}
    for info in folder.glob("*.dist-info"):
        name, _, version = info.stem.partition("-")
        for listing in ("top_level.txt", "RECORD"):
            with suppress(OSError):
                lines = (info / listing).read_text(errors="replace").splitlines()
                for top in {line.partition("/")[0] for line in lines}:
                    providers.setdefault(top.partition(".")[0], {})[name.lower()] = version
                break
    return providers
