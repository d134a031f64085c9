"""Keeping a base's build and counts, so that the next comparison with it does only the head.

An entry is found by all that is known to go into it beforehand: the commit, the head's files laid
over it, the settings, the variables and the installed tools. It then lists the files that were
read, and holds only while they are the same. Whatever cannot be read or written is done afresh.
"""

import hashlib
import json
import os
import re
import sys
import time
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from glob import glob
from itertools import islice
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from instrbench.errors import InstrbenchError
from instrbench.host.build import read_dependencies
from instrbench.host.compilers import COMPILED
from instrbench.host.files import digest, write_atomically
from instrbench.host.processes import run_tool
from instrbench.host.project import is_installed, is_standard
from instrbench.host.scratch import cache_folder, is_temporary, new_folder
from instrbench.measure.benchmark import Benchmark, Results, RunOptions
from instrbench.measure.finishing import without_secrets
from instrbench.measure.python.launch import PACKAGE
from instrbench.measure.valgrind import machine_environment
from instrbench.results.artifact import Artifact
from instrbench.results.names import owner_of
from instrbench.results.stats import CallgrindStats
from instrbench.workflows.sides.checkout import Checkout, files_under, remove_file
from instrbench.workflows.sides.isolation import Used, is_written_since, own_cache
from instrbench.workflows.sides.packages import declared_names

_MOST_FILES = {".tar": 4, ".crates": 6}  # of a project's archives, which are large
_MOST_SEARCHED = 20_000  # files in a folder that a variable names

_DAY = 24 * 60 * 60
# The variables that differ between terminals and between CI jobs, and that no build goes by.
_INCIDENTAL = re.compile(
    r"(?:GITHUB|RUNNER|ACTIONS?|INPUT|CI|GITLAB|BUILDKITE|CIRCLE|INSTRBENCH|SSH|XDG_SESSION|DBUS"
    r"|SYSTEMD|TERM|TMUX|VSCODE|KITTY)(?:_\w+)?|_|(?:OLD)?PWD|SHLVL|HOSTNAME|COLUMNS|LINES|WINDOWID"
    r"|INVOCATION_ID|JOURNAL_STREAM|BUILD_(?:ID|NUMBER|TAG|URL)|\w*_TOKEN"
)
_SEARCH_VARIABLE = re.compile(
    r"\w+_PATH|(?!CCACHE|CARGO|INSTRBENCH|XDG)\w+_DIR|CPATH|\w*FLAGS|CC|CXX|LIBS"
)
_ABSOLUTE = re.compile(r"""(?:(?<![\w./}])|(?<=-[IL]))/[^\s:;,"']+""")  # -I/opt/zlib/include
_BUILD_INPUT = re.compile(r".*\.(?:[ch](?:c|h|pp|xx)?|a|o|so[.\d]*|cmake|pc|sh)")
_PACKAGE_LISTS = "/var/lib/dpkg/status", "/var/lib/rpm/rpmdb.sqlite", "/lib/apk/db/installed"
# The settings that only judge counts, or say how fast to get them.
_NOT_COUNTED_BY = {
    *("limit", "limits", "renames", "strict", "fail_on_improvement"),
    *("jobs", "time", "count_all"),
}
_NO_INPUTS = ("/proc/", "/sys/", "/dev/")
_CRATE = re.compile(r"(.+)-([0-9a-f]{16})")  # serde-0f1e2d3c4b5a6978

VERSION = re.compile(r"(?<![a-z])version", re.I)  # _version.py, but not conversions.py
_DOWNLOADS = (*COMPILED, ".py", ".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst")
_PROJECTS = {"pyproject.toml", "setup.py", "instrbench.toml", "requirements.txt", "Cargo.toml"}


class MustBuild(Exception):
    """A kept build cannot stand in for running the command."""


@dataclass
class Cache:
    """The cache, for one comparison."""

    began: float = field(default_factory=time.time)
    head: Checkout | None = None  # once it is built
    restored: set[Path] = field(default_factory=set)  # the trees whose build was skipped
    read: set[str] = field(default_factory=set)  # more files that the benchmarks are known to read

    def entry(
        self, copy: Checkout, laid: Iterable[Path], commands: str, *choices: object
    ) -> "Entry":
        """The entry of a checkout in which these files have been `laid`, before it is built."""
        files = {str(name): _digest(copy.tree / name) for name in laid}
        variables = {
            name: value
            for name, value in sorted(os.environ.items())
            if re.search(rf"\$\{{?{re.escape(name)}\b", commands) or not _INCIDENTAL.fullmatch(name)
        }
        places = [commands, *(v for n, v in variables.items() if _SEARCH_VARIABLE.fullmatch(n))]
        places += (f"{v}/include {v}/lib" for n, v in variables.items() if n.endswith("_ROOT"))
        is_compiled = commands or any(name.suffix in COMPILED for name in copy.files)
        libraries = sorted(_libraries(copy, places)) if is_compiled else []
        resolved = sorted(_resolved(self.head)) if self.head else []
        own = copy.revision.commit, copy.tree, copy.files, files, commands, choices
        key = _key(own, variables, libraries, resolved, _tools(), _rustc(copy))
        return Entry(self, copy, _folder(copy) / key)


@dataclass(frozen=True)
class Entry:
    """What is kept of one base: an archive of its built tree, artifacts, and an index of them."""

    cache: Cache
    copy: Checkout
    stem: Path

    @cached_property
    def _index(self) -> dict[str, Any]:
        """Read the index, or return an empty one if a file outside the project has changed.

        `files` has the hashes of what was read, and `counts` where each benchmark's counts are.
        """
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            index: dict[str, Any] = json.loads(self.stem.with_suffix(".json").read_bytes())
            outside = (f for f in index["files"] if not f.startswith(f"{self.copy.tree}/"))
            if all(_digest(Path(f)) == index["files"][f] for f in outside):
                return {"files": index["files"], "counts": dict(index["counts"])}
        self._drop_build()
        return {"files": {}, "counts": {}}

    @property
    def files(self) -> dict[str, str | None]:
        """The hash of each file that went into the build or the counts."""
        files: dict[str, str | None] = self._index["files"]
        return files

    def restore_build(self) -> bool:
        """Replace the checkout with the built one, if that is kept."""
        tree, unpacked = self.copy.tree, new_folder()
        if not self.files or not _unpack(self.stem.with_suffix(".tar"), unpacked):
            return False
        for name in {*os.listdir(tree)} - {".git"}:
            remove_file(tree, Path(name))
        now = time.time()  # Otherwise its binaries might seem older than newly installed headers.
        for file in list(unpacked.rglob("*")):
            os.utime(file, (now, now), follow_symlinks=False)
        for each in list(unpacked.iterdir()):
            each.rename(tree / each.name)
        self.cache.restored.add(tree)
        return True

    def check_outside(self, made: Mapping[Path, str]) -> None:
        """Raise if the head `made` code outside its copy, which a skipped build might replace."""
        is_known = all(self.files.get(str(file)) == made[file] for file in made)
        if self.copy.tree in self.cache.restored and not is_known:
            self._drop_build()
            raise MustBuild

    def _drop_build(self) -> None:
        with suppress(OSError):
            self.stem.with_suffix(".tar").unlink()

    def keep_build(self, without: Iterable[Path | str]) -> None:
        tree = self.copy.tree
        listed = (file for file in tree.rglob("*.d") if file.is_file())
        headers = {Path(name) for file in listed for name in read_dependencies(file)}
        outside = {h for h in headers if h.is_absolute() and not h.is_relative_to(tree)}
        left_out = (f"--exclude=./{name}" for name in (".git", *without))
        if _pack(self.stem.with_suffix(".tar"), tree, "--no-wildcards", *left_out, "."):
            self._save({*outside, Path(sys.executable)})

    def counts(
        self, benchmarks: Iterable[Benchmark[Any]], options: RunOptions
    ) -> dict[str, CallgrindStats]:
        """The kept results of these benchmarks."""
        files, counts = self.files, self._index["counts"]
        inside = (file for file in files if file.startswith(f"{self.copy.tree}/"))
        # The earlier comparison may not have traced what its benchmarks read.
        is_unknown = any(str(file) not in files and _is_data(file) for file in self._inputs())
        if is_unknown or any(_digest(Path(file)) != files[file] for file in inside):
            counts.clear()
        results: dict[str, CallgrindStats] = {}
        load = cache(Artifact.load)
        for benchmark, key in _keys(benchmarks, options):
            with suppress(InstrbenchError, LookupError, TypeError, ValueError):
                known, file, names = counts[benchmark.name]
                if known == key:
                    results |= {each: load(self.stem.with_name(file))[each] for each in names}
        return results

    def keep_counts(
        self, benchmarks: Sequence[Benchmark[Any]], options: RunOptions, new: Artifact, used: Used
    ) -> None:
        """Keep the results of the benchmarks that did not fail."""
        if not new:
            return
        known = {benchmark.name for benchmark in benchmarks}
        owners = {result: owner_of(result, known) for result in new}
        file = self.stem.with_name(f"{self.stem.name}-{os.urandom(4).hex()}.json")
        with suppress(InstrbenchError, OSError):
            Artifact(new).save(file)
            for benchmark, key in _keys(benchmarks, options):
                names = [result for result in new if owners[result] == benchmark.name]
                if names and all(new[each].error is None for each in names):
                    self._index["counts"][benchmark.name] = key, file.name, names
            self._save(self._inputs().union(*used.values()))

    def keeping_functions(self, benchmark: Benchmark[Any]) -> Benchmark[Any]:
        """The benchmark, with a pass for Python functions that runs only once for each count."""
        if (divide := benchmark.target.python_functions) is None:
            return benchmark

        def divide_once(each: Benchmark[Any], options: RunOptions, results: Results) -> Results:
            name, stats = each.name, results[each.name]
            key = _key(name, stats.plan, stats.events, options.full_detail)
            file = self.stem.with_name(f"{self.stem.name}-{key}.json")
            with suppress(InstrbenchError):
                kept = Artifact.load(file)[name]
                return {
                    name: replace(stats, call_tree=kept.call_tree, source_text=kept.source_text)
                }
            divided = without_secrets(each, divide(each, options, results))
            if divided[name].warnings == stats.warnings:
                with suppress(InstrbenchError):
                    Artifact(divided).save(file)
            return divided

        return replace(benchmark, target=replace(benchmark.target, python_functions=divide_once))

    def _inputs(self) -> set[Path]:
        """The outside files that the benchmarks read, without those that they write, like logs."""
        return {Path(f) for f in self.cache.read if not is_written_since(f, self.cache.began)}

    def _save(self, files: Iterable[Path]) -> None:
        """Write the index, with the hashes of these files added."""
        for file in files:
            is_passing = is_temporary(file) or str(file).startswith(_NO_INPUTS)
            if file.is_relative_to(self.copy.tree) or not is_passing:
                self.files[str(file)] = _digest(file)
        with suppress(InstrbenchError):
            write_atomically(self.stem.with_suffix(".json"), json.dumps(self._index))


def restore_crates(copy: Checkout) -> None:
    """Give a checkout the dependencies that Cargo has last built in this place."""
    if _has_crates(copy):
        _unpack(_crates_archive(copy), copy.tree)


def keep_crates(copy: Checkout) -> None:
    """Keep Cargo's builds of downloaded crates. Those of the project's own are never kept here.

    Cargo tells a download's build by its version and flags, but any other only by its files' times.
    """
    if not _has_crates(copy):
        return
    kept: list[Path] = []
    for manifest in (copy.tree / name for name in copy.files if name.name == "Cargo.toml"):
        with suppress(OSError, ValueError, LookupError):
            crates = tomllib.loads(manifest.with_name("Cargo.lock").read_text())["package"]
            downloads = {c["name"] for c in crates} - {
                c["name"] for c in crates if "source" not in c
            }
            target = manifest.with_name("target")
            for marks in (*target.glob("*/.fingerprint"), *target.glob("*/*/.fingerprint")):
                units = filter(None, map(_CRATE.fullmatch, os.listdir(marks)))
                hashes = {unit[2] for unit in units if unit[1] in downloads}
                kept += (
                    f for f in marks.parent.glob("*/*") if f.name.partition(".")[0][-16:] in hashes
                )
    archive, names = _crates_archive(copy), sorted(f"./{f.relative_to(copy.tree)}" for f in kept)
    listed = {line.rstrip("/") for line in run_tool("tar", "-tf", archive).output.splitlines()}
    if not listed.issuperset(names):
        (listing := new_folder() / "names").write_bytes(os.fsencode("\0".join(names)))
        _pack(archive, copy.tree, "--null", f"--files-from={listing}")


def _has_crates(copy: Checkout) -> bool:
    """Whether it is built by Cargo, without vendored crates, which a change may edit."""
    names = {name.name for name in copy.files}
    return "Cargo.toml" in names and ".cargo-checksum.json" not in names


def _crates_archive(copy: Checkout) -> Path:
    return _folder(copy) / f"{_key(copy.tree, _rustc(copy))}.crates"


def _rustc(copy: Checkout) -> str:
    has_rust = any(name.suffix == ".rs" for name in copy.files)
    return (
        run_tool(os.environ.get("RUSTC", "rustc"), "-vV", cwd=copy.tree).output if has_rust else ""
    )


def _folder(copy: Checkout) -> Path:
    return cache_folder("bases") / _key(copy.top)


def _pack(archive: Path, tree: Path, *what: str) -> bool:
    """Write an archive whole or not at all, and remove the project's oldest of its kind."""
    partial = archive.with_name(f"{archive.name}.{os.getpid()}")
    try:
        archive.parent.mkdir(parents=True, exist_ok=True)
        # This format keeps the fractions of a second that build tools compare.
        if run_tool("tar", "--format=posix", "-cf", partial, "-C", tree, *what).status:
            return False
        partial.replace(archive)
        newest = sorted(archive.parent.glob(f"*{archive.suffix}"), key=os.path.getmtime)[::-1]
        for old in newest[_MOST_FILES[archive.suffix] :]:
            old.unlink()
    except OSError:
        return False
    finally:
        with suppress(OSError):
            partial.unlink()
    return True


def _unpack(archive: Path, tree: Path) -> bool:
    if (
        not archive.is_file()
        or run_tool("tar", "--no-same-owner", "-xf", archive, "-C", tree).status
    ):
        return False
    with suppress(OSError):
        os.utime(archive)
    return True


def _keys(
    benchmarks: Iterable[Benchmark[Any]], options: RunOptions
) -> Iterator[tuple[Benchmark[Any], str]]:
    """The benchmarks whose counts can be kept, each with a hash of how it is to be counted."""
    for benchmark in benchmarks:
        if benchmark.target.parts or benchmark.definition.language == "inductor":
            continue  # Their passes need what counting has found out.
        settings = {k: v for k, v in vars(benchmark.settings).items() if k not in _NOT_COUNTED_BY}
        given = benchmark.task, benchmark.definition, benchmark.number, benchmark.limit
        variables = {k: v for k, v in benchmark.process_environment.items() if k != "LD_PRELOAD"}
        way = settings, given, variables, benchmark.cwd, options.repeats, options.full_detail
        own = (name for name in options.plans if name.startswith(benchmark.name))
        plans = {name: options.plans[name] for name in own if owner_of(name, [benchmark.name])}
        yield benchmark, _key(way, plans)


def _is_data(file: Path) -> bool:
    """Whether this is a file of the user's, for which no list of packages answers."""
    is_ours = is_temporary(file) or file.is_relative_to(own_cache())
    is_packaged = is_installed(file) or is_standard(file) or file.is_relative_to(PACKAGE)
    is_systems = str(file).startswith(("/usr/", "/etc/", *_NO_INPUTS))
    return not (is_ours or is_packaged or is_systems) and file.is_file()


def _key(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def _digest(file: Path) -> str | None:
    with suppress(OSError):
        return digest(file) if file.is_file() else None
    return None


def _stamp(file: str) -> tuple[str, str]:
    """What shows that a file was replaced. CI installs some tools anew for each job."""
    with suppress(OSError):
        status = os.stat(file)
        is_new = time.time() - status.st_mtime < _DAY
        return file, str(_digest(Path(file)) if is_new else (status.st_size, status.st_mtime_ns))
    return file, ""


def _tools() -> object:
    """The programs on PATH, the system's and Python's packages, and instrbench itself."""
    # There are thousands of programs, so they stay strings, and /bin is not listed beside /usr/bin.
    folders = dict.fromkeys(map(os.path.realpath, filter(os.path.isabs, os.get_exec_path())))
    programs = (
        f"{folder}/{name}"
        for folder in folders
        for name in sorted(glob("*", root_dir=folder, include_hidden=True))
    )
    records = (
        file for entry in sys.path for file in sorted(Path(entry).glob("*.dist-info/RECORD"))
    )
    files = *map(Path, _PACKAGE_LISTS), *records, *files_under(PACKAGE)
    python = sys.executable, sys.version, sys.path
    return list(map(_stamp, programs)), list(map(_digest, files)), python, machine_environment()


def _libraries(copy: Checkout, texts: Iterable[str]) -> set[tuple[str, str]]:
    """The sources and libraries at the paths in these texts, and those installed by hand."""
    named = {Path(path) for text in texts for path in _ABSOLUTE.findall(text)}
    files = [*Path("/usr/local/lib").glob("*")]
    for path in {*named, Path("/usr/local/include")}:
        if not copy.is_users(path) and len(path.parts) > 2:
            files += [path, *islice(files_under(path), _MOST_SEARCHED)]
    return {_stamp(str(file)) for file in files if _BUILD_INPUT.fullmatch(file.name)}


def _hash_sources(files: Iterable[Path]) -> set[str | None]:
    """Hash the sources and archives, but no version.h: builds write their commit into that."""
    return {_digest(f) for f in files if f.suffix in _DOWNLOADS and not VERSION.search(f.stem)}


def _resolved(head: Checkout) -> Iterator[str]:
    """What the head's build has just chosen for what the project leaves unpinned.

    That is the versions of packages, and any source or archive that it may have downloaded.
    """
    tracked = {head.tree / name for name in head.files}
    if made := _hash_sources(file for file in files_under(head.tree) if file not in tracked):
        yield from map(str, made - _hash_sources(tracked))  # A build may copy its own sources.
    own = declared_names(head)
    for project in {head.tree / name.parent for name in head.files if name.name in _PROJECTS}:
        for info in project.glob("*/lib/python*/site-packages/*.dist-info"):
            if canonicalize_name(info.name.partition("-")[0]) not in own:
                yield info.name
        if (lock := project / "Cargo.lock").relative_to(head.tree) not in head.files:
            yield str(_digest(lock))
