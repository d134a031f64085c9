"""Asking a benchmark binary for its benchmarks, and finding those of C++ frameworks."""

import os
import platform
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from instrbench.errors import MeasurementError, SuiteError
from instrbench.frameworks.compiled import counting
from instrbench.frameworks.compiled.harness import Binary, Harness, Played, Script, natively, play
from instrbench.frameworks.search import Framework, Search
from instrbench.host.binaries import functions, has_section, is_program_with
from instrbench.host.files import is_elf
from instrbench.host.messages import some
from instrbench.host.processes import TimedOut, run_tool
from instrbench.host.project import project_files
from instrbench.host.secrets import Secrets, passed_variables
from instrbench.measure.benchmark import Benchmark, RunOptions
from instrbench.measure.failures import explain
from instrbench.measure.program.invocation import Command
from instrbench.results.definition import METHOD, Definition, TaskSpec

# 	libbenchmark.so.1 => /usr/lib/libbenchmark.so.1 (0x00007f0000000000)
_LIBRARY = re.compile(r"^\t(?:.* => )?(.*/.*) \(0x\w+\)$", re.MULTILINE)
#   [11] .eh_frame         PROGBITS        00000000005d1f40 1d1f40 0325d8 00   A  0   0  8
_FRAMES = re.compile(r" \.eh_frame +\w+ +([0-9a-f]+) ")
_CLOCKS = ("clock_gettime", "__clock_gettime")
# Frameworks that offer no way to run one benchmark for so many iterations, by a text of theirs
_UNCOUNTED = {"nanobench": b"NANOBENCH_ENDLESS", "Celero": b"_ZN6celero", "folly": b"bm_min_usec"}
_WAY_ROUND = (
    "Put INSTRBENCH_BEGIN and INSTRBENCH_END around the work, or name its function with "
    "--function, and count the binary with `instrbench exec`."
)


class Listing:
    """A binary that is being asked for its benchmarks."""

    def __init__(
        self,
        kind: type[Harness],
        name: str,
        command: Command,
        home: Path,
        search: Search,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self.name, self.search, path = name, search, Path(command.argv[0])
        self.last_errors, self._secrets = "", Secrets(search.settings.pass_environ)
        static = _static_addresses(name, path)
        loaded = libraries(path, search, variables or {}) or []
        self.files = [path, *(f for f in loaded if is_program_with(f, *kind.library_signs))]
        defined = [each for file in self.files for each in functions(str(file))]
        marks = (
            f"{role} {each.address} {each.size} {'-' if each.object == str(path) else each.object}"
            for pattern, role in kind.roles.items()
            for each in sorted(filter(lambda each: re.match(pattern, each.name), defined))
        )
        self.defines = {each.name for each in defined}
        self.binary = Binary(command, variables or {}, os.fsencode("\n".join(marks)), static)
        made = Definition("command", simulate=search.settings.simulate, method=METHOD)
        self._benchmark = Benchmark(
            *(name, counting.TARGET, kind(self.binary, ""), home, Path(command.cwd or home)),
            *(TaskSpec(name, ""), made, search.settings),
            fixed=frozenset(),
        )

    def holds(self, text: bytes) -> bool:
        """Whether the binary or its framework's library has this text."""
        return any(is_program_with(file, text) for file in self.files)

    def run(self, script: Script) -> Played:
        """Run it without Valgrind, but with the variables that it will be counted with."""
        settings = replace(self.search.settings, timeout=self.search.deadline().seconds)
        try:
            asked = natively(replace(self._benchmark, settings=settings))
            with play(asked, RunOptions(), script) as played:
                self.last_errors = self._secrets.out_of(played.outcome.stderr)
                return played
        except TimedOut:
            raise SuiteError(
                f"{self.name} timed out while it listed its benchmarks. Raise `timeout`."
            ) from None
        except (MeasurementError, OSError) as error:
            raise self.failure(str(error)) from None

    def lines(self, *arguments: str) -> list[str]:
        """What it prints when it is given these arguments, which it must accept."""
        played = self.run(Script(arguments))
        if status := played.outcome.status:
            raise self.failure(explain(status, "", played.outcome.stderr or played.output, "It"))
        return [line for line in played.output.split("\n") if line]

    def failure(self, cause: str) -> SuiteError:
        return SuiteError(
            f"{self.name} cannot list its benchmarks. It must run from {self._benchmark.cwd}, "
            "with no variables of yours but those in the `pass-environ` setting. "
            + self._secrets.out_of(cause)
        )

    def benchmarks(self, harnesses: Sequence[Harness], *flags: str) -> list[Benchmark[Harness]]:
        """A benchmark for each name. All have the binary's name, until they are `named`."""
        made = replace(self._benchmark.definition, flags=flags)
        by_name = {each.name: each for each in harnesses}
        return [replace(self._benchmark, code=each, definition=made) for each in by_name.values()]


def _static_addresses(name: str, path: Path) -> tuple[int, ...]:
    """Find what `Binary.static` holds. Refuse a binary whose clock cannot be answered."""
    headers = run_tool("readelf", "-SlW", path).output
    if "interpreter: /lib/ld-musl" in headers:
        raise SuiteError(f"{name} is linked to musl dynamically. Link it with `-static`.")
    if " .interp " in headers:
        return ()
    clock = next((each for each in functions(str(path)) if each.name in _CLOCKS), None)
    frames = _FRAMES.search(headers)
    if not (clock and frames and platform.machine() == "x86_64"):
        raise SuiteError(
            f"{name} is linked statically, and such a binary is counted only on x86-64, and if it "
            "is not stripped. Keep its symbols, or link it to glibc dynamically."
        )
    return clock.address, int(frames[1], 16)


def libraries(binary: Path, search: Search, variables: Mapping[str, str]) -> list[Path] | None:
    """The shared libraries that it loads, as `ldd` finds them. None if one is missing."""
    if not has_section(str(binary), ".interp"):  # A static one would run.
        return []
    environ = {**passed_variables(search.settings.pass_environ), **variables}
    found = run_tool(binary, cwd=search.cwd, env=environ | {"LD_TRACE_LOADED_OBJECTS": "1"}).output
    return None if "not found" in found else [search.cwd / each for each in _LIBRARY.findall(found)]


def named(found: Sequence[Benchmark[Harness]], search: Search) -> list[Benchmark[Any]]:
    """Give each its own name. One that two binaries list gets each binary's before it."""
    counted = Counter(each.code.name for each in found)
    if shared := [repr(name) for name in counted if counted[name] > 1]:
        search.announce(f"Several binaries have {some(shared)}, so each is named `binary:name`.")
    names = (f"{each.name}:" * (counted[each.code.name] > 1) + each.code.name for each in found)
    return [
        replace(each, name=name, task=TaskSpec(name, ""))
        for each, name in zip(found, names, strict=True)
    ]


def programs_with(signs: Sequence[bytes], path: Path) -> list[Path]:
    """The programs at or under `path` that hold one of these texts."""
    if path.is_file():
        return [path] if is_program_with(path, *signs) else []
    found: dict[Path, Path] = {}
    for file in project_files(path):
        is_program = os.access(file, os.X_OK) and ".so" not in file.suffixes and file.is_file()
        if is_program and is_program_with(file, *signs):
            found.setdefault(file.resolve(), file)
    return list(found.values())


def uncounted(path: Path) -> Iterator[str]:
    """A sentence for each binary at or under `path` whose framework is known, but not counted."""
    for file in programs_with(list(_UNCOUNTED.values()), path):
        name = next(name for name, sign in _UNCOUNTED.items() if is_program_with(file, sign))
        yield f"{file} uses {name}, whose iterations instrbench cannot fix. {_WAY_ROUND}"


def built_framework(
    title: str, kind: type[Harness], list_it: Callable[[Listing], Sequence[Harness]]
) -> Framework:
    """A framework whose binaries the user builds."""
    files = partial(programs_with, kind.signs)

    def load(paths: Sequence[Path], search: Search) -> list[Benchmark[Any]]:
        # With --framework, a file is taken at its word: its benchmarks may be in a shared library.
        named_files = (
            file for path in paths for file in ([path] if path.is_file() else files(path))
        )
        found = []
        for binary in dict.fromkeys(Path(os.path.normpath(search.cwd / f)) for f in named_files):
            name, command = os.path.relpath(binary, search.cwd), Command((str(binary),))
            if not is_elf(binary):
                raise SuiteError(f"{name} is not a binary. Build the benchmarks, and name that.")
            listing = Listing(kind, name, command, search.cwd, search)
            if not (harnesses := list_it(listing)):
                search.announce(f"{name} lists no benchmark. {listing.last_errors}".strip())
            found += listing.benchmarks(harnesses)
        return named(found, search)

    return Framework(f"a {title} binary that has been built", files, load)
