import pytest
from git_projects import Repo

from instrbench.host.git import WORKING_TREE, Repository, git
from instrbench.revisions.checkout import checkout
from instrbench.revisions.suite import Overlay, find_suite


def files(tree):
    found = (path for path in tree.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(path.relative_to(tree)): path.read_text() for path in found}


@pytest.fixture
def repo(tmp_path):
    start = {"a/one": "1", "b/two": "2", "odd\nname é": "3", ".gitignore": "*.o\n"}
    return Repo.create(tmp_path / "repo", start)


def test_the_working_tree_is_copied_without_what_is_ignored_or_deleted(repo):
    repo.write({"a/one": "edited", "new": "n", "a/x.o": "", "env/pyvenv.cfg": "", "env/big": ""})
    (repo.top / "b" / "two").unlink()
    (repo.top / "link").symlink_to(repo.top / "new")
    with checkout(Repository(repo.top), WORKING_TREE) as copy:
        tree = copy.tree
        assert files(tree).keys() == {"a/one", "new", "link", "odd\nname é", ".gitignore"}
        assert files(tree)["a/one"] == "edited"
        assert (tree / "link").resolve() == tree / "new"
        (tree / "a").chmod(0o500)
    assert not tree.parent.exists()


@pytest.mark.parametrize("working", [False, True])
def test_a_sparse_checkout_is_whole_and_knows_its_tags(repo, working):
    repo.git("tag", "-a", "v1", "-m", "One")
    repo.git("config", "core.splitIndex", "true")
    repo.git("sparse-checkout", "set", "a")
    repository, before = Repository(repo.top), repo.state()
    with checkout(repository, WORKING_TREE if working else repository.resolve("v1")) as copy:
        tree = copy.tree
        assert files(tree)["b/two"] == "2"
        assert git(tree, "describe", "--dirty") == "v1"
    assert repo.state().keys() == before.keys()
    assert repo.state()[repo.top / ".git/index"] == before[repo.top / ".git/index"]


def test_a_submodule_that_has_since_been_removed_is_checked_out(repo, tmp_path):
    library = Repo.create(tmp_path / "library", {"inner": "i"})
    repo.git("submodule", "add", "-q", library.top, "vendor/lib")
    repo.commit({})
    repo.git("rm", "-q", "vendor/lib")
    repository = Repository(repo.top)
    with checkout(repository, repository.resolve("HEAD")) as copy:
        tree = copy.tree
        assert files(tree)["vendor/lib/inner"] == "i"


@pytest.mark.parametrize("link", ["benchmarks", "benchmarks/data", "benchmarks/data/words"])
def test_the_suite_is_never_written_through_a_link_of_the_base(repo, tmp_path, link):
    suite = ["benchmarks/bench_it.py", "benchmarks/data/words"]
    outside = Repo(tmp_path / "outside")
    outside.write(dict.fromkeys([*suite, "benchmarks/data/more"], "precious"))
    (repo.top / link).parent.mkdir(parents=True, exist_ok=True)
    (repo.top / link).symlink_to(outside.top / link)
    repo.commit({})
    (repo.top / link).unlink()
    repo.write(dict.fromkeys(suite, "new"))
    repository, before = Repository(repo.top), outside.state()
    kept = find_suite(repository, WORKING_TREE, [[repo.top]])
    with checkout(repository, repository.resolve("HEAD")) as copy:
        overlay = Overlay(copy, kept)
        assert [(copy.tree / name).read_text() for name in suite] == ["new", "new"]
        assert overlay.withdraw(None)
        assert (copy.tree / suite[1]).read_text() == "precious"
    assert outside.state() == before


def test_a_folder_that_has_become_a_link_is_copied_as_one(repo, tmp_path):
    (repo.top / "a").rename(tmp_path / "moved")
    (repo.top / "a").symlink_to(tmp_path / "moved")
    with checkout(Repository(repo.top), WORKING_TREE) as copy:
        assert (copy.tree / "a").readlink() == tmp_path / "moved"
    assert files(tmp_path / "moved") == {"one": "1"}
