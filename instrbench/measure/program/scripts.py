"""Finding the scripts and modules that a program reads, which no profile names.

A profile of `python -m tool` shows only the interpreter. `compare` has to know whose `tool` that
was, so the program runs once more, uncounted, while Valgrind lists its system calls.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import source_from_cache
from pathlib import Path

from instrbench.callgrind.valgrind import find_valgrind
from instrbench.host.processes import leaving_no_valgrinds
from instrbench.host.project import project_root
from instrbench.host.reading import is_elf
from instrbench.host.scratch import temporary_folder
from instrbench.measure.program.run import Runner

_SUFFIXES = (
    *(".py", ".pyc", ".sh", ".bash", ".pl", ".pm", ".rb", ".lua", ".php", ".jar", ".class"),
    *(".js", ".mjs", ".cjs", ".wasm", ".awk", ".tcl", ".R", ".jl"),
)
# SYSCALL[71,1](257) sys_openat ( 4294967196, 0x40290b1(/src/tool/__init__.py), 524288 ) --> ...
_OPENED = re.compile(rb"sys_open\w* \( (?:\d+, )?0x\w+\((.*)\), ")


def record_scripts(runner: Runner) -> None:
    """Unless nobody asks, or the program is machine code of the project's own."""
    benchmark, program = runner.benchmark, runner.invocation.program.resolve()
    is_own = program.is_relative_to(project_root(benchmark.home))
    if runner.options.record_files and not (is_own and is_elf(program)):
        runner.options.record(benchmark, [program, *_scripts_read(runner)])


def _scripts_read(runner: Runner) -> set[Path]:
    invocation, method = runner.invocation, runner.benchmark.definition.method
    with temporary_folder() as folder, leaving_no_valgrinds(folder):
        tracing = "--instr-atstart=no", "--trace-syscalls=yes"
        with invocation.start([*find_valgrind().command(folder, (), method), *tracing]) as program:
            program.wait(runner.deadline)
        # A script that ends in `exec` is only known from the arguments: the log starts afresh.
        names = {*invocation.argv, *(name for log in folder.glob("log.*") for name in _opened(log))}
    files = (invocation.cwd / _source(name) for name in names if name.endswith(_SUFFIXES))
    return {file for file in files if os.path.isfile(file)}


def _opened(log: Path) -> Iterator[str]:
    with log.open("rb") as lines:
        yield from (os.fsdecode(found[1]) for line in lines if (found := _OPENED.search(line)))


def _source(name: str) -> str:
    """Python reads only the compiled form of a module that has not changed."""
    with suppress(ValueError):
        return source_from_cache(name) if name.endswith(".pyc") else name
    return name
