"""The package as users get it: built from an sdist or a git URL, and installed elsewhere."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest
from support import ROOT

COUNT = """
import instrbench
from instrbench import Timer
c = Timer("keep(getpid());", "", "#include <unistd.h>", language="c").collect_callgrind(10)
python = Timer(lambda: sorted([3, 1, 2]), python_functions=True).collect_callgrind(10)
print(instrbench.__file__, c.calls().filter(lambda row: "getpid" in row).sum(), python.counts())
"""


def run(*command, cwd, env=None, status=0):
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def copy_source(folder):
    ignore = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(ROOT / "instrbench", folder / "instrbench", ignore=ignore)
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture
def source(tmp_path):
    return copy_source(tmp_path / "source")


def install(what, folder, *options, env=None):
    """A venv with this package, which borrows the others from the venv of the tests."""
    venv.create(folder / "venv", symlinks=True)
    [site] = folder.glob("venv/lib/python*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = folder / "venv/bin/python"
    pip = [python, "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation"]
    run(*pip, "--no-cache-dir", "--ignore-installed", *options, what, cwd=folder, env=env)
    return python


def assert_counts(python, folder):
    place, calls, total = run(python, "-c", COUNT, cwd=folder).split()
    assert place.startswith(str(folder / "venv"))
    assert int(calls) == 10
    assert int(total) > 10_000


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    """A folder whose venv has a wheel that was built from the sdist, and the source's files."""
    folder = tmp_path_factory.mktemp("wheel")
    source = copy_source(folder / "source")
    run(sys.executable, "-m", "build", "--no-isolation", "-o", folder, cwd=source)
    shipped = {path.relative_to(source) for path in source.glob("instrbench/**/*.*")}
    shutil.rmtree(source)
    install(*folder.glob("*.whl"), folder)
    return folder, shipped


def test_from_a_wheel_built_from_the_sdist(from_wheel):
    folder, shipped = from_wheel
    assert_counts(folder / "venv/bin/python", folder)
    [site] = folder.glob("venv/lib/python*/site-packages")
    assert [path for path in shipped if not (site / path).exists()] == []


def test_an_index_would_accept_the_sdist_and_the_wheel(from_wheel):
    folder, _ = from_wheel
    packages = *folder.glob("*.whl"), *folder.glob("*.tar.gz")
    said = run(
        sys.executable, "-m", "twine", "--no-color", "check", "--strict", *packages, cwd=folder
    )
    assert said.count("PASSED") == 2


def test_from_a_git_url(source, tmp_path):
    commit = (
        "git init -q && git add . && git -c user.name=test -c user.email=test@test commit -qm one"
    )
    run("sh", "-c", commit, cwd=source)
    assert_counts(install(f"git+file://{source}", tmp_path), tmp_path)


def test_without_a_compiler_it_reads_diffs_and_reports(source, tmp_path):
    bare = {"PATH": str(tmp_path), "CC": "absent-cc"}
    python = install(source, tmp_path, env=bare)
    pair = ROOT / "artifacts/before.json", ROOT / "artifacts/after.json"
    for format in ("text", "html"):
        command = python.parent / "instrbench", "diff", *pair, "--format", format
        assert "hash_word" in run(*command, cwd=tmp_path, env=bare, status=3)
    trial = "from instrbench import Timer; Timer().collect_callgrind()"
    assert "C extension, which was not built" in run(python, "-c", trial, cwd=tmp_path, status=1)


@pytest.mark.parametrize("kind", ["finder", "path"])
def test_a_users_editable_install_and_pth_code_work(from_wheel, tmp_path, kind):
    """setuptools finds a flat layout through an import hook, and a src layout through a path."""
    folder, _ = from_wheel
    python = folder / "venv/bin/python"
    counts = []
    for name in ("a", "a longer path é"):
        project = tmp_path / name
        package = project / ("kernels" if kind == "finder" else "src/kernels")
        package.mkdir(parents=True)
        (package / "data").mkdir()  # which makes setuptools list a namespace package
        (package / "__init__.py").write_text("def work(): return {str(n): n for n in range(99)}")
        (project / "pyproject.toml").write_text('[project]\nname = "kernels"\nversion = "1"')
        pip = [python, "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation"]
        run(*pip, "-e", project, cwd=tmp_path)
        [site] = folder.glob("venv/lib/python*/site-packages")
        (site / "hook.pth").write_text("import sys; sys.hooked = True")
        script = "from instrbench import Timer; t = Timer('work()', 'from kernels import work; "
        script += "import sys; sys.hooked'); print(t.collect_callgrind(1).counts())"
        counts.append(int(run(python, "-c", script, cwd=tmp_path)))
    assert counts[0] == counts[1] > 10_000
