import pytest
from git_projects import Repo

from instrbench.host.git import WORKING_TREE, Repository, git
from instrbench.revisions.checkout import checkout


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
    with checkout(Repository(repo.top), WORKING_TREE) as tree:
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
    with checkout(repository, WORKING_TREE if working else repository.resolve("v1")) as tree:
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
    with checkout(repository, repository.resolve("HEAD")) as tree:
        assert files(tree)["vendor/lib/inner"] == "i"
