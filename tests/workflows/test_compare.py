import json
import re
import signal
import subprocess
import textwrap
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from git_projects import C_SUITE, QuickRepo, kernel, program_with_regions
from support import unconfirmed, wait_until, without_plugins

from instrbench import Artifact

PYTHON_SUITE = "from instrbench import Timer\n\nwork = Timer('shop.work()', '{}', warmup=1)\n"
LAZY = PYTHON_SUITE.format("import shop")


@pytest.fixture
def repo(tmp_path):
    return QuickRepo.create(tmp_path / "my project")


def test_the_working_tree_counts_with_its_uncommitted_and_untracked_work(repo, tmp_path):
    repo.commit({"instrbench.toml": 'build = "echo made > made.txt"\n'})
    repo.write({"kernel.c": kernel(1010)})
    repo.git("add", "kernel.c")
    repo.write(
        {"kernel.c": '#include "steps.h"\n' + kernel("STEPS"), "steps.h": "#define STEPS 2000"}
    )
    (repo.top / "docs").mkdir()
    done = repo.run("compare", "HEAD", "--save", tmp_path / "sides", cwd="docs")
    assert done.returncode == 3
    commit = repo.git("rev-parse", "HEAD")
    assert re.search(
        rf"base +HEAD +{commit[:7]} .*\nhead +working tree +{commit[:7]}-dirty", done.out
    )
    base, head = (Artifact.load(tmp_path / "sides" / f"{s}.json")["spin"] for s in ("base", "head"))
    assert head.counts() / base.counts() == pytest.approx(2, rel=0.02)
    assert (base.environment.commit, base.environment.dirty) == (commit, False)
    assert (head.environment.commit, head.environment.dirty) == (commit, True)


def test_two_commits_are_counted_with_the_heads_suite(repo):
    repo.commit({"benchmarks/bench_c.py": C_SUITE.replace("spin();", "spin(); spin();")})
    repo.commit({"kernel.c": kernel(1030)})
    repo.write({"kernel.c": "broken", "benchmarks/bench_c.py": "broken"})
    row = repo.rows("compare", "HEAD~2", "HEAD", "--limit", "5%", "-j1", status=0)["spin"]
    assert row["head"] / row["base"] == pytest.approx(1.03, abs=0.002)


def test_the_head_is_not_blamed_for_a_suite_that_the_working_tree_changed(repo):
    repo.commit({"kernel.c": kernel(1001)})
    repo.write({"benchmarks/bench_c.py": C_SUITE.replace("spin();", "spin(); spin();")})
    done = repo.run("compare", "HEAD~", "HEAD", "--suite", "benchmarks")
    assert "Both sides ran the working tree's version of benchmarks/bench_c.py" in done.out
    assert "the head's version" not in done.out


@unconfirmed
def test_a_suite_that_the_head_shrank_or_deleted_hides_nothing_and_is_pointed_out(repo):
    suite = "from inputs import CALLS\n" + textwrap.dedent(C_SUITE)
    suite = suite.replace('"spin();"', '"spin();" * CALLS')
    repo.commit({"benchmarks/bench_c.py": suite, "benchmarks/inputs.py": "CALLS = 4"})
    repo.commit({"benchmarks/bench_gone.py": C_SUITE.replace("spin =", "gone =")})
    (repo.top / "benchmarks/bench_gone.py").unlink()
    repo.write({"kernel.c": kernel(2000), "benchmarks/inputs.py": "CALLS = 1"})
    repo.write({"benchmarks/bench_c.py": suite.replace('"spin();"', '"spin(); keep(0);"')})
    done = repo.run("compare", "HEAD")
    said = " ".join(done.out.split())
    assert done.returncode == 3
    assert "Both sides ran the head's version of benchmarks/bench_c.py, benchmarks/inputs" in said
    assert said.endswith("FAILED: 1 regressed, 1 missing")


def test_smaller_inputs_among_the_products_files_hide_nothing_either(tmp_path):
    suite = textwrap.dedent(C_SUITE).replace("../", "")
    suite = suite.replace('"spin();"', '"spin();" * int(open("calls.txt").read())')
    files = {"kernel.c": kernel(1000), "calls.txt": "4", "bench_c.py": suite}
    repo = QuickRepo.create(tmp_path / "repo", files)
    repo.write({"kernel.c": kernel(2000), "calls.txt": "1"})
    row = repo.rows("compare", "HEAD", status=3)["spin"]
    assert row["head"] / row["base"] == pytest.approx(2, rel=0.02)


@unconfirmed
def test_what_the_head_drops_is_missing_and_what_it_renames_is_still_gated(tmp_path):
    def project(steps, function, tests):
        text = "".join(f"{mark}\ndef test_{n}(benchmark): benchmark({c})\n" for mark, n, c in tests)
        return {
            "llm_bench/__init__.py": f"def {function}(): return sum(range({steps}))\n",
            "llm_bench/test_it.py": f"import llm_bench, pytest\n{text}",
        }

    skip = "@pytest.mark.skip"
    tests = [("", "call", "llm_bench.work"), ("", "skipped", "int"), ("", "deleted", "dict")]
    tests += [(skip, "never", "int"), ("", "old", "sorted, range(9)"), ("", "input", "list, 'a'")]
    repo = QuickRepo.create(tmp_path / "repo", project(1000, "work", tests))
    tests = [("", "call", "llm_bench.total"), (skip, "skipped", "int"), ("", "added", "set")]
    tests += [("", "moved", "sorted, range(9)"), ("", "input", "list, 'abcdefg'")]
    repo.write(project(3000, "total", tests))
    quick = "--no-python-functions", "--framework-args", without_plugins()
    done = repo.run("compare", "HEAD", *quick, "--format=json")
    report = json.loads(done.out)
    assert done.returncode == 3
    assert any(note.startswith("Skipped llm_bench/test_it.py") for note in report["notes"])
    assert {
        row["name"].partition("::test_")[2]: row["verdict"] for row in report["benchmarks"]
    } == {
        "call": "regressed",
        "skipped": "missing",
        "deleted": "missing",
        **dict.fromkeys(("added", "moved", "input"), "unchanged"),
    }


@pytest.mark.parametrize("edit", ["delete", "narrow", "rename"])
def test_a_benchmark_cannot_leave_the_gate_unnoticed(repo, edit):
    other = C_SUITE.replace("spin =", "other =").replace("spin();", "spin(); spin();")
    repo.commit({"more/bench_other.py": other})
    if edit == "narrow":
        repo.write({"instrbench.toml": 'paths = ["benchmarks"]'})
    elif edit == "delete":
        (repo.top / "more/bench_other.py").unlink()
    else:
        renamed = other.replace("other =", "next =").replace("spin(); spin();", "twice();")
        twice = kernel(3000).replace("spin", "twice")
        repo.write({"more/bench_other.py": renamed.replace("void spin", "void twice")})
        repo.write({"kernel.c": kernel(1000) + twice, "instrbench.toml": 'renames.other = "next"'})
    rows = repo.rows("compare", "HEAD", status=3)
    failed = {name: row["verdict"] for name, row in rows.items() if name != "spin"}
    assert failed == ({"next": "regressed"} if edit == "rename" else {"other": "missing"})


@unconfirmed
def test_each_side_is_built_by_its_own_setting_unless_that_is_broken(tmp_path):
    files = program_with_regions(1000)
    repo = QuickRepo.create(tmp_path / "repo", files)
    repo.write({"instrbench.toml": files["instrbench.toml"].replace("-O2", "-O0")})
    assert repo.rows("compare", "HEAD", status=3)["tool"]["verdict"] == "regressed"
    assert repo.rows("compare", "HEAD", "--build", files["instrbench.toml"][9:-1], status=0)
    for broken in ("build = 'false'", "build = "):
        repo.commit({"instrbench.toml": broken})
        repo.write(program_with_regions(2000))
        assert repo.rows("compare", "HEAD", status=3)["tool/small"]["verdict"] == "regressed"
        repo.write(files)


@unconfirmed
def test_one_revision_starts_where_the_branch_forked(repo):
    repo.git("branch", "work")
    repo.commit({"kernel.c": kernel(1500)})
    repo.git("switch", "-q", "work")
    repo.commit({"README": ""})
    repo.write({"kernel.c": kernel(1200)})
    row = repo.rows("compare", "main", status=3)["spin"]
    assert row["head"] / row["base"] == pytest.approx(1.2, abs=0.01)
    repo.git("restore", "kernel.c")
    assert repo.rows("compare", "main", "HEAD", status=0)["spin"]["verdict"] == "improved"
    repo.git("merge", "-q", "--no-commit", "main")
    assert repo.rows("compare", "main", status=0)


@unconfirmed
def test_a_fork_that_cannot_be_found_is_not_guessed(repo, tmp_path):
    repo.git("branch", "work")
    repo.commit({"kernel.c": kernel(1500)})
    repo.git("switch", "-q", "work")
    repo.commit({"kernel.c": kernel(1200)})
    repo.git("clone", "-q", "--depth=1", "--no-single-branch", repo.top.as_uri(), tmp_path / "c")
    clone = QuickRepo(tmp_path / "c")
    done = clone.run("compare", "main")
    assert done.returncode == 1
    clone.follow(done.err, "git fetch --unshallow")
    assert clone.rows("compare", "main", status=3)


@unconfirmed
def test_a_helper_that_needs_the_heads_code_gives_way_to_the_bases_own(repo):
    suite = "import inputs\n" + textwrap.dedent(C_SUITE)
    repo.commit({"benchmarks/bench_c.py": suite, "benchmarks/inputs.py": ""})
    repo.write({"kernel.c": kernel(2000), "benchmarks/inputs.py": "import fresh", "fresh.py": ""})
    done = repo.run("compare", "HEAD")
    assert done.returncode == 3
    assert "its own suite was counted" in " ".join(done.out.split())


def test_a_region_that_triples_fails_though_the_whole_program_hardly_moves(tmp_path):
    repo = QuickRepo.create(tmp_path / "repo", program_with_regions(1000))
    repo.write(program_with_regions(3000))
    rows = repo.rows("compare", "HEAD", status=3)
    assert {name: row["verdict"] for name, row in rows.items()} == {
        "tool": "unchanged",
        "tool/large": "unchanged",
        "tool/small": "regressed",
    }
    assert rows["tool"]["head"] / rows["tool"]["base"] == pytest.approx(1.002, abs=0.0005)
    assert list(repo.rows("compare", "HEAD", "-k", "tool/small", status=3)) == ["tool/small"]
    done = repo.run("compare", "HEAD", "-k", "tool/tiny")
    assert done.returncode == 1
    assert "Use one of tool, tool/large, tool/small" in done.err

    repo.write(program_with_regions(1000, status=1))
    rows = repo.rows("compare", "HEAD", "-k", "tool/small", status=1)
    assert {name: row["verdict"] for name, row in rows.items()} == {"tool": "failed"}


def test_a_build_never_runs_in_a_folder_outside_its_copy(repo, tmp_path):
    (tmp_path / "outside").mkdir()
    (repo.top / "app").symlink_to(tmp_path / "outside")
    repo.commit({})
    (repo.top / "app").unlink()
    repo.write({"app/instrbench.toml": 'build = "touch made"\npaths = ["../benchmarks"]'})
    done = repo.run("compare", "HEAD", cwd="app")
    assert done.returncode == 1
    assert "HEAD does not build: it has no folder" in done.err
    assert not list((tmp_path / "outside").iterdir())


def test_what_the_base_lacks_is_new_and_hides_no_regression(repo):
    more = "import sizes\n" + textwrap.dedent(C_SUITE) + "more = Timer('keep(1);', language='c')\n"
    extra = "from instrbench import Timer\nimport table\n"
    extra += "extra = Timer('keep(1);', language='c', sources=['../extra.c'])\n"
    files = {
        "sizes.py": "def size(): pass",
        "extra.c": "int x;",
        "benchmarks/table.py": "",
        "kernel.c": kernel(1100),
    }
    repo.commit(files | {"benchmarks/bench_c.py": more, "benchmarks/bench_extra.py": extra})
    done = repo.run("compare", "HEAD~1")
    assert done.returncode == 3
    assert "FAILED: 1 regressed, 2 new" in done.out
    assert re.search(r"named 'sizes'.*\), so its own version was counted", done.out)
    assert "Why extra failed in the base: The source ../extra.c was not found" in done.out


def test_the_repair_of_a_broken_base_has_a_way_through(repo):
    repo.commit({"benchmarks/bench_c.py": "import shop\n" + textwrap.dedent(C_SUITE)})
    repo.write({"shop.py": ""})
    done = repo.run("compare", "HEAD")
    assert done.returncode == 1
    (line,) = re.findall("^Instrbench-Accept: .*", done.err, re.MULTILINE)
    repo.commit({}, line)
    assert repo.rows("compare", "HEAD~", status=0)["spin"]["verdict"] == "accepted"


@unconfirmed
def test_a_suite_written_today_counts_older_commits(tmp_path):
    repo = QuickRepo.create(tmp_path / "repo", {"kernel.c": kernel(1000)})
    repo.commit({"kernel.c": kernel(1100)})
    repo.write({"benchmarks/bench_c.py": C_SUITE})
    assert repo.rows("compare", "HEAD~1", "HEAD", status=3)["spin"]["verdict"] == "regressed"


@unconfirmed
def test_a_command_runs_the_program_that_each_side_built(tmp_path):
    suite = "from instrbench import Timer\n\nspin = Timer.command(['./spin'], 'spin')\n"
    main = "void spin(void);\nint main(void) { spin(); }\n"
    files = {"kernel.c": kernel(1000), "main.c": main, "bench_it.py": suite, ".gitignore": "spin\n"}
    repo = QuickRepo.create(tmp_path / "repo", files)
    repo.write({"kernel.c": kernel(1100)})
    build = "cc -O2 -gdwarf-4 kernel.c main.c -o spin"
    subprocess.run(build, shell=True, cwd=repo.top, check=True)
    row = repo.rows("compare", "HEAD", "--build", build, status=3)["spin"]
    assert row["functions"][0]["function"] == "spin"


def test_an_editable_install_with_an_extension_leads_to_each_sides_own_code(tmp_path):
    module = """
        #include <Python.h>
        void spin(void);
        static PyObject *work(PyObject *self, PyObject *none) { spin(); Py_RETURN_NONE; }
        static PyMethodDef methods[] = {{"work", work, METH_NOARGS}, {0}};
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast", 0, -1, methods};
        PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&module); }
    """
    setup = """
        from setuptools import Extension, setup
        fast = Extension("shop.fast", ["fast.c", "kernel.c"], extra_compile_args=["-gdwarf-4"])
        setup(name="shop", packages=["shop"], package_dir={"shop": "code"}, ext_modules=[fast])
    """
    files = {"setup.py": setup, "fast.c": module, "kernel.c": kernel(1000), "bench_it.py": LAZY}
    files |= {"code/__init__.py": "from shop.fast import work", ".gitignore": "*.so\n*.egg-info\n"}
    repo = QuickRepo.create(tmp_path / "repo", files)
    site = repo.add_environment()
    repo.write({"kernel.c": kernel(1100)})
    install = "-m", "pip", "install", "-q", "--no-index", "--no-build-isolation", "--no-deps", "-e."
    subprocess.run([repo.python, *install], cwd=repo.top, check=True, capture_output=True)
    assert list(site.glob("__editable__*finder.py"))
    build = f"{repo.python} -B setup.py build_ext --inplace"
    options = "--build", build, "--no-python-functions"
    row = repo.rows("compare", "HEAD", *options, status=3)["work"]
    assert row["functions"][0]["function"] == "spin"


@unconfirmed
def test_submodules_are_at_each_sides_commit(tmp_path):
    library = QuickRepo.create(tmp_path / "library", {"kernel.c": kernel(1000)})
    suite = C_SUITE.replace("../kernel.c", "lib/kernel.c")
    repo = QuickRepo.create(tmp_path / "repo", {"bench_c.py": suite})
    repo.git("submodule", "add", "-q", library.top, "lib")
    repo.commit({})
    QuickRepo(repo.top / "lib").commit({"kernel.c": kernel(1500)})
    repo.commit({})
    repo.write({"lib/kernel.c": kernel(3000)})
    row = repo.rows("compare", "HEAD~1", status=3)["spin"]
    assert row["head"] / row["base"] == pytest.approx(3, rel=0.02)


@unconfirmed
def test_a_shallow_clone_works_as_far_as_it_reaches(repo, tmp_path):
    repo.git("branch", "old")
    repo.commit({})
    repo.commit({"kernel.c": kernel(1100)})
    repo.git("tag", "v2")
    repo.git("clone", "-q", "--depth=2", repo.top.as_uri(), tmp_path / "clone")
    clone = QuickRepo(tmp_path / "clone")
    assert clone.rows("compare", "HEAD~1", "--build", "git describe --tags --always", status=3)
    done = clone.run("compare", "old")
    assert done.returncode == 1
    clone.follow(done.err, "git fetch --unshallow")
    assert clone.rows("compare", "old", status=3)


@unconfirmed
def test_a_linked_worktree_works_from_a_hook(repo, tmp_path):
    repo.git("worktree", "add", "-q", tmp_path / "linked")
    linked = QuickRepo(tmp_path / "linked")
    linked.write({"kernel.c": kernel(1100)})
    folder, before = linked.git("rev-parse", "--absolute-git-dir"), repo.state()
    variables = {"GIT_DIR": folder, "GIT_INDEX_FILE": f"{folder}/index"}
    assert linked.rows(
        "compare", "HEAD", "--build", "git rm -qf --cached kernel.c", status=3, **variables
    )
    assert repo.state() == before


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["nowhere"], "'nowhere' is not a commit, branch or tag"),
        (["HEAD", "-k", "absent"], "No benchmark matches -k 'absent'"),
        (["HEAD", "--suite", "absent"], "absent does not exist"),
        (["HEAD", "--build", "echo no luck; exit 7"], "exited with status 7"),
    ],
)
def test_bad_input_gets_one_message(repo, args, message):
    done = repo.run("compare", *args)
    assert (done.returncode, done.out) == (1, "")
    assert message in done.err


def test_outside_a_repository_it_says_so(tmp_path):
    done = QuickRepo(tmp_path).run("compare", "HEAD", GIT_CEILING_DIRECTORIES=str(tmp_path.parent))
    assert done.returncode == 1
    assert "Run this inside a git checkout" in done.err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_build_leaves_nothing_behind(repo, tmp_path, number):
    mark, before = tmp_path / "mark", repo.state()
    build = f'echo "$$ $PWD" > "{mark}.new"; mv "{mark}.new" "{mark}"; exec sleep 120'
    with repo.start("compare", "HEAD", "--build", build) as process:
        wait_until(lambda: mark.exists() or process.poll() is not None)
        process.send_signal(number)
        _, said = process.communicate()
    assert process.returncode == 1
    assert "Traceback" not in said
    pid, folder = mark.read_text().rstrip("\n").split(" ", 1)
    with suppress(psutil.NoSuchProcess):  # If the signal came as it started, init reaps it.
        assert psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    assert not Path(folder).parent.parent.exists()
    assert repo.state() == before


def test_an_interrupted_count_gives_no_verdict(repo, tmp_path):
    mark = tmp_path / "mark"
    slow = f"t = Timer.command(['sh', '-c', ': > {mark}; exec sleep 120'])"
    quick = "quick = Timer.command(['true'])"
    repo.commit({"benchmarks/bench_c.py": f"from instrbench import Timer\n{quick}\n{slow}"})
    with repo.start("compare", "HEAD", "-j1", "--save", str(tmp_path / "saved")) as process:
        wait_until(lambda: mark.exists() or process.poll() is not None)
        process.terminate()
        out, said = process.communicate()
    assert (process.returncode, out, mark.exists()) == (1, "", True)
    saved = Artifact.load(tmp_path / "saved" / "head.json")
    assert (list(saved), saved.partial) == (["quick"], True)
    assert "Traceback" not in said
