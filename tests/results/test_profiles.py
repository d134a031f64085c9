"""Profiles that the real Callgrind writes, opened as artifacts."""

import shutil
import subprocess

import pytest

from instrbench import Artifact
from instrbench.errors import UsageError
from instrbench.results.merge import merge_files

PROGRAM = """
#include <pthread.h>
#include <valgrind/callgrind.h>
int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
void *work(void *unused) { fib(10); return unused; }
int main(void) {
    pthread_t thread;
    work(0);
    CALLGRIND_DUMP_STATS;
    pthread_create(&thread, 0, work, 0);
    return pthread_join(thread, 0);
}
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("program") / "fib"
    subprocess.run(
        ["cc", "-g", "-pthread", "-xc", "-", "-o", path], input=PROGRAM.encode(), check=True
    )
    return path


def profile(program, path, *options):
    out = f"--callgrind-out-file={path}"
    subprocess.run(["valgrind", "-q", "--tool=callgrind", out, *options, program], check=True)
    return path


def fib(artifact):
    """Its calls, and whether the result warns that it is only a part."""
    (stats,) = artifact.values()
    (cost,) = (cost for name, cost in stats.costs.functions.items() if name.function == "fib")
    assert cost.inclusive == cost.self
    return cost.calls, bool(stats.warnings)


@pytest.mark.parametrize(
    "options",
    [
        "--separate-recs=1 --separate-callers=3",
        "--separate-recs=9 --dump-instr=yes --collect-jumps=yes --cache-sim=yes",
        "--compress-mangled=yes --separate-callers=2",
        "--mangle-names=no --separate-callers=2",
        "--dump-bbs=yes --separate-threads=yes",
    ],
)
def test_options_do_not_change_the_result(program, tmp_path, options):
    path = profile(program, tmp_path / "p", "--combine-dumps=yes", *options.split())
    assert fib(Artifact.load(path)) == (2 * 177, False)


def test_a_piece_of_a_run_is_never_silently_the_whole(program, tmp_path):
    last = profile(program, tmp_path / "p")
    first = tmp_path / "p.1"
    assert fib(Artifact.load(last)) == fib(Artifact.load(first)) == (177, True)
    assert fib(Artifact.load(last, first)) == fib(Artifact.load(tmp_path)) == (354, False)
    with pytest.raises(UsageError, match="twice"):
        Artifact.load(last, last)
    (tmp_path / "alone").mkdir()
    assert fib(Artifact.load(shutil.move(first, tmp_path / "alone"))) == (177, True)


def test_the_empty_file_stands_for_its_threads(program, tmp_path):
    whole = Artifact.load(profile(program, tmp_path / "p", "--separate-threads=yes"))
    assert (fib(whole), whole.is_profile) == ((354, False), True)
    assert merge_files(sorted(tmp_path.iterdir())) == whole
    assert fib(Artifact.load(tmp_path / "p-02")) == (177, True)
