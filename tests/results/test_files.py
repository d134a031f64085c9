import os
import resource
import subprocess
import sys
import tracemalloc

import pytest

from instrbench import Artifact
from instrbench.errors import ReadError, WriteError
from instrbench.host.files import MAX_SIZE, check_writable, read_whole, write_atomically
from instrbench.results.artifact import new_run_path


def test_writing_keeps_the_mode_and_the_link(tmp_path):
    real, link = tmp_path / "new" / "real", tmp_path / "link"
    write_atomically(real, "old")
    real.chmod(0o640)
    link.symlink_to(real)
    write_atomically(link, "née")
    assert link.is_symlink()
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == ("née".encode(), 0o640)
    assert os.listdir(real.parent) == ["real"]


def test_a_write_that_fails_halfway_damages_nothing(tmp_path):
    path = tmp_path / "a"
    path.write_text("old")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, before[1]))
    try:
        with pytest.raises(WriteError, match="Cannot write"):
            write_atomically(path, "x" * 1000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["a"])


def test_redirected_stdout_is_appended_to(tmp_path):
    code = (
        "from instrbench.host.files import *; print('a'); "
        "write_atomically('/dev/stdout', 'b'); print('c')"
    )
    with open(tmp_path / "log", "w") as log:
        subprocess.run([sys.executable, "-c", code], stdout=log, check=True)
    assert (tmp_path / "log").read_text() == "a\nbc\n"


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_atomically(pipe, "text")
    assert (os.read(reader, 9), pipe.is_fifo()) == (b"text", True)
    os.close(reader)


def test_checking_changes_nothing_and_finds_bad_places(tmp_path):
    check_writable(tmp_path / "a" / "b" / "c.json")
    assert os.listdir(tmp_path) == []
    (tmp_path / "file").touch()
    for bad in (tmp_path, tmp_path / "file" / "c.json", f"{tmp_path}/new/"):
        with pytest.raises(WriteError, match="Cannot write"):
            check_writable(bad)


def test_text_from_powershell(tmp_path):
    (tmp_path / "a").write_bytes("é\r\nb\r\n".encode("utf-16"))
    assert read_whole(tmp_path / "a").decode() == "é\r\nb\r\n"


def test_runs_get_fresh_names_that_git_ignores(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    paths = {new_run_path(tmp_path) for _ in range(5)}
    assert [path.parent for path in paths] == [tmp_path / "artifacts" / "runs"] * 5
    paths.pop().touch()
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=tmp_path) == b""


def test_json_over_the_size_limit_is_refused_before_it_is_read(tmp_path):
    with open(path := tmp_path / "huge.json", "wb") as file:
        file.write(b'{"format": ')
        file.truncate(MAX_SIZE + 1)
    tracemalloc.start()
    try:
        with pytest.raises(ReadError, match="larger than the limit of 1,024 MiB"):
            Artifact.load(path)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_every_unicode_encoding_reads_alike(tmp_path, encoding, bom):
    (tmp_path / "a").write_bytes(f"{bom}fn=é".encode(encoding))
    assert read_whole(tmp_path / "a").decode() == "fn=é"
