"""Checking that this machine can count, by counting."""

import platform
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from instrbench.errors import InstrbenchError, ToolError
from instrbench.host.compilers import Compiler, find_compiler
from instrbench.host.scratch import cache_folder, full_disk_hint, scratch_folder, temporary_folder
from instrbench.measure import returns
from instrbench.measure.failures import log_warnings
from instrbench.measure.valgrind import find_valgrind, python_name
from instrbench.results.stats import CallgrindStats
from instrbench.timer import Timer

_COPY = "char *copy = strdup(text); keep(copy); free(copy);"
_TRIALS = {
    "c": (_COPY, 'char text[] = "instrbench";', "#include <stdlib.h>\n#include <string.h>"),
    "c++": ("int *value = new int; keep(value); delete value;", "", ""),
    "rust": ("keep(vec![1u8; 100]);", "", ""),
    "python": ("sorted(values)", "values = [3, 1, 2]", ""),
}


@dataclass(frozen=True)
class Finding:
    subject: str
    state: str  # "ok", "note" (something optional is missing) or "PROBLEM"
    detail: str


def diagnose() -> Iterator[Finding]:
    """One finding for each thing that counting needs or can use."""
    valgrind = _check("Valgrind", _valgrind)
    yield valgrind
    yield _check("cache", _cache)
    results: dict[str, CallgrindStats] = {}
    for language in _TRIALS:
        trial = partial(_trial, language, results, can_count=valgrind.state == "ok")
        yield _check(language.title(), trial, optional=language == "rust")
    if valgrind.state == "ok":
        yield _check("functions", _functions, optional=True)
        yield _check("debug information", _debug_information, optional=True)
    if "c" in results:
        yield _check("libc symbols", partial(_libc_symbols, results["c"]), optional=True)
    yield _check("git", _git, optional=True)


def _check(subject: str, probe: Callable[[], str], optional: bool = False) -> Finding:
    try:
        return Finding(subject, "ok", probe())
    except InstrbenchError as error:
        return Finding(subject, "note" if optional else "PROBLEM", str(error))


def _valgrind() -> str:
    found = find_valgrind()
    return f"{found.version} on {platform.machine()}, presenting {' '.join(found.cpu_features)}"


def _cache() -> str:
    folder = cache_folder("builds", for_programs=True).parent
    if hint := full_disk_hint(folder) or full_disk_hint(scratch_folder()):
        raise ToolError(hint.strip())
    if folder.is_relative_to(scratch_folder()):
        return "temporary, as the home folder cannot hold it; set INSTRBENCH_CACHE_DIR to keep one"
    return str(folder)


def _trial(language: str, results: dict[str, CallgrindStats], can_count: bool) -> str:
    name = python_name() if language == "python" else find_compiler(language).name
    if not can_count:
        return f"{name}, not tried without Valgrind"
    first, second = Timer(*_TRIALS[language], language=language).collect_callgrind(1, repeats=2)
    if first.counts() != second.counts():
        raise ToolError(f"{name}: {first.warnings[-1]}")
    results[language] = first
    return f"{name}: a trial counted {first.counts():,} twice"


def _functions() -> str:
    if not returns.sees_returns():
        raise ToolError(
            f"{returns.LOSES_RETURNS}. Totals and self costs are right. --function is refused, "
            "and calls, Python functions and system calls are left out."
        )
    return "Callgrind tells them apart"


def _debug_information() -> str:
    compilers = [
        find_compiler("c"),
        *([find_compiler("c", "clang")] if shutil.which("clang") else []),
    ]
    for compiler in compilers:
        for problem in debug_information_problems(compiler):
            raise ToolError(f"With `-g` from {compiler.name}, counting may fail. {problem}")
    return f"Valgrind reads that of {' and '.join(dict.fromkeys(c.name for c in compilers))}"


def debug_information_problems(compiler: Compiler) -> list[str]:
    """What Valgrind cannot read of a program that this compiler has built with `-g`."""
    with temporary_folder() as folder:
        returns.run_probe(compiler, ["-g"], [], folder)
        logs = [log.read_text(errors="replace") for log in folder.glob("log.*")]
    return log_warnings("".join(logs))


def _libc_symbols(stats: CallgrindStats) -> str:
    if any("libc" in name.object and name.file == "???" for name in stats.costs.functions):
        raise ToolError(
            "libc's inner functions have no names. Counts are right; for clearer diffs install its "
            "debug symbols (`apt install libc6-dbg`)."
        )
    return "found"


def _git() -> str:
    if not shutil.which("git"):
        raise ToolError("not found. `compare` and `bisect` need it (`apt install git`).")
    return "found"
