"""Recognising a build whose count would mislead: one that is unoptimised, or out of date.

A build such as CMake's default one records no flags, so this looks at the code itself. One without
debug information records no sources, so those are looked for among git's files.
"""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from instrbench.errors import InstrbenchError
from instrbench.host.binaries import source_names, sources_of
from instrbench.host.build import WORKER, read_dependencies
from instrbench.host.compilers import COMPILED
from instrbench.host.files import cached_per_version, is_elf, read_source
from instrbench.host.git import Repository, checked_out, git, listed
from instrbench.host.messages import some
from instrbench.host.processes import run_tool
from instrbench.host.project import is_installed
from instrbench.host.scratch import is_temporary
from instrbench.results.costs import Costs, Symbol
from instrbench.results.warnings import Coded

UNOPTIMISED = Coded(
    "unoptimised",
    "The counted code was built without optimisation, so its count says little about a release. "
    "Build with -O2, CMake's -DCMAKE_BUILD_TYPE=RelWithDebInfo, or cargo's `--release`.",
)

_LEAST_SHARE = 0.1  # of the count
_LARGEST = 64 << 20  # bytes; objdump takes seconds on more
# Any optimiser inlines these: std::forward<int>(int&), and the steps of Rust's `for`
_TRIVIAL = re.compile(
    r"&& std::(?:move|forward)<|^std::vector<.*>::operator\[\]\(unsigned long\)"
    r"|Step>::forward_unchecked$|::precondition_check$|^<I as core::\S*IntoIterator>::into_iter$"
)
#     1139:	mov    %edi,-0x14(%rbp)
_INSTRUCTION = re.compile(r"^ +[0-9a-f]+:\t(.*)", re.MULTILINE)
_FRAME = re.compile(r"movq? +%rsp,%rbp")
_VARIABLE = re.compile(r"-0x[0-9a-f]+\(%rbp\)")  # on the stack
_SPARE_REGISTER = re.compile(r"%r1[0-5]")
# A checkout writes a committed library and its sources moments apart, in either order.
_GRACE_SECONDS = 2
# /usr/lib/libz.so.1      /usr/include/stdio.h      /opt/python/lib/libpython3.11.so.1.0
SYSTEM = re.compile(
    r"(?:/usr)?/(?:s?bin|include|lib(?:32|64|exec)?)/|.*/(?:(?:lib)?python3[^/]*$|lib-dynload/)"
)
# Makefile      CMakeLists.txt      meson.build      rules.mk      build.sh
_RECIPE = re.compile(
    r"(?i:.*makefile.*)|CMakeLists\.txt|BUILD|setup\.py|.*\.(?:mk|cmake|build|bazel|ninja|toml|sh)"
)
# #include "../lib/table.h"
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<](?:[^">]*/)?([^">]+)', re.MULTILINE)


class _Sources(NamedTuple):
    """What a binary was built from."""

    needed: Sequence[Path] = ()  # An edit makes it old, even where its build overlooks that.
    guessed: Sequence[Path] = ()  # No build overlooks these, but they may be another program's.
    top: Path | None = None  # the repository, where all its sources are `guessed`


def unoptimised_warnings(costs: Costs) -> list[Coded]:
    """A warning if a good part of these costs lies in a file that was not optimised."""
    shares: Counter[str] = Counter()
    for symbol, cost in costs.functions.items():
        shares[symbol.object] += cost.self[0]
    for file, share in shares.most_common():
        if share < _LEAST_SHARE * costs.total or SYSTEM.match(file) or "/site-packages/" in file:
            continue
        own = (symbol for symbol in costs.functions if symbol.object == file)
        hottest = sorted(own, key=lambda symbol: -costs.functions[symbol].self[0])
        if any(_TRIVIAL.search(each.function) for each in hottest) or _is_plain(hottest[0]):
            return [UNOPTIMISED]
    return []


def _is_plain(symbol: Symbol) -> bool:
    with suppress(OSError):
        if os.path.isabs(symbol.object) and (found := os.stat(symbol.object)).st_size <= _LARGEST:
            return _keeps_to_the_stack(symbol.object, symbol.function, found.st_mtime_ns)
    return False


@lru_cache(maxsize=1 << 10)
def _keeps_to_the_stack(file: str, function: str, _modified: int) -> bool:
    """Whether this x86-64 function has its variables in its frame, though registers are free."""
    listing = run_tool("objdump", "-C", "--no-show-raw-insn", f"--disassemble={function}", file)
    code = _INSTRUCTION.findall(listing.output)
    variables = sum(map(bool, map(_VARIABLE.search, code)))
    spare = sum(map(bool, map(_SPARE_REGISTER.search, code)))
    has_frame = any(map(_FRAME.match, code[:3]))
    return has_frame and variables >= 0.15 * len(code) and spare <= variables / 2


def stale_warnings(
    binaries: Iterable[Path], was_built: bool = False, *, may_build: bool = True
) -> list[str]:
    """A warning for each of these that is older than one of its sources.

    `was_built` says that the project's build has just run, and `may_build` that it can.
    """
    return [
        Coded(
            "stale-build",
            f"{binary.name} is older than its source {some(sorted({f.name for f in edited}), 3)}, "
            "so old code was counted. Build it again, or give the command as the `build` setting. "
            "If the build finds nothing to do, clean first.",
        )
        for binary in sorted(set(binaries))
        if (edited := _edited_since(binary, was_built))
        if may_build or not _is_from_another_job(binary, edited)
    ]


def _edited_since(binary: Path, was_built: bool) -> list[Path]:
    if SYSTEM.match(str(binary)) or binary.is_relative_to(WORKER) or not os.path.isfile(binary):
        return []
    sources, built = _sources(str(binary)), _modified(binary) + _GRACE_SECONDS
    edited = [file for file in sources.guessed if _modified(file) > built]
    # A build that has left the binary alone shows that the guess was wrong.
    if edited and (was_built or (sources.top and _has_built(sources.top, edited, binary))):
        return []
    return edited + [file for file in sources.needed if _modified(file) > built]


@cached_per_version
def _sources(path: str) -> _Sources:
    binary = Path(path)
    if known := [source for source in sources_of(binary) if not SYSTEM.match(str(source))]:
        return _Sources(known)
    with suppress(OSError):  # Cargo lists the sources of target/release/tool in tool.d.
        named = map(Path, read_dependencies(binary.with_suffix(".d")))
        if known := [file for file in named if file.is_absolute() and file.suffix == ".rs"]:
            return _Sources(known)
    # A revision's copy has just been built. What is installed or downloaded has sources of its own.
    if is_temporary(binary) or is_installed(binary) or binary.is_relative_to(sys.prefix):
        return _Sources()
    try:
        top = Repository.around(binary.parent).top
        tracked = [top / name for name in listed(top, "ls-files")]
    except InstrbenchError:
        return _Sources()
    if binary in tracked or any(f.name[:1] == "." and top in f.parents for f in binary.parents):
        return _Sources()
    code = [file for file in tracked if file.suffix in COMPILED]
    if names := {name for name in source_names(binary) if name.endswith(COMPILED)} - {"crtstuff.c"}:
        return _by_name(names, code)
    # Stripping and link-time optimisation leave no names. The project's build must mention it.
    name = re.escape(binary.name.partition(".")[0].removeprefix("lib"))
    recipes = (_text(file) for file in tracked if _RECIPE.fullmatch(file.name))
    is_own = any(re.search(rf"(?:\b|lib){name}\b", recipe) for recipe in recipes)
    return _Sources(guessed=code, top=top) if is_own else _Sources()


def _by_name(names: Iterable[str], files: Iterable[Path]) -> _Sources:
    """Find the files of these names, and what they include. Of namesakes, the oldest is taken."""
    unused = {file.name: file for file in sorted(files, key=_modified, reverse=True)}
    units = [unused.pop(name) for name in names if name in unused]
    found = list(units)
    for file in found:
        found += (unused.pop(name) for name in _INCLUDE.findall(_text(file)) if name in unused)
    return _Sources(needed=found[len(units) :], guessed=units)


def _has_built(top: Path, edited: Iterable[Path], binary: Path) -> bool:
    """Whether anything was compiled since these edits, and no other copy of `binary` was."""
    last = max(map(_modified, edited))
    untracked = (top / name for name in listed(top, "ls-files", "--others"))
    made = {file.name for file in untracked if _modified(file) >= last and is_elf(file)}
    return bool(made) and binary.name not in made


def _is_from_another_job(binary: Path, edited: Iterable[Path]) -> bool:
    """Whether it was built after the commit, and then unpacked into a newer, clean checkout."""
    folder, times = binary.parent, binary.stat()
    if times.st_ctime < max(map(_modified, edited)) or checked_out(folder)[1] is not False:
        return False
    return times.st_mtime >= int(git(folder, "log", "-1", "--no-show-signature", "--format=%ct"))


def _text(file: Path) -> str:
    return "\n".join(read_source(str(file)))


def _modified(file: Path) -> float:
    return file.stat().st_mtime if os.path.isfile(file) else 0
