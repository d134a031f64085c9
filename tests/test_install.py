"""The package as users get it: built from an sdist or a git URL, and installed elsewhere."""

import os
import shutil
import subprocess
import sys
import tarfile
import venv
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest
from git_projects import Repo
from packaging.metadata import Metadata
from support import INSTALLED, ROOT

PIP_INSTALL = "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation"
WORK = "def work(): return {str(n): n for n in range(99)}"
COUNT = """
import instrbench
from instrbench import Timer
c = Timer("keep(getpid());", "", "#include <unistd.h>", language="c").collect_callgrind(10)
print(instrbench.__file__, c.calls().filter(lambda row: "getpid" in row).sum())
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


def install(what, folder, env=None):
    """A venv with this package, which borrows the others from the venv of the tests."""
    venv.create(folder / "venv", symlinks=True)
    [site] = folder.glob("venv/lib/python*/site-packages")
    (site / "borrowed.pth").write_text(INSTALLED)
    python = folder / "venv/bin/python"
    run(python, *PIP_INSTALL, "--no-cache-dir", "--ignore-installed", what, cwd=folder, env=env)
    return python


def assert_counts(python, folder):
    place, calls = run(python, "-c", COUNT, cwd=folder).split()
    assert place.startswith(str(folder / "venv"))
    assert int(calls) == 10


def only(programs, folder):
    """Variables for a process that finds no program on PATH but these."""
    folder.mkdir()
    for found in filter(None, map(shutil.which, programs)):
        (folder / Path(found).name).symlink_to(found)
    return {"PATH": str(folder), "CC": "absent-cc"}


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    """A folder whose venv has the wheel that `make wheel` builds, and the source's files."""
    if not find_spec("auditwheel") and not os.environ.get("CI"):
        pytest.skip("needs auditwheel")
    folder = tmp_path_factory.mktemp("wheel")
    source = copy_source(folder / "source")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    run(ROOT / "scripts/wheel", folder, "--no-isolation", cwd=source, env={"PATH": path})
    shipped = {path.relative_to(source) for path in source.glob("instrbench/**/*.*")}
    shutil.rmtree(source)
    install(*folder.glob("*.whl"), folder)
    return folder, shipped


def test_from_a_wheel_built_from_the_sdist(from_wheel):
    folder, shipped = from_wheel
    assert_counts(folder / "venv/bin/python", folder)
    [site] = folder.glob("venv/lib/python*/site-packages")
    assert [path for path in shipped if not (site / path).exists()] == []


def test_the_wheel_is_manylinux_and_looks_for_no_library_of_its_builder(from_wheel):
    folder, _ = from_wheel
    [wheel] = folder.glob("*.whl")
    assert "-manylinux_" in wheel.name
    [site] = folder.glob("venv/lib/python*/site-packages")
    libraries = [name for name in zipfile.ZipFile(wheel).namelist() if ".so" in name]
    assert {Path(name).parent for name in libraries} == {Path("instrbench/worker")}
    dynamic = run("readelf", "--dynamic", *libraries, cwd=site)
    assert "(NEEDED)" in dynamic and "PATH)" not in dynamic


def test_the_wheel_gates_python_without_a_compiler(from_wheel, tmp_path):
    folder, _ = from_wheel
    suite = "from instrbench import Timer\nfrom words import work\nwork = Timer(work)"
    repo = Repo.create(tmp_path / "project", {"words.py": WORK, "benchmarks/bench_it.py": suite})
    repo.write({"words.py": WORK.replace("99", "120")})
    repo.python = folder / "venv/bin/python"
    programs = "git", "valgrind", "valgrind.bin"  # Debian's Valgrind is a script around the last.
    screen = repo.run("compare", "main", **only(programs, tmp_path / "bin"))
    assert screen.returncode == 3, screen.err
    assert "Where work changed, by Python function" in screen.out


def test_an_index_would_accept_the_sdist_and_the_wheel(from_wheel):
    folder, _ = from_wheel
    [installed] = folder.glob("venv/lib/python*/site-packages/instrbench-*/METADATA")
    with tarfile.open(*folder.glob("*.tar.gz")) as sdist:
        packed = sdist.extractfile(f"{sdist.next().name}/PKG-INFO").read()
    for text in (installed.read_bytes(), packed):
        metadata = Metadata.from_email(text, validate=True)
        assert metadata.description_content_type == "text/markdown"
        assert metadata.description.strip() == (ROOT / "README.md").read_text().strip()


def test_from_a_git_url_without_a_compiler_it_reads_diffs_and_counts_programs(tmp_path):
    source = copy_source(tmp_path / "source")
    Repo(source).git("init", "-q")
    Repo(source).commit({})
    python = install(f"git+file://{source}", tmp_path, env={"CC": "absent-cc"})
    bare = {"PATH": str(tmp_path)}
    pair = ROOT / "artifacts/before.json", ROOT / "artifacts/after.json"
    for format in ("text", "html"):
        command = python.parent / "instrbench", "diff", *pair, "--format", format
        assert "hash_word" in run(*command, cwd=tmp_path, env=bare, status=3)
    trial = "from instrbench import Timer; Timer().collect_callgrind()"
    assert "C extension, which was not built" in run(python, "-c", trial, cwd=tmp_path, status=1)
    assert "instructions" in run(python.parent / "instrbench", "exec", "true", cwd=tmp_path)


def test_a_users_editable_installs_and_pth_code_work(from_wheel, tmp_path):
    """setuptools finds a flat layout through an import hook, and a src layout through a path."""
    folder, _ = from_wheel
    python = folder / "venv/bin/python"
    [site] = folder.glob("venv/lib/python*/site-packages")
    (site / "hook.pth").write_text("import sys; sys.hooked = True")
    setup = "import flat, nested, sys; sys.hooked"
    script = f"from instrbench import Timer; t = Timer('flat.work(), nested.work()', {setup!r}); "
    script += "print(t.collect_callgrind(1).counts())"
    counts = []
    for place in (tmp_path / "a", tmp_path / "a longer path é"):
        for name, package in {"flat": "flat/flat", "nested": "nested/src/nested"}.items():
            (place / package / "data").mkdir(parents=True)  # setuptools lists it as a namespace
            (place / package / "__init__.py").write_text(WORK)
            (place / name / "pyproject.toml").write_text(f'[project]\nname="{name}"\nversion="1"')
        run(python, *PIP_INSTALL, "-e", place / "flat", "-e", place / "nested", cwd=tmp_path)
        counts.append(int(run(python, "-c", script, cwd=tmp_path)))
    assert counts[0] == counts[1] > 20_000


def test_what_runs_inside_valgrind_loads_no_package_but_pytest():
    modules = "frameworks.pytest.inside.runner", "frameworks.asv.inside", "host.project"
    imports = "; ".join(f"import instrbench.{name}" for name in modules)
    new = "{name.partition('.')[0] for name in sys.modules} - old - sys.stdlib_module_names"
    code = f"import sys, pytest; old = set(sys.modules); {imports}; print(*{new})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "instrbench\n"
