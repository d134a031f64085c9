"""Giving each side its own versions of the Python packages that the change pins differently.

Both sides share the installed packages, so a slower release of a dependency would pass. Where a
side asks for another version than is installed, that one package is installed into its copy.
"""

import configparser
import json
import os
import re
import shutil
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import Distribution
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from instrbench.errors import ReadError
from instrbench.host.files import read_whole
from instrbench.host.git import Repository, Revision
from instrbench.host.processes import Guarded
from instrbench.host.scratch import new_folder
from instrbench.measure.python.count import package_versions
from instrbench.workflows.sides.checkout import Checkout, checkout
from instrbench.workflows.sides.packages import declared_names, is_product

FOLDER = ".instrbench-packages"  # in a side's copy
_SUFFIXES = (".txt", ".in", ".lock", ".toml", ".cfg", ".yml", ".yaml")  # of files that may pin
# What is pinned in these folders is for the project's own tools.
_TOOLING = {"ci", "scripts", "tasks", "tools"}
# The worker runs on these, so they are the same on both sides.
_OUR_TOOLS = re.compile(r"instrbench|cloudpickle|pluggy|pytest(?:-.*)?|python")
# requirements-dev.txt      requirements/base.txt      constraints.txt
_REQUIREMENTS = re.compile(r".*(?:requirements|constraints)[^/]*(?:/[^/]*)?\.(?:txt|in|lock)")
# --extra-index-url https://example.com/simple      -f wheels
_SOURCE_OPTION = re.compile(r"(?:-[if]|--(?:extra-)?index-url|--find-links|--no-index)\b.*")
# -r base.txt      --constraint=pins.txt
_INCLUDE = re.compile(r"(?:-[rc]|--requirement|--constraint)[\s=]*(.+)")
#   - numpy=1.26.4      .../linux-64/numpy-1.26.4-py311h64a7726_0.conda
_CONDA = re.compile(
    r"^\s*-\s*(?:\S+::)?([\w.-]+)\s*(==?)\s*(\d[\w.]*)"
    r"|/(?:linux-\w+|noarch)/([\w.-]+)-(\d[\w.]*)-\w+\.(?:conda|tar)",
    re.M,
)
# install_requires=["six>=1.16", "rich[jupyter]"],
_INSTALL_REQUIRES = re.compile(r"install_requires\s*=\s*\[((?:[^][]|\[[^][]*\])*)\]")
_HASH = re.compile(r"""sha256["':=\s]+([0-9a-f]{64})""")  # sha256:4d7a...      "sha256": "4d7a..."

_UNREADABLE = ReadError, ValueError, LookupError, AttributeError, TypeError, configparser.Error


class Pin(NamedTuple):
    """What one file asks of one package."""

    requirement: str  # "six==1.16.0", "six<2" or "six @ git+https://..."
    file: Path  # from the repository's top
    sources: tuple[str, ...] = ()  # pip's options for where to find it
    hashes: tuple[str, ...] = ()
    is_condas: bool = False


Pins = Mapping[str, Sequence[Pin]]
"""By the packages' normalised names."""


class Unmet(NamedTuple):
    """A version that a side asks for, and does not have."""

    message: str
    was_tried: bool  # Otherwise nothing seemed to import the package.


def read_pins(copy: Checkout) -> Pins:
    """What a revision's files ask for, on this machine. An exact version hides a range."""
    found, own = defaultdict(list), declared_names(copy)
    for name in copy.files:
        is_wanted = is_product(name) or name.parent in (Path("test"), Path("tests"))
        if not is_wanted or name.parts[0] in _TOOLING:
            continue
        # The tool that a broken file is meant for says what is wrong with it.
        with suppress(*_UNREADABLE):
            for pin in _pins_in(copy.tree, name):
                with suppress(ValueError):
                    asked = Requirement(pin.requirement)
                    package = canonicalize_name(asked.name)
                    if not asked.marker or asked.marker.evaluate({"extra": ""}):
                        version = f" @ {asked.url}" if asked.url else asked.specifier
                        found[str(package)].append(pin._replace(requirement=f"{package}{version}"))
    return {
        package: [pin for pin in pins if re.search("==|@", pin.requirement)] or pins
        for package, pins in found.items()
        if package not in own and not _OUR_TOOLS.fullmatch(package)
    }


def pins_of(repository: Repository, changed: Iterable[Path], *sides: Revision) -> Sequence[Pins]:
    """The pins of each side, or nothing if they all ask for the same."""
    if not any(name.suffix in _SUFFIXES or name.name == "setup.py" for name in changed):
        return ()
    found = []
    for revision in sides:
        with checkout(repository, revision) as copy:
            found.append(read_pins(copy))
    return found if any(differing(own, found) for own in found) else ()


def differing(own: Pins, others: Sequence[Pins]) -> dict[str, Sequence[Pin]]:
    """For each package that another side pins differently, what only this side asks for."""
    found = {}
    for package, pins in own.items():
        asked = [{pin.requirement for pin in side.get(package, ())} for side in (own, *others)]
        if any(each != asked[0] for each in asked):
            common = set.intersection(*asked)
            found[package] = [pin for pin in pins if pin.requirement not in common] or pins
    return found


def install(
    copy: Checkout, own: Pins, others: Sequence[Pins], built: Sequence[Path]
) -> dict[str, Unmet]:
    """Install into the copy's FOLDER what the side needs. Return what it still lacks.

    `built` is the import path of an environment that the build has made, whose versions stand.
    """
    lacking = {
        package: max(pins)
        for package, pins in differing(own, others).items()
        if not _distribution(package, built) and not any(map(_is_installed, pins))
    }
    unmet = {name: _unmet(pin, None) for name, pin in lacking.items()}
    # A package that comes or goes is a dependency of something, whatever its modules are named.
    waiting = {name for name in lacking if any(side and name not in side for side in others)}
    waiting |= _mentioned(copy) if lacking else set()
    seen: set[str] = set()
    path = [copy.tree / FOLDER, *built, *map(Path, sys.path)]
    while waiting := waiting - seen:
        seen.add(package := waiting.pop())
        if package in lacking:
            if problem := _install(copy, lacking[package]):
                unmet[package] = _unmet(lacking[package], problem)
            else:
                del unmet[package]
        if (found := _distribution(package, path)) is not None:
            waiting |= {canonicalize_name(re.split(r"[^\w.-]", r)[0]) for r in found.requires or ()}
    return unmet


def _distribution(package: str, path: Iterable[Path]) -> Distribution | None:
    return next(iter(Distribution.discover(name=package, path=list(map(str, path)))), None)


def _is_installed(pin: Pin) -> bool:
    asked = Requirement(pin.requirement)
    if (found := _distribution(asked.name, map(Path, sys.path))) is None:
        return False
    if asked.url:
        origin = json.loads(found.read_text("direct_url.json") or "{}")
        commit = origin.get("vcs_info", {}).get("commit_id")
        return asked.url == origin.get("url") or asked.url.endswith(f"@{commit}")
    return asked.specifier.contains(found.version, prereleases=True)


def _mentioned(copy: Checkout) -> set[str]:
    """The packages whose names, or whose modules' names, stand in the revision's Python files."""
    sources = filter(Path.is_file, (copy.tree / n for n in copy.files if n.suffix == ".py"))
    words = {word for file in sources for word in re.findall(rb"\w+", file.read_bytes())}
    names = {word.decode() for word in words}
    providers = {name for entry in sys.path for name in package_versions(names, [Path(entry)])}
    return set(map(canonicalize_name, names | providers))


def _install(copy: Checkout, pin: Pin) -> str | None:
    """Install one package without its dependencies, or say why that failed."""
    if pin.is_condas:
        return "it is a package of conda's."
    if find_spec("pip"):
        tool = [sys.executable, "-m", "pip", "install", "--disable-pip-version-check", "--no-input"]
    elif uv := shutil.which("uv"):
        tool = [uv, "pip", "install", "--python", sys.executable]
    else:
        return "neither pip nor uv is installed."
    hashes = (f"--hash=sha256:{each}" for each in pin.hashes)
    wanted, target = new_folder() / "requirements.txt", new_folder()
    wanted.write_text("\n".join([*pin.sources, " ".join([pin.requirement, *hashes])]))
    command = [*tool, "--quiet", "--no-deps", "--target", str(target), "-r", str(wanted)]
    with Guarded(command, env=os.environ, cwd=copy.tree / pin.file.parent) as installer:
        status, printed = installer.wait()
    if status:
        return (printed.strip().splitlines() or [f"{tool[0]} failed."])[-1]
    # pip would not add to a namespace package that is already there.
    shutil.copytree(target, copy.tree / FOLDER, dirs_exist_ok=True)
    return None


def _unmet(pin: Pin, problem: str | None) -> Unmet:
    cause = f"could not be installed: {problem}" if problem else "no file seemed to import."
    message = (
        f"{pin.file} asks for {pin.requirement}, which {cause} Let `build` install each side's "
        'packages into its .venv, as in build = "uv sync --frozen".'
    )
    return Unmet(message, problem is not None)


def _pins_in(tree: Path, name: Path) -> Iterator[Pin]:
    """The pins in a file of any format. Most files have none."""
    file = tree / name
    if name.name in ("uv.lock", "poetry.lock", "pdm.lock") or name.match("pylock*.toml"):
        document = tomllib.loads(_text(file))
        for entry in document.get("package") or document.get("packages", ()):
            yield from _locked(entry, name)
    elif name.name == "Pipfile.lock":
        document = json.loads(_text(file))
        for package, entry in (document.get("develop", {}) | document["default"]).items():
            marker = entry.get("markers")
            yield Pin(f"{package}{entry.get('version', '')}{f'; {marker}' if marker else ''}", name)
    elif name.name in ("environment.yml", "environment.yaml", "conda-lock.yml", "pixi.lock"):
        for package, equals, version, *from_url in _CONDA.findall(_text(file)):
            series = ".*" if equals == "=" else ""
            text = f"{package}=={version}{series}" if package else "==".join(from_url)
            yield Pin(text, name, is_condas=equals != "==")
    elif name.name == "pyproject.toml":
        project = tomllib.loads(_text(file)).get("project", {})
        groups = project.get("dependencies", ()), *project.get("optional-dependencies", {}).values()
        yield from (Pin(text, name) for group in groups for text in group)
    elif name.name == "setup.cfg":
        parser = configparser.RawConfigParser()
        parser.read_string(_text(file))
        yield from (Pin(t, name) for t in parser.get("options", "install_requires").splitlines())
    elif name.name == "setup.py":
        listed = "".join(_INSTALL_REQUIRES.findall(_text(file)))
        yield from (Pin(found[2], name) for found in re.finditer(r"""(["'])(.+?)\1""", listed))
    elif _REQUIREMENTS.fullmatch(str(name)):
        yield from _required(file, name)


def _text(file: Path) -> str:
    return read_whole(file).decode(errors="replace").replace("\r\n", "\n")


def _required(file: Path, name: Path) -> Iterator[Pin]:
    """The pins of a requirements file, and of those that it includes."""
    files, lines = [file.resolve()], list[str]()
    for each in filter(Path.is_file, files):
        own = re.sub(r"(?m)(?:^|\s)#.*", "", _text(each)).replace("\\\n", " ").splitlines()
        lines += map(str.strip, own)
        included = (found[1].strip() for line in own if (found := _INCLUDE.match(line)))
        files += {(each.parent / other).resolve() for other in included} - {*files}
    sources = tuple(filter(_SOURCE_OPTION.fullmatch, lines))
    for line in lines:
        text = line.partition(" --")[0].strip()
        if text.endswith(".whl") and " @" not in text and "://" not in text:
            yield _from_wheel(text, name)
        else:
            yield Pin(text, name, sources, tuple(_HASH.findall(line)))


def _from_wheel(path: str, name: Path) -> Pin:
    package, version, *_ = parse_wheel_filename(Path(path).name)
    return Pin(f"{package}=={version}", name, ("--no-index", f"--find-links {Path(path).parent}"))


def _locked(entry: dict[str, Any], name: Path) -> Iterator[Pin]:
    """The pin of one entry of uv's, Poetry's, PDM's or the standard lock file."""
    markers = entry.get("resolution-markers") or entry.get("marker") or entry.get("markers") or ()
    markers = markers.values() if isinstance(markers, dict) else markers
    with suppress(ValueError, KeyError):  # Some name groups and extras, which may all be wanted.
        texts = [markers] if isinstance(markers, str) else markers
        if texts and not any(Marker(t).evaluate() or "extra" in t for t in texts):
            return
    source = entry.get("source") or entry.get("vcs") or entry.get("archive") or {}
    kind, url = source.get("type"), source.get("url", "")
    if {"editable", "virtual", "directory"} & {*source, *entry, kind}:
        return  # It is part of the repository.
    package, hashes = entry["name"], tuple(_HASH.findall(json.dumps(entry, default=str)))
    index = source.get("registry") or entry.get("index") or (url if kind == "legacy" else "")
    files = [each.get("path") for each in (source, *entry.get("wheels", ()))]
    files.append(url if kind == "file" else None)
    if "git" in source:  # https://example.com/six?rev=main#4d7a2146...
        address, _, commit = source["git"].partition("#")
        yield Pin(f"{package} @ git+{address.partition('?')[0]}@{commit}", name)
    elif kind == "git":
        commit = source.get("resolved_reference") or source["commit-id"]
        yield Pin(f"{package} @ git+{url}@{commit}", name)
    elif "://" in url and not index:
        yield Pin(f"{package} @ {url}", name, hashes=hashes)
    else:
        folder = index or next((str(Path(file).parent) for file in files if file), "")
        sources: tuple[str, ...] = ("--no-index", f"--find-links {folder}") if folder else ()
        if "://" in index:  # For the public index, the user's own settings say where it is.
            sources = () if "://pypi.org/" in index else (f"--index-url {index}",)
        yield Pin(f"{package}=={entry['version']}", name, sources, hashes)
