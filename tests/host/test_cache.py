import os
import time
from types import SimpleNamespace

import pytest

from instrbench.errors import WriteError
from instrbench.host.scratch import cache_folder, scratch_folder


def put(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("")
    return path


def test_pruning_removes_our_unused_files_and_no_others(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("INSTRBENCH_CACHE_DIR", ".")
    theirs = [put(tmp_path / name) for name in ("builds/release.tar", "inductor/a/b", "notes.txt")]
    ours = [put(cache_folder("builds") / "old.o"), put(cache_folder("inductor") / "fx/ab/graph")]
    long_ago = time.time() - 40 * 24 * 60 * 60
    for path in tmp_path.rglob("*"):
        os.utime(path, (long_ago, long_ago))
    recent = put(ours[0].with_name("new.o"))

    cache_folder("builds")
    assert [path.exists() for path in (*theirs, recent)] == [True] * 4
    assert [path.exists() for path in (*ours, ours[1].parent)] == [False] * 3


@pytest.fixture
def noexec(tmp_path, monkeypatch):
    """Mounting needs privileges, so the kernel's answer for one folder is replaced."""
    real = os.statvfs

    def statvfs(path):
        return SimpleNamespace(f_flag=os.ST_NOEXEC) if path.is_relative_to(tmp_path) else real(path)

    monkeypatch.setattr(os, "statvfs", statvfs)
    return tmp_path


def test_a_chosen_cache_that_cannot_run_programs_is_named(noexec, monkeypatch):
    monkeypatch.setenv("INSTRBENCH_CACHE_DIR", str(noexec))
    assert cache_folder("bytecode").is_relative_to(noexec)
    with pytest.raises(WriteError, match=r"mounted `noexec`.*Set INSTRBENCH_CACHE_DIR"):
        cache_folder("builds", for_programs=True)


def test_a_home_folder_that_cannot_run_programs_is_passed_over(noexec, monkeypatch):
    monkeypatch.delenv("INSTRBENCH_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(noexec))
    assert cache_folder("builds", for_programs=True).is_relative_to(scratch_folder())
