"""C and C++ statements, on the real compilers and the real Valgrind."""

import platform
import subprocess

import pytest

from instrbench import Artifact, Timer
from instrbench.errors import MeasurementError, ToolError
from instrbench.measure.compiled.c import declared_names

x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="x86-64 assembly")

# spin(n) is a mov, n rounds of dec and jnz, and a ret.
SPIN = r"""
__asm__(".text\n.globl spin\n.type spin,@function\nspin: mov %rdi, %rax\n"
        "1: dec %rax\n jnz 1b\n ret\n.size spin, .-spin");
#ifdef __cplusplus
extern "C"
#endif
void spin(long);
"""


def spun(n):
    return 2 * n + 2


def cost(stats, function, inclusive=False):
    return stats.stats(inclusive).filter(lambda row: f":{function} [" in row).sum()


def count(stmt, setup="", global_setup="", language="c", number=1, **options):
    timer = Timer(stmt, setup, global_setup, language=language, **options)
    return timer.collect_callgrind(number)


@pytest.fixture(autouse=True)
def tmp_path(empty_cwd):
    return empty_cwd


@x86_only
@pytest.mark.parametrize(
    ("language", "compiler"), [("c", "gcc"), ("c", "clang"), ("c++", "g++"), ("c++", "clang++")]
)
def test_an_assembly_loop_counts_what_arithmetic_says(language, compiler):
    options = {"language": language, "compiler": compiler, "number": 7}
    short = count("spin(1000);", "spin(50000);", SPIN, **options)
    long = count("spin(3000);", "spin(50000);", SPIN, **options)
    assert cost(short, "spin") == 7 * spun(1000)
    assert long.counts() - short.counts() == 7 * 2 * 2000
    assert short.counts() - 7 * spun(1000) < 7 * 15
    assert short.calls().filter(lambda row: ":spin " in row).sum() == 7
    assert short.environment.compiler.split()[0] == ("clang" if "clang" in compiler else "gcc")
    assert short.warnings == ()


@x86_only
@pytest.mark.parametrize(("rerun", "lengths"), [(True, [100] * 3), (False, [102, 103, 104])])
def test_rerun_setup_gives_each_run_a_new_input(rerun, lengths):
    setup = "long n = 100; spin(9999);"
    stats = count("spin(n++);", setup, SPIN, number=3, warmup=2, rerun_setup=rerun)
    assert cost(stats, "spin") == sum(map(spun, lengths))


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_pure_call_is_not_moved_out_of_the_loop(compiler):
    pure = "__attribute__((noinline, const)) int work(int n)"
    pure += "{ int s = 1; for (int i = 0; i < n; i++) s = s * 31 ^ i; return s; }"
    stats = count("keep(work(1000));", "", pure, number=20, compiler=compiler)
    assert stats.calls().filter(lambda row: ":work" in row).sum() == 20


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_setups_variables_are_not_folded_in(compiler):
    setup = "struct pair { int a, b; }; typedef int word; unsigned n[2] = {1, 2}, one = 1; // done"
    stats = count("for (unsigned i = 0; i < 999; i++) keep(i % one);", setup, compiler=compiler)
    assert stats.counts() > 4 * 999


@pytest.mark.parametrize(
    ("setup", "names"),
    [
        ("static float a[4] = {1, 2}, *b = f(x, y); int n;", ["a", "b", "n"]),
        ("struct s { int x; }; struct s v; typedef int t; register int r; x = a * b; f(z);", ["v"]),
        ('for (int i = 0; i < 9; i++) { int in; } char *s = "; int no;"; // int c;', ["s"]),
        ("if (a) b = 1; else c = 2; int (*f)(int);", []),
    ],
)
def test_declared_names(setup, names):
    assert declared_names(setup) == names


def test_a_thread_that_is_not_waited_for_is_an_error():
    work = "#include <pthread.h>\n"
    work += "void *work(void *unused) { for (int i = 0; i < 2e9; i++) keep(i); return unused; }"
    with pytest.raises(MeasurementError, match="threads were still working"):
        count("pthread_t t; pthread_create(&t, 0, work, 0);", "", work, warmup=0)


def test_a_deleted_statement_points_to_keep():
    setup = "int n = 1000;"
    loop = "unsigned s = 1; for (int i = 0; i < n; i++) s = s * 31 ^ i;"
    [warning] = count(loop, setup, number=10).warnings
    assert "keep(" in warning
    kept = count(loop + "keep(s);", setup, number=10)
    assert kept.warnings == ()
    assert kept.counts() > 10 * 1000


def test_recursion_has_one_row_and_an_inclusive_cost_within_the_total():
    fib = "int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }"
    stats = count("keep(fib(12));", "", fib, flags=["-O0"])
    assert cost(stats, "fib", inclusive=True) == cost(stats, "fib") > 0.95 * stats.counts()
    assert stats.calls().filter(lambda row: ":fib " in row).sum() == 465


@x86_only
def test_other_threads_are_counted():
    work = SPIN + "#include <pthread.h>\nvoid *work(void *unused) { spin(5000); return unused; }"
    stmt = "pthread_t t; pthread_create(&t, 0, work, 0); pthread_join(t, 0);"
    assert cost(count(stmt, "", work, number=3), "spin") == 3 * spun(5000)


@x86_only
@pytest.mark.parametrize("threads", [1, 3])
def test_openmp_has_num_threads_threads(threads):
    stmt = "#pragma omp parallel\nspin(5000);"
    stats = count(stmt, "", SPIN, flags=["-fopenmp"], compiler="gcc", num_threads=threads)
    assert cost(stats, "spin") == threads * spun(5000)


@x86_only
def test_children_and_grandchildren_are_counted_once(tmp_path):
    (tmp_path / "child.c").write_text(SPIN + "int main(void) { spin(700); return 0; }")
    subprocess.run(["cc", "child.c", "-o", "child"], check=True)
    stmt = """
        spin(100);
        if (fork() == 0) { spin(30); _exit(0); }
        wait(0);
        keep(system("./child; true"));
    """
    headers = "#include <stdlib.h>\n#include <sys/wait.h>\n#include <unistd.h>\n"
    timer = Timer(stmt, 'keep(system("./child"));', headers + SPIN, language="c", warmup=1)
    stats = timer.collect_callgrind(1, retain_out_file=True)
    assert cost(stats, "spin") == spun(100) + spun(30) + spun(700)
    assert stats.warnings == ()
    (tmp_path / "kept").write_text(stats.stmt_callgrind_out)
    [kept] = Artifact.load(tmp_path / "kept").values()
    assert (kept.counts(), kept.warnings) == (stats.counts(), ())


PROCESSES = SPIN + "#include <stdlib.h>\n#include <sys/wait.h>\n#include <unistd.h>"


@x86_only
@pytest.mark.parametrize("child", ["spin(700), sleep(120)", "sleep(5), spin(700)"])
def test_a_child_that_is_not_waited_for_is_an_error(child):
    with pytest.raises(MeasurementError, match="started and did not wait for"):
        count(f"if (!fork()) {child}, _exit(0);", "", PROCESSES, warmup=0)


@x86_only
@pytest.mark.parametrize(
    ("stmt", "setup"),
    [
        ("spin(700);", "if (!fork()) spin(50), sleep(120), _exit(0);"),
        ("if (!vfork()) spin(700), _exit(0); wait(0);", ""),
    ],
    ids=["an idle child of the set-up", "vfork without exec"],
)
def test_only_what_children_do_for_the_call_is_counted(stmt, setup):
    stats = count(stmt, setup, PROCESSES, warmup=0)
    assert (cost(stats, "spin"), stats.warnings) == (spun(700), ())


@pytest.mark.parametrize(
    ("stmt", "said"),
    [
        ("*(volatile int *)0 = 1;", "segmentation fault (SIGSEGV).\n  in the statement (<stmt>:1)"),
        ("assert(1 > 2);", "Assertion `1 > 2' failed"),
        ("exit(0);", "exited with status 0. It must return to be counted"),
        ("for (long i = 0; i < 1e10; i++) keep(i);", "timed out after 1 s"),
        pytest.param(
            '__asm__ volatile(".byte 0x62, 0xf1, 0x7c, 0x48, 0x58, 0xc0");',
            "AVX-512 instruction, which Valgrind cannot. Build it with `-march=x86-64-v3`",
            marks=x86_only,
        ),
    ],
)
def test_a_statement_that_does_not_return_fails_with_the_reason(stmt, said):
    with pytest.raises(MeasurementError) as failure:
        count(stmt, timeout=1 if "timed" in said else None)
    assert said in str(failure.value)


def test_an_uncaught_exception_shows_its_message():
    with pytest.raises(MeasurementError, match=r"(?s)SIGABRT.*out of tea"):
        count('throw std::runtime_error("out of tea");', "", "#include <stdexcept>", "c++")


def test_a_compile_error_shows_the_users_lines_only():
    with pytest.raises(MeasurementError) as failure:
        count("int fine = 1;\nkeep(fine + missing);", "int a = 0;")
    assert "<stmt>:2:" in str(failure.value)
    assert "keep(fine + missing);" in str(failure.value)
    assert "instrbench_" not in str(failure.value)
    assert "statement.c" not in str(failure.value)


@pytest.mark.parametrize(
    ("stmt", "compiler"),
    [("keep(1", "gcc"), ("keep(1", "clang++"), ("if (1) {", "g++"), ("if (1) {", "clang")],
)
def test_an_open_bracket_does_not_show_the_harness(stmt, compiler):
    with pytest.raises(MeasurementError) as failure:
        count(stmt, language="c++" if "++" in compiler else "c", compiler=compiler)
    assert stmt in str(failure.value)
    assert "statement.c" not in str(failure.value)
    assert "INSTRBENCH_" not in str(failure.value)


def test_a_link_error_names_the_symbol():
    with pytest.raises(MeasurementError, match="undefined reference to `absent'"):
        count("absent();", "", "void absent(void);")


def test_a_missing_source_or_compiler_is_named():
    with pytest.raises(MeasurementError, match=r"gone\.c was not found. Relative paths start at"):
        count("", sources=["gone.c"])
    with pytest.raises(ToolError, match="'no-such-cc' was not found"):
        count("", compiler="no-such-cc")


def test_the_codes_own_client_requests_are_refused():
    with pytest.raises(MeasurementError, match="client requests"):
        count('instrbench_request(0x43540003, "mine");')


def test_gigabytes_of_output_harm_nothing():
    stmt = "for (int i = 0; i < 1024; i++) { keep(write(1, mb, sizeof mb)); "
    stmt += "if (i < 64) keep(write(2, mb, sizeof mb)); }"
    stats = count(stmt, "static char mb[1 << 20];", "#include <unistd.h>", number=2, warmup=0)
    assert stats.calls().filter(lambda row: ":write " in row).sum() == 2 * (1024 + 64)


@x86_only
@pytest.mark.parametrize("kind", ["object", "archive", "shared", "-l", "c from c++"])
def test_prebuilt_sources(kind, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "spin.c").write_text(SPIN)
    script = "cc -c spin.c && ar rc libspin.a spin.o && cc -shared spin.o -o lib/libspin.so"
    subprocess.run(script, shell=True, check=True)
    options = {
        "object": {"sources": ["spin.o"]},
        "archive": {"sources": ["libspin.a"]},
        "shared": {"sources": ["lib/libspin.so"]},
        "-l": {"flags": ["-Llib", "-lspin"]},
        "c from c++": {"sources": ["spin.c"], "flags": ["-std=c++17"]},
    }[kind]
    stats = count("spin(10);", "", 'extern "C" void spin(long);', "c++", **options)
    assert cost(stats, "spin") == spun(10)


def test_dwarf_5_gives_the_count_or_the_cure(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.c").write_text(f"int {name}(int n) {{ return n * 7 + 1; }}")
    subprocess.run(["clang", "-O2", "-gdwarf-5", "-c", "a.c", "b.c"], check=True)
    try:
        stats = count("keep(a(1) + b(2));", "", "int a(int), b(int);", sources=["a.o", "b.o"])
    except MeasurementError as error:
        assert "DWARF 5" in str(error) and "-gdwarf-4" in str(error)
    else:
        assert cost(stats, "a") == cost(stats, "b") > 0
        assert stats.environment.valgrind != "3.19.0", "that version cannot read these"


def test_a_replaced_malloc_serves_libc_too():
    malloc = """
        #include <string.h>
        static char arena[1 << 20]; static size_t used;
        void *malloc(size_t n) { n = (n + 15) & ~15ul; used += n; return arena + used - n; }
        void free(void *p) { keep(p); }
    """
    stats = count("keep(strdup(text));", 'char text[] = "abc";', malloc)
    assert [row for _, row in stats.stats() if ":malloc " in row] == [
        "<global_setup>:malloc [benchmark]"
    ]


def test_environ_is_the_only_way_in(monkeypatch):
    monkeypatch.setenv("OUTSIDE", "secret")
    stmt = 'if (getenv("OUTSIDE") || strcmp(getenv("GIVEN"), "yes")) abort();'
    assert count(stmt, environ={"GIVEN": "yes"}).definition.environ == {"GIVEN": "yes"}


def test_valgrinds_own_settings_are_ignored(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("valgrindrc")  # where no Valgrind has started yet
    monkeypatch.chdir(folder)
    (folder / ".valgrindrc").write_text("--leak-check=full --collect-atstart=no")
    monkeypatch.setenv("VALGRIND_OPTS", "--collect-atstart=no")
    assert count("keep(getpid());", "", "#include <unistd.h>").counts() > 5


def test_one_code_in_two_folders_has_an_empty_delta(tmp_path, monkeypatch):
    results = []
    for name in ("a", "a longer path, 100% é"):
        (tmp_path / name / "include").mkdir(parents=True)
        monkeypatch.chdir(tmp_path / name)
        (tmp_path / name / "include/k.h").write_text("#include <string.h>\nint k(void);")
        (tmp_path / name / "k.c").write_text(
            '#include "k.h"\nconst char *volatile f = __FILE__;\nint k(void) { return strlen(f); }'
        )
        results.append(count("k();", "", '#include "k.h"', sources=["k.c"], flags=["-Iinclude"]))
    first, second = results
    assert len(first.delta(second)) == 2
    assert len(first.as_standardized().delta(second.as_standardized())) == 0


def test_lines_hold_the_source_and_the_inlined_files(tmp_path):
    (tmp_path / "mix.h").write_text("static inline int mix(int x)\n{\n    return x * 31 ^ 7;\n}\n")
    (tmp_path / "k.c").write_text(
        '#include "mix.h"\nint k(int n)\n{\n    int s = 0;\n'
        "    while (n--)\n        s = mix(s);\n    return s;\n}\n"
    )
    stats = count("k(1000);", "", "int k(int);", sources=["k.c"]).as_standardized()
    assert stats.lines()[0][1:] == ("mix.h", 3, "k", "    return x * 31 ^ 7;")
    assert sum(line.count for line in stats.lines() if line.function == "k") == (
        stats.stats().filter(lambda row: row.endswith(":k")).sum()
    )


def test_simulation_tells_columns_from_rows():
    def walk(index):
        stmt = f"for (int i = 0; i < 256; i++) for (int j = 0; j < 256; j++) keep(++m[{index}]);"
        return count(stmt, "static int m[256 * 256];", simulate=["cache", "branch"]).events

    rows, columns = walk("i * 256 + j"), walk("j * 256 + i")
    assert rows["Ir"] == pytest.approx(columns["Ir"], rel=0.3)
    assert rows["D1mr"] == pytest.approx(256 * 256 / 16, rel=0.01)
    assert columns["D1mr"] == pytest.approx(256 * 256, rel=0.01)
    assert rows["DLmr"] == 0, "the warm-up fills the last-level cache"
    assert columns["EstimatedCycles"] > rows["EstimatedCycles"]
    assert rows["Bc"] >= 256 * 256


def test_repeats_name_what_a_clock_drives():
    wait = """
        #include <time.h>
        __attribute__((noinline)) void by_the_clock(void) {
            struct timespec now; clock_gettime(CLOCK_MONOTONIC, &now);
            for (long i = now.tv_nsec / 1000 % 5000; i; i--) keep(i);
        }
    """
    runs = Timer("by_the_clock();", "", wait, language="c").collect_callgrind(1, repeats=4)
    assert runs[0].repeats == tuple(run.counts() for run in runs)
    assert "varied most: by_the_clock" in runs[0].warnings[0]


def test_the_retained_profile_reads_back(tmp_path):
    timer = Timer("keep(getpid());", "", "#include <unistd.h>", language="c", rerun_setup=True)
    stats = timer.collect_callgrind(3, retain_out_file=True)
    (tmp_path / "kept").write_text(stats.stmt_callgrind_out)
    [read] = Artifact.load(tmp_path / "kept").values()
    assert read.counts() == stats.counts()
    assert timer.collect_callgrind(3).stmt_callgrind_out is None


def test_clang_builds_a_setup_with_an_unused_extern():
    timer = Timer("keep(y * y);", "extern int nowhere; int y = 3;", language="c", compiler="clang")
    assert timer.collect_callgrind(1).counts() > 0
