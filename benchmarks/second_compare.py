"""What the kept base saves: a second `compare`, after a further edit, against the first."""

import subprocess
import sys
import tempfile
from pathlib import Path

from speed import row, timed

COMMIT = "git init -q && git add . && git -c user.name=a -c user.email=a@a commit -qm Start"
COMPARE = [sys.executable, "-m", "instrbench", "compare", "HEAD"]
MODULES = SIZES = 10
TEST = f"""
import library, pytest

@pytest.mark.parametrize("n", range({SIZES}))
def test_work(benchmark, n):
    benchmark(library.work_INDEX, n)
"""


def edit(folder, steps):
    """Every benchmark imports this module, and those of one file run the edited function."""
    sizes = enumerate([steps, *[200] * (MODULES - 1)])
    lines = (f"def work_{index}(n): return sum(range({size} + n))\n" for index, size in sizes)
    (folder / "library.py").write_text("".join(lines))


def measure():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / ".gitignore").write_text("cache\n")
        (folder / "pytest.ini").write_text("[pytest]\npythonpath = .\n")
        for index in range(MODULES):
            (folder / f"test_{index}.py").write_text(TEST.replace("INDEX", str(index)))
        edit(folder, 200)
        subprocess.run(COMMIT, shell=True, cwd=folder, check=True)
        edit(folder, 190)
        first = timed(COMPARE, folder)
        edit(folder, 180)
        second = timed(COMPARE, folder)
    figure = f"{second / first:.0%} of the first ({second:.1f} s against {first:.1f} s)"
    return [row(f"a second `compare` of {MODULES * SIZES} pytest benchmarks", figure)]
