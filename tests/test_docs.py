"""The docs' examples run, their screens are today's, and their links lead somewhere.

A comment on the line before a fenced block says what to do with it, in a scratch folder that starts
with copies of examples/ and artifacts/, if the page names those:

    <!-- file: NAME -->            write it to NAME
    <!-- run -->                   run it: as Python, or the `$ ` commands of a console block
    <!-- run: exact, exit 3 -->    and expect the output shown, or this status of the last command
    <!-- run: excerpt -->          and expect the lines shown, in this order, among the output
    <!-- run: excerpt, any figures -->   the same, but for numbers that depend on the machine
"""

import ast
import inspect
import os
import re
import shutil
import subprocess
import sys
from dataclasses import fields
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest
from git_projects import GIT_VARIABLES
from support import ROOT, without_plugins

import instrbench
from instrbench import inductor, testing
from instrbench.settings import Settings

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^<!-- (file|run):? ?(.*?) ?-->\n```(\w*)\n(.*?)^```$", re.M | re.S)
FIGURE = re.compile(r" *[-+]?\d[\d,.]* *| +")  # +1,234.5, or the padding of a column
QUICK_PYTEST = {"PYTEST_ADDOPTS": without_plugins()}
NEEDS = {
    "torch-compile.md": lambda: find_spec("torch"),
    "benchmarks.md": lambda: subprocess.getstatusoutput("rustc --version")[0] == 0,
}


def run(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    env |= GIT_VARIABLES
    return subprocess.run(
        command,
        cwd=folder,
        # Inductor would import torch again for each instruction set, to see whether it works.
        env=env | {"PATH": path, "CI": "", "TORCHINDUCTOR_VEC_ISA_OK": "1"} | QUICK_PYTEST,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def run_console(text, options, folder):
    command = re.compile(r"^\$ ((?:.*\\\n)*.*)\n", re.M)
    done = run(["sh", "-ec", "\n".join(command.findall(text))], folder)
    status = re.search(r"exit (\d+)", options)
    assert done.returncode == (int(status[1]) if status else 0), f"{text}\n{done.stdout}"
    if "exact" in options:
        assert done.stdout.strip() == command.sub("", text).strip()
    if "excerpt" in options:
        shown, output = command.sub("", text), done.stdout
        if "any figures" in options:
            shown, output = FIGURE.sub(" ", shown), FIGURE.sub(" ", output)
        printed = iter(output.splitlines())
        for line in shown.splitlines():
            assert line in printed, f"{line}\n{done.stdout}"


def pages_with_examples():
    for page in PAGES:
        if "<!-- run" in page.read_text():
            marks = [pytest.mark.torch, pytest.mark.slow] if page.name == "torch-compile.md" else []
            yield pytest.param(
                page, id=page.name, marks=[*marks, pytest.mark.xdist_group(page.stem)]
            )


@pytest.mark.extra
@pytest.mark.parametrize("page", list(pages_with_examples()))
def test_examples(page, tmp_path):
    if not NEEDS.get(page.name, lambda: True)() and not os.environ.get("CI"):
        pytest.skip(f"{page.name} needs a tool that is not installed")
    for name in ("examples", "artifacts"):
        if f"{name}/" in page.read_text():
            shutil.copytree(ROOT / name, tmp_path / name)
    blocks = BLOCK.findall(page.read_text())
    assert len(blocks) == len(re.findall(r"(?m)^<!-- (?:run|file)", page.read_text()))
    for action, options, language, text in blocks:
        if action == "file":
            (tmp_path / options).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / options).write_text(text)
        elif language == "python":
            (tmp_path / "example.py").write_text(text)
            done = run([sys.executable, "example.py"], tmp_path)
            assert done.returncode == 0, f"{text}\n{done.stdout}"
        else:
            run_console(text, options, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"(?ms)^```.*?^```|`[^`\n]*`", "", page.read_text())
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_references_list_every_setting_keyword_and_public_name():
    text = (ROOT / "docs/settings.md").read_text()
    settings = {field.name.replace("_", "-") for field in fields(Settings)} - {"file"}
    assert set(re.findall(r"(?m)^\| `([\w-]+)` \|", text)) == settings

    code = " ".join(re.findall(r"`([^`]+)`", (ROOT / "docs/api.md").read_text().split("```")[-1]))
    keywords = set(inspect.signature(instrbench.Timer).parameters) - {"unknown"}
    names = {*keywords, *instrbench.__all__, *testing.__all__, *inductor.__all__}
    assert names - set(re.findall(r"\w+", code)) == set()


def test_the_cli_reference_is_current():
    reference = run([sys.executable, "scripts/cli_reference.py"], ROOT).stdout
    assert (ROOT / "docs/cli.md").read_text() == reference, "run `make docs`"


def test_the_demo_traces_both_edits_to_their_function(tmp_path):
    done = run([sys.executable, str(ROOT / "examples/demo/demo.py")], tmp_path)
    assert done.returncode == 0, done.stdout
    assert re.findall(
        r"Where (\w+) changed(?:, by Python function)?\n +\S+ +(\w+)", done.stdout
    ) == [
        ("parse_settings", "convert"),
        ("word_count", "hash_word"),
    ]
    assert re.search(r"Lines of hash_word\n +\S+ +table.c:14 +edited", done.stdout)
    assert list(tmp_path.iterdir()) == []


def test_what_the_benchmarks_and_examples_import_from_the_package_exists():
    files = [file for name in ("benchmarks", "examples") for file in (ROOT / name).rglob("*.py")]
    missing = [
        f"{file.name}: {node.module}.{alias.name}"
        for file in files
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("instrbench")
        for alias in node.names
        if not hasattr(import_module(node.module), alias.name)
    ]
    assert files and missing == []


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`([\w/]+(?:/|\.py|\.[ch]))`", (ROOT / "docs/architecture.md").read_text())
    tops = ROOT / "instrbench", ROOT / "tests", ROOT / "action"
    known = [f"{path}{'/' * path.is_dir()}" for top in tops for path in (top, *top.rglob("*"))]
    assert named and [n for n in named if not any(k.endswith(f"/{n}") for k in known)] == []
