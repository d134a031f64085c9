"""`compare` counts each side's own code, or stops with a remedy that leads to a true verdict."""

import json
import py_compile
import shutil
import subprocess
import sys

import pytest
from git_projects import C_SUITE, QuickRepo, kernel
from support import run_here, unconfirmed

pytestmark = pytest.mark.extra

QUICK = "--no-python-functions"
PROJECT = '[project]\nname = "acme-shop"\nversion = "1"\n'


def shop(steps):
    return f"def work():\n    return sum(range({steps}))\n"


def suite(setup, before=""):
    return f"{before}\nfrom instrbench import Timer\nwork = Timer('work()', {setup!r}, warmup=1)\n"


def install(site, folder, *names):
    """Leave in `site` what installing a wheel of these files would."""
    for name in names:
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / name, site / name)
    (site / "acme_shop-1.dist-info").mkdir()
    (site / "acme_shop-1.dist-info/RECORD").write_text("".join(f"{name},,\n" for name in names))


def refusal(repo, *args, **variables):
    done = repo.run("compare", "HEAD", QUICK, *args, **variables)
    assert (done.returncode, done.out) == (1, ""), done.err
    return done.err


@unconfirmed
def test_installed_wheels_give_way(tmp_path):
    setup = "from acme.shop import work as a; from deep import work as b; work = lambda: (a(), b())"
    versioned = "from ._version import version\n"
    files = {
        "pyproject.toml": PROJECT,
        "src/acme/shop/__init__.py": versioned + shop(1000),
        "packages/core/deep/__init__.py": shop(1000),
        "benchmarks/bench_it.py": suite(setup),
        ".gitignore": "_version.py\n",
    }
    repo = QuickRepo.create(tmp_path / "repo", files)
    repo.write({"src/acme/shop/__init__.py": versioned + shop(2000)})
    repo.write({"packages/core/deep/__init__.py": shop(2000)})
    repo.git("mv", "benchmarks/bench_it.py", "benchmarks/bench_renamed.py")
    site = repo.add_environment()
    install(site, repo.top / "src", "acme/shop/__init__.py")
    (site / "acme/shop/_version.py").write_text("version = '1'")
    shutil.copytree(repo.top / "packages/core/deep", site / "deep")
    # With the head's wheel installed, the base has no file that equals one of `deep`.
    done = repo.run("compare", "HEAD", QUICK, "--format", "json")
    assert done.returncode == 3, done.err
    report = json.loads(done.out)
    [row] = report["benchmarks"]
    assert row["head"] / row["base"] > 1.9
    assert report["notes"] == []


@unconfirmed
def test_two_folders_that_could_be_the_installed_package_are_the_users_choice(tmp_path):
    files = {"pyproject.toml": PROJECT, "old/shop.py": shop(1), "new/shop.py": shop(1000)}
    repo = QuickRepo.create(
        tmp_path / "repo", files | {"bench_it.py": suite("from shop import work")}
    )
    install(repo.add_environment(), repo.top / "new", "shop.py")
    repo.write({"new/shop.py": shop(2000)})
    assert "`PYTHONPATH=new`, `PYTHONPATH=old`" in refusal(repo)
    assert repo.rows("compare", "HEAD", QUICK, status=3, PYTHONPATH="new")


@unconfirmed
def test_a_build_can_install_each_sides_own_dependencies(tmp_path):
    files = {"requirements.txt": "1000", "bench_it.py": suite("from library import work")}
    files["install.py"] = """
        import pathlib, venv
        venv.create(".venv")
        code = f"def work(): return sum(range({open('requirements.txt').read()}))"
        (next(pathlib.Path().glob(".venv/lib/*/site-packages")) / "library.py").write_text(code)
    """
    repo = QuickRepo.create(tmp_path / "repo", files)
    (repo.add_environment() / "library.py").write_text(shop(1))
    repo.write({"requirements.txt": "2000"})
    done = repo.run("compare", "HEAD", QUICK, "--build", f"{sys.executable} install.py")
    assert done.returncode == 3, done.err


def test_python_functions_are_counted_for_what_changed(tmp_path):
    two = suite("from shop import work") + "same = Timer('sum(range(99))', warmup=1)\n"
    files = {"src/shop.py": shop(1000), "bench_it.py": two}
    repo, other = (QuickRepo.create(tmp_path / name, files) for name in ("repo", "other"))
    repo.write({"src/shop.py": shop(2000)})
    # An editable install of another checkout, as in a linked worktree.
    path = {"PYTHONPATH": str(other.top / "src")}
    page = tmp_path / "page.html"
    rows = repo.rows("compare", "HEAD", "--count-all", "--also", f"html={page}", status=3, **path)
    assert rows["work"]["python_functions"][0]["function"] == "work"
    assert (rows["same"]["delta"], rows["same"]["notes"]) == (0, [])
    assert "FAILED: 1 regressed" in page.read_text()


HOOK = """import sys, importlib.machinery as m
class Hook:
    def find_spec(name, path=None, target=None):
        return m.PathFinder.find_spec(name, ["TOP/code"])
sys.meta_path.insert(0, Hook)
"""


@pytest.mark.parametrize(
    "text",
    [
        suite("import sys; sys.path.insert(0, 'TOP/code'); from shop import work"),
        suite("work = int", "import runpy; runpy.run_path('TOP/code/shop.py')"),
        suite("from shop import work", HOOK),
    ],
    ids=["sys.path in the set-up", "no module", "import hook"],
)
def test_python_from_the_working_tree_is_refused(tmp_path, text):
    top = tmp_path / "repo"
    files = {"code/shop.py": shop(1), "bench_it.py": text.replace("TOP", str(top))}
    assert f"uses {top}/code/shop.py from your working tree" in refusal(
        QuickRepo.create(top, files)
    )


def test_python_that_is_read_from_the_working_tree_as_text_is_refused(tmp_path):
    top = tmp_path / "repo"
    files = {"shop.py": shop(1), "bench_it.py": suite(f"exec(open('{top}/shop.py').read())")}
    repo = QuickRepo.create(top, files)
    repo.write({"shop.py": shop(2000)})
    assert f"uses {top}/shop.py from your working tree" in refusal(repo)


@unconfirmed
def test_a_header_of_the_working_tree_is_refused_though_it_holds_no_code(tmp_path):
    files = {"kernel.c": "#include <steps.h>\n" + kernel("STEPS"), "benchmarks/bench_c.py": C_SUITE}
    repo = QuickRepo.create(tmp_path / "repo", files | {"include/steps.h": "#define STEPS 1000"})
    repo.write({"include/steps.h": "#define STEPS 2000"})
    for variable in ({"CPATH": f"{repo.top}/include"}, {"CC": f"cc -I{repo.top}/include"}):
        said = refusal(repo, **variable)
        assert f"uses {repo.top}/include/steps.h from your working tree" in said
        assert "flags=['-I../include']" in said
    repo.write(
        {"benchmarks/bench_c.py": C_SUITE.replace("sources", "flags=['-I../include'], sources")}
    )
    assert repo.rows("compare", "HEAD", status=3)


def test_an_installed_header_or_program_of_the_project_is_refused(tmp_path):
    files = {"kernel.c": "#include <steps.h>\n" + kernel("STEPS"), "benchmarks/bench_c.py": C_SUITE}
    files |= {"include/steps.h": "#define STEPS 1000", "main.c": "int main(void) {}"}
    repo = QuickRepo.create(tmp_path / "repo", files)
    shutil.copytree(repo.top / "include", tmp_path / "usr")
    assert "not the revision's own include/steps.h" in refusal(repo, CPATH=str(tmp_path / "usr"))

    subprocess.run(["cc", repo.top / "main.c", "-o", tmp_path / "usr/tool"], check=True)
    command = f"from instrbench import Timer\ntool = Timer.command(['{tmp_path}/usr/tool'])"
    repo.write({"benchmarks/bench_c.py": command})
    assert "not the revision's own tool" in refusal(repo, "--build", "cc -O2 main.c -o tool")


def test_a_script_of_the_working_tree_is_refused_whoever_reads_it(tmp_path):
    top = tmp_path / "repo"
    command = f"from instrbench import Timer\ntool = Timer.command(['sh', '-c', '. {top}/tool.sh'])"
    repo = QuickRepo.create(top, {"tool.sh": "true", "bench_it.py": command})
    assert f"uses {top}/tool.sh from your working tree" in refusal(repo)


@unconfirmed
def test_a_command_that_starts_python_imports_each_sides_package(tmp_path):
    command = "[sys.executable, '-S', '-c', 'import shop; shop.work()']"
    text = f"import sys\nfrom instrbench import Timer\ntool = Timer.command({command})"
    repo = QuickRepo.create(tmp_path / "repo", {"src/shop.py": shop(1), "perf/bench_it.py": text})
    (repo.add_environment() / "shop.pth").write_text(str(repo.top / "src"))
    repo.write({"src/shop.py": shop(50_000)})
    assert repo.rows("compare", "HEAD", status=3)["tool"]["notes"] == []


def test_the_first_command_to_import_a_module_does_not_pay_for_compiling_it(tmp_path):
    command = f"Timer.command([{sys.executable!r}, '-S', '../tool.py'])"
    files = {
        "benchmarks/bench_it.py": f"from instrbench import Timer\na, b = {command}, {command}",
        "tool.py": "import shop",
        "shop.py": shop(10) * 300,
    }
    repo = QuickRepo.create(tmp_path / "repo", files)
    done = repo.run("compare", "HEAD", "-j1", "--count-all", "--format", "json")
    counts = [row[side] for row in json.loads(done.out)["benchmarks"] for side in ("base", "head")]
    done = run_here(repo.top, "run", "-ka", "--format", "json")
    counts += (row["total"] for row in json.loads(done.stdout)["benchmarks"])
    assert len(counts) == 5
    assert max(counts) < 1.01 * min(counts)


def test_a_python_that_a_benchmark_starts_imports_each_sides_package(tmp_path):
    call = "subprocess.check_call([sys.executable, '-S', '-m', 'shop'])"
    text = f"from instrbench import Timer\nit = Timer({call!r}, 'import subprocess, sys', warmup=1)"
    repo = QuickRepo.create(tmp_path / "repo", {"src/shop.py": "", "bench_it.py": text})
    (repo.add_environment() / "shop.pth").write_text(str(repo.top / "src"))
    repo.write({"src/shop.py": "sum(range(500_000))"})
    assert repo.rows("compare", "HEAD", QUICK, status=3)["it"]["verdict"] == "regressed"


def test_cached_bytecode_does_not_hide_that_a_child_imports_from_the_working_tree(tmp_path):
    top = tmp_path / "repo"
    setup = f"import os, sys; os.system(f'cd {top} && {{sys.executable}} -c \"import shop\"')"
    repo = QuickRepo.create(top, {"shop.py": "", "bench_it.py": suite(f"{setup}; work = int")})
    repo.write({"shop.py": shop(1)})
    py_compile.compile(top / "shop.py")
    assert f"uses {top}/shop.py from your working tree" in refusal(repo)


def test_what_only_looks_like_the_projects_code_is_not_refused(tmp_path):
    shared = "__path__ = __import__('pkgutil').extend_path(__path__, __name__)\n"
    files = {"src/acme/__init__.py": shared, "src/acme/shop.py": shop(1), "vendor/six.py": shop(2)}
    files |= {"kernel.c": kernel(1), "benchmarks/bench_c.py": C_SUITE, ".gitignore": "cache\n"}
    files["benchmarks/bench_it.py"] = suite("import six, acme.other; from acme.shop import work")
    repo = QuickRepo.create(tmp_path / "repo", files)
    installed = {"acme/__init__.py": shared, "acme/other.py": "", "six.py": shop(2)}
    QuickRepo(repo.add_environment()).write(installed)
    with repo.start("compare", "HEAD", "--count-all", INSTRBENCH_CACHE_DIR="cache") as process:
        out, said = process.communicate()
    assert "PASSED: 2 unchanged" in out, said


def test_an_extension_that_no_side_builds_is_an_error_that_names_build(tmp_path):
    fallback = "try:\n    from .fast import work\nexcept ImportError:\n    work = int\n"
    files = {"shop/__init__.py": fallback, "bench_it.py": suite("from shop import work")}
    repo = QuickRepo.create(tmp_path / "repo", files | {".gitignore": "*.so\n"})
    repo.write({"shop/fast.abi3.so": ""})
    said = refusal(repo)
    assert "You have the extension shop/fast.abi3.so" in said
    assert "the `build` setting" in said


def test_what_both_sides_share_does_not_pass_for_their_own(tmp_path):
    subprocess.run(["cc", "-xc", "-", "-o", tmp_path / "tool"], input=b"int main() {}", check=True)
    text = f"""
        from instrbench import Timer
        installed = Timer.command(["{tmp_path}/tool"])
        system = Timer.command(["true"])
        generated = Timer("sum(range(table.SIZE))", "import table")
        fallback = Timer("shop.work()", "import shop")
    """
    files = {"bench_it.py": text, "shop.py": "LIBRARY = 'libfast.so'\n" + shop(1)}
    repo = QuickRepo.create(tmp_path / "repo", files | {".gitignore": "table.py\n*.so\n"})
    repo.write({"table.py": "SIZE = 10", "libfast.so": ""})
    rows = repo.rows("compare", "HEAD", QUICK, status=4)
    assert {name: "".join(row.get("reasons", ()))[:30] for name, row in rows.items()} == {
        "installed": "It ran no code from the checko",
        "generated": "Both sides used your table.py,",
        "fallback": "Its code names libfast.so, whi",
        "system": "",
    }
