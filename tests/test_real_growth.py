"""assert_growth under the real Valgrind: on algorithms of each class, and on instrbench itself."""

from itertools import pairwise

import pytest

from instrbench import Timer
from instrbench.gate.growth import CLASSES
from instrbench.testing import assert_growth

pytestmark = pytest.mark.extra

LARGE, SMALL, TINY = (256, 1024, 4096), (32, 128, 512), (6, 18, 54)

C_SOURCE = """
#include <stdio.h>
#include <stdlib.h>
static int xs[4096], a[54][54], b[54][54];
static int read_size(void) {
    int n;
    FILE *file = fopen("size", "r");
    if (!file || fscanf(file, "%d", &n) != 1) abort();
    fclose(file);
    return n;
}
static int less(const void *p, const void *q) { return *(const int *)p - *(const int *)q; }
static void shuffle(int n) { srand(1); for (int i = 0; i < n; i++) xs[i] = rand() % 100000; }
static int sum(int n) { int s = 0; for (int i = 0; i < n; i++) s += xs[i]; return s; }
static void insertion_sort(int n) {
    for (int i = 1; i < n; i++) {
        int x = xs[i], j = i;
        for (; j > 0 && xs[j - 1] > x; j--) xs[j] = xs[j - 1];
        xs[j] = x;
    }
}
static void square(int n) {
    for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = 0; k < n; k++)
        b[i][j] += a[i][k] * a[k][j];
}
"""
C = {
    "1": ("keep(xs[n / 2]);", LARGE),
    "log n": ("int key = -1; keep(bsearch(&key, xs, n, sizeof *xs, less));", LARGE),
    "n": ("keep(sum(n));", LARGE),
    "n log n": ("qsort(xs, n, sizeof *xs, less);", LARGE),
    "n^2": ("insertion_sort(n); keep(xs[0]);", SMALL),
    "n^3": ("square(n); keep(b[0][0]);", TINY),
}
PYTHON_SETUP = """
import bisect
from _random import Random  # `random` itself takes longer to import than all that is counted here
draw = Random(1).random
xs = [draw() for _ in range(n)]
table, rows = dict.fromkeys(xs), [xs] * n
"""
PYTHON = {
    "1": ("xs[0] in table", LARGE),
    "log n": ("bisect.bisect(xs, -1.0)", LARGE),
    "n": ("[x * 2 for x in xs]", LARGE),
    "n log n": ("sorted(xs)", LARGE),
    "n^2": ("[x for i, x in enumerate(xs) if x not in xs[:i]]", SMALL),
    "n^3": ("[[sum(x * y for x, y in zip(r, c)) for c in rows] for r in rows]", TINY),
}


def assert_exactly(counts, growth):
    assert_growth(counts, growth)
    for slower in (a for a, b in pairwise(CLASSES) if b == growth):
        with pytest.raises(AssertionError, match="that grow faster than"):
            assert_growth(counts, slower)


@pytest.mark.parametrize("growth", C)
def test_c_algorithms(growth, empty_cwd):
    stmt, sizes = C[growth]
    setup = "int n = read_size(); shuffle(n); keep(&a[0][0]);"
    timer = Timer(stmt, setup, C_SOURCE, language="c", rerun_setup=True, warmup=1)
    counts = {}
    for n in sizes:
        (empty_cwd / "size").write_text(str(n))
        counts[n] = timer.collect_callgrind(1)
    assert_exactly(counts, growth)


@pytest.mark.parametrize("growth", PYTHON)
def test_python_algorithms(growth):
    stmt, sizes = PYTHON[growth]
    timers = {n: Timer(stmt, f"n = {n}{PYTHON_SETUP}", warmup=1) for n in sizes}
    assert_exactly({n: timer.collect_callgrind(1) for n, timer in timers.items()}, growth)


def test_a_queue_made_of_a_list_is_caught():
    timers = {
        n: Timer("while xs: xs.pop(0)", f"xs = [0] * {n}", rerun_setup=True, warmup=1)
        for n in LARGE
    }
    with pytest.raises(AssertionError, match=r"mem(cpy|move)"):
        assert_growth({n: timer.collect_callgrind(1) for n, timer in timers.items()}, "n")


# Imports that come first are made once, by a worker that the two tests below share.
IMPORTS = """
from instrbench.gate.diff import diff
from instrbench.results.costs import Costs, FunctionCost
from instrbench.results.reader import read_profile
from instrbench.results.stats import CallgrindStats, TaskSpec
from instrbench.results.costs import Symbol
"""


def write_profile(path, functions, cost):
    """Each function has two lines, and calls the next."""
    lines, total = ["# callgrind format", "version: 1", "events: Ir", "fl=(1) k.c"], 0
    for n in reversed(range(functions)):
        lines += [f"fn=f{n}", f"{n + 1} {cost}", "+1 1"]
        if total:
            lines += [f"cfn=f{n + 1}", "calls=1 1", f"* {total}"]
        total += cost + 1
    path.write_text("\n".join([*lines, f"totals: {total}", ""]))
    return str(path)


def test_the_reader_is_no_worse_than_n_log_n(tmp_path):
    counts = {}
    for n in SMALL:
        path = write_profile(tmp_path / f"{n:04}.out", n, 10)
        counts[n] = Timer(f"read_profile({path!r})", IMPORTS, warmup=1).collect_callgrind(1)
    assert_growth(counts, "n log n")


DIFF_SETUP = (
    IMPORTS
    + """
n = SIZE

def side(tag, cost):
    # Every function has moved file, and half of the benchmarks have another name.
    rows = {Symbol(tag, f"f{i}"): FunctionCost((cost + i,), (0,), 1) for i in range(n)}
    small = Costs(functions={Symbol("k.c", "f"): FunctionCost((cost,), (cost,), 1)})
    return {
        f"{tag * (i % 2)}k{i}": CallgrindStats(
            TaskSpec(f"k{i}", ""), 1, costs=small if i else Costs(functions=rows)
        )
        for i in range(n)
    }

base, head = side("a", 100), side("b", 200)
"""
)


def test_the_diff_is_no_worse_than_n_log_n():
    stmt = "[row.functions for row in diff(base, head).values()]"
    timers = {n: Timer(stmt, DIFF_SETUP.replace("SIZE", str(n)), warmup=1) for n in (16, 64, 256)}
    assert_growth({n: timer.collect_callgrind(1) for n, timer in timers.items()}, "n log n")
