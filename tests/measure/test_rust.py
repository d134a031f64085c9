import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest
from support import needs_rustc

from instrbench import Timer
from instrbench.errors import MeasurementError

COMPILERS = sorted(set(filter(None, map(shutil.which, ("rustc", "/usr/bin/rustc")))))
DOT = """#[inline(never)]
pub fn dot(a: &[u64], b: &[u64]) -> u64 {
    let mut sum = 0;
    for i in 0..a.len() { sum += a[i] * b[i]; }
    sum + file!().bytes().map(crate::keep).count() as u64
}
"""

pytestmark = needs_rustc
every_rustc = pytest.mark.parametrize("compiler", COMPILERS)


@pytest.fixture(autouse=True)
def tmp_path(empty_cwd):
    return empty_cwd


def count(*code, number=10, **options):
    return Timer(*code, language="rust", **options).collect_callgrind(number)


def dot(**options):
    return count("keep(dot(&a, &a));", "let a = vec![1; 100];", sources=["dot.rs"], **options)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the loop is x86-64's")
@pytest.mark.parametrize("rerun_setup", [False, True])
def test_a_loop_of_known_length(rerun_setup):
    loop = 'unsafe { std::arch::asm!("2: dec {0}", "jnz 2b", inout(reg) n => _) }'
    short, long = (count(loop, f"let n = {n}u64;", rerun_setup=rerun_setup) for n in (1000, 3000))
    assert long.counts() - short.counts() == 10 * 2 * 2000
    assert 0 <= short.counts() - short.baseline.total - 10 * 2 * 1000 < 10 * 15


@every_rustc
def test_names_are_readable_and_counts_the_same_in_any_checkout(compiler, tmp_path, monkeypatch):
    results = []
    for folder in (tmp_path / "a", tmp_path / "a longer name" / "deeper"):
        folder.mkdir(parents=True)
        monkeypatch.chdir(folder)
        Path("dot.rs").write_text(DOT)
        results.append(dot(compiler=compiler))
    first, second = (stats.as_standardized().stats() for stats in results)
    assert list(first) == list(second)
    assert first[0].function == "dot.rs:dot::dot"
    assert any(line.text and "sum += a[i]" in line.text for line in results[0].lines())
    assert results[0].environment.compiler.startswith("rustc 1.")
    assert results[0].warnings == ()


@every_rustc
def test_a_hash_map_counts_the_same_every_time(compiler):
    fill = "keep((0..500).map(|n| (n, n)).collect::<std::collections::HashMap<_, _>>());"
    results = Timer(fill, language="rust", compiler=compiler).collect_callgrind(2, repeats=4)
    assert len({stats.counts() for stats in results}) == 1


@every_rustc
def test_a_deleted_statement_is_a_warning(compiler):
    assert "deleted" in count("let y = x * 2;", "let x = 3;", compiler=compiler).warnings[0]


def test_a_repeated_set_up_gives_fresh_values_to_consume():
    setup = "let mut xs: Vec<u32> = (0..200).map(|i| i * 7919 % 211).collect();"
    fresh = count("xs.sort(); keep(xs);", setup, rerun_setup=True)
    assert fresh.counts() > 3 * count("xs.sort(); keep(&xs);", setup).counts()
    with pytest.raises(MeasurementError, match=r"keep\(&xs\)"):
        count("keep(xs);", setup)


@every_rustc
def test_errors_and_panics_show_the_users_lines(compiler):
    with pytest.raises(MeasurementError, match=r"(?s)<stmt>:1:6.*1 \| keep\(nope\);\n  \| {6}\^"):
        count("keep(nope);", compiler=compiler)
    with pytest.raises(MeasurementError, match=r"(?s)panicked.*<stmt>:2.*2 \| keep\(xs\[i\]\);"):
        count("let i = keep(9);\nkeep(xs[i]);", "let xs = vec![1];", compiler=compiler)


def test_a_build_is_reused_until_something_that_it_read_changes(monkeypatch):
    log = '[ "$1" = --emit=metadata ] || echo >> "${0%/*}/calls"'  # That one only asks its options.
    Path("rustc").write_text(f'#!/bin/sh\n{log}\nexec rustc "$@"\n')
    Path("rustc").chmod(0o755)
    Path("turns.rs").write_text("100")
    Path("work.rs").write_text('pub fn turns() -> usize { include!("turns.rs") }')

    def counted(turns="work::turns()"):
        return count(f"for i in 0..{turns} {{ keep(i); }}", "", "mod work;", compiler="./rustc")

    first, calls = counted().counts(), Path("calls").read_text()
    assert (counted().counts(), Path("calls").read_text()) == (first, calls)
    before = os.stat("turns.rs")
    Path("turns.rs").write_text("900")
    os.utime("turns.rs", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert counted().counts() > 5 * first

    totals = []
    for word in ("x", "x" * 500):
        monkeypatch.setenv("WORD", word)
        totals.append(counted('env!("WORD").len()').counts())
    assert totals[1] > totals[0] + 5000


def test_libraries_and_c_are_linked():
    Path("twice.rs").write_text("#[inline(never)] pub fn twice(x: i32) -> i32 { x * 2 }")
    subprocess.run(["rustc", "--crate-type=rlib", "twice.rs"], check=True)
    Path("next.c").write_text("int next(int x) { return x + 1; }")
    stats = count(
        "keep(twice::twice(unsafe { next(1) }));",
        global_setup='extern "C" { fn next(x: i32) -> i32; }',
        sources=["libtwice.rlib", "next.c"],
        flags=["-O", "-g", "--edition", "2018"],
    )
    assert {"twice::twice", "next"} <= {symbol.function for symbol in stats.costs.functions}


def test_a_function_of_a_rust_program():
    Path("app.rs").write_text(
        DOT.replace(".map(crate::keep)", "") + "fn main() { "
        "let a: Vec<u64> = (0..std::env::args().count() as u64 * 999).collect(); "
        'println!("{}", dot(&a, &a)); }'
    )
    subprocess.run(["rustc", "-O", "app.rs"], check=True)
    stats = Timer.command(["./app"], "app::dot").collect_callgrind()
    assert [symbol.function for symbol in stats.costs.functions] == ["app::dot"]
    assert stats.counts() > 999
