"""The harness's own instructions are part of every stored count, so they must never move.

Each figure holds for one compiler, and its test skips under any other.
"""

import sys

import pytest

from instrbench import Timer
from instrbench.worker import _native

MOVED = (
    "An edit has moved the harness's own instructions, and with them every user's baselines. "
    "Undo it, or make it part of a new method."
)
SETUP = "sizes = (1, 100, 500, 600, 70_000, 3_000_000)\nasync def nothing(): pass"


@pytest.mark.parametrize(
    ("language", "command", "compiler", "rerun_setup", "statement", "empty_loop"),
    [
        ("c", "gcc", "gcc 12.2.0", False, 72, 62),
        ("c", "gcc", "gcc 12.2.0", True, 270, 260),
        ("c", "clang", "clang 14.0.6", False, 70, 70),
        ("c++", "g++", "gcc 12.2.0", False, 82, 71),
        ("rust", "rustc", "rustc 1.95.0", False, 113, 93),
        ("rust", "rustc", "rustc 1.95.0", True, 260, 240),
    ],
)
def test_compiled_loops(
    monkeypatch, language, command, compiler, rerun_setup, statement, empty_loop
):
    monkeypatch.setenv("CC", "gcc")  # It builds the server that loads Rust.
    timer = Timer(
        "keep(1);", language=language, compiler=command, rerun_setup=rerun_setup, method=1
    )
    stats = timer.collect_callgrind(10)
    if stats.environment.compiler != compiler:
        pytest.skip(f"the figures are for {compiler}")
    assert (stats.counts(), stats.baseline.total) == (statement, empty_loop), MOVED


@pytest.mark.skipif(
    sys.version_info[:2] != (3, 11) or _native.COMPILER != "gcc 12.2.0",
    reason="the figures are for CPython 3.11, with the extension built by gcc 12.2.0",
)
@pytest.mark.parametrize(
    ("stmt", "expected"),
    [
        ("pass", {"loop": 191}),
        (
            "[bytes(n) for n in sizes]",
            {"loop": 231, "malloc": 1740, "free": 1460, "calloc": 1190, "realloc": 620},
        ),
        (
            "b = bytearray()\nfor n in sizes: b += b'x' * n",
            {"loop": 191, "malloc": 2500, "free": 1870, "realloc": 2460},
        ),
    ],
)
def test_the_python_loop_and_the_fresh_heap(stmt, expected):
    functions = Timer(stmt, SETUP, method=1).collect_callgrind(10).costs.functions
    own = {
        name.function.rpartition("_")[2]: cost.self[0]
        for name, cost in functions.items()
        if name.object == "instrbench"
    }
    assert own == expected, MOVED
