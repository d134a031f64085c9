"""Recognising a build whose count would mislead: one that is unoptimised, or out of date.

A build such as CMake's default one records no flags, so this looks at the code itself.
"""

import math
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from instrbench.errors import InstrbenchError
from instrbench.host.binaries import source_names, sources_of
from instrbench.host.build import WORKER
from instrbench.host.compilers import COMPILED
from instrbench.host.files import cached_per_version, is_elf, read_source
from instrbench.host.git import Repository, listed
from instrbench.host.messages import some
from instrbench.host.processes import run_tool
from instrbench.host.project import is_installed
from instrbench.results.costs import UNKNOWN, Costs, Symbol
from instrbench.results.warnings import Coded

UNOPTIMISED = Coded(
    "unoptimised",
    "The counted code was built without optimisation, so its count says little about a release. "
    "Build with -O2, CMake's -DCMAKE_BUILD_TYPE=RelWithDebInfo, or cargo's `--release`.",
)

_LEAST_SHARE = 0.1  # of the count
_LARGEST = 64 << 20  # bytes; objdump takes seconds on more
# Others have built these: /usr/lib/libz.so.1, a wheel's extension, and Python with its own
_PACKAGED = re.compile(
    r"(?:/usr)?/(?:s?bin|lib\w*)/|.*/(?:site-packages/|lib-dynload/|(?:lib)?python3[^/]*$)"
)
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


def unoptimised_warnings(costs: Costs) -> list[Coded]:
    """A warning if a good part of these costs lies in a file that was not optimised."""
    shares: Counter[str] = Counter()
    for symbol, cost in costs.functions.items():
        shares[symbol.object] += cost.self[0]
    for file, share in shares.most_common():
        if share < _LEAST_SHARE * costs.total or _PACKAGED.match(file):
            continue
        own = (symbol for symbol in costs.functions if symbol.object == file)
        hottest = sorted(own, key=lambda symbol: -costs.functions[symbol].self[0])
        if any(_TRIVIAL.search(each.function) for each in hottest) or _is_plain(hottest[0]):
            return [UNOPTIMISED]
    return []


def _is_plain(symbol: Symbol) -> bool:
    if symbol.object == UNKNOWN or not os.path.isabs(symbol.object):
        return False
    try:
        found = os.stat(symbol.object)
    except OSError:
        return False
    is_small = found.st_size <= _LARGEST
    return is_small and _keeps_to_the_stack(symbol.object, symbol.function, found.st_mtime_ns)


@lru_cache(maxsize=1 << 10)
def _keeps_to_the_stack(file: str, function: str, _modified: int) -> bool:
    """Whether this x86-64 function has its variables in its frame, though registers are free."""
    listing = run_tool("objdump", "-C", "--no-show-raw-insn", f"--disassemble={function}", file)
    code = _INSTRUCTION.findall(listing.output)
    variables = sum(map(bool, map(_VARIABLE.search, code)))
    spare = sum(map(bool, map(_SPARE_REGISTER.search, code)))
    has_frame = any(map(_FRAME.match, code[:3]))
    return has_frame and variables >= 0.15 * len(code) and spare <= variables / 2


def stale_warnings(binaries: Iterable[Path], was_built: bool = False) -> list[str]:
    """A warning for each of these that is older than one of its sources.

    `was_built` says that the project's build has just run.
    """
    return [
        Coded(
            "stale-build",
            f"{binary.name} is older than its source {some(edited, 3)}, so old code was counted. "
            "Build it again, or give the command as the `build` setting.",
        )
        for binary in sorted(set(binaries))
        if (edited := _edited_since(binary, was_built))
    ]


def _edited_since(binary: Path, was_built: bool) -> list[str]:
    if SYSTEM.match(str(binary)) or binary.is_relative_to(WORKER) or not os.path.isfile(binary):
        return []
    sources, stripped_in = _sources(str(binary))
    built = binary.stat().st_mtime + _GRACE_SECONDS
    edited = [file for file in sources if _modified(file) > built]
    if edited and stripped_in:  # Its sources are not known, but any build since has seen to it.
        last = math.inf if was_built else _last_build(stripped_in, built)
        edited = [file for file in edited if _modified(file) > last + _GRACE_SECONDS]
    return sorted({file.name for file in edited})


@cached_per_version
def _sources(path: str) -> tuple[list[Path], Path | None]:
    """Find a binary's sources. For a stripped one, give all that may be, and their repository."""
    binary = Path(path)
    if known := [source for source in sources_of(binary) if not SYSTEM.match(str(source))]:
        return known, None
    # A library that is installed, committed or downloaded has sources of its own.
    if is_installed(binary) or binary.is_relative_to(sys.prefix):
        return [], None
    try:
        top = Repository.around(binary.parent).top
        tracked = [top / name for name in listed(top, "ls-files")]
    except InstrbenchError:
        return [], None
    if binary in tracked or any(f.name[:1] == "." and top in f.parents for f in binary.parents):
        return [], None
    if names := source_names(binary):  # Of several files with one name, the oldest is taken.
        namesakes = sorted((f for f in tracked if f.name in names), key=_modified, reverse=True)
        return list({file.name: file for file in namesakes}.values()), None
    # Only a binary that the project's build mentions can be its own.
    name = re.escape(binary.name.partition(".")[0].removeprefix("lib"))
    recipes = (read_source(str(file)) for file in tracked if _RECIPE.fullmatch(file.name))
    is_own = any(re.search(rf"(?:\b|lib){name}\b", "\n".join(lines)) for lines in recipes)
    return [file for file in tracked if is_own and file.suffix in COMPILED], top


def _last_build(top: Path, after: float) -> float:
    """When the newest object or program was made in this repository, if that is `after` a time."""
    untracked = (top / name for name in listed(top, "ls-files", "--others"))
    return max((_modified(f) for f in untracked if _modified(f) > after and is_elf(f)), default=0)


def _modified(file: Path) -> float:
    return file.stat().st_mtime if os.path.isfile(file) else 0
