"""`compare`, `bisect` and `history --commits` in real repositories, without Valgrind.

Each commit states its counts in a file, and stand-ins for the methods that count read them there.
"""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from git_projects import QuickRepo
from support import ENVIRONMENT, make_stats

from instrbench import Artifact
from instrbench.workflows.revisions import Revisions
from instrbench.workflows.sides.checkout import BuildError
from instrbench.workflows.sides.side import Side

FAILS = None  # in place of a benchmark's count


def costing(**counts):
    return {"counts.json": json.dumps(counts)}


UNBUILT = costing()


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """Its `counted` lists each commit that was counted, with the settings and the names."""
    repo = QuickRepo.create(tmp_path / "repo", costing(spin=1000, other=1000))
    repo.counted = []

    def count(revisions, revision, suite, head=None, wanted=None):
        commit = revision.commit
        on_disk = (repo.top / "counts.json").read_text()
        counts = json.loads(repo.git("show", f"{commit}:counts.json") if commit else on_disk)
        if not counts:
            raise BuildError(f"{revision.name} does not build.")
        environment = replace(ENVIRONMENT, commit=commit)
        results = {
            name: make_stats(count or {}, environment=environment, error=None if count else "No.")
            for name, count in counts.items()
            if wanted is None or wanted(name)
        }
        repo.counted.append((commit, revisions.measuring.settings, list(results)))
        artifact = Artifact(results).replace(results, path=Path(revision.name))
        return Side(artifact, frozenset(counts), None, ())

    def count_pair(revisions, base, head, suite, traces=False):
        new = count(revisions, head, suite)
        return count(revisions, base, suite), new

    monkeypatch.setattr(Revisions, "count", count)
    monkeypatch.setattr(Revisions, "count_head", count)
    monkeypatch.setattr(Revisions, "count_pair", count_pair)
    monkeypatch.setattr(Revisions, "suite_of", lambda *_, **__: None)
    return repo


def words(text):
    return " ".join(text.split())


def test_compare_names_the_one_commit_or_the_command_that_finds_it(repo):
    start = repo.git("rev-parse", "HEAD")
    repo.commit({})
    head = repo.commit(costing(spin=1100, other=1000), "Spin longer")
    done = repo.run("compare", "HEAD~", "HEAD")
    assert done.returncode == 3
    assert f"The one commit between the two sides is {head[:7]} Spin longer" in words(done.out)
    said = words(repo.run("compare", start).out)
    assert (
        f"2 commits lie between the two sides. `instrbench bisect {start[:7]} {head[:7]}`" in said
    )
    repo.write(costing(spin=1200, other=1000))
    assert "The one commit" not in repo.run("compare", "HEAD~").out


def test_compare_says_when_the_sides_are_one_commit_or_the_base_is_ahead(repo):
    fork = repo.git("rev-parse", "HEAD")
    assert f"Both sides are the same commit, {fork[:7]}." in repo.run("compare", "HEAD").out
    repo.commit(costing(spin=900, other=1000))
    repo.git("switch", "-qc", "side", fork)
    said = words(repo.run("compare", "main", "HEAD").out)
    assert "The base has 1 commit that the head lacks" in said
    assert f"`instrbench compare {fork[:7]}` starts where the two forked" in said


@pytest.mark.parametrize(("flags", "is_on"), [([], True), (["--no-python-functions"], False)])
def test_saved_sides_have_the_python_functions_of_every_benchmark(repo, tmp_path, flags, is_on):
    repo.run("compare", "HEAD", "--save", tmp_path / "sides", *flags)
    assert [settings.python_functions for _, settings, _ in repo.counted] == [is_on] * 2
    assert list(Artifact.load(tmp_path / "sides/base.json")) == ["other", "spin"]


def test_bisect_counts_six_of_16_commits_and_only_what_crossed(repo):
    planted = costing(spin=1030, other=1000)
    commits = {n: repo.commit(planted if n == 11 else {}, f"Change {n}") for n in range(2, 17)}
    done = repo.run("bisect", "HEAD~15", "HEAD", "--format", "json")
    report = json.loads(done.out)
    assert done.returncode == 3
    assert [(row["name"], row["delta"]) for row in report["benchmarks"]] == [("spin", 30)]
    assert any(f"{commits[11]} Change 11" in note for note in report["notes"])
    assert len({commit for commit, _, _ in repo.counted}) == len(repo.counted) <= 6
    assert all(names == ["spin"] for _, _, names in repo.counted[2:])
    assert all(settings.python_functions for _, settings, _ in repo.counted[2:])


def test_the_commit_is_found_inside_a_merged_branch(repo):
    repo.git("switch", "-qc", "side")
    culprit = repo.commit(costing(spin=1100, other=1000), "Spin longer")
    repo.commit({"side": ""})
    repo.git("switch", "-q", "main")
    good = repo.commit({"main": ""})
    repo.git("merge", "-q", "side", "-m", "Join")
    done = repo.run("bisect", good, "HEAD")
    assert f"The first commit over the limit:\n  {culprit} Spin longer\n" in done.out
    assert f"It came in with the merge {repo.git('rev-parse', 'HEAD')[:7]} Join" in done.out
    assert "Where spin changed" in done.out


def test_a_creep_is_shown_from_where_it_began(repo):
    repo.commit(costing(spin=1007, other=1000))
    crossing = repo.commit(costing(spin=1014, other=1000))
    done = repo.run("bisect", "HEAD~2", "HEAD")
    assert done.returncode == 3
    assert f"\n  {crossing} " in done.out
    assert "The count crept over the limit" in done.out
    done = repo.run("bisect", "HEAD~2", "HEAD", "--limit", "2%")
    assert done.returncode == 0
    assert "there is nothing to find" in done.out


def test_commits_that_cannot_be_counted_are_skipped_and_later_culprits_are_mentioned(repo):
    unbuilt = repo.commit(UNBUILT)
    failing = repo.commit(costing(spin=FAILS, other=1000))
    first = repo.commit(costing(spin=1100, other=1000))
    repo.commit(costing(spin=1100, other=1100))
    done = repo.run("bisect", "HEAD~4", "HEAD")
    answer = done.out.partition("one of these 3 commits")[2]
    assert all(commit in answer for commit in (unbuilt, failing, first))
    assert f"Skipped {unbuilt[:7]}: it does not build" in done.err
    assert f"Skipped {failing[:7]}: spin cannot be counted" in done.err
    assert "Other commits took other over the limit; -k finds those." in words(done.out)


def test_a_gain_is_found_when_asked_for_and_is_no_failure(repo):
    gain = repo.commit(costing(spin=800, other=1000), "Spin less")
    repo.commit({"instrbench.toml": "fail-on-improvement = true"})
    done = repo.run("bisect", "HEAD~2", "HEAD")
    assert "--improved finds the commit that made spin cheaper." in done.out
    done = repo.run("bisect", "HEAD~2", "HEAD", "--improved")
    assert done.returncode == 0
    assert f"gains more than the limit:\n  {gain} Spin less\n" in done.out


@pytest.mark.parametrize(
    ("refs", "message"),
    [
        (["main", "main"], "the same commit"),
        (["main", "main~1"], "GOOD is newer than BAD"),
        (["side", "main"], "Start where the two forked"),
    ],
)
def test_ends_in_the_wrong_order_are_wrong_usage(repo, refs, message):
    repo.git("switch", "-qc", "side")
    repo.commit({"side": ""})
    repo.git("switch", "-q", "main")
    repo.commit({"main": ""})
    done = repo.run("bisect", *refs)
    assert done.returncode == 2
    assert message in done.err


def test_a_history_marks_the_step_and_times_nothing_that_it_does_not_save(repo):
    start = repo.git("rev-parse", "HEAD")
    gain = repo.commit(costing(spin=800, other=1000))
    unbuilt = repo.commit(UNBUILT)
    last = repo.commit(costing(spin=800, other=1000) | {"instrbench.toml": "time = true"})
    done = repo.run("history", "--commits", f"{start}..", "-k", "spin", "--format", "json")
    report = json.loads(done.out)
    steps = [(point["commit"], point["step"]) for point in report["points"]]
    assert steps == [(start, False), (gain, True), (last, False)]
    assert any(f"Skipped {unbuilt[:7]}: the build failed" in note for note in report["notes"])
    assert "Nothing is timed" in done.err
    assert not any(settings.time for _, settings, _ in repo.counted)


def test_a_history_stops_at_a_misspelt_event_and_keeps_what_it_counted(repo, tmp_path):
    newest = repo.commit({})
    done = repo.run("history", "--commits", "HEAD~..", "--event", "D1", "--save", tmp_path / "runs")
    assert done.returncode == 1 and "No benchmark counted the event 'D1'" in done.err
    assert [commit for commit, _, _ in repo.counted] == [newest]
    (saved,) = (tmp_path / "runs").iterdir()
    assert Artifact.load(saved)["spin"].environment.commit == newest


def test_a_history_whose_newest_commit_does_not_build_is_an_error(repo):
    repo.commit(UNBUILT)
    done = repo.run("history", "--commits", "HEAD~..")
    assert (done.returncode, repo.counted) == (1, [])
    assert "does not build" in done.err


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "Name either artifacts, or commits"),
        (["--commits", "main"], "is not a range"),
        (["--commits", "main..main"], "No commits lead from main to main"),
        (["a.json", "--build", "make"], "Add --commits"),
    ],
)
def test_a_history_of_no_range_is_wrong_usage(repo, args, message):
    done = repo.run("history", *args)
    assert done.returncode == 2
    assert message in done.err
