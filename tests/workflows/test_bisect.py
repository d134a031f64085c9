"""`bisect` and `history --commits` on real counts. test_commit_ranges.py has the other cases."""

import json
import re

import pytest
from git_projects import QuickRepo, kernel, program_with_regions
from support import unconfirmed

from instrbench import Artifact

SHOP = """
    def add_tax():
        return sum(range(-{}, 0))

    def checkout():
        return sum(range(-500, 0)) + add_tax()
"""


@pytest.fixture
def repo(tmp_path):
    return QuickRepo.create(tmp_path / "repo")


def test_the_commit_and_its_python_function_are_named(tmp_path):
    suite = "import shop\nfrom instrbench import Timer\ncheckout = Timer(shop.checkout, warmup=1)"
    repo = QuickRepo.create(tmp_path / "repo", {"shop.py": SHOP.format(500), "bench_it.py": suite})
    culprit = repo.commit({"shop.py": SHOP.format(600)}, "Tax more")
    done = repo.run("bisect", "HEAD~", "HEAD")
    assert done.returncode == 3, done.err
    assert re.search(r"by Python function\n +\+[\d,]+ +add_tax", done.out)
    assert f"The first commit over the limit:\n  {culprit} Tax more\n" in done.out


@unconfirmed
def test_a_commit_that_does_not_build_is_skipped(repo):
    unbuilt = repo.commit({"broken": "", "kernel.c": kernel(1100)})
    (repo.top / "broken").unlink()
    repo.commit({})
    done = repo.run("bisect", "HEAD~2", "HEAD", "--build", "test ! -e broken")
    assert done.returncode == 3
    assert unbuilt in done.out.partition("one of these 2 commits")[2]
    assert "Where spin changed" in done.out


@unconfirmed
def test_the_search_for_a_region_counts_its_program(tmp_path):
    repo = QuickRepo.create(tmp_path / "repo", program_with_regions(1000))
    culprit = repo.commit(program_with_regions(3000), "Triple")
    failing = repo.commit(program_with_regions(3000, status=1))
    repo.commit(program_with_regions(3000))
    done = repo.run("bisect", "HEAD~3", "HEAD", "-k", "tool/small")
    assert done.returncode == 3
    assert f"The first commit over the limit:\n  {culprit} Triple\n" in done.out
    assert f"Skipped {failing[:7]}: tool/small cannot be counted" in done.err


def test_a_history_builds_each_commit_once_and_saves_what_it_counts(repo, tmp_path):
    start = repo.git("rev-parse", "HEAD")
    broken = repo.commit({"broken": ""})
    (repo.top / "broken").unlink()
    last = repo.commit({"kernel.c": kernel(2000), "instrbench.toml": "time = true"})
    builds, saved = tmp_path / "builds", tmp_path / "runs"
    options = "--build", f"git rev-parse HEAD >> {builds}; test ! -e broken", "--save", saved
    done = repo.run("history", "--commits", f"{start}..", *options, "--event=Bc", "--format=json")
    assert done.returncode == 0, done.err
    assert sorted(builds.read_text().split()) == sorted([start, broken, last])
    report = json.loads(done.out)
    points = [(each["commit"], each["total"] // 1000, each["step"]) for each in report["points"]]
    assert points == [(start, 1, False), (last, 2, True)]
    assert any(broken[:7] in note for note in report["notes"])
    again = json.loads(repo.run("history", saved, "--event=Bc", "--format=json").out)
    assert [each["commit"] for each in again["points"]] == [start, last]
    assert all(Artifact.load(run)["spin"].time.median > 0 for run in saved.iterdir())


def test_a_history_by_path_skips_a_commit_that_does_not_import(tmp_path):
    suite = "from instrbench import Timer\nimport shop\nbuy = Timer(shop.checkout)\n"
    files = {"shop.py": SHOP.format(100), "bench_shop.py": suite}
    repo = QuickRepo.create(tmp_path / "repo", files)
    start = repo.git("rev-parse", "HEAD")[:7]
    broken = repo.commit({"shop.py": "import nowhere"})[:7]
    unrelated = repo.commit({"README": "Hello"})[:7]
    last = repo.commit({"shop.py": SHOP.format(900), "bench_shop.py": f"{suite}# Edited\n"})[:7]
    done = repo.run("history", "--commits", f"{start}..", "--touching", "shop.py")
    assert done.returncode == 0, done.err
    assert (done.out.count(start), done.out.count(last)) == (1, 1)
    assert f"Skipped {broken}" in done.out and unrelated not in done.out + done.err
    assert done.out.endswith("1 benchmark in 2 runs: 1 with steps\n")
    mistyped = repo.run("history", "--commits", f"{start}..", "--touching", "chop.py")
    assert mistyped.returncode == 2 and "No commit in the range changes chop.py" in mistyped.err
