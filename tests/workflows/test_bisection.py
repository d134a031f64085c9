import pytest
from git_projects import Repo
from hypothesis import given
from hypothesis import strategies as st

from instrbench.host.git import Repository
from instrbench.workflows.bisect import find_crossing


class Straight:
    def line(self, old, new):
        return list(range(old, new + 1))

    def parents(self, commit):
        return [commit - 1]

    def merge_base(self, first, second):
        return min(first, second)


@given(st.integers(1, 40), st.integers(0, 40), st.sets(st.integers(1, 80)))
def test_the_answer_is_the_smallest_range_that_holds_the_culprit(culprit, later, broken):
    last, asked = culprit + later, []
    broken -= {last}

    def is_over(reference, commit):
        asked.append(commit)
        return None if commit in broken else commit >= culprit

    found = find_crossing(Straight(), 0, last, is_over)
    assert found.before == max(n for n in range(culprit) if n not in broken)
    assert found.after == min(n for n in range(culprit, last + 1) if n not in broken)
    assert found.skipped == tuple(range(found.before + 1, found.after))
    assert len(asked) == len(set(asked)) <= last.bit_length() + 2 * len(broken)


@pytest.mark.parametrize(
    ("counts", "culprit"),
    [
        ({"fork": 100, "good": 100, "one": 100, "two": 110, "merge": 110}, "two"),
        ({"fork": 100, "good": 100, "one": 100, "two": 100, "merge": 110}, "merge"),
        # The branch lacks an improvement, and is not to blame for that.
        ({"fork": 200, "good": 100, "one": 200, "two": 220, "merge": 110}, "two"),
        ({"fork": 200, "good": 100, "one": 200, "two": 200, "merge": 110}, "merge"),
    ],
)
def test_a_branch_is_held_against_where_it_forked(tmp_path, counts, culprit):
    repo = Repo.create(tmp_path / "repo")
    ids = {"fork": repo.git("rev-parse", "HEAD"), "good": repo.commit({"main": ""})}
    repo.git("switch", "-qc", "side", ids["fork"])
    ids |= {name: repo.commit({name: ""}) for name in ("one", "two")}
    repo.git("switch", "-q", "main")
    repo.git("merge", "-q", "side", "-m", "Join")
    ids["merge"] = repo.git("rev-parse", "HEAD")
    cost = {ids[name]: count for name, count in counts.items()}
    found = find_crossing(
        Repository(repo.top), ids["good"], ids["merge"], lambda a, b: cost[b] > cost[a]
    )
    assert found.after == ids[culprit]
