import pytest
from support import make_stats

from instrbench.results.baselines import Baselines

FILES = {
    "test_a.py": """
        import pytest
        from instrbench import Timer

        def test_checks(instructions):
            instructions.check(Timer("keep(1);", language="c", label="kept"))

        def test_checks_no_more(): pass
        def test_deselected(): pass
        def test_fails(): assert False
        def test_skips(): pytest.skip()

        @pytest.mark.parametrize("n", [])
        def test_empty(n): pass

        class TestGroup:
            @pytest.mark.skip
            @pytest.mark.parametrize("n", ["a::b"])
            def test_case(self, n): pass
    """,
    "test_skipped.py": "import pytest\npytest.importorskip('absent')",
    "test_broken.py": "import absent",
}
KEPT = {
    "test_a.py::test_checks::kept",
    "test_a.py::test_deselected",
    "test_a.py::test_fails",
    "test_a.py::test_skips::label",
    "test_a.py::test_empty[1]",
    "test_a.py::TestGroup::test_case[a::b]",
    "test_skipped.py::test_any",
    "test_broken.py::test_any",
}
GONE = {
    "test_a.py::test_checks::dropped",
    "test_a.py::test_checks_no_more",
    "test_a.py::test_deleted",
    "test_a.py::TestGroup::test_case[a]",
    "old/test_deleted.py::test_any",
}


@pytest.fixture
def remaining(project):
    project.write(FILES | {"artifacts/baselines/elsewhere/notes.json": "{}"})
    baselines = Baselines(project.root)
    for name in KEPT | GONE:
        baselines.write(name, make_stats(100))

    def after(*args):
        project.pytest("--instrbench-update", "--continue-on-collection-errors", *args)
        assert (project.root / "artifacts/baselines/elsewhere/notes.json").exists()
        return {name for name, _ in baselines.stored()}

    return after


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_only_what_is_gone_is_pruned(project, remaining, workers):
    project.plugins = ("xdist",)
    assert remaining("--instrbench-prune", "-k", "not deselected", workers) == KEPT
    assert not list(project.root.glob("artifacts/baselines/*/old"))


def test_updating_deletes_nothing_and_a_partial_run_proves_little(remaining):
    assert remaining() == KEPT | GONE
    assert remaining("--instrbench-prune", "--last-failed") >= KEPT
    assert remaining("--instrbench-prune", "test_a.py::test_fails") >= KEPT


def test_a_deleted_file_outside_the_paths_given_is_left(remaining):
    assert remaining("--instrbench-prune", "test_skipped.py") == KEPT | GONE
