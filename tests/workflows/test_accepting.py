"""Accepting a change once, in real repositories."""

import csv
import io
import re
import shutil

import pytest
from git_projects import C_SUITE, QuickRepo, kernel
from support import unconfirmed

from instrbench.host.git import Repository


@pytest.fixture
def repo(tmp_path):
    repo = QuickRepo.create(tmp_path / "repo")
    repo.git("switch", "-qc", "work")
    return repo


@unconfirmed
def test_the_printed_line_accepts_this_change_and_no_later_one(repo, tmp_path):
    repo.commit({"kernel.c": kernel(1250)})
    (line,) = re.findall("Instrbench-Accept: .*", repo.run("compare", "main").out)
    (description := tmp_path / "description").write_text(f"\ufeff{line}\r\n")
    assert repo.rows("compare", "main", "--description", description, status=0)

    repo.git("commit", "-q", "--amend", "-m", f"Check the input\n\n{line}")
    assert repo.rows("compare", "main", status=0)["spin"]["verdict"] == "accepted"
    repo.git("branch", "merged")
    repo.commit({"kernel.c": kernel(1350)})
    assert repo.rows("compare", "merged", status=3)["spin"]["verdict"] == "regressed"

    done = repo.run("history", "--commits", "main..work", "--format", "csv")
    marks = [(row["step"], row["accepted"]) for row in csv.DictReader(io.StringIO(done.out))]
    assert [tuple(each.lower() == "true" for each in pair) for pair in marks] == [
        (False, False),
        (True, True),
        (True, False),
    ]


@pytest.mark.parametrize(
    "loosened",
    [
        {"instrbench.toml": "limits = { 'sp*' = '50%' }"},
        {"benchmarks/bench_c.py": C_SUITE.replace("language=", "limit='50%', language=")},
    ],
)
def test_a_change_that_raises_its_own_limit_is_accepted_and_not_unchanged(repo, loosened):
    repo.commit({"kernel.c": kernel(1250), **loosened})
    row = repo.rows("compare", "main", status=0)["spin"]
    assert (row["verdict"], row["notes"][0]) == ("accepted", "Its limit was 1% before this change.")


def test_a_change_cannot_turn_off_the_figure_that_it_makes_worse(repo):
    allocating = (
        "#include <stdlib.h>\nvoid *volatile p; void spin(void) {{ free(p = malloc({})); }}"
    )
    base = repo.commit({"kernel.c": allocating.format(100), "instrbench.toml": "memory = true"})
    repo.commit({"kernel.c": allocating.format(500), "instrbench.toml": "memory = false"})
    row = repo.rows("compare", base, status=3)["spin"]
    assert (row["verdict"], row["decided_by"]) == ("regressed", "allocated_bytes")


def test_a_change_cannot_leave_out_work_unless_it_accepts_that(repo):
    repo.commit({"instrbench.toml": "leave-out = { 'sp*' = ['first-run'] }"})
    done = repo.run("compare", "main")
    assert done.returncode == 4 and "adds first-run to its `leave-out`" in done.out
    assert "Instrbench-Accept: any spin" in done.out


def test_a_change_cannot_ignore_the_warning_that_blocks_it(tmp_path):
    suite = "from instrbench import Timer\nit = Timer.command(['{}'], warmup=0)".format
    shutil.copy("/bin/true", tmp_path / "installed")
    repo = QuickRepo.create(tmp_path / "repo", {"bench_it.py": suite(tmp_path / "installed")})
    repo.write({"instrbench.toml": "ignore-warnings = ['shared-code']"})
    assert repo.rows("compare", "HEAD", status=4)["it"]["verdict"] == "incomparable"
    repo.commit({})
    assert repo.rows("compare", "HEAD", status=0)


def test_a_malformed_flag_stops_before_anything_is_counted(repo):
    done = repo.run("compare", "main", "--allow", "spin")
    assert (done.returncode, "Counting" in done.err) == (2, False)
    assert "'spin' in --allow accepts nothing" in done.err


def test_a_shallow_clone_does_not_revive_a_line_that_was_merged_long_ago(repo, tmp_path):
    repo.commit({}, "Instrbench-Accept: any *")
    repo.git("branch", "change")
    base = [repo.commit({}, "Later") for _ in range(2)][-1]
    repo.git("switch", "-q", "change")
    head = repo.commit({}, "The change")
    clone = tmp_path / "clone"
    repo.git("clone", "-q", "--depth=2", "-b", "change", repo.top.as_uri(), clone)
    QuickRepo(clone).git("fetch", "-q", "--depth=1", "origin", "work")
    found = Repository(clone).messages(base, head)
    assert Repository(clone).is_cut_off(base, head)
    assert not any("Accept" in message for _, message in found)
