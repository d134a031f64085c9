"""Slowdowns planted in copies of two packages that instrbench depends on, found as a user would."""

import ast
import platform
import shutil
import subprocess
import sysconfig
from pathlib import Path

import markupsafe
import pytest
import tabulate
from support import run_here

SUITE = """
import markupsafe, tabulate
from instrbench import Timer

assert markupsafe._escape_inner.__module__ == "markupsafe._speedups"
words = [f"<b>{n}</b> and some more text, " * 20 for n in range(100)]
escape = Timer(lambda: [markupsafe.escape(word) for word in words], number=1)

rows = [[n, f"row {n}", n / 7] for n in range(10)]
table = Timer(lambda: tabulate.tabulate(rows), number=1, python_functions=True)
"""
SWITCH = "\tswitch (PyUnicode_KIND(s)) {\n"
# Most of their cost lies in functions that they call, which must not get the blame.
C_EDITS = [
    "for (volatile int i = 0; i < 200; i++) {}",
    "for (int i = 0; i < 20; i++) if (!strlen((char *) PyUnicode_DATA(s) + i)) return NULL;",
    "for (int i = 0; i < 20; i++) { void *volatile spare = malloc(64); free(spare); }",
]
PYTHON_EDIT = "import copy; copy.deepcopy([[n] for n in range(50)])"


def rows_under(title, screen):
    """The words of each line after the first heading that starts with `title`."""
    return [line.split() for line in screen.partition(f"\n{title}")[2].splitlines()[1:]]


def build(file, source):
    file.write_text(source)
    flags = ["-O2", "-gdwarf-4", "-shared", "-fPIC", "-I", sysconfig.get_path("include")]
    subprocess.run(["cc", *flags, file, "-o", file.with_suffix(".so")], check=True)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The two packages, counted into base.json, and after the edits into head.json."""
    folder = tmp_path_factory.mktemp("slowdowns")
    built = shutil.ignore_patterns("*.so", "__pycache__")
    for home in (Path(package.__file__).parent for package in (markupsafe, tabulate)):
        shutil.copytree(home, folder / home.name, ignore=built)
    (folder / "bench_it.py").write_text(SUITE)
    extension, pure = folder / "markupsafe/_speedups.c", folder / "tabulate/__init__.py"
    source = extension.read_text()
    assert source.count(SWITCH) == 1, "MarkupSafe has changed: choose another place for the edit."
    build(extension, source)
    assert run_here(folder, "run", "bench_it.py", "-o", "base.json").returncode == 0

    edited = source.replace(SWITCH, "\n".join([*C_EDITS, SWITCH]))
    build(extension, f"/* Every line\n   has moved. */\n{edited}")
    module = ast.parse(pure.read_text())
    (function,) = (node for node in module.body if getattr(node, "name", "") == "_column_type")
    function.body.insert(1, ast.parse(PYTHON_EDIT))
    pure.write_text(ast.unparse(module))  # which moves every line
    assert run_here(folder, "run", "bench_it.py", "-o", "head.json").returncode == 0
    return folder


def screen_of(name, project):
    done = run_here(project, "diff", "base.json", "head.json", "-k", name)
    assert done.returncode == 3, done.stdout + done.stderr
    return done.stdout


def test_a_slower_c_function_comes_first_and_so_do_its_edited_lines(project):
    screen, file = screen_of("escape", project), "markupsafe/_speedups.c"
    assert rows_under("Where", screen)[0][1:3] == ["escape_unicode", file]
    lines = (project / file).read_text().splitlines()
    assert sorted(row[1:] for row in rows_under("Lines of", screen)[:3]) == [
        [f"{file}:{lines.index(edit) + 1}", "added", *edit.split()] for edit in C_EDITS
    ]


def test_a_slower_python_function_comes_first(project):
    first, *_ = rows_under("Where", screen_of("table", project))
    assert first[1:3] == ["_column_type", "tabulate/__init__.py"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="Python's lines need x86-64")
def test_so_does_its_new_line_though_every_line_has_moved(project):
    slip = PYTHON_EDIT.partition("; ")[2]
    lines = [line.strip() for line in (project / "tabulate/__init__.py").read_text().splitlines()]
    first, *_ = rows_under("Lines of _column_type", screen_of("table", project))
    assert first[1:] == [f"tabulate/__init__.py:{lines.index(slip) + 1}", "added", *slip.split()]
