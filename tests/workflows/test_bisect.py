import json

import pytest
from click.testing import CliRunner
from git_projects import C_SUITE, Repo, kernel, program_with_regions

from instrbench import Artifact
from instrbench.cli.main import main

PYTHON_SUITE = """
    import shop
    from instrbench import benchmark

    @benchmark(warmup=2)
    def checkout():
        return shop.checkout
"""


def shop(steps):
    return f"""
        def add_tax():
            return sum(range(10_000, 10_000 + {steps}))

        def add_prices():
            return sum(range(10_000, 15_000))  # Above the ints that CPython caches.

        def checkout():
            return add_prices() + add_tax()
    """


@pytest.fixture
def repo(tmp_path):
    return Repo.create(tmp_path / "repo")


def test_compare_and_bisect_name_the_commit_and_the_function_among_16(tmp_path):
    files = {"kernel.c": kernel(1000), "benchmarks/bench_c.py": C_SUITE}
    files |= {"src/shop/__init__.py": shop(5000), "benchmarks/bench_shop.py": PYTHON_SUITE}
    repo = Repo.create(tmp_path / "repo", files)
    (repo.add_environment() / "__editable__.shop.pth").write_text(f"{repo.top / 'src'}\n")
    planted = {"kernel.c": kernel(1030), "src/shop/__init__.py": shop(5300)}
    commits = [
        repo.commit(planted if n == 11 else {"NEWS": f"{n}\n"}, f"Change {n}") for n in range(2, 17)
    ]
    culprit = commits[11 - 2]

    def check_functions(report):
        rows = {row["name"]: row for row in report["benchmarks"]}
        for row in rows.values():
            assert row["head"] / row["base"] == pytest.approx(1.03, abs=0.003)
        assert rows["spin"]["functions"][0]["function"] == "spin"
        assert rows["checkout"]["python_functions"][0]["function"] == "add_tax"

    for args in (["compare", f"{culprit}^", culprit], ["bisect", "HEAD~15", "HEAD"]):
        done = repo.run(*args, "--format", "json")
        assert done.returncode == 3, done.err
        report = json.loads(done.out)
        check_functions(report)
        assert any(culprit[:7] in note and "Change 11" in note for note in report["notes"])
    assert done.err.count("Counting") <= 6


def test_commits_that_do_not_build_are_skipped_and_may_leave_a_range(repo):
    repo.commit({})
    unbuilt = repo.commit({"broken": "", "kernel.c": kernel(1100)})
    (repo.top / "broken").unlink()
    uncompiled = repo.commit({"kernel.c": "oops"})
    fixed = repo.commit({"kernel.c": kernel(1100)})
    done = repo.run("bisect", "HEAD~4", "HEAD", "--build", "test ! -e broken")
    assert done.returncode == 3
    answer = done.out.partition("one of these 3 commits")[2]
    assert all(commit in answer for commit in (unbuilt, uncompiled, fixed))
    assert f"Skipped {unbuilt[:7]}: it does not build" in done.err


def test_the_search_for_a_region_counts_its_program(tmp_path):
    repo = Repo.create(tmp_path / "repo", program_with_regions(1000))
    culprit = repo.commit(program_with_regions(3000), "Triple")
    failing = repo.commit(program_with_regions(3000, status=1))
    repo.commit(program_with_regions(3000))
    done = repo.run("bisect", "HEAD~3", "HEAD", "-k", "tool/small")
    assert done.returncode == 3
    assert f"The first commit over the limit:\n  {culprit} Triple\n" in done.out
    assert f"Skipped {failing[:7]}: tool/small cannot be counted" in done.err


def test_the_commit_is_found_inside_a_merged_branch(repo):
    repo.git("switch", "-qc", "side")
    culprit = repo.commit({"kernel.c": kernel(1100)}, "Spin longer")
    repo.commit({"side": ""})
    repo.git("switch", "-q", "main")
    good = repo.commit({"main": ""})
    repo.git("merge", "-q", "side", "-m", "Join")
    done = repo.run("bisect", good, "HEAD")
    assert f"The first commit over the limit:\n  {culprit} Spin longer\n" in done.out
    assert f"It came in with the merge {repo.git('rev-parse', 'HEAD')[:7]} Join" in done.out
    assert "Where spin changed" in done.out


def test_a_creep_is_shown_from_where_it_began(repo):
    repo.commit({"kernel.c": kernel(1007)})
    crossing = repo.commit({"kernel.c": kernel(1014)})
    done = repo.run("bisect", "HEAD~2", "HEAD")
    assert done.returncode == 3
    assert f"\n  {crossing} " in done.out
    assert "The count crept over the limit" in done.out
    done = repo.run("bisect", "HEAD~2", "HEAD", "--limit", "2%")
    assert done.returncode == 0
    assert "there is nothing to find" in done.out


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


def test_a_gain_is_found_and_a_range_is_followed_with_one_build_each(repo, tmp_path):
    start = repo.git("rev-parse", "HEAD")
    gain = repo.commit({"kernel.c": kernel(800)}, "Spin less")
    broken = repo.commit({"broken": ""})
    (repo.top / "broken").unlink()
    last = repo.commit({"instrbench.toml": "fail-on-improvement = true"})
    done = repo.run("bisect", start, "HEAD", "--improved")
    assert done.returncode == 0
    assert f"gains more than the limit:\n  {gain} Spin less\n" in done.out

    builds, saved = tmp_path / "builds", tmp_path / "runs"
    options = "--build", f"git rev-parse HEAD >> {builds}; test ! -e broken", "--save", saved
    done = repo.run("history", "--commits", f"{start}..", *options, "--format", "json")
    assert done.returncode == 0, done.err
    assert sorted(builds.read_text().split()) == sorted([start, gain, broken, last])
    report = json.loads(done.out)
    steps = [(point["commit"], point["step"]) for point in report["points"]]
    assert steps == [(start, False), (gain, True), (last, False)]
    assert any(broken[:7] in note for note in report["notes"])
    again = json.loads(repo.run("history", saved, "--format", "json").out)
    assert [(point["commit"], point["step"]) for point in again["points"]] == steps


def test_a_history_counts_what_it_follows_and_saves_as_it_goes(repo, tmp_path):
    repo.commit({"instrbench.toml": "time = true"})
    done = repo.run("history", "--commits", "HEAD~1..", "--event", "Bc", "--format", "json")
    assert done.returncode == 0, done.err
    assert [point["total"] // 1000 for point in json.loads(done.out)["points"]] == [1, 1]
    assert "Nothing is timed" in done.err

    done = repo.run(
        "history", "--commits", "HEAD~1..", "--event", "D1", "--save", tmp_path / "runs"
    )
    assert done.returncode == 1 and "No benchmark counted the event 'D1'" in done.err
    (newest,) = (tmp_path / "runs").iterdir()
    assert Artifact.load(newest)["spin"].time.median > 0


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "Name either artifacts, or commits"),
        (["--commits", "main"], "is not a range"),
        (["--commits", "main..main"], "No commits lead from main to main"),
        (["a.json", "--build", "make"], "Add --commits"),
    ],
)
def test_a_history_of_no_range_is_wrong_usage(repo, monkeypatch, args, message):
    monkeypatch.chdir(repo.top)
    done = CliRunner().invoke(main, ["history", *args])
    assert done.exit_code == 2
    assert message in done.output
