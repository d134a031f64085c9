"""Undoing what keeps a project's benchmarks out of its ordinary runs of pytest, and no more.

`-m "not benchmark and not network"` has two purposes. Only the second applies to a run of the
benchmarks. The same holds for `-k`, and for `--ignore` and its relatives.
"""

from __future__ import annotations

import re
from pathlib import Path

# What a conftest may look for, to tell a run of the benchmarks from an ordinary one.
BENCHMARK_RUN = ("--codspeed", "--benchmark-only", "--benchmark-enable")

# benchmark      perf      codspeed_benchmark      test_benchmarks      performance_tests
_WORD = r"(?:tests?_|codspeed_)?(?:bench(?:es|marks?|marking)?|perf(?:ormance)?|codspeed)"
_NAME = rf"{_WORD}(?:_tests?|_suite)?"
# The same as one term of an expression: benchmark(group="io")
_TERM = re.compile(rf"(?<![^\s(]){_NAME}(?:\([^)]*\))?(?![^\s)])")


def with_benchmarks(expression: str) -> str:
    """An expression for -m or -k that selects a test whether or not it is called a benchmark."""
    if not _TERM.search(expression):
        return expression
    # These expressions have no constants.
    as_true, as_false = (_TERM.sub(rf"(\g<0> {op} not \g<0>)", expression) for op in ("or", "and"))
    return f"({expression}) or ({as_true}) or ({as_false})"


def is_named_for_benchmarks(path: Path) -> bool:
    return bool(re.fullmatch(_NAME, path.stem))
