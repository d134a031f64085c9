"""Finishing any benchmark's result: advice on a failure, warnings on the build, and no secrets."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from instrbench.errors import InstrbenchError, MeasurementError
from instrbench.host.binaries import source_names, sources_of
from instrbench.host.build import WORKER, DoesNotBuild
from instrbench.host.git import Repository, listed
from instrbench.host.processes import TimedOut
from instrbench.host.secrets import Secrets, passed_variables
from instrbench.host.words import some
from instrbench.measure.benchmark import Benchmark, Results, Skipped, UncountedWork
from instrbench.measure.compiled.code import CompiledCode
from instrbench.measure.python.search_path import is_installed
from instrbench.measure.unoptimised import unoptimised_warnings
from instrbench.results.definition import TaskSpec
from instrbench.results.stats import CallgrindStats
from instrbench.results.warnings import Coded, code_of

# What Python, libc, C++ and Rust print when they get no memory.
_NO_MEMORY = re.compile(r"MemoryError|Cannot allocate memory|bad_alloc|memory allocation of \d+")
FIXED_ENVIRONMENT = (
    "It ran without your environment variables. If it needs some, name them in the setting "
    "`pass-environ`, or give a Timer `environ=`."
)

_ADDRESS_LIMIT = "Under Valgrind a process cannot reserve more than about 60 GiB of addresses."

_USERS_WORDS = ("sources", "flags", "environ", "params")  # the fields of a Definition
# A checkout writes a committed library and its sources moments apart, in either order.
_GRACE_SECONDS = 2
# /usr/lib/libz.so.1      /usr/include/stdio.h      /opt/python/lib/libpython3.11.so.1.0
SYSTEM = re.compile(
    r"(?:/usr)?/(?:s?bin|include|lib(?:32|64|exec)?)/|.*/(?:(?:lib)?python3[^/]*$|lib-dynload/)"
)


@contextmanager
def with_advice(benchmark: Benchmark[Any]) -> Iterator[None]:
    """Add to a failure its likely causes."""
    try:
        yield
    except MeasurementError as error:
        said = error.args[0]
        if isinstance(error, DoesNotBuild):
            if any(" " in flag for flag in benchmark.definition.flags):
                said += '\nEach of `flags` reaches the compiler as one word: `["-O3", "-Wall"]`.'
        elif _NO_MEMORY.search(said):
            said += f"\n{_ADDRESS_LIMIT}"
        elif not (
            isinstance(error, Skipped | TimedOut | UncountedWork)
            or getattr(benchmark.code, "inherit_environ", False)
        ):
            said += f"\n{FIXED_ENVIRONMENT}"
        error.args = (said, *error.args[1:])
        raise


def with_input_warnings(benchmark: Benchmark[Any], stats: CallgrindStats) -> CallgrindStats:
    """Add warnings about the build, and the names of the variables that were passed on."""
    if stats.error is not None:
        return stats
    ran = {symbol.object for symbol in stats.costs.functions}
    binaries = [Path(name) for name in ran if name.startswith("/")]
    if isinstance(benchmark.code, CompiledCode):
        binaries += benchmark.code.prebuilt(benchmark.home)
    found = [*stale_warnings(binaries), *unoptimised_warnings(stats.costs)]
    passed = " ".join(passed_variables(benchmark.settings.pass_environ))
    return replace(
        stats,
        warnings=tuple(dict.fromkeys([*stats.warnings, *found])),
        facts={**stats.facts, **({"pass-environ": passed} if passed else {})},
    )


def without_secrets(benchmark: Benchmark[Any], results: Results) -> Results:
    """Take the values of secret variables out of all the text in these results."""
    secrets = Secrets(benchmark.settings.pass_environ)

    def label(value: Any) -> Any:
        if isinstance(value, str):
            return secrets.out_of_label(value)
        if isinstance(value, Mapping):
            return {key: label(each) for key, each in value.items()}
        return type(value)(map(label, value)) if type(value) in (list, tuple) else value

    def clean(stats: CallgrindStats) -> CallgrindStats:
        made = stats.definition
        return replace(
            stats,
            task_spec=TaskSpec(**label(vars(stats.task_spec))),
            definition=made and replace(made, **{n: label(getattr(made, n)) for n in _USERS_WORDS}),
            facts=label(stats.facts),
            source_text=label(stats.source_text),
            stmt_callgrind_out=label(stats.stmt_callgrind_out),
            error=stats.error and secrets.out_of(stats.error),
            warnings=tuple(Coded(code_of(w), secrets.out_of(w)) for w in stats.warnings),
            uncounted=tuple(map(secrets.out_of, stats.uncounted)),
        )

    return {secrets.out_of_name(name): clean(stats) for name, stats in results.items()}


def stale_warnings(binaries: Iterable[Path]) -> list[str]:
    """A warning for each of these that is older than a source in its debug information."""
    return [
        Coded(
            "stale-build",
            f"{binary.name} is older than its source {some(edited, 3)}, so old code was counted. "
            "Build it again, or give the command as the `build` setting.",
        )
        for binary in sorted(set(binaries))
        if (edited := _edited_since(binary))
    ]


def _edited_since(binary: Path) -> list[str]:
    if SYSTEM.match(str(binary)) or binary.is_relative_to(WORKER) or not os.path.isfile(binary):
        return []
    built = binary.stat().st_mtime
    sources = (each for each in _sources(binary, built) if os.path.isfile(each))
    return sorted({each.name for each in sources if each.stat().st_mtime > built + _GRACE_SECONDS})


@lru_cache(maxsize=1 << 10)
def _sources(binary: Path, _built: float) -> list[Path]:
    known = [source for source in sources_of(binary) if not SYSTEM.match(str(source))]
    return known or _namesakes(binary)


def _namesakes(binary: Path) -> list[Path]:
    """Find tracked files named like the sources of a binary without debug information.

    Only the sources' names are known, so the oldest file of each name is taken.
    """
    names = set() if is_installed(binary) else source_names(binary)
    try:
        top = Repository.around(binary.parent).top if names else None
        tracked = [top / name for name in listed(top, "ls-files")] if top else []
    except InstrbenchError:
        return []
    # A library that is committed or downloaded has sources of its own, whatever their names.
    is_download = any(
        folder.name.startswith(".") and top in folder.parents for folder in binary.parents
    )
    if is_download or binary in tracked or binary.is_relative_to(sys.prefix):
        return []
    sources = [file for file in tracked if file.name in names and file.is_file()]
    newest_first = sorted(sources, key=os.path.getmtime, reverse=True)
    return list({file.name: file for file in newest_first}.values())
