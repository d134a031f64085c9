"""Timers in a real project: its build's flags, its data files, its variables and its old builds."""

import json
import os
import subprocess
import sys
import time
from types import ModuleType

import pytest
from git_projects import Repo
from support import needs_rustc, run_here, unconfirmed

from instrbench import Artifact, Timer
from instrbench.errors import MeasurementError, UsageError
from instrbench.host.scratch import temporary_folder
from instrbench.measure.builds import stale_warnings
from instrbench.measure.compiled.code import CompiledCode, read_entries
from instrbench.measure.finishing import FIXED_ENVIRONMENT
from instrbench.measure.program.names import Wanted
from instrbench.measure.python import search_path
from instrbench.settings import load_settings

SPIN = "void {}(void) {{ for (volatile int i = 0; i < TURNS; i++) continue; }}\n"
SECRET = "hunter2-and-more"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def make_old(path):
    os.utime(path, (time.time() - 60,) * 2)


def own(stats, function):
    return sum(cost.self[0] for name, cost in stats.costs.functions.items() if name[1] == function)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_each_source_is_built_as_cmake_builds_it(empty_cwd, compiler):
    cmake = """
        cmake_minimum_required(VERSION 3.13)
        project(demo C)
        add_library(demo src/short.c "src/deep er/long.c")
        target_include_directories(demo PUBLIC include)
        target_compile_options(demo PRIVATE -std=c89 -pedantic -Wall -Werror -fvisibility=hidden)
        target_precompile_headers(demo PRIVATE include/demo.h)
        set_source_files_properties(src/short.c PROPERTIES COMPILE_DEFINITIONS TURNS=1000)
        set_source_files_properties("src/deep er/long.c" PROPERTIES COMPILE_DEFINITIONS TURNS=9000)
    """
    spin = '#include "demo.h"\nvoid {}(void) {{ volatile int i; for (i = 0; i < TURNS; i++); }}\n'
    files = {
        "CMakeLists.txt": cmake,
        "include/demo.h": "#ifndef DEMO\n#define DEMO\nvoid quick(void), slow(void);\n#endif\n",
        "src/short.c": spin.format("quick"),
        "src/deep er/long.c": spin.format("slow"),
    }
    write(empty_cwd, files)
    options = ["-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", "-DCMAKE_BUILD_TYPE=Release"]
    subprocess.run(["cmake", "-B", "build", f"-DCMAKE_C_COMPILER={compiler}", *options], check=True)
    subprocess.run(["cmake", "--build", "build"], check=True)
    # The precompiled header still has the old text.
    edited = files["include/demo.h"].replace("#endif", "enum { ONCE = 1 };\n#endif")
    write(empty_cwd, {"include/demo.h": edited})
    stats = Timer(
        "for (int i = 0; i < ONCE; i++) quick(), slow();",
        global_setup="#include <demo.h>",
        language="c",
        sources=["src/**/*.c"],
        compile_commands="build",
    ).collect_callgrind(1)
    assert own(stats, "slow") / own(stats, "quick") == pytest.approx(9, rel=0.01)
    assert stats.facts["compile_commands"].startswith("-O3 -DNDEBUG")
    assert stats.environment.compiler.startswith(compiler)
    assert not stats.warnings


def test_a_command_keeps_what_changes_code_with_its_paths_made_absolute(tmp_path):
    words = "ccache ../cc -I inc -isystem../sys @more -MD -MF a.d -Wall -g -o a.o -c ../a.c -D X=1"
    listed = {"directory": "out", "file": "../a.c"}
    entries = [listed | {"arguments": words.split()}, listed | {"command": "cc -O0"}]
    write(tmp_path, {"out/more": "-O3 '-DY=a b'", "a.c": ""})
    (tmp_path / "all.json").write_text(json.dumps(entries), encoding="utf-8-sig")
    (entry,) = read_entries(tmp_path / "all.json", [tmp_path / "a.c", tmp_path / "b.c"]).values()
    assert entry.compiler == f"ccache {tmp_path}/out/../cc"
    paths = f"-I{tmp_path}/out/inc", f"-isystem{tmp_path}/sys"
    assert entry.flags == (*paths, "-O3", "-DY=a b", "-DX=1")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (None, "was not found. Have the build write it"),
        ("[{", "is not a list of commands"),
        ('{"file": "a.c"}', "is not a list of commands"),
        ('[{"directory": "/", "file": "b.c"}]', "no command for any of the `sources`"),
    ],
)
def test_a_database_that_will_not_do_is_explained(tmp_path, text, problem):
    write(tmp_path, {"compile_commands.json": text} if text else {})
    with pytest.raises(MeasurementError, match=problem):
        read_entries(tmp_path, [tmp_path / "a.c"])


def test_wildcards_give_sorted_files_once_and_a_real_name_comes_first(tmp_path):
    home = tmp_path / "odd [folder]"
    write(home, dict.fromkeys(["b.c", "a.c", "sub/c.c", "[ab].s", "a.s", "folder.c/x"], ""))
    found = CompiledCode(("b.c", "**/*.c", "[ab].s")).find_sources(home)
    assert [str(path.relative_to(home)) for path in found] == ["b.c", "a.c", "sub/c.c", "[ab].s"]
    with pytest.raises(MeasurementError, match=r"\*\.cpp matches no file"):
        CompiledCode(("*.cpp",)).find_sources(home)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """One run, from outside, of a suite that needs its folder, a variable and a build."""
    folder = tmp_path_factory.mktemp("project")
    suite = """
import os
from instrbench import Timer
assert os.environ["ACME_TOKEN"] and os.cpu_count() == 1
C = dict(language="c")
read_c = Timer('if (!fopen("words", "r")) abort();', cwd="data", **C)
read = Timer("open('words').close()", cwd="data")
lost = Timer("keep(1);", cwd="nowhere", **C)
leak = Timer("raise ValueError(os.environ['ACME_TOKEN'])", "import os", cwd="data")
dropped = Timer('keep(strlen(getenv("DATA_HOME")));', **C)
huge = Timer("raise MemoryError", cwd="data")
old = Timer("spin();", global_setup="void spin(void);", flags=["-L.", "-lold"], **C)
new = Timer("spin();", global_setup="void spin(void);", sources=["new.o"], **C)
broken = Timer("keep(1);", flags=["-O3 -Wall"], **C)
"""
    files = {
        "instrbench.toml": 'pass-environ = ["ACME_*"]\nbuild = "sh build"',
        "build": "cc -O2 -g -c suite/spin.c -o suite/new.o",
        "suite/bench_all.py": suite,
        "suite/data/words": "",
        "suite/turns.h": "enum { TURNS = 100 }; extern int unused;",
        "suite/spin.c": '#include "turns.h"\n' + SPIN.format("spin"),
    }
    write(folder, files)
    subprocess.run("cc -O2 -g -c spin.c && ar rc libold.a spin.o", shell=True, cwd=folder / "suite")
    for name in ("libold.a", "spin.c"):
        make_old(folder / "suite" / name)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACME_TOKEN", SECRET)
        patch.setenv("DATA_HOME", "/data")
        run_here(folder, "run", "--rebuild", "-o", "out.json")
    return Artifact.load(folder / "out.json")


def test_statements_run_in_their_cwd(project):
    assert (project["read"].error, project["read_c"].error) == (None, None)
    assert "nowhere is not a folder. A relative `cwd` starts at" in project["lost"].error


def test_a_passed_variable_arrives_and_its_value_is_not_stored(project):
    assert "ValueError: $ACME_TOKEN" in project["leak"].error
    assert project["read"].facts["pass-environ"] == "ACME_TOKEN"
    assert SECRET not in project.path.read_text()


def test_a_failed_run_points_at_the_variables_that_were_dropped(project):
    assert project["dropped"].error.endswith(FIXED_ENVIRONMENT)
    assert "pass-environ" not in project["broken"].error


def test_a_failed_allocation_points_at_valgrinds_limit(project):
    assert "60 GiB" in project["huge"].error
    assert "60 GiB" not in project["leak"].error


def test_an_old_library_gets_a_warning_and_a_rebuilt_one_none(project):
    (warning,) = project["old"].warnings
    assert warning.startswith("libold.a is older than its source turns.h")
    assert (project["new"].error, project["new"].warnings) == (None, ())


def test_flags_in_one_string_are_pointed_out(project):
    assert "Each of `flags` reaches the compiler as one word" in project["broken"].error
    with pytest.raises(UsageError, match=r"such as \['-O3', '-DX=a b'\]"):
        Timer("", language="c", flags="-O3 '-DX=a b'")


def test_a_program_needs_its_library_path_and_a_fresh_library(tmp_path, monkeypatch):
    write(
        tmp_path, {"spin.c": SPIN.format("spin"), "main.c": "void spin(); int main() { spin(); }"}
    )
    build = "cc -g -DTURNS=9 -shared -fPIC spin.c -o libspin.so && cc -g main.c -L. -lspin"
    subprocess.run(build, shell=True, cwd=tmp_path, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=os.pathsep)
    failed = run_here(tmp_path, "exec", "-o", "out.json", "./a.out")
    assert FIXED_ENVIRONMENT in " ".join(failed.stdout.split())
    make_old(tmp_path / "libspin.so")
    run_here(tmp_path, "exec", "-o", "out.json", "--pass-environ", "LD_LIBRARY_PATH", "./a.out")
    (warning,) = Artifact.load(tmp_path / "out.json")["a.out"].warnings
    assert warning.startswith("libspin.so is older than its source spin.c")


@pytest.mark.parametrize(
    "build",
    [
        "gcc -gdwarf-4 -c -I../include ../main.c -o built",
        "clang -gdwarf-5 -c -I../include ../main.c -o built",
        pytest.param("rustc -g --crate-type=rlib ../main.rs -o built", marks=needs_rustc),
    ],
)
def test_headers_and_modules_are_found_in_debug_information(tmp_path, build):
    files = {
        "main.c": '#include "part.h"\nint f(void) { return g(); }',
        "include/part.h": "static int g(void) { return 1; }",
        "main.rs": "pub mod part;",
        "part.rs": "#[inline(never)] pub fn g() -> u8 { 1 }",
        "out/built": "",
    }
    write(tmp_path, files)
    subprocess.run(build.split(), cwd=tmp_path / "out", check=True)
    assert stale_warnings([tmp_path / "out/built"]) == []
    for name in ("main.c", "main.rs", "out/built"):
        make_old(tmp_path / name)
    assert "its source part." in stale_warnings([tmp_path / "out/built"])[0]


@pytest.mark.parametrize("flags", ["-g", "", "-s"])
@unconfirmed
def test_an_old_program_fails_a_gate_or_is_built_again(tmp_path, flags):
    suite = "from instrbench import Timer\ntool = Timer.command(['./a.out'])"
    main = SPIN.format("spin") + "int main() { spin(); }"
    files = {"main.c": main.replace("TURNS", "9"), "other/main.c": "", "bench_it.py": suite}
    repo = Repo.create(tmp_path / "repo", files | {"Makefile": "a.out: main.c"})
    subprocess.run(f"cc {flags} main.c", shell=True, cwd=repo.top, check=True)
    gate = "run", "--baseline", "base.json"
    assert run_here(repo.top, *gate, "--accept").returncode == 0
    for name in ("a.out", "main.c", *(["other/main.c"] if flags == "-s" else [])):
        make_old(repo.top / name)
    assert stale_warnings([repo.top / "a.out"]) == []
    repo.write({"main.c": main.replace("TURNS", "90000")})
    os.utime(repo.top / "a.out", (time.time() - 90,) * 2)
    assert run_here(repo.top, *gate).returncode == 4
    repo.write({"instrbench.toml": f"build = 'cc {flags} main.c'"})
    assert run_here(repo.top, *gate, "--no-rebuild").returncode == 4
    assert run_here(repo.top, *gate).returncode == 3


def test_a_stripped_program_is_old_only_if_it_is_ours_and_nothing_was_built_since(tmp_path):
    suite = "from instrbench import Timer\ntool = Timer.command(['./tool'])"
    files = {"main.c": "int main() {}", "other.c": "", "Makefile": "tool:", "bench_it.py": suite}
    repo = Repo.create(tmp_path / "repo", files)
    subprocess.run("cc -s main.c -o tool && cp tool theirs", shell=True, cwd=repo.top, check=True)
    for name in ("tool", "theirs", "main.c"):
        make_old(repo.top / name)
    (warning,) = stale_warnings([repo.top / "tool", repo.top / "theirs"])
    assert warning.startswith("tool is older than its source other.c")

    # A build that finds nothing to do has seen to it, and so has one that makes another file.
    repo.write({"instrbench.toml": "build = 'true'"})
    for command in (["run"], ["exec", "./tool"]):
        assert run_here(repo.top, command[0], "--strict", *command[1:]).returncode == 0
    subprocess.run(["cc", "-c", "other.c"], cwd=repo.top, check=True)
    assert stale_warnings([repo.top / "tool"]) == []


@pytest.mark.parametrize(
    ("build", "edited", "then", "is_old", "stays_old"),
    [
        # Each folder's names are its own.
        ("(cd lib; cc -gdwarf-4 -c *.c); cc -gdwarf-4 main.c lib/part.o", "lib/main.c", "", 0, 0),
        ("cc main.c lib/part.c", "lib/part.h", "", 1, 1),
        ("cc main.c lib/part.c", "lib/unused.h", "", 0, 0),
        ("cc -O2 -flto main.c lib/part.c", "lib/part.c", "", 1, 0),
        ("cc -s main.c lib/part.c", "lib/part.c", "cc main.c lib/part.c -o lib/a.out", 1, 0),
        # A download's sources may be named like the project's, or not.
        ("cp lib/main.c ../part.c && cc ../part.c", "lib/part.c", "", 1, 0),
        ("cp lib/main.c ../theirs.c && cc ../theirs.c", "lib/part.c", "", 0, 0),
        # Cargo lists the sources beside what it builds.
        ("cc -s lib/main.c && echo a.out: $PWD/main.rs > a.d", "main.rs", "", 1, 1),
        ("cc -s lib/main.c && echo a.out: $PWD/main.rs > a.d", "test.rs", "", 0, 0),
    ],
)
def test_which_edits_make_a_program_old(tmp_path, build, edited, then, is_old, stays_old):
    """It `stays_old` if the project's build has run, and has left it alone."""
    files = {
        "main.c": "void part(void);\nint main() { part(); }",
        "lib/main.c": "int main() {}",
        "lib/part.c": '#include "../lib/part.h"\nvoid part(void) {}',
        "Makefile": "a.out:",
        **dict.fromkeys(["lib/part.h", "lib/unused.h", "main.rs", "test.rs"], ""),
    }
    top = Repo.create(tmp_path / "repo", files).top
    subprocess.run(build, shell=True, cwd=top, check=True)
    for file in filter(os.path.isfile, [*top.glob("*"), *top.glob("lib/*")]):
        make_old(file)
    (top / edited).touch()
    subprocess.run(then, shell=True, cwd=top, check=True)
    found = [bool(stale_warnings([top / "a.out"], was_built)) for was_built in (False, True)]
    assert found == [is_old, stays_old]


@pytest.mark.parametrize(
    ("age", "edit", "may_build", "is_old"),
    [(60, "", False, False), (60, "", True, True), (60, "//", False, True), (900, "", False, True)],
)
def test_another_jobs_build_of_this_commit_is_not_old(
    tmp_path, monkeypatch, age, edit, may_build, is_old
):
    monkeypatch.setenv("GIT_COMMITTER_DATE", f"{int(time.time()) - 600} +0000")
    repo = Repo.create(tmp_path / "repo", {"main.c": "int main() {}"})
    repo.write({"main.c": "int main() {}" + edit})
    subprocess.run(["cc", "-g", "main.c"], cwd=repo.top, check=True)
    os.utime(repo.top / "a.out", (time.time() - age,) * 2)  # as unpacking does
    assert bool(stale_warnings([repo.top / "a.out"], may_build=may_build)) == is_old


def test_a_download_in_a_sides_copy_is_never_old():
    with temporary_folder() as folder:
        top = Repo.create(folder / "repo", {"util.c": ""}).top
        write(folder, {"util.c": "int main() {}"})
        subprocess.run(["cc", "../util.c"], cwd=top, check=True)
        make_old(top / "a.out")
        assert stale_warnings([top / "a.out"]) == []


def test_exec_builds_an_old_library_again(tmp_path):
    build = "cc -g -DTURNS=9 -shared -fPIC spin.c -o libspin.so"
    files = {"spin.c": SPIN.format("spin"), "main.c": "void spin(); int main() { spin(); }"}
    write(tmp_path, files | {"instrbench.toml": f"build = '{build}'"})
    subprocess.run(f"{build} && cc main.c ./libspin.so", shell=True, cwd=tmp_path, check=True)
    make_old(tmp_path / "libspin.so")
    run_here(tmp_path, "exec", "-o", "out.json", "./a.out")
    assert "older" not in str(Artifact.load(tmp_path / "out.json")["a.out"].warnings)


def test_rebuilding_needs_a_command_that_works(tmp_path):
    assert "no command to rebuild with" in run_here(tmp_path, "run", "--rebuild").stderr
    write(tmp_path, {"instrbench.toml": 'rebuild = true\nbuild = "echo no rule; exit 2"'})
    assert "status 2. Fix it first.\n  no rule" in run_here(tmp_path, "run").stderr
    assert "No benchmark" in run_here(tmp_path, "run", "--no-rebuild").stderr


def test_a_value_among_the_names_to_pass_is_refused_and_not_repeated(tmp_path):
    write(tmp_path, {"instrbench.toml": f'pass-environ = ["TOKEN={SECRET}"]'})
    with pytest.raises(UsageError, match="without their values") as refusal:
        load_settings(tmp_path)
    assert SECRET not in str(refusal.value)


@needs_rustc
def test_a_crate_that_aborts_on_panic_gets_the_flag_that_works(empty_cwd):
    write(empty_cwd, {"acme.rs": "#[inline(never)] pub fn half(n: u32) -> u32 { n / 2 }"})
    subprocess.run(["rustc", "--crate-type=rlib", "-Cpanic=abort", "acme.rs"], check=True)
    given = {"language": "rust", "sources": ["libacme.rlib"]}
    with pytest.raises(MeasurementError, match=r'Add `flags=\["-Cpanic=abort"\]`'):
        Timer("keep(acme::half(keep(8)));", **given).collect_callgrind(1)
    timer = Timer("keep(acme::half(keep(8)));", flags=["-Cpanic=abort"], **given)
    assert own(timer.collect_callgrind(1), "acme::half")


def test_a_wildcard_matches_a_name_without_its_parameters():
    symbols = ["geo::area(int)", "int geo::area<int>(int)", "geo::area_of(int)", "area(int)"]
    assert list(filter(Wanted("*::area").means, symbols)) == symbols[:2]
    assert not Wanted("*::area").means("geo::area(int) [clone .cold]")


def test_the_worker_starts_as_the_interpreter_does(tmp_path, monkeypatch):
    files = {"a.pth": "import old", "a.start": "# note\nacme.hooks:go\n", "b.pth": "dir\nimport b"}
    write(tmp_path, files)
    monkeypatch.setitem(sys.modules, "sitecustomize", ModuleType("sitecustomize"))
    monkeypatch.setattr(sys, "version_info", (3, 15))
    monkeypatch.setattr(search_path, "site_folders", lambda: [tmp_path])
    assert [line for _, line in search_path.pth_lines()] == [
        "import b",
        "import acme.hooks; acme.hooks.go()",
        "import sitecustomize",
    ]


def test_a_command_keeps_the_flags_that_turn_an_error_off(tmp_path):
    command = "clang++ -Wall -Werror -Wno-c++11-narrowing -c a.cpp"
    listed = [{"directory": ".", "file": "a.cpp", "command": command}]
    write(tmp_path, {"compile_commands.json": json.dumps(listed)})
    (entry,) = read_entries(tmp_path, [tmp_path / "a.cpp"]).values()
    assert entry.flags == ("-Wno-c++11-narrowing",)
