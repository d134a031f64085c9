"""Slowdowns planted in copies of two packages that instrbench depends on, found as a user would."""

import ast
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import markupsafe
import pytest
import tabulate

ESCAPE = """
import markupsafe
from instrbench import Timer

assert markupsafe._escape_inner.__module__ == "markupsafe._speedups"
words = [f"<b>{n}</b> and some more text, " * 20 for n in range(100)]
escape = Timer(lambda: [markupsafe.escape(word) for word in words], number=1)
"""
TABLE = """
import tabulate
from instrbench import Timer

rows = [[n, f"row {n}", n / 7] for n in range(10)]
table = Timer(lambda: tabulate.tabulate(rows), number=1)
"""
SWITCH = "\tswitch (PyUnicode_KIND(s)) {\n"


def run(project, *arguments, status=0):
    command = [sys.executable, "-m", "instrbench", "run", "bench_it.py", *arguments]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def row_under(title, screen):
    """The words of the first row under the first heading that starts with `title`."""
    lines = screen.splitlines()
    return next(lines[n + 1] for n, line in enumerate(lines) if line.startswith(title)).split()


def project_with(package, suite, folder):
    home = Path(package.__file__).parent
    shutil.copytree(home, folder / home.name, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    (folder / "bench_it.py").write_text(suite)
    return folder


def build(project, source):
    file = project / "markupsafe" / "_speedups.c"
    file.write_text(source)
    flags = ["-O2", "-gdwarf-4", "-shared", "-fPIC", "-I", sysconfig.get_path("include")]
    subprocess.run(["cc", *flags, file, "-o", file.with_suffix(".so")], check=True)


@pytest.fixture(scope="module")
def extension(tmp_path_factory):
    """A copy of MarkupSafe with its baseline, and the source of its C extension."""
    project = project_with(markupsafe, ESCAPE, tmp_path_factory.mktemp("extension"))
    source = (project / "markupsafe" / "_speedups.c").read_text()
    assert source.count(SWITCH) == 1, "MarkupSafe has changed: choose another place for the edit."
    build(project, source)
    run(project, "-o", "base.json")
    return project, source


@pytest.mark.parametrize(
    "edit",
    [
        "for (volatile int i = 0; i < 200; i++) {}",
        "for (int i = 0; i < 20; i++) if (!strlen((char *) PyUnicode_DATA(s) + i)) return NULL;",
        "for (int i = 0; i < 20; i++) { void *volatile spare = malloc(64); free(spare); }",
    ],
    ids=["loop", "strlen", "malloc"],
)
def test_a_slower_c_function_comes_first_and_so_does_its_edited_line(extension, edit):
    project, source = extension
    edited = "/* Every line\n   has moved. */\n" + source.replace(SWITCH, f"{edit}\n{SWITCH}")
    build(project, edited)
    screen = run(project, "--baseline", "base.json", status=3)
    assert row_under("Where", screen)[1:3] == ["escape_unicode", "markupsafe/_speedups.c"]
    number = edited.splitlines().index(edit) + 1
    place = f"markupsafe/_speedups.c:{number}"
    assert row_under("Lines of", screen)[1:] == [place, "added", *edit.split()]


@pytest.fixture(scope="module")
def pure(tmp_path_factory):
    """A copy of tabulate with its baseline."""
    project = project_with(tabulate, TABLE, tmp_path_factory.mktemp("pure"))
    run(project, "--python-functions", "-o", "base.json")
    return project


@pytest.mark.parametrize(
    "edit", ["sum(range(3000))", "import copy; copy.deepcopy([[n] for n in range(50)])"]
)
def test_a_slower_python_function_comes_first(pure, edit):
    module = ast.parse(Path(tabulate.__file__).read_text())
    (function,) = (node for node in module.body if getattr(node, "name", "") == "_column_type")
    function.body.insert(1, ast.parse(edit))
    (pure / "tabulate" / "__init__.py").write_text(ast.unparse(module))  # which moves every line
    screen = run(pure, "--python-functions", "--baseline", "base.json", status=3)
    assert row_under("Where", screen)[1:3] == ["_column_type", "tabulate/__init__.py"]
