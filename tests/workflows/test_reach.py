"""Which benchmarks `compare` leaves uncounted. A wrong `untouched` is a wrong pass.

Most tests stop `compare` once it has decided that, so they need no Valgrind. Each benchmark has an
input of its own, and is tried against a change of that input and against a change of the README.
"""

import json
import os
import textwrap
from pathlib import Path

import pytest
from git_projects import C_SUITE, GIT_VARIABLES, Repo, kernel
from support import run_here, unconfirmed

from instrbench.host import tracing
from instrbench.workflows import revisions


class Decided(BaseException):
    pass


@pytest.fixture
def decide(monkeypatch):
    """Make edits, run `compare HEAD` as far as the trace, and give the names left to count."""
    find_reach = revisions.find_reach

    def stop(base, head, chosen, *rest):
        before = set(head.copy.tree.rglob("*"))
        untouched = find_reach(base, head, chosen, *rest).untouched
        assert set(head.copy.tree.rglob("*")) <= before  # The count finds what the base's will.
        raise Decided({each.name for each in chosen} - untouched)

    def run(repo, edits, *flags, base="HEAD"):
        repo.write({name: text for name, text in edits.items() if text is not None})
        for name in (name for name, text in edits.items() if text is None):
            (repo.top / name).unlink()
        with pytest.raises(Decided) as decided:
            print(run_here(repo.top, "compare", base, *flags, **GIT_VARIABLES))
        repo.git("reset", "-q", "--hard")
        repo.git("clean", "-qfd")
        return decided.value.args[0]

    monkeypatch.setattr(revisions, "find_reach", stop)
    return run


DOCS = {"README.md": "Other words.\n"}
FUNCTION = "def work(n=1):\n    'Adds.'\n    return sum(range(10))\n"
SLOWER = FUNCTION.replace("10", "1000")
EXTENSION = """
    #include <stdio.h>
    #define STEPS 10
    int spin(void) { volatile int n = 0; while (n < STEPS) n++; return n; }
    int first(const char *name) { return fclose(fopen(name, "r")); }
"""


def calling(call, imports="pass", setup="pass"):
    return (
        "import ctypes, inspect, os, pathlib, subprocess, sys\n"
        "from instrbench import benchmark\n"
        f"@benchmark\ndef NAME():\n    {imports}\n    {setup}\n    return lambda: {call}\n"
    )


def importing_at(call):
    late = f"next(calls) == {call} and __import__('late_{call}')"
    return calling(late, "import itertools", "calls = itertools.count(1)")


# Each benchmark's suite, the files of its own, and a change that reaches it.
TRAPS = {
    "function": (calling("plain.work()", "import plain"), {"plain.py": FUNCTION}, SLOWER),
    "data_file": (calling("open('words.txt').read()"), {"words.txt": "a"}, "b"),
    "data_of_the_set_up": (
        calling("text", setup="text = open('a.txt').read()"),
        {"a.txt": "a"},
        "b",
    ),
    "file_that_comes": (calling("os.path.exists('looked/on')"), {"looked/on": None}, ""),
    "file_that_goes": (calling("os.access('looked/off', os.F_OK)"), {"looked/off": ""}, None),
    "size_of_a_file": (calling("os.stat('size.txt').st_size"), {"size.txt": "a"}, "aa"),
    "listed_folder": (calling("os.listdir('listed')"), {"listed/b": None}, ""),
    "folder_on_the_way": (
        calling("os.path.exists('looked/in/../kept')"),
        {"looked/in/a": None},
        "",
    ),
    "from_a_descriptor": (
        calling("os.stat('a', dir_fd=folder)", setup="folder = os.open('opened', os.O_RDONLY)"),
        {"opened/a": "a"},
        "aa",
    ),
    "through_a_temporary_link": (
        calling(
            "0",
            "import tempfile",
            "folder = tempfile.mkdtemp(); os.symlink(os.path.abspath('linked'), folder + '/l'); "
            "os.path.exists(folder + '/l/a'); os.unlink(folder + '/l'); os.rmdir(folder)",
        ),
        {"linked/a": None},
        "",
    ),
    "file_that_c_opens": (
        calling("library.first(b'for_c.txt')", "library = ctypes.CDLL('./steady.so')"),
        {"for_c.txt": "a"},
        "b",
    ),
    "extension": (
        calling("library.spin()", "library = ctypes.CDLL('./edited.so')"),
        {"edited.c": EXTENSION},
        EXTENSION.replace("STEPS 10", "STEPS 20"),
    ),
    "child_program": (
        calling("subprocess.run(['/bin/cat', 'for_cat.txt'], env={}, check=True)"),
        {"for_cat.txt": "a"},
        "b",
    ),
    "child_python": (
        calling("0", setup="subprocess.run([sys.executable, '-BSc', 'import child'], check=True)"),
        {"child.py": FUNCTION},
        SLOWER,
    ),
    "spawned_process": (
        calling(
            "0",
            "import multiprocessing",
            "p = multiprocessing.get_context('spawn').Process(target=os.stat, args=['spawned']); "
            "p.start(); p.join(); assert p.exitcode == 0",
        ),
        {"spawned": "a"},
        "aa",
    ),
    "thread": (
        calling(
            "pool.submit(__import__, 'threaded').result()",
            "from concurrent.futures import ThreadPoolExecutor",
            "pool = ThreadPoolExecutor()",
        ),
        {"threaded.py": FUNCTION},
        SLOWER,
    ),
    "second_call": (importing_at(2), {"late_2.py": FUNCTION}, SLOWER),
    "last_surveyed_call": (importing_at(1001), {"late_1001.py": FUNCTION}, SLOWER),
    "late_call_in_the_kernel": (
        calling(
            "os.readv(zero, [buf]) and next(calls) == 400 and os.path.exists('looked/late')",
            "import itertools, mmap",
            "calls, zero, buf = itertools.count(), os.open('/dev/zero', 0), mmap.mmap(-1, 2**23)",
        ),
        {"looked/late": None},
        "",
    ),
    "exec_of_source": (calling("exec(open('run.py').read())"), {"run.py": FUNCTION}, SLOWER),
    "getsource": (
        calling("inspect.getsource(read)", "import read"),
        {"read.py": FUNCTION},
        FUNCTION + "# A comment\n",
    ),
    "bytecode": (calling("code_.work.__code__", "import code_"), {"code_.py": FUNCTION}, SLOWER),
    "docstring": (
        calling("doc.work.__doc__.split()", "import doc"),
        {"doc.py": FUNCTION},
        FUNCTION.replace("Adds", "Adds up"),
    ),
    "annotations": (
        calling("inspect.signature(typed.work)", "import typed"),
        {"typed.py": FUNCTION},
        FUNCTION.replace("n=1", "n: int = 1"),
    ),
    "names": (calling("dir(names)", "import names"), {"names.py": ""}, FUNCTION),
    "import_order": (
        calling("0", "import order"),
        {"order.py": "import json, csv\n"},
        "import csv, json\n",
    ),
    "shadowed_module": (calling("0", "import colorsys"), {"benchmarks/colorsys.py": None}, ""),
    "random_choice": (
        calling(
            "os.path.exists(f'looked/{name}')",
            "import random",
            "name = random.randrange(1000) + hash('') + int(os.environ['PYTHONHASHSEED'])",
        ),
        {"looked/864": None},  # Python's first draw with the seed 0, which a count uses
        "",
    ),
}


def test_each_change_reaches_its_own_benchmark_and_no_other(tmp_path, decide):
    suites = (suite.replace("NAME", name) for name, (suite, *_) in TRAPS.items())
    files = {"benchmarks/bench_traps.py": "".join(suites)}
    inputs = {name: text for _, own, _ in TRAPS.values() for name, text in own.items()}
    files |= {name: text for name, text in inputs.items() if text is not None}
    files |= dict.fromkeys(("README.md", "listed/a", "linked/b", "looked/kept"), "")
    files["steady.c"] = EXTENSION
    files["instrbench.toml"] = (
        "build = 'for n in steady edited; do cc -g -shared -fPIC $PWD/$n.c -o $n.so; done'"
    )
    repo = Repo.create(tmp_path / "project", files)
    halves = list(TRAPS)[::2], list(TRAPS)[1::2]
    # New line numbers change a library's file, but not what is loaded of it.
    harmless = DOCS | {"steady.c": "\n\n" + EXTENSION}
    for half in halves:
        edits = {file: TRAPS[name][2] for name in half for file in TRAPS[name][1]}
        assert decide(repo, edits | harmless) == {*half}


def suite_of(tmp_path, files, **suites):
    suite = "\n".join(textwrap.dedent(text).replace("NAME", name) for name, text in suites.items())
    own = {"benchmarks/bench_it.py": suite} if suites else {}
    return Repo.create(tmp_path / "project", {"README.md": "", **files, **own})


def test_tests_of_one_file_are_told_apart_by_what_their_fixtures_read(tmp_path, decide):
    tests = """
        import functools, pathlib, pytest
        read = functools.cache(lambda: pathlib.Path("cached.txt").read_text())
        @pytest.fixture(scope="session")
        def text(): return pathlib.Path("fixture.txt").read_text()
        def test_first(benchmark, text): benchmark(text.upper)
        def test_second(benchmark, text): benchmark(text.lower)
        def test_fills(benchmark): benchmark(read)
        def test_finds_it_filled(benchmark): benchmark(read)
        def test_apart(benchmark, tmp_path): benchmark((tmp_path / "out").write_text, "a")
        def test_own_rounds(benchmark): benchmark.pedantic([1, 2].pop, rounds=2)
        def test_fails(benchmark): assert benchmark(int)
        def test_runs_once(benchmark): benchmark([1].pop)
        def test_uses_its_count(instructions): instructions(int)
    """
    files = {"fixture.txt": "a", "cached.txt": "a", "tests/test_beside.py": ""}
    repo = suite_of(tmp_path, files | {"tests/test_it.py": tests})
    counted = decide(repo, dict.fromkeys([*files, "NEWS.md"], "b = 1"))
    assert {name.partition("::test_")[2] for name in counted} == {
        *("first", "second", "fills", "finds_it_filled"),
        *("fails", "runs_once", "uses_its_count"),  # These cannot be traced.
    }
    assert len(decide(repo, {"conftest.py": ""}, "-k", "apart or rounds")) == 2


def test_what_asvs_setup_cache_reads_reaches_all_that_share_it(tmp_path, decide):
    suite = """
        import pathlib
        TOP = pathlib.Path(__file__).parent.parent
        class Edited:
            def setup_cache(self): return (TOP / "edited.txt").read_text()
            def time_a(self, text): text.upper()
            def time_b(self, text): text.lower()
        class Steady:
            def setup_cache(self): return (TOP / "steady.txt").read_text()
            def time_c(self, text): text.upper()
    """
    files = {"asv.conf.json": "{}", "benchmarks/__init__.py": "", "benchmarks/text.py": suite}
    repo = suite_of(tmp_path, files | {"edited.txt": "a", "steady.txt": "a"})
    repo.commit({"edited.txt": "b"})
    assert decide(repo, {}, base="HEAD~") == {"text.Edited.time_a", "text.Edited.time_b"}
    repo.commit({"benchmarks/__init__.py": "import os\nCOMMIT = os.environ['ASV_COMMIT']"})
    repo.commit(DOCS)
    assert decide(repo, {}, "-k", "time_c", base="HEAD~") == {"text.Steady.time_c"}


def test_binaries_are_compared_by_what_is_loaded_and_what_they_read(tmp_path, decide):
    main = """
        #include <assert.h>
        #include <stdio.h>
        #include "steps.h"
        int main(int count, char **words) {
          assert(count < 2 || fopen(words[1], "r"));
          for (volatile int i = 0; i < STEPS; i++);
        }
    """
    commands = """
        from instrbench import Timer
        plain = Timer.command(["../tool"])
        reads = Timer.command(["../static", "../input.txt"])
        piped = Timer.command(["../tool"], stdin="../input.txt")
        parses = Timer.command(["../static", "../tool"])
        script = Timer.command(["../script"])
    """
    build = "cc -g -fdebug-prefix-map=$PWD=. -Wl,--build-id=none $PWD/main.c -o tool"
    build += " && cc -static main.c -o static && chmod +x script"
    files = {
        "main.c": main,
        "steps.h": "#define STEPS 5\n",
        "input.txt": "a",
        "script": "#!/bin/sh\n",
    }
    files |= {"kernel.c": kernel(10), "instrbench.toml": f"build = '{build}'"}
    repo = suite_of(tmp_path, files, commands=commands, c=C_SUITE)
    comments = {"steps.h": "#define STEPS 5 // five\n", "kernel.c": "\n\n" + kernel(10)}
    moved = {"main.c": main.replace("  for", "\n  for")}
    assert decide(repo, comments | moved) == {"parses"}  # which reads the line numbers too
    edits = {"input.txt": "b", "kernel.c": kernel(11), "script": "#!/bin/sh\ntrue\n"}
    assert decide(repo, edits) == {"reads", "piped", "spin", "script"}
    assert decide(repo, {"steps.h": "#define STEPS 6\n"}) == {"plain", "reads", "piped", "parses"}


@pytest.mark.skipif(not Path("/usr/include/benchmark").exists(), reason="needs Google Benchmark")
def test_benchmarks_of_one_binary_are_told_apart_by_what_they_read(tmp_path, decide):
    source = """
        #include <benchmark/benchmark.h>
        #include <unistd.h>
        static void spins(benchmark::State &state) { for (auto _ : state) {} }
        static void reads_late(benchmark::State &state) {
          int turn = 0;
          for (auto _ : state) if (++turn == 1000) access("input.txt", F_OK);
        }
        BENCHMARK(spins);
        BENCHMARK(reads_late);
        BENCHMARK_MAIN();
    """
    settings = "build = 'c++ -O1 -g loops.cc -lbenchmark -o loops'\npaths = ['loops']"
    repo = suite_of(tmp_path, {"loops.cc": source, "instrbench.toml": settings})
    assert decide(repo, {"input.txt": "", "loops.cc": f"\n{source}"}) == {"reads_late"}


def test_some_changes_reach_everything(tmp_path, decide):
    files = {"instrbench.toml": "", "requirements.txt": "no-such-package==1\n", "a/data": ""}
    repo = suite_of(tmp_path, files | {"b/data": ""}, it=calling("0"))
    (repo.top / "link").symlink_to("a")
    repo.commit({})
    assert decide(repo, DOCS) == set()
    assert decide(repo, DOCS, "--count-all") == {"it"}
    assert decide(repo, DOCS, "--save", tmp_path / "saved") == {"it"}
    assert decide(repo, {"instrbench.toml": "first-run = false"}) == {"it"}
    assert decide(repo, {"requirements.txt": "no-such-package==2\n"}) == set()
    (repo.top / "link").unlink()
    (repo.top / "link").symlink_to("b")
    assert decide(repo, {}) == {"it"}
    repo.commit({"instrbench.toml": "count-all = true"})
    assert decide(repo, DOCS) == {"it"}


def test_all_is_counted_where_the_tracer_does_not_work(tmp_path, decide, monkeypatch):
    repo = suite_of(tmp_path, {}, it=calling("0"))
    monkeypatch.setattr(tracing, "built_library", lambda name: os.devnull)
    assert decide(repo, DOCS) == {"it"}


def test_what_a_trace_cannot_vouch_for_is_counted(tmp_path, decide):
    listening = "server = socket.create_server(('127.0.0.1', 0))"
    repo = suite_of(
        tmp_path,
        {"instrbench.toml": f"build = 'cp README.md {tmp_path}/built'", "source.txt": "a"},
        plain=calling("0"),
        built_outside=calling(f"open('{tmp_path}/built').read()"),
        cached_outside=calling(f"open('{tmp_path}/cache', 'a').write('a')"),
        connects=calling(
            "0", "import socket", f"{listening}; socket.create_connection(server.getsockname())"
        ),
        a_makes=calling("0", setup="pathlib.Path('made').write_text(open('source.txt').read())"),
        b_finds_it_made=calling("os.path.exists('made') or open('source.txt').read()"),
    )
    assert decide(repo, {"source.txt": "b"}, "-j1") == {
        *("built_outside", "cached_outside", "connects", "a_makes", "b_finds_it_made")
    }
    repo.commit({"benchmarks/bench_edits.py": calling("open('README.md', 'w')")})
    assert decide(repo, {}, "-k", "NAME or plain") == {"NAME", "plain"}


def test_code_from_the_working_tree_is_never_taken_for_untouched(tmp_path):
    suite = calling("lib.work()", f"sys.path.insert(0, '{tmp_path}/project'); import lib")
    repo = suite_of(tmp_path, {"lib.py": FUNCTION}, it=suite)
    repo.write({"lib.py": SLOWER})
    done = compare(repo)
    assert done.returncode == 1 and "lib.py from your working tree" in done.stderr


def compare(repo, *flags):
    return run_here(repo.top, "compare", "HEAD", "--no-python-functions", *flags, **GIT_VARIABLES)


def test_every_report_shows_an_untouched_benchmark_without_figures(tmp_path):
    repo = suite_of(tmp_path, {"lib.py": FUNCTION}, it=calling("0"), other=calling("1"))
    repo.write({"lib.py": SLOWER})
    formats = "json", "html", "markdown", "csv", "junit"
    done = compare(repo, *(f"--also={each}={tmp_path / each}" for each in formats))
    assert done.returncode == 0, done
    assert done.stdout.split("\n\n") == [
        "base  HEAD          nothing counted\nhead  working tree  nothing counted",
        "2 out of the change's reach, and not counted (--all lists them)",
        "note: Changed, but run by no benchmark: work (lib.py).",
        "PASSED: 2 untouched\n",
    ]
    assert all("untouched" in (tmp_path / each).read_text() for each in formats)
    report = json.loads((tmp_path / "json").read_text())
    assert report["not_run"] == [{"file": "lib.py", "function": "work"}]
    row = report["benchmarks"][0]
    assert [row[key] for key in ("verdict", "base", "head", "delta")] == ["untouched", *[None] * 3]


@unconfirmed
def test_changed_python_functions_that_no_call_enters_are_named(tmp_path):
    library = """
        import threading
        SIZE = 1000
        def logged(function):
            def wrapper(): return function() or "old"
            return wrapper
        class Shop:
            @staticmethod
            @logged
            def price(): return "old"
            def refund(self): return "old"
        def in_thread(): return "old"
        def start(): t = threading.Thread(target=in_thread); t.start(); t.join()
        def prepare(): return "old"
        def described():
            "old"
            return 1
        def add(): return sum(range(SIZE))
    """
    suite = """
        import lib
        from instrbench import Timer
        price = Timer(lambda _: (lib.Shop.price(), sum(range(lib.SIZE))), setup=lib.prepare)
        thread = Timer(int, setup=lib.start, number=1, warmup=0)
        add = Timer(lib.add)
    """
    files = {"lib.py": library, "tests/test_lib.py": "def test_it(): return 'old'"}
    repo = suite_of(tmp_path, files, it=suite)
    edits = {
        name: text.replace("old", "new").replace("1000", "2000") for name, text in files.items()
    }
    repo.write(edits | {"new.py": "def fresh(): return 1\ndef stub(): ...\n"})
    report = json.loads(compare(repo, "--format", "json").stdout)
    named = [tuple(each.values()) for each in report["not_run"]]
    assert named == [("lib.py", "Shop.refund"), ("lib.py", "prepare"), ("new.py", "fresh")]
    rows = {row["name"]: row for row in report["benchmarks"] if row["verdict"] == "regressed"}
    assert {name: "no edited line" in str(row["notes"]) for name, row in rows.items()} == {
        "price": False,
        "add": True,
    }


@unconfirmed
def test_changed_compiled_functions_that_no_profile_has_are_named(tmp_path):
    library = """
        #define STEPS 1000
        #define SPIN(n) for (int i = 0; i < n; i++) __asm__ volatile("")
        void by_constant(void) { SPIN(STEPS); }
        static inline void inlined(void) {
          SPIN(1000 + 2);
        }
        void by_edit(void) { inlined(); }
        void spare(void) {
          SPIN(1000 + 1);
        }
        void same(void) { SPIN(7); }
    """
    suite = """
        from instrbench import Timer
        def timer(name):
            declared = f"void {name}(void);"
            return Timer(f"{name}();", global_setup=declared, language="c", sources=["../lib.c"])
        by_constant, by_edit = timer("by_constant"), timer("by_edit")
    """
    files = {"lib.c": library, "unlinked.c": kernel(1000)}
    repo = suite_of(tmp_path, files, it=suite)
    repo.write({name: text.replace("1000", "2000") for name, text in files.items()})
    report = json.loads(compare(repo, "--format", "json").stdout)
    named = [tuple(each.values()) for each in report["not_run"]]
    assert named == [("lib.c", "spare"), ("unlinked.c", None)]
    assert {row["name"]: "no edited line" in str(row["notes"]) for row in report["benchmarks"]} == {
        "by_constant": True,
        "by_edit": False,
    }
