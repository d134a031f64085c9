"""Finding Google Benchmark binaries, and asking them for their benchmarks."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from instrbench.errors import SuiteError
from instrbench.frameworks.compiled import counting
from instrbench.frameworks.compiled.binary import (
    Binary,
    as_command,
    ask,
    files_under,
    listing,
    named_apart,
)
from instrbench.frameworks.compiled.google_benchmark import GoogleBenchmark
from instrbench.frameworks.search import Framework, Search
from instrbench.host.binaries import is_program_with
from instrbench.host.files import is_elf
from instrbench.host.processes import run_tool
from instrbench.measure.benchmark import Benchmark

# A static binary holds the library's flags, and another names a function of the shared library.
_FLAG = b"benchmark_list_tests"
_SIGNS = (_FLAG, b"_ZN9benchmark5State16StartKeepRunningEv")
_PAUSE = "PauseTiming"
_LIST = ("--benchmark_list_tests=true", "--benchmark_format=console")
_NOTHING = "--benchmark_filter=^$"
# 	libbenchmark.so.1 => /usr/lib/libbenchmark.so.1 (0x00007f0000000000)
_LIBRARY = re.compile(r"^\t(?!libbenchmark\.)(?:.* => )?(.+) \(0x\w+\)$", re.MULTILINE)


def files(path: Path) -> list[Path]:
    if path.is_file():
        return [path] if is_program_with(path, *_SIGNS) else []
    found: dict[Path, Path] = {}
    for file in files_under(path):
        is_program = os.access(file, os.X_OK) and ".so" not in file.suffixes and file.is_file()
        if is_program and is_program_with(file, *_SIGNS):
            found.setdefault(file.resolve(), file)
    return list(found.values())


def load(paths: Sequence[Path], search: Search) -> list[Benchmark[Any]]:
    # With --framework, a file is taken at its word: its benchmarks may be in a shared library.
    found = [file for path in paths for file in ([path] if path.is_file() else files(path))]
    binaries = list(dict.fromkeys(Path(os.path.normpath(search.cwd / file)) for file in found))
    return named_apart([_group(binary, search) for binary in binaries], search)


FRAMEWORK = Framework("a Google Benchmark binary that has been built", files, load)


def _group(binary: Path, search: Search) -> Benchmark[Binary]:
    command = as_command(
        os.path.relpath(binary, search.cwd), binary, search.cwd, search.cwd, search.settings
    )
    if not is_elf(binary):
        raise SuiteError(f"{command.name} is not a binary. Build the benchmarks, and name that.")
    given = search.settings.framework_args
    answer = ask(command, search, *given, *_LIST)
    lines = listing(command, answer)
    # Before 1.8, the complaint about this flag quotes its value.
    probe = ask(command, search, *given, *_LIST, _NOTHING, "--benchmark_min_time=1x")
    takes_iterations = '"1x"' not in probe.errors
    if not takes_iterations:
        probe = ask(command, search, *given, *_LIST, _NOTHING)
    # What it prints when nothing is listed comes from its own main().
    own = set(probe.output.split("\n"))
    names = [line for line in lines if line not in own]
    if not names:
        search.announce(f"{command.name} lists no benchmark. {answer.errors}".strip())
    harness = GoogleBenchmark(
        binary, given, tuple(names), takes_iterations, _may_pause(binary, search)
    )
    return counting.group(command, harness, names)


def _may_pause(binary: Path, search: Search) -> bool:
    """Whether the binary, or a library of its own, may call PauseTiming()."""
    tracing = {"LD_TRACE_LOADED_OBJECTS": "1"}  # as ldd does
    command = as_command(binary.name, binary, search.cwd, search.cwd, search.settings, tracing)
    libraries = _LIBRARY.findall(ask(command, search, *_LIST, _NOTHING).output)
    own = [search.cwd / file for file in (binary, *libraries)]
    # Debug information names it wherever the header is included, so the symbols decide.
    tables = (run_tool("nm", "-D", file) for file in own if is_program_with(file, _PAUSE.encode()))
    is_static = any(is_program_with(file, _FLAG) for file in own)
    return is_static or any(table.status or _PAUSE in table.output for table in tables)
