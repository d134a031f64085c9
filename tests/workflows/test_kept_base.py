"""A second `compare` does only the head's work, and never takes a base that is out of date."""

import json
import os
import shutil
import subprocess
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from git_projects import C_SUITE, QuickRepo, kernel
from support import make_stats, needs_rustc, unconfirmed

from instrbench import Artifact, Timer
from instrbench.host.git import Repository, Revision
from instrbench.host.scratch import steady_folder
from instrbench.measure.benchmark import RunOptions
from instrbench.measure.choices import from_spec
from instrbench.results.counts import CallTree, Context
from instrbench.results.definition import Plan
from instrbench.workflows.sides import cache
from instrbench.workflows.sides.checkout import Checkout, checkout

MAIN = "void spin(void);\nint main(void) { spin(); }\n"
# It reads a changed file, so no build of the base could show it to be untouched.
FAILS_UNDER_VALGRIND = """
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    int main(void) { return fopen("main.c", "r") && strstr(getenv("LD_PRELOAD") ?: "", "vgpre"); }
"""
SUITE = "from instrbench import Timer\ntool = Timer.command(['./tool'])\n"


@pytest.fixture
def repo(tmp_path):
    """A program whose build writes a line to the file `builds`."""
    build = (
        f"echo >> {tmp_path}/builds; $CC $CFLAGS -O2 -g -c kernel.c && $CC kernel.o main.c -o tool"
    )
    files = {"kernel.c": kernel(10_000), "main.c": MAIN, "bench_it.py": SUITE}
    return QuickRepo.create(tmp_path / "repo", files | {"instrbench.toml": f"build = '{build}'"})


def compare(repo, *args, **variables):
    """The one benchmark's row, the number of builds, and whether the base's count was kept."""
    (log := repo.top.parent / "builds").write_text("")
    done = repo.run("compare", "HEAD", "--format", "json", *args, **{"CC": "cc"} | variables)
    assert done.out, done.err
    (row,) = json.loads(done.out)["benchmarks"]
    return row, len(log.read_text()), "from the cache" in done.err


def test_the_second_comparison_builds_and_counts_only_the_head(repo, tmp_path):
    repo.write({"kernel.c": kernel(20_000)})
    first, *work = compare(repo, "--limit", "900%", GITHUB_RUN_ID="1")
    assert work == [2, False]
    repo.write({"kernel.c": kernel(30_000)})
    row, *work = compare(repo, GITHUB_RUN_ID="2")
    assert (row["verdict"], row["base"], work) == ("regressed", first["base"], [1, True])
    assert row["head"] > first["head"]
    assert compare(repo, "--simulate", "branch", "--limit", "900%")[1:] == (1, False)
    assert compare(repo, "--no-cache", "--limit", "900%")[1:] == (2, False)

    for file in cache._folder(repo).iterdir():
        file.write_bytes(file.read_bytes()[:100])
    row, *work = compare(repo, "--limit", "900%")
    assert (row["base"], work) == (first["base"], [2, False])


@pytest.mark.parametrize(
    ("change", "is_same"),
    [
        ({"GITHUB_RUN_ID": "2", "outside/build.log": "more"}, True),
        ({"CFLAGS": "-O0"}, False),
        ({"CI_FLAVOUR": "debug"}, False),  # The command names it.
        ({"outside/include/deep/steps.h": "#define STEPS 10"}, False),
        ({"outside/lib/libdep.a": ""}, False),
        ({"outside/bin/cc": "a newer one"}, False),
        ({"repo/bench_it.py": "laid over it"}, False),
    ],
)
def test_a_base_is_kept_under_all_that_goes_into_it(repo, tmp_path, monkeypatch, change, is_same):
    files, outside = QuickRepo(tmp_path), tmp_path / "outside"
    files.write({"outside/include/deep/steps.h": "#define STEPS 1", "outside/bin/cc": "old"})
    monkeypatch.setenv("PATH", f"{outside}/bin", prepend=os.pathsep)
    monkeypatch.setenv("CPATH", f"{outside}/include")
    command = f"make $CI_FLAVOUR LDFLAGS=-L{outside}/lib > {outside}/build.log"
    copy = Checkout(repo.top, repo.top, Revision("HEAD", "0" * 40), [])
    before = cache.Cache().entry(copy, [Path("bench_it.py")], command).stem
    for name, value in change.items():
        files.write({name: value}) if "/" in name else monkeypatch.setenv(name, value)
    assert (cache.Cache().entry(copy, [Path("bench_it.py")], command).stem == before) == is_same


@pytest.mark.parametrize(
    ("made", "is_same"),
    [
        ({"build/_deps/zlib-src/inflate.c": "faster"}, False),
        ({"json.hpp": "faster"}, False),
        ({"build/_deps/double-conversion.cc": "faster"}, False),
        ({"downloads/zlib.tar.gz": "faster"}, False),
        ({"build/version.h": "another commit", "build/kernel.o": "", "tool": ""}, True),
        ({"kernel.c": "edited", "build/kernel.c": "edited"}, True),
    ],
)
def test_a_base_is_kept_until_the_heads_build_downloads_something_else(repo, made, is_same):
    copy = Checkout(repo.top, repo.top, Revision("HEAD", "0" * 40), [Path("kernel.c")])
    repo.write(dict.fromkeys(made.keys() - {"build/kernel.c", "kernel.c"}, "first"))
    before = cache.Cache(head=copy).entry(copy, [], "make").stem
    repo.write(made)
    assert (cache.Cache(head=copy).entry(copy, [], "make").stem == before) == is_same


@unconfirmed
def test_a_faster_download_does_not_hide_a_regression(repo, tmp_path):
    release = tmp_path / "release.c"
    release.write_text(kernel(1_000_000).replace("spin", "dependency"))
    build = "--build", "cat < $RELEASE > dep.c && cc -O2 -g dep.c kernel.c main.c -o tool"
    repo.commit({"main.c": "void spin(), dependency();\nint main() { spin(); dependency(); }"})
    repo.write({"kernel.c": kernel(10_001)})
    assert compare(repo, *build, RELEASE=str(release))[0]["verdict"] == "unchanged"
    release.write_text(kernel(500_000).replace("spin", "dependency"))
    repo.write({"kernel.c": kernel(400_000)})
    assert compare(repo, *build, RELEASE=str(release))[0]["verdict"] == "regressed"


def test_a_build_that_replaces_the_heads_program_is_refused_though_it_is_kept(repo, tmp_path):
    repo.commit({"bench_it.py": SUITE.replace("./tool", f"{tmp_path}/tool")})
    repo.write({"kernel.c": kernel(20_000)})
    for _ in range(2):
        done = repo.run("compare", "HEAD", "--build", f"cc kernel.c main.c -o {tmp_path}/tool")
        assert (done.returncode, done.out) == (1, "")
        assert f"has replaced {tmp_path}/tool" in done.err


def test_a_count_is_kept_for_the_plan_that_it_followed(repo):
    repository, options = Repository(repo.top), RunOptions(plans={"it": Plan(window=2)})
    benchmark = from_spec(Timer("", label="it").spec)
    with checkout(repository, repository.resolve("HEAD")) as copy:
        entry = partial(cache.Cache().entry, copy, (), "")
        entry().keep_counts([benchmark], options, Artifact({"it": make_stats(100)}), {})
        assert entry().counts([benchmark], options) == {"it": make_stats(100)}
        assert entry().counts([benchmark], RunOptions(plans={"it": Plan(window=3)})) == {}


def test_a_count_is_divided_among_python_functions_only_once(repo):
    repository, runs = Repository(repo.top), []
    tree = CallTree((Context(-1, "lib.py:work", 1, 100),), 100, ())

    def divide(benchmark, options, results):
        runs.append(results["it"].counts())
        return {"it": replace(results["it"], call_tree=tree)}

    benchmark = from_spec(Timer("", label="it").spec)
    benchmark = replace(benchmark, target=replace(benchmark.target, python_functions=divide))
    with checkout(repository, repository.resolve("HEAD")) as copy:
        kept = cache.Cache().entry(copy, (), "").keeping_functions(benchmark)
        for total in (100, 100, 101):
            divided = kept.target.python_functions(kept, RunOptions(), {"it": make_stats(total)})
            assert divided["it"].call_tree.contexts == tree.contexts
    assert runs == [100, 101]


def test_a_count_is_kept_until_a_file_that_it_read_changes(repo, tmp_path):
    repository, options = Repository(repo.top), RunOptions()
    benchmark, data = from_spec(Timer("", label="it").spec), tmp_path / "words.txt"
    data.write_text("few")
    with checkout(repository, repository.resolve("HEAD")) as copy:

        def entry(*read):
            return cache.Cache(time.time() + 1, read=set(map(str, read))).entry(copy, (), "")

        def keep(*read):
            entry(*read).keep_counts([benchmark], options, Artifact({"it": make_stats(100)}), {})

        keep()
        assert not entry(data).counts([benchmark], options)
        keep(data)
        assert entry(data).counts([benchmark], options)
        data.write_text("many")
        assert not entry().counts([benchmark], options)


@pytest.mark.parametrize(
    "edit",
    [
        {"kernel.c": "broken"},
        {"bench_it.py": "broken"},
        {"main.c": "int main() { return 1; }"},
        {"main.c": FAILS_UNDER_VALGRIND},
    ],
)
def test_the_base_is_not_built_if_the_head_cannot_be_counted(repo, tmp_path, edit):
    repo.write(edit)
    assert repo.run("compare", "HEAD", CC="cc").returncode == 1
    assert (tmp_path / "builds").read_text() == "\n"


def test_two_comparisons_at_once_never_share_a_folder():
    with steady_folder(__file__) as first, steady_folder(__file__) as second:
        assert first != second
        assert len(str(first)) == len(str(second))
    with steady_folder(__file__) as again:
        assert again == first
    assert not first.parent.exists()


@pytest.mark.skipif(not shutil.which("ccache"), reason="needs ccache")
def test_ccache_finds_the_heads_objects_again(repo, tmp_path):
    variables = {"CC": "ccache cc", "CCACHE_DIR": str(tmp_path / "ccache"), "CCACHE_NOHASHDIR": "1"}
    repo.write({"main.c": MAIN.replace("spin();", "spin(); spin();")})
    for _ in range(2):
        assert compare(repo, "--limit", "900%", **variables)[0]["percent"] > 5
    said = subprocess.check_output(
        ["ccache", "--print-stats"], env=os.environ | variables, text=True
    )
    numbers = {name: int(number) for name, number in map(str.split, said.splitlines())}
    assert numbers["direct_cache_hit"] + numbers["preprocessed_cache_hit"] == 1


@needs_rustc
def test_cargo_builds_a_dependency_once_and_the_project_each_time(tmp_path):
    def crate(name, more=""):
        return f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n{more}'

    def main(steps):
        return {"src/main.rs": f"fn main() {{ dep::spin({steps}) }}"}

    spin = "pub fn spin(n: u32) { for i in 0..n { std::hint::black_box(i); } }"
    dep = QuickRepo.create(tmp_path / "dep", {"Cargo.toml": crate("dep"), "src/lib.rs": spin})
    files = {"Cargo.toml": crate("tool", f'[dependencies]\ndep.git = "{dep.top.as_uri()}"')}
    files["bench_it.py"] = SUITE.replace("./tool", "target/debug/tool")
    repo = QuickRepo.create(tmp_path / "repo", files | main(10_000))
    build = "--build", f"cargo build 2>&1 | grep Compiling >> {tmp_path}/log"
    heads = []
    for steps in (20_000, 30_000):
        repo.write(main(steps))
        os.utime(repo.top / "src/main.rs", (0, 0))  # Cargo would take an old build for a fresh one.
        (tmp_path / "log").write_text("")
        heads.append(
            compare(repo, *build, "--limit", "900%", CARGO_HOME=str(tmp_path / "cargo"))[0]["head"]
        )
    assert [line.split()[1] for line in (tmp_path / "log").read_text().splitlines()] == ["tool"]
    assert heads[1] > 1.2 * heads[0]


@unconfirmed
def test_shards_cover_every_benchmark_once_and_can_be_merged(tmp_path):
    def suite(*names):
        return "".join(C_SUITE.replace("spin =", f"{name} =") for name in names)

    files = {"kernel.c": kernel(1000), "benchmarks/bench_c.py": suite("a", "b", "gone", "old")}
    repo = QuickRepo.create(tmp_path / "repo", files)
    repo.write({"kernel.c": kernel(2000), "benchmarks/bench_c.py": suite("a", "b")})
    verdicts = []
    for index, status in ((1, 3), (2, 3), (3, 0)):
        part = "--shard", f"{index}/3", "--save", tmp_path / str(index)
        rows = repo.rows("compare", "HEAD", *part, status=status)
        verdicts.append({name: row["verdict"] for name, row in rows.items()})
    assert verdicts == [
        {"a": "regressed", "gone": "missing", "old": "missing"},
        {"b": "regressed"},
        {},
    ]
    parts = [tmp_path / str(index) / "head.json" for index in (1, 2, 3)]
    assert repo.run("merge", *parts, "-o", tmp_path / "all.json").returncode == 0
    assert list(Artifact.load(tmp_path / "all.json")) == ["a", "b"]
