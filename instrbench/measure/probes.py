"""Trying Valgrind on a small program, to learn what it gets wrong on this machine."""

import platform
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from instrbench.errors import InstrbenchError
from instrbench.host.build import WORKER, compile_object, link
from instrbench.host.compilers import Compiler, find_compiler
from instrbench.host.processes import run_tool
from instrbench.host.scratch import temporary_folder
from instrbench.measure.failures import log_warnings
from instrbench.measure.valgrind import find_valgrind, fixed_environment
from instrbench.results.reader import read_profile

LOSES_RETURNS = "Callgrind does not see functions return on this machine"

# `probed` has a jump and calls into libc. It does far less than main() does after it.
_PROGRAM = """
#include <stdlib.h>
void probed(void) { for (int i = 0; i < 3; i++) free(malloc(8)); }
int main(void) { probed(); for (int i = 0; i < 100000; i++) continue; }
"""
_MOST_IN_PROBED = 100_000  # instructions


@cache
def sees_returns() -> bool:
    """Whether Callgrind knows which function is running. Totals and lines are right either way.

    On aarch64, Valgrind takes a plain branch for a call, so Callgrind's stack goes wrong.
    """
    return platform.machine() == "x86_64" or probe_returns()


def probe_returns() -> bool:
    """Count inside one function, and see whether the count ends where the function does."""
    with suppress(InstrbenchError), temporary_folder() as folder:
        _run(find_compiler("c"), [], ["--toggle-collect=probed"], folder)
        return 0 < read_profile(*folder.glob("profile.*")).total < _MOST_IN_PROBED
    return False


def debug_information_problems(compiler: Compiler) -> list[str]:
    """What Valgrind cannot read of a program that this compiler has built with `-g`."""
    with temporary_folder() as folder:
        _run(compiler, ["-g"], [], folder)
        return log_warnings(
            "".join(log.read_text(errors="replace") for log in folder.glob("log.*"))
        )


def _run(compiler: Compiler, flags: Sequence[str], options: Sequence[str], folder: Path) -> None:
    built = compile_object(compiler, "probe.c", ["-O0", *flags], WORKER, {"probe.c": _PROGRAM})
    program = link(compiler, [built], [], WORKER)
    run_tool(
        *find_valgrind().command(folder), *options, program, cwd=folder, env=fixed_environment({})
    )
