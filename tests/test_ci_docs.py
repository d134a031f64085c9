"""The CI jobs and the pytest example that the docs give, and the release workflow."""

import os
import re
import shlex
import shutil
import subprocess

import click
import pytest
from support import ROOT

from instrbench.cli.main import main

PAGES = (ROOT / "docs/tutorial.md").read_text() + (ROOT / "docs/ci.md").read_text()
JOBS = re.findall(r"```yaml\n(.*?)```", PAGES, re.DOTALL)


def test_the_workflows_pass_actionlint(tmp_path):
    if not shutil.which("actionlint"):
        assert not os.environ.get("CI"), "CI must have actionlint on PATH"
        pytest.skip("actionlint is not on PATH")
    workflows = [job for job in JOBS if "runs-on" in job]
    assert len(workflows) == 3
    # As a local action, ours is checked too, and so are the inputs that a workflow gives it.
    inputs = "\n        with: {comment: true, args: --limit 2%}"
    (tmp_path / ".git").mkdir()
    shutil.copytree(ROOT / ".github/workflows", tmp_path / ".github/workflows")
    shutil.copy(ROOT / "action.yml", tmp_path)
    for index, text in enumerate(workflows):
        local = text.replace("uses: OWNER/instrbench@REF", f"uses: ./{inputs}")
        (tmp_path / f".github/workflows/{index}.yml").write_text(local)
    done = subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_jobs_commands_parse():
    text = re.sub(r"\$\{\{.*?\}\}", "1", "".join(JOBS)).replace("/tmp/description", os.devnull)
    lines = re.findall(r"- (?:run: )?instrbench ([^>\n]*)", text)
    lines += [f"compare main {args}" for args in re.findall(r"\| `(--suite .*)` \|", PAGES)]
    assert [line.split()[0] for line in lines] == ["compare", "compare"]
    for name, *args in map(shlex.split, lines):
        main.get_command(click.Context(main), name).make_context(name, args)


def test_every_job_installs_instrbench_from_its_repository():
    assert len(jobs := [job for job in JOBS if "gh pr comment" not in job]) == 3
    assert all("OWNER/instrbench@REF" in job for job in jobs)


def test_the_pytest_page_quotes_its_example():
    example = (ROOT / "examples" / "pytest_gate" / "test_words.py").read_text()
    assert example in (ROOT / "docs" / "pytest.md").read_text()
