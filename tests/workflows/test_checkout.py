import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from git_projects import Repo

from instrbench.errors import ReadError
from instrbench.host.git import WORKING_TREE, Repository, git
from instrbench.workflows.sides.checkout import LFS_POINTERS_ONLY, checkout
from instrbench.workflows.sides.suite import Overlay, replace_file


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


def test_what_the_user_built_and_git_does_not_ignore_is_built_again(repo):
    repo.write({"tool": "\x7fELF", "libx.a": "", "build/CMakeCache.txt": "", "build/Makefile": ""})
    with checkout(Repository(repo.top), WORKING_TREE) as copy:
        source = (copy.tree / "a/one").stat().st_mtime
        assert all((copy.tree / name).stat().st_mtime < source for name in ("tool", "libx.a"))
        assert not (copy.tree / "build").exists()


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


def test_a_sparse_checkout_may_be_a_partial_clone_too(repo, tmp_path):
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.git("clone", "-q", "--filter=blob:none", "--sparse", repo.top.as_uri(), tmp_path / "part")
    with checkout(Repository(tmp_path / "part"), WORKING_TREE) as copy:
        assert files(copy.tree)["b/two"] == "2"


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
    with checkout(repository, repository.resolve("HEAD")) as copy:
        aside = Overlay(repo.top, tuple(map(Path, suite))).lay(copy)
        assert [(copy.tree / name).read_text() for name in suite] == ["new", "new"]
        replace_file(aside[Path(suite[1])], copy, Path(suite[1]))
        assert (copy.tree / suite[1]).read_text() == "precious"
    assert outside.state() == before


def test_a_folder_that_has_become_a_link_is_copied_as_one(repo, tmp_path):
    (repo.top / "a").rename(tmp_path / "moved")
    (repo.top / "a").symlink_to(tmp_path / "moved")
    with checkout(Repository(repo.top), WORKING_TREE) as copy:
        assert (copy.tree / "a").readlink() == tmp_path / "moved"
    assert files(tmp_path / "moved") == {"one": "1"}


def test_the_remedy_for_a_shallow_submodule_works(repo, tmp_path):
    library = Repo.create(tmp_path / "library", {"inner": "old"})
    repo.git("submodule", "add", "-q", library.top.as_uri(), "my lib")
    repo.commit({})
    library.commit({"inner": "new"})
    repo.git("submodule", "update", "-q", "--remote")
    repo.commit({})
    shallow = "--recurse-submodules", "--shallow-submodules"
    repo.git("clone", "-q", *shallow, repo.top.as_uri(), tmp_path / "clone")
    repository = Repository(tmp_path / "clone")
    with pytest.raises(ReadError) as error, checkout(repository, repository.resolve("HEAD~1")):
        pass
    Repo(repository.top).follow(str(error.value), "git ")
    with checkout(repository, repository.resolve("HEAD~1")) as copy:
        assert files(copy.tree)["my lib/inner"] == "old"


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a folder away")
def test_the_remedy_for_another_users_checkout_works(repo, tmp_path, monkeypatch):
    library = Repo.create(tmp_path / "library", {"inner": "i"})
    repo.git("submodule", "add", "-q", library.top, "lib")
    repo.commit({})
    for path in (repo.top, *repo.top.rglob("*")):
        os.lchown(path, 12345, 12345)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "settings"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    with pytest.raises(ReadError) as error:
        Repository.around(repo.top / "a")
    assert "inside a git checkout" not in str(error.value)
    subprocess.run(re.search("`(git config.*)`", str(error.value))[1], shell=True, check=True)
    repository = Repository.around(repo.top / "a")
    for revision in (WORKING_TREE, repository.resolve("HEAD")):
        with checkout(repository, revision) as copy:
            assert files(copy.tree)["lib/inner"] == "i"


@pytest.mark.skipif(not shutil.which("git-lfs") and not os.getenv("CI"), reason="needs git-lfs")
def test_lfs_files_are_real_on_both_sides_and_git_is_only_read(repo, tmp_path):
    repo.git("lfs", "install", "--local", "--skip-repo")
    repo.commit({".gitattributes": "*.bin filter=lfs -text\n", "data.bin": "old"})
    repo.commit({"data.bin": "new"})
    repo.git(*LFS_POINTERS_ONLY, "clone", "-q", repo.top.as_uri(), tmp_path / "clone")
    clone = Repo(tmp_path / "clone")
    clone.git("lfs", "install", "--local", "--skip-repo")
    assert "oid sha256" in (clone.top / "data.bin").read_text()

    def content(where, ref):
        repository, before = Repository(where.top), where.state()
        with checkout(repository, repository.resolve(ref) if ref else WORKING_TREE) as copy:
            assert not repository.is_dirty()
            assert where.state() == before
            return (copy.tree / "data.bin").read_text()

    os.utime(repo.top / "data.bin", (0, 0))  # `git status` has to run the filter now.
    assert [content(repo, ref) for ref in ("HEAD~1", None)] == ["old", "new"]
    assert content(clone, None) == "new"

    repo.top.rename(tmp_path / "unreachable")
    with pytest.raises(ReadError, match=r"Git LFS has not downloaded data\.bin") as error:
        content(clone, "HEAD~1")
    (tmp_path / "unreachable").rename(repo.top)
    clone.follow(str(error.value), "git ")
    assert content(clone, "HEAD~1") == "old"
