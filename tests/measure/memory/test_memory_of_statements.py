"""The heap of statements in each language, against figures worked out by hand."""

import shutil
import subprocess
import sys

import pytest
from support import needs_rustc, run_here

from instrbench import Artifact

BYTES = sys.getsizeof(b"")  # what a bytes object takes beyond its content
WORK = """
import json
import threading

cache = []

def records(n):
    return json.loads(json.dumps([{"id": i, "name": f"user {i}"} for i in range(n)]))

def load(n):
    return bytes(n)

def remember(n):
    cache.append(bytes(n))

def cycle(n):
    node = [bytes(n), None]
    node[1] = node

def in_threads(n):
    threads = [threading.Thread(target=lambda: len([load(n), load(n)])) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
"""
SUITE = r'''
import ctypes
import work
from instrbench import Timer

def python(stmt, setup="", **keywords):
    return Timer(stmt, f"import work; n = 10_000\n{setup}", number=5, **keywords)

idle = python("x * 2.0 < y", "x, y = 1.5, 4.0")
result = python("work.load(n)")
replaced = python("kept = work.load(n)")
leak = python("work.remember(n)")
garbage = python("work.cycle(n)")
threads = python("work.in_threads(100 * n)")
threads_again = python("work.in_threads(100 * n)")
extension = python("libc.malloc(n)", "import ctypes; libc = ctypes.CDLL(None)")
consumes = Timer(lambda data: data.clear() or work.remember(100), lambda: [bytes(10_000)], number=3)
megabytes = Timer("work.records(8000)", "import work", warmup=1)

def c(stmt, setup="", global_setup="", language="c", **keywords):
    return Timer(stmt, setup, global_setup, language=language, number=3, **keywords)

in_c = c(
    "char *a = malloc(1000), *b = calloc(10, 50); keep(a); free(a); keep(realloc(b, 700));",
    "keep(malloc(99999));",
)
mapping = c(
    "keep(malloc(10)); keep(mmap(0, 1 << 20, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));",
    global_setup="#include <sys/mman.h>",
)
in_program = c("keep(malloc(10));", flags=["-no-pie", "-fno-pie"])
in_cpp = c(
    "keep(fill(n));",
    "int n = 100;",
    """
    #include <vector>
    static int fill(int n) {
        std::vector<int> numbers;
        for (int i = 0; i < n; i++) numbers.push_back(i);
        keep(numbers);
        return numbers[3];
    }""",
    "c++",
)
own_new = c(
    "keep(new int);",
    "",
    """
    #include <cstddef>
    static char arena[4096], *next = arena;
    __attribute__((noinline)) void *operator new(std::size_t size) { return next += size; }
    """,
    "c++",
)
'''
RUST = r'''
in_rust = c(
    "keep(fill(n));",
    "let n = keep(100);",
    """
    fn fill(n: usize) -> usize {
        let numbers = keep(vec![1u32; n]);
        std::mem::forget(keep(Box::new(5u64)));
        numbers.len()
    }""",
    "rust",
)
own_in_rust = c(
    "keep(Box::new(5u64));",
    "",
    """
    use std::alloc::{GlobalAlloc, Layout};
    struct Bump;
    static mut ARENA: [u64; 4096] = [0; 4096];
    static mut NEXT: usize = 0;
    unsafe impl GlobalAlloc for Bump {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            NEXT += layout.size() / 8 + 1;
            ARENA.as_mut_ptr().add(NEXT - layout.size() / 8 - 1) as *mut u8
        }
        unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
    }
    #[global_allocator]
    static HEAP: Bump = Bump;
    """,
    "rust",
)
'''


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("statements")
    (folder / "work.py").write_text(WORK)
    (folder / "bench_heap.py").write_text(SUITE + (RUST if shutil.which("rustc") else ""))
    return folder


@pytest.fixture(scope="module")
def counted(folder):
    done = run_here(folder, "run", "bench_heap.py", "--memory", "-o", "out.json")
    assert done.returncode == 0, done.stdout + done.stderr
    return {name.split(":")[-1]: s for name, s in Artifact.load(folder / "out.json").items()}


def figures(stats):
    return tuple(stats.memory.figures().values())


def names(stats):
    return [(each.function, each.file) for each in stats.memory.functions]


def test_python(counted):
    size = 10_000 + BYTES
    assert figures(counted["idle"]) == (0, 0, 0, 0)
    assert figures(counted["result"]) == (5, 5 * size, size, 0)
    assert figures(counted["replaced"]) == (5, 5 * size, size, 0)
    assert names(counted["result"]) == [("load", "work.py")]


def test_a_python_leak_is_retained_and_cyclic_garbage_is_not(counted):
    size = 10_000 + BYTES
    assert figures(counted["leak"]) == (5, 5 * size, 5 * size, 5 * size)
    assert names(counted["leak"]) == [("remember", "work.py")]
    assert figures(counted["garbage"]) == (10, 5 * (size + 16), size + 16, 0)
    assert figures(counted["consumes"]) == (3, 3 * (100 + BYTES), 0, 3 * (100 + BYTES))


def test_malloc_under_python_is_counted(counted):
    assert counted["extension"].memory.retained_bytes == 5 * 10_000


def test_python_threads(counted):
    memory = counted["threads"].memory
    assert memory == counted["threads_again"].memory
    assert memory.functions[0].function == "load"
    assert memory.functions[0].allocated_bytes == 5 * 3 * 2 * (1_000_000 + BYTES)
    assert 2_000_000 < memory.peak_bytes < 2_020_000


def test_the_peak_is_near_tracemallocs(counted, folder):
    script = "import tracemalloc as t, work; t.start(); work.records(8000)\n"
    script += "print(t.get_traced_memory()[1])"
    theirs = int(subprocess.check_output([sys.executable, "-c", script], cwd=folder))
    assert theirs > 2 << 20
    assert counted["megabytes"].memory.peak_bytes == pytest.approx(theirs, rel=0.05)
    assert {file for _, file in names(counted["megabytes"])} == {"work.py"}


def test_c_and_cpp(counted):
    assert figures(counted["in_c"]) == (9, 3 * 2200, 2 * 700 + 1500, 3 * 700)
    assert names(counted["in_c"]) == [("statement", "<stmt>")]
    assert figures(counted["in_program"]) == (3, 30, 30, 30)
    assert figures(counted["mapping"]) == (3, 30, 30, 30)
    assert counted["mapping"].memory.mapped_bytes == 3 << 20
    # Its room doubles from 1 number to 128.
    assert figures(counted["in_cpp"]) == (3 * 8, 3 * 4 * 255, 4 * (64 + 128), 0)
    [(function, file)] = names(counted["in_cpp"])
    assert (function.removesuffix("(int)"), file) == ("fill", "<global_setup>")  # gcc inlines it.
    assert counted["own_new"].memory is None
    assert "allocates through operator new" in counted["own_new"].warnings[-1]


@needs_rustc
def test_rust(counted):
    assert figures(counted["in_rust"]) == (6, 3 * 408, 2 * 8 + 408, 3 * 8)
    assert names(counted["in_rust"]) == [("fill", "<global_setup>")]
    assert counted["own_in_rust"].memory is None
    assert "#[global_allocator]" in counted["own_in_rust"].warnings[-1]


def test_the_pass_leaves_the_count_alone(counted, folder):
    run_here(folder, "run", "bench_heap.py", "-k", "leak or in_cpp", "-o", "plain.json")
    plain = {name.split(":")[-1]: s for name, s in Artifact.load(folder / "plain.json").items()}
    assert {name: (s.counts(), s.memory) for name, s in plain.items()} == {
        name: (counted[name].counts(), None) for name in ("leak", "in_cpp")
    }
