"""What `compare` costs beyond counting each side, when nothing has changed."""

import subprocess
import sys
import tempfile
from pathlib import Path

from speed import median, row, suite, timed

COMMIT = "git init -q && git add bench_* && git -c user.name=a -c user.email=a@a commit -qm Start"


def against_two_runs(folder, count):
    run = suite(folder, count)
    (folder / ".gitignore").write_text("cache\nout\n")
    subprocess.run(COMMIT, shell=True, cwd=folder, check=True)
    timed(run, folder)
    two = 2 * median(run, folder)
    compare = median([sys.executable, "-m", "instrbench", "compare", "HEAD", "--count-all"], folder)
    figure = f"{compare / two:.2f}x two runs ({compare:.1f} s against {two:.1f} s)"
    work = f"`compare` of {count} small Python benchmarks, unchanged"
    return row(work, figure)


def measure(counts=(5, 50)):
    with tempfile.TemporaryDirectory() as parent:
        return [against_two_runs(Path(tempfile.mkdtemp(dir=parent)), count) for count in counts]
