"""Leading Python's imports to a revision's own packages, and finding the files that those lack.

An installed wheel, or an editable install of another checkout, would be the same on both sides. And
no revision has the files that the user's build has generated, since git ignores them.
"""

import ast
import filecmp
import json
import os
import re
import sys
import sysconfig
import tomllib
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.metadata import Distribution
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

from packaging.utils import canonicalize_name

from instrbench.host.git import git, has_object, is_ignored, listed
from instrbench.host.processes import run_tool
from instrbench.host.project import is_standard, package_root, project_root, real, site_folders
from instrbench.measure.benchmark import Benchmark
from instrbench.measure.program.invocation import Command
from instrbench.measure.python import search_path
from instrbench.workflows.sides.checkout import BuildError, Checkout, files_under, put_file

FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda

_SOURCE_FOLDERS = ("", "src", "lib", "python")
_DEEPEST_NAMESPACE = 3
_SAMPLE = 20  # of a package's files, to tell whose it is

# Folders that hold other people's code, a build's copies, or code that is not shipped.
_NOT_PRODUCT = {
    *("vendor", "_vendor", "vendored", "third_party", "thirdparty", "3rdparty", "external"),
    *("build", "dist", "target", "node_modules", "site-packages"),
    *("test", "tests", "fixtures", "testdata", "doc", "docs", "example", "examples", "stubs"),
}
# setup(name="acme",      name = acme
_NAME = re.compile(r"""\bname\s*=\s*["']([\w.-]+)["']|^name\s*=\s*([\w.-]+)$""", re.I | re.M)
# VERSION      version.txt      acme_version.h
_VERSION_FILE = re.compile(r"\w*version\w*(?:\.(?:txt|json|h|hpp))?", re.I)

Installed = Mapping[Path, list[Path]]
"""The project's installed packages and modules, each with the copy's folders that may hold it."""


def is_product(name: Path) -> bool:
    """Whether this file, named from the repository's top, may be part of what it ships."""
    return not any(part.lower() in _NOT_PRODUCT or part[0] == "." for part in name.parts[:-1])


def top_package(file: Path) -> Path | None:
    """The outermost package that holds this file, if any."""
    root = package_root(file.parent)
    return None if root == file.parent else root / file.relative_to(root).parts[0]


def syntax_of(file: Path) -> ast.Module | None:
    """The syntax tree of a Python file. None for any other file, and for a broken one."""
    problems = OSError, SyntaxError, ValueError, RecursionError
    with suppress(*problems), warnings.catch_warnings(action="ignore"):
        return ast.parse(file.read_bytes()) if file.suffix == ".py" else None
    return None


def is_python_without(file: Path, kinds: tuple[type[ast.AST], ...]) -> bool:
    """Whether this is Python source that has no node of these kinds."""
    tree = syntax_of(file)
    return tree is not None and not any(isinstance(node, kinds) for node in ast.walk(tree))


def declared_names(copy: Checkout) -> set[str]:
    """The names of the distributions that the revision's own project files define."""
    names = set()
    for file in (copy.tree / name for name in copy.files if is_product(name)):
        with suppress(OSError, ValueError, LookupError, TypeError):
            if file.name == "pyproject.toml":
                document = tomllib.loads(file.read_text("utf-8-sig"))
                poetry = document.get("tool", {}).get("poetry", {})
                names.add(canonicalize_name((poetry | document.get("project", {}))["name"]))
            elif file.name in ("setup.py", "setup.cfg"):
                text = file.read_text(errors="replace")
                found = _NAME.findall(text.rpartition("setup(")[2]) or _NAME.findall(text)
                names.add(canonicalize_name("".join(found[0])))
    return set(names)


def find_installed(copy: Checkout, cwd: Path) -> Installed:
    entries = [real(entry) for entry in sys.path if os.path.isabs(entry)]
    entries += (place.parent for place in search_path.editable_packages().values())
    entries = [e for e in {*entries} if not copy.is_users(e) and not is_standard(e)]
    projects = {copy.tree, project_root(copy.relocate(cwd))}
    usual = {project / name for project in projects for name in _SOURCE_FOLDERS}
    found: dict[Path, list[Path]] = {file: [] for file in _files_of_own_distributions(copy)}
    ours = {place for file in found for place in (file, *file.parents)}
    roots = defaultdict(list)
    for top in _top_modules(copy):
        # Any of the folders above it may be namespace packages.
        for root in top.parents[:_DEEPEST_NAMESPACE]:
            for other in (entry / top.relative_to(root) for entry in entries):
                if not root.is_relative_to(copy.tree) or not other.exists():
                    continue
                if other in ours or root in usual or _was_copied(copy, top, other):
                    roots[other].append(root)
    return found | roots


def own_copy(place: Path, root: Path) -> Path:
    """Where `root` has the installed package `place`, which may lie in namespace packages."""
    places = (root / place.relative_to(parent) for parent in reversed(place.parents))
    return next(filter(Path.exists, places))


def own_folders(
    copy: Checkout, installed: Installed, environment: Iterable[Path]
) -> tuple[Path, ...]:
    """The folders of the copy that imports have to search before what is installed."""
    given = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    named = [copy.relocate(Path(entry).absolute()) for entry in given if entry]
    named = [folder for folder in named if folder.is_relative_to(copy.tree) and folder.is_dir()]
    certain = sorted(roots[0] for roots in installed.values() if len(roots) == 1)
    return tuple(dict.fromkeys([*environment, *named, *certain]))


def python_path(copy: Checkout, first: Iterable[Path]) -> tuple[Path, ...]:
    """The PYTHONPATH that leads a newly started Python to the copy, past editable installs."""
    roots = (p.parents[name.count(".")] for name, p in search_path.editable_packages().items())
    editable = filter(copy.is_users, (*search_path.configured(), *roots))
    return tuple(dict.fromkeys([*first, *map(copy.relocate, editable)]))


def with_python_path(given: Benchmark[Any], folders: Iterable[Path]) -> Benchmark[Any]:
    """A command that starts this environment's Python is told where the revision's code is."""
    if not isinstance(given.code, Command) or "PYTHONPATH" in given.definition.environ:
        return given
    if not os.path.exists(Path(sysconfig.get_path("scripts"), Path(given.code.argv[0]).name)):
        return given
    # Relative, so that the definition is the same on both sides.
    start = given.home / (given.code.cwd or "")
    path = [os.path.relpath(place, start) for place in folders]
    environ = {**given.definition.environ, "PYTHONPATH": os.pathsep.join(path)}
    return replace(given, definition=replace(given.definition, environ=environ)) if path else given


def compile_bytecode(copy: Checkout) -> None:
    """Compile the copy's Python. Otherwise whichever command imports a module first pays for that.

    The bytecode is checked by its source's hash, so that it is the same on both sides.
    """
    if any(name.suffix == ".py" for name in copy.files):
        compiling = "-m", "compileall", "-qq", "--invalidation-mode=checked-hash"
        run_tool(sys.executable, "-I", *compiling, copy.tree)


def built_environment(copy: Checkout, build_folder: Path) -> Iterator[Path]:
    """The import path of a virtual environment that the build has made."""
    above = [folder for folder in build_folder.parents if folder.is_relative_to(copy.tree)]
    for mark in (file for f in (build_folder, *above) for file in sorted(f.glob("*/pyvenv.cfg"))):
        site = Path(sysconfig.get_path("purelib", "venv", {"base": str(mark.parent)}))
        if not site.is_dir():
            raise BuildError(
                f"The build made {copy.shorten(mark.parent)} for another version of Python than "
                f"instrbench runs on. Make it with {sys.executable}."
            )
        yield site
        for file in sorted(site.glob("*.pth")):
            lines = file.read_text(errors="replace").splitlines()
            yield from (real(site / line) for line in lines if line and os.path.isdir(site / line))


def _top_modules(copy: Checkout) -> set[Path]:
    """The outermost packages, and the modules and extensions that are in none."""
    files = (file for file in files_under(copy.tree) if file.suffix in (".py", ".so"))
    tops = {top_package(file) or file for file in files if is_product(file.relative_to(copy.tree))}
    return {top for top in tops if top.name != "instrbench"}


def _files_of_own_distributions(copy: Checkout) -> Iterator[Path]:
    """The modules of what was installed from the project's folders, or under one of its names."""
    names = declared_names(copy) - {"instrbench"}
    for site in site_folders():
        for info in site.glob("*.dist-info"):
            origin = _origin(info)
            if origin.get("dir_info", {}).get("editable"):
                continue  # Its files only lead to a checkout.
            # A wheel or an archive that is kept in the tree may be anybody's.
            folder = unquote(urlparse(origin.get("url", "")).path) if "dir_info" in origin else None
            if canonicalize_name(info.stem.partition("-")[0]) in names or (
                folder and copy.is_users(folder)
            ):
                files = (site / file for file in Distribution.at(info).files or ())
                yield from (file for file in files if file.suffix in (".py", ".so"))


def _origin(info: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(json.loads((info / "direct_url.json").read_bytes()))
    return {}


def _was_copied(copy: Checkout, top: Path, other: Path) -> bool:
    """Whether `other` holds a file that `top` has in the user's tree, or that any commit has.

    Both sides must find the same answer, whichever of them was installed.
    """
    users = copy.top / top.relative_to(copy.tree)
    files = files_under(other) if other.is_dir() else [other]
    sources = [file for file in files if file.suffix == ".py" and file.stat().st_size][:_SAMPLE]
    if any(is_same_file(file, users / file.relative_to(other)) for file in sources):
        return True
    hashes = git(copy.tree, "hash-object", "--no-filters", "--", *map(str, sources)).split()
    return any(has_object(copy.tree / ".git", each) for each in hashes)


def is_same_file(first: Path, second: Path) -> bool:
    """Whether two files have the same bytes, and are not empty."""
    with suppress(OSError):
        return first.stat().st_size > 0 and filecmp.cmp(first, second, shallow=False)
    return False


def find_lacking(copy: Checkout, installed: Installed) -> dict[Path, Path]:
    """Generated files, by the name that the copy lacks: the user's, else an installed wheel's."""
    found = {}
    for place, roots in installed.items():
        if len(roots) == 1 and place.is_dir():
            own = own_copy(place, roots[0])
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
        package = top_package(copy.tree / name) or copy.tree / name.parent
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
    return is_python_without(file, FUNCTIONS)
