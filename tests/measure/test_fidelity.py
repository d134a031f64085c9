"""Method 2 counts copying, large blocks and cyclic garbage as they really cost."""

import subprocess
import sysconfig
from itertools import pairwise

import pytest

from instrbench import Timer, diff

NODES = """
class Node:
    def __init__(self, cyclic):
        self.owner, self.cells = self if cyclic else None, [[n] for n in range(9)]
"""
WORDS = "static unsigned long a[2048], b[2048]; unsigned long n = 2048;"


def count(*args, number=1, **options):
    return Timer(*args, **options).collect_callgrind(number)


def in_c(stmt, setup=WORDS, **options):
    return count(stmt, setup, "#include <string.h>", language="c", **options)


def test_memset_and_memcpy_beat_a_loop():
    loop = "for (unsigned long i = 0; i < n; i++) ((volatile unsigned long *)a)[i] = b[i];"
    loop = f"#pragma GCC unroll 1\n{loop}"  # as gcc leaves it
    both = "memset(b, 0, n * 8); keep(b); memcpy(a, b, n * 8); keep(a);"
    assert in_c(both).counts() < in_c(loop).counts() / 3


def test_a_users_own_tunables_are_kept_and_come_last():
    stmt = "memset(a, 0, n * 8); keep(a);"
    other = in_c(stmt, environ={"GLIBC_TUNABLES": "glibc.malloc.tcache_count=3"})
    theirs = in_c(stmt, environ={"GLIBC_TUNABLES": "glibc.cpu.x86_rep_stosb_threshold=2048"})
    assert (other.repeated, theirs.repeated) == (None, 2048 * 8)


@pytest.mark.parametrize("linking", ["-pie", "-static"])
def test_a_command_copies_by_vectors_too(tmp_path, linking):
    source = "#include <string.h>\nchar a[99999];\nint main(int n) { memset(a, 1, 99999 * n); }"
    build = ["gcc", "-w", linking, "-xc", "-", "-o", tmp_path / "fill"]
    subprocess.run(build, input=source, text=True, check=True)

    def fills(**options):
        rows = Timer.command([tmp_path / "fill"], **options).collect_callgrind().stats()
        return rows.filter(lambda row: "memset" in row).sum()

    assert max(fills(), fills(inherit_environ=True)) < 10_000


def test_the_diff_says_when_a_compiler_has_put_rep_inline():
    fill = 'void *p = a; __asm__ volatile("rep stosq" : "+D"(p), "+c"(n) : "a"(0) : "memory");'
    base, head = (in_c(f"long n = {words}; {fill}") for words in (100, 2000))
    assert (base.repeated, head.repeated) == (100, 2000)
    assert "All of the delta lies in `rep`" in diff({"a": base}, {"a": head})["a"].hints[0]


def test_the_diff_says_when_mispredictions_fell_as_instructions_rose():
    setup = "static int v[9999], o[9999]; for (int i = 0; i < 9999; i++) v[i] = rand() % 4;"
    bodies = "if (!v[i]) o[k++] = i;", "{ o[k] = i; k += !v[i]; }"
    base, head = (
        in_c(f"int k = 0; for (int i = 0; i < 9999; i++) {b} keep(o);", setup, simulate="branch")
        for b in bodies
    )
    assert "rose, but mispredicted branches fell" in repr(diff({"a": base}, {"a": head}))


def test_a_growing_buffer_costs_what_it_does_on_cpythons_heap():
    stmt = "out = bytearray()\nfor _ in range(300): out += chunk"
    fresh, native = (count(stmt, "chunk = bytes(500)", heap=heap) for heap in ("fresh", "native"))
    assert fresh.counts() == pytest.approx(native.counts(), rel=0.1)


@pytest.mark.parametrize(
    ("stmt", "rerun_setup"),
    [
        ("for _ in range(50): Node(cyclic)", False),
        ("kept = [Node(cyclic) for _ in range(50)]", False),  # The next run drops them.
        ("made.clear()", True),  # The set-up's objects become garbage.
    ],
)
def test_a_run_pays_for_its_cyclic_garbage(stmt, rerun_setup):
    setup = f"{NODES}made = [Node(cyclic) for _ in range(50)]"
    tree, cycles = (
        count(stmt, setup, globals={"cyclic": cyclic}, rerun_setup=rerun_setup).counts()
        for cyclic in (False, True)
    )
    # Free-threaded, the collector's own passes are not in the count.
    assert cycles > (1.1 if sysconfig.get_config_var("Py_GIL_DISABLED") else 1.2) * tree


def test_garbage_does_not_pile_up_and_runs_add_up():
    setup = f"{NODES}import weakref; alive = weakref.WeakSet()"
    stmt = "assert not alive; alive.add(Node(True))"
    one, twenty = count(stmt, setup), count(stmt, setup, number=20, python_functions=True)
    assert twenty.counts() == pytest.approx(20 * one.counts(), rel=0.05)
    assert twenty.python_stats().filter(lambda row: "garbage" in row).sum() > 20 * 1000


def test_a_cycle_costs_its_own_freeing_and_finaliser_whatever_else_is_alive():
    """Free-threaded CPython has no young generation, and would walk the whole heap."""
    setup = f"{NODES}class Slow(Node):\n    def __del__(self): sum(range(1000))\n"
    setup += "alive = [[n] for n in range(20_000)]"
    tree, cycle = (count(f"Slow({cyclic})", setup).counts() for cyclic in (False, True))
    assert tree < cycle < 1.2 * tree


def test_the_jumps_of_a_tail_calling_interpreter_do_not_nest(tmp_path):
    (tmp_path / "opcodes.c").write_text("""
        long (*volatile table[2])(long);
        long _TAIL_CALL_A(long left) { return left ? table[1](left - 1) : 0; }
        long _TAIL_CALL_B(long left) { return left ? table[0](left - 1) : 0; }
        long run(long left) {
            table[0] = _TAIL_CALL_A, table[1] = _TAIL_CALL_B;
            return table[0](left) + 1;
        }
    """)
    options = {"global_setup": "long run(long);", "sources": [tmp_path / "opcodes.c"]}
    stats = Timer("keep(run(10000));", language="c", **options).collect_callgrind(1)
    own, whole = (
        {row.function.split(":")[1].split()[0]: row.count for row in stats.stats(inclusive)}
        for inclusive in (False, True)
    )
    assert whole["_TAIL_CALL_A"] == own["_TAIL_CALL_A"] > 10_000
    assert whole["run"] == own["run"] + own["_TAIL_CALL_A"] + own["_TAIL_CALL_B"]


def test_a_statement_without_garbage_pays_nothing():
    setup = f"{NODES}kept = []\nfor _ in range(50): Node(True)"
    stats = count("kept.append([Node(False) for _ in range(300)])", setup, rerun_setup=True)
    assert not stats.stats().filter(lambda row: "gc_collect" in row or "traverse" in row)


def test_a_count_has_no_step_where_the_collector_would_start():
    stmt = "for _ in sizes:\n    item = []\n    item.append(item)"
    totals = [count(stmt, f"sizes = (0,) * {n}").counts() for n in range(698, 703)]
    steps = [after - before for before, after in pairwise(totals)]
    assert 0 < max(steps) <= 1.1 * min(steps)


@pytest.mark.parametrize(
    ("module", "heap"), [("_interpreters", "fresh"), ("concurrent.interpreters", "native")]
)
def test_asyncio_alone_does_not_cost_the_fresh_heap(module, heap):
    """From CPython 3.14, concurrent.futures imports `_interpreters`. Before, this does as if."""
    setup = f"import sys, concurrent.futures; sys.modules.setdefault({module!r}, sys)"
    assert count("pass", setup).environment.heap == heap
