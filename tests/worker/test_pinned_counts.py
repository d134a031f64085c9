"""The harness's own instructions are part of every stored count, so they must never move.

Each figure holds for one compiler, and its test skips under any other.
"""

import sys
from collections import Counter

import pytest
from support import needs_rustc

from instrbench import Timer
from instrbench.worker import _native

MOVED = (
    "An edit has moved the harness's own instructions, and with them every user's baselines. "
    "Undo it, or make it part of a new method."
)
SETUP = "sizes = (1, 100, 500, 600, 70_000, 3_000_000)\nasync def nothing(): pass"
BYTES = "[bytes(n) for n in sizes]"
GROWING = "b = bytearray()\nfor n in sizes: b += b'x' * n"


@pytest.mark.parametrize(
    ("language", "command", "compiler", "rerun_setup", "statement", "empty_loop"),
    [
        ("c", "gcc", "gcc 12.2.0", False, 72, 62),
        ("c", "gcc", "gcc 12.2.0", True, 270, 260),
        ("c", "clang", "clang 14.0.6", False, 70, 70),
        ("c++", "g++", "gcc 12.2.0", False, 82, 71),
        pytest.param("rust", "rustc", "rustc 1.95.0", False, 113, 93, marks=needs_rustc),
        pytest.param("rust", "rustc", "rustc 1.95.0", True, 260, 240, marks=needs_rustc),
    ],
)
def test_compiled_loops(
    monkeypatch, language, command, compiler, rerun_setup, statement, empty_loop
):
    monkeypatch.setenv("CC", "gcc")  # It builds the server that loads Rust.
    options = {"compiler": command, "rerun_setup": rerun_setup}
    stats = Timer("keep(1);", language=language, **options).collect_callgrind(10)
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
        (BYTES, {"calloc": 1120, "free": 1340, "loop": 231, "malloc": 1020, "realloc": 920}),
        (GROWING, {"free": 1300, "loop": 191, "malloc": 1130, "realloc": 1980}),
    ],
)
def test_the_python_loop_and_the_fresh_heap(stmt, expected):
    own = Counter()
    for name, cost in Timer(stmt, SETUP).collect_callgrind(10).costs.functions.items():
        if name.object == "instrbench":
            own[name.function.rpartition("_")[2]] += cost.self[0]
    assert dict(own) == expected, MOVED
