"""Whether `compare --time` finds a real disagreement with the count, and invents none."""

import subprocess
import sys
import tempfile
from pathlib import Path

from speed import row

COMMIT = "git init -q && git add . && git -c user.name=a -c user.email=a@a commit -qm Start"
SUITE = """
from instrbench import Timer

SETUP = '''
static uint32_t values[65536], out[65536];
uint32_t state = 1;
for (int i = 0; i < 65536; i++) values[i] = (state = state * 1664525 + 1013904223) >> 1;
'''
DECLARED = "#include <stdint.h>\\nint keep_small(const uint32_t *, int, uint32_t *);"
keep_small = Timer(
    "keep(keep_small(values, 65536, out));", SETUP, DECLARED, language="c", sources=["kernel.c"]
)
total = Timer("work.total()", "import work")
"""
KERNEL = """
#include <stdint.h>
int keep_small(const uint32_t *values, int size, uint32_t *out) {{
  int kept = 0;
  for (int i = 0; i < size{shorter}; i++) {{ {step} }}
  return kept;
}}
"""
BRANCHING = "if (values[i] < 1u << 30) out[kept++] = values[i];"
BRANCH_FREE = "out[kept] = values[i]; kept += values[i] < 1u << 30;"


def write(folder, step=BRANCHING, shorter="", items=1000):
    (folder / "kernel.c").write_text(KERNEL.format(step=step, shorter=shorter))
    (folder / "work.py").write_text(f"def total():\n    return sum(range({items}))\n")


def disagreements(folder, runs):
    """The notes of so many comparisons."""
    command = [sys.executable, "-m", "instrbench", "compare", "HEAD", "--time"]
    notes = []
    for _ in range(runs):
        done = subprocess.run(
            [*command, "--no-python-functions"], cwd=folder, capture_output=True, text=True
        )
        assert done.returncode in (0, 3), done.stderr
        notes += [line for line in done.stdout.splitlines() if "instructions, but" in line]
    return notes


def measure(runs=20):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "bench_it.py").write_text(SUITE)
        write(folder)
        subprocess.run(COMMIT, shell=True, cwd=folder, check=True)
        unchanged = disagreements(folder, runs)
        write(folder, shorter=" - 4000", items=1060)
        agreeing = disagreements(folder, runs)
        write(folder, step=BRANCH_FREE)
        found = disagreements(folder, 1)
    return [
        row("a branch-free loop", found[0].rpartition(": ")[2] if found else "no note"),
        row(f"unchanged code, {runs} runs", f"{len(unchanged)} notes"),
        row(f"6% less and 6% more of the same work, {runs} runs", f"{len(agreeing)} notes"),
    ]
