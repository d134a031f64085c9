"""What `compare` saves on a pytest suite by counting only the benchmarks that a change reaches."""

import subprocess
import sys
import tempfile
from pathlib import Path

from speed import median, row, timed

COMMIT = "git init -q && git add . && git -c user.name=a -c user.email=a@a commit -qm Start"
COMPARE = [sys.executable, "-m", "instrbench", "compare", "HEAD"]
MODULE = "def work(size):\n    return sorted(str(n) for n in range(size))\n"
TESTS = """
import pytest
import part_{index}

@pytest.mark.parametrize("size", range(100, 100 + {count}))
def test_work(benchmark, size):
    benchmark(part_{index}.work, size)
"""


def measure(files=4, count=25):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "tests").mkdir()
        for index in range(files):
            (folder / f"part_{index}.py").write_text(MODULE)
            (folder / f"tests/test_{index}.py").write_text(TESTS.format(index=index, count=count))
        (folder / ".gitignore").write_text("cache\n")
        (folder / "README.md").write_text("A library.\n")
        subprocess.run(COMMIT, shell=True, cwd=folder, check=True)
        (folder / "README.md").write_text("A small library.\n")
        timed(COMPARE, folder)  # This fills the cache of compiled modules.
        docs = median(COMPARE, folder)
        whole = timed([*COMPARE, "--count-all", "--no-cache", "--no-time"], folder)
    work = f"`compare` of {files * count} pytest benchmarks after an edit to the README"
    figure = f"{docs / whole:.2f}x counting both sides ({docs:.1f} s against {whole:.0f} s)"
    return [row(work, figure)]
