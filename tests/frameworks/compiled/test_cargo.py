"""criterion and libtest benchmarks of known cost, in a workspace that is built once."""

import os
import platform
import re
import shutil
from pathlib import Path

import pytest
from git_projects import Repo
from support import ROOT, run_here, unconfirmed

from instrbench.frameworks.compiled import cargo
from instrbench.results.artifact import Artifact

HERE = Path(__file__).parent
CRATES = Path("/usr/share/cargo/registry")  # Debian's
WORKSPACE = """
[workspace]
members = ["spin", "words"]
resolver = "2"

[profile.bench]
strip = true

[profile.bench.package.words]
opt-level = 0

# criterion and all that it needs, as cheaply as they can be built
[profile.bench.package."*"]
opt-level = 0
debug = 0
"""
OFFLINE = f"""
[source.crates-io]
replace-with = "debian"

[source.debian]
directory = "{CRATES}"
"""
LONG = "long" * 25 + "..."

# The turns of spin() in the routine.
KNOWN = {
    "iter": 500,
    "batched (small) [a|b]": 600,
    "custom": 700,
    "prints": 800,
    LONG: 900,
    f"{LONG} #2": 1000,
    "reads the clock": 50000,
    "plain": 500,
    "plain_and_longer": 5000,
}


@pytest.fixture(scope="module")
def stable_takes_bench():
    if platform.machine() != "x86_64":
        pytest.skip("spin() is written for x86-64")
    if not shutil.which("cargo") and not os.environ.get("CI"):
        pytest.skip("cargo is not installed")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RUSTC_BOOTSTRAP", "1")
        patch.delenv("CARGO_TARGET_DIR", raising=False)
        yield


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, stable_takes_bench):
    if not any(CRATES.glob("criterion-*")) and not os.environ.get("CI"):
        pytest.skip("Debian's criterion is not installed")
    folder = tmp_path_factory.mktemp("workspace")
    shutil.copytree(HERE / "spin", folder / "spin")
    built = shutil.ignore_patterns("target", "Cargo.lock")
    shutil.copytree(ROOT / "examples/criterion", folder / "words", ignore=built)
    (folder / "Cargo.toml").write_text(WORKSPACE)
    (folder / ".cargo").mkdir()
    (folder / ".cargo/config.toml").write_text(OFFLINE)
    return folder


def count(folder, *arguments):
    done = run_here(folder, "run", "-o", "out.json", *arguments)
    assert "Stored" in done.stderr, done.stderr
    return Artifact.load(folder / "out.json"), done


@pytest.fixture(scope="module")
def counted(workspace):
    return count(workspace)


@pytest.fixture
def libtest_only(tmp_path, stable_takes_bench):
    left_out = shutil.ignore_patterns("by_criterion.rs", "by_hand.rs")
    shutil.copytree(HERE / "spin", tmp_path, ignore=left_out, dirs_exist_ok=True)
    manifest = tmp_path / "Cargo.toml"
    manifest.write_text(manifest.read_text().partition("[dev-dependencies]")[0])
    return tmp_path


@pytest.mark.extra
@pytest.mark.parametrize("name", KNOWN)
def test_only_the_routine_is_counted(counted, name):
    stats = counted[0][name]
    assert 2 * KNOWN[name] < stats.counts() < 1.03 * 2 * KNOWN[name]
    assert (stats.number_per_run, stats.warnings) == (1, ())


@pytest.mark.extra
def test_what_cannot_be_counted_fails_alone_with_its_cause(counted):
    errors = {name: stats.error for name, stats in counted[0].items() if stats.error}
    assert "on purpose" in errors.pop("spin/by_criterion:panics")
    assert "on purpose" in errors.pop("spin/by_libtest:panics")
    assert "read the clock 6 times, where its framework does so 4" in errors.pop("clock")
    assert "Its timed loop cannot be found" in errors.pop("custom without a clock")
    assert "read the clock 5 times" in errors.pop("custom, with a late reading")
    assert "reads the clock in some iterations" in errors.pop("rare_clock_early")
    assert "reads the clock in some iterations" in errors.pop("rare_clock_late")
    assert errors == {}


@pytest.mark.extra
def test_what_is_left_out_is_said(counted):
    artifact, done = counted
    assert not {"ignored", "is_no_benchmark"} & set(artifact)
    assert "Skipped ignored: " in done.stderr
    assert "divan and libtest: spin/by_hand" in done.stderr


@pytest.mark.extra
def test_a_lazy_value_is_in_the_first_run_alone(counted):
    assert counted[0]["lazy"].counts() < 50
    assert 18000 < counted[0]["lazy"].first_run < 18500


@pytest.mark.extra
@pytest.mark.parametrize(("name", "number"), [("in turn", 1024), ("inputs_in_turn", 1000)])
def test_iterations_that_differ_are_counted_in_a_window(counted, name, number):
    assert counted[0][name].number_per_run == number
    assert 1000 < counted[0][name].counts() / number < 1030


@pytest.mark.extra
def test_the_example_has_lines_and_its_results_no_paths(counted, workspace):
    small, large = (counted[0][f"longest/{lines}"] for lines in (10, 1000))
    assert 90 < large.counts() / small.counts() < 101
    assert large.built_with_debug_symbols
    assert any(file.endswith("words/src/lib.rs") for file in large.source_text)
    assert str(workspace) not in repr(large.definition)
    assert large.environment.compiler.startswith("rustc 1.")
    assert large.definition.flags == ("-Ccodegen-units=1",)
    assert [warning.code for warning in large.warnings] == ["unoptimised"]


@pytest.mark.extra
def test_a_source_and_arguments_choose_the_benchmarks(counted, workspace):
    artifact, _ = count(workspace, "spin/benches/by_criterion.rs", "--framework-args=-- long")
    assert {name: stats.counts() for name, stats in artifact.items()} == {
        name: counted[0][name].counts() for name in (LONG, f"{LONG} #2")
    }


@unconfirmed
def test_each_side_of_compare_is_its_own_build(libtest_only, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("CARGO_TARGET_DIR", str(tmp_path_factory.mktemp("shared")))
    repo = Repo(libtest_only)
    repo.git("init", "-q")
    repo.commit({})
    source = libtest_only / "src/lib.rs"
    given = "--framework-args=--bench by_libtest -- longer"
    assert "PASSED: 1 untouched" in run_here(libtest_only, "compare", "HEAD", given).stdout
    source.write_text(source.read_text().replace("in(reg) turns", "in(reg) 2 * turns"))
    done = run_here(libtest_only, "compare", "HEAD", given)
    assert done.returncode == 3, done.stderr
    assert re.search(r"plain_and_longer .* \+10,000 .*REGRESSED", done.stdout)
    assert re.search(r"\+10,000 +(src/)?lib.rs:4", done.stdout)


def test_link_time_optimisation_cannot_hide_the_routine(libtest_only, monkeypatch):
    monkeypatch.setenv("CARGO_PROFILE_BENCH_DEBUG", "0")  # It builds sooner.
    with (libtest_only / "Cargo.toml").open("a") as manifest:
        manifest.write("[profile.release]\nlto = true\nopt-level = 1\n")
    artifact, _ = count(libtest_only, "--framework-args=--bench by_libtest -- plain rare")
    assert 1000 < artifact["plain"].counts() < 1030
    assert 10000 < artifact["plain_and_longer"].counts() < 10030
    for name in ("rare_clock_early", "rare_clock_late"):
        assert "reads the clock in some iterations" in artifact[name].error


def test_a_static_binary_is_counted_but_its_heap_is_not_tracked(libtest_only, monkeypatch):
    monkeypatch.setenv("RUSTFLAGS", "-Ctarget-feature=+crt-static")
    given = "--framework-args=--bench by_libtest -- longer in_turn"
    artifact, _ = count(libtest_only, given, "--memory")
    plain, in_turn = artifact["plain_and_longer"], artifact["inputs_in_turn"]
    assert 10000 < plain.counts() < 10030
    assert 1000 < in_turn.counts() / in_turn.number_per_run < 1030
    assert plain.memory is None
    assert "without `-static`" in plain.warnings[0]


def test_a_package_that_does_not_build_shows_the_compilers_error(libtest_only):
    (libtest_only / "src/lib.rs").write_text("pub fn spin(turns: Missing) {}")
    done = run_here(libtest_only, "run")
    assert done.returncode == 1
    assert "Cargo.toml does not build" in done.stderr
    assert "cannot find type `Missing`" in done.stderr


def test_sources_are_found_without_building(tmp_path):
    files = {
        "Cargo.toml": '[workspace]\n[[bench]]\nname = "own"\npath = "perf/own.rs"',
        "perf/own.rs": "",
        "one/Cargo.toml": "[bench]\npath = 1",
        "one/benches/deep/main.rs": "",
        "one/src/lib.rs": "#[bench] fn inner() {}",
        "one/src/plain.rs": "",
        "target/CACHEDIR.TAG": "",
        "target/package/one/Cargo.toml": "",
        "target/package/one/benches/copy.rs": "",
        "without/Cargo.toml": "not TOML",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    expected = [tmp_path / n for n in ("perf/own.rs", "one/benches/deep/main.rs", "one/src/lib.rs")]
    assert cargo.files(tmp_path) == cargo.files(tmp_path / "Cargo.toml") == expected
    assert cargo.files(tmp_path / "one/benches") == expected[1:]
    assert cargo.files(tmp_path / "without") == cargo.files(tmp_path / "one/src/plain.rs") == []
