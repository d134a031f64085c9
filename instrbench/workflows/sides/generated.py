"""Files that the user's build has generated, which git ignores and so no revision has."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from instrbench.host.git import is_ignored, listed
from instrbench.workflows.sides import packages
from instrbench.workflows.sides.checkout import Checkout, files_under, put_file

# VERSION      version.txt      acme_version.h
_VERSION_FILE = re.compile(r"\w*version\w*(?:\.(?:txt|json|h|hpp))?", re.I)


def find_lacking(copy: Checkout, installed: packages.Installed) -> dict[Path, Path]:
    """Generated files, by the name that the copy lacks: the user's, else an installed wheel's."""
    found = {}
    for place, roots in installed.items():
        if len(roots) == 1 and place.is_dir():
            own = packages.own_copy(place, roots[0])
            for file in files_under(place):
                target = own / file.relative_to(place)
                if not target.exists() and (file.suffix == ".so" or is_ignored(target)):
                    found[target.relative_to(copy.tree)] = file
    ignored = listed(
        copy.top, "ls-files", "--others", "--ignored", "--exclude-standard", "--directory"
    )
    found |= {Path(name): copy.top / name for name in ignored if not name.endswith("/")}
    return {
        name: source
        for name, source in found.items()
        if (copy.tree / name).parent.is_dir() and not os.path.lexists(copy.tree / name)
    }


def copy_constants(copy: Checkout, lacking: dict[Path, Path]) -> list[Path]:
    """Copy the lacking files that hold no code, such as _version.py. The build must make code."""
    names = [name for name, source in lacking.items() if _holds_no_code(source)]
    for name in names:
        put_file(lacking[name].resolve(), copy.tree, name)
    return names


def missed_extensions(
    copy: Checkout, lacking: Mapping[Path, Path], own: Collection[Path]
) -> Iterator[Path]:
    """The lacking extensions that belong beside the copy's `own` modules that were imported."""
    modules = [file for file in own if file.suffix == ".py"]
    for name, source in lacking.items():
        package = packages.top_package(copy.tree / name) or copy.tree / name.parent
        if _is_extension(source) and any(file.is_relative_to(package) for file in modules):
            yield name


def _is_extension(file: Path) -> bool:
    """Whether this interpreter would import it. One for another version of Python is left over."""
    name, dot, suffix = file.name.partition(".")
    if dot + suffix not in EXTENSION_SUFFIXES or not file.is_file():
        return False
    return suffix != "so" or os.fsencode(f"PyInit_{name}") in file.read_bytes()


def _holds_no_code(file: Path) -> bool:
    if not file.is_file():
        return False
    if file.suffix != ".py":
        return bool(_VERSION_FILE.fullmatch(file.name)) and not os.access(file, os.X_OK)
    return packages.is_python_without(file, packages.FUNCTIONS)
