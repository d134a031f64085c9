"""Whether counts rank two ways of doing a job as the clock does."""

import json
import os
import runpy
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from instrbench import Artifact

PAIRS = Path(__file__).parent / "pairs"
CLEARLY = 1.25  # Times that differ by this factor have a direction.

SUITE = """
from alternatives import C_PAIRS, PYTHON_PAIRS
from instrbench import Timer

python = [
    Timer(f"{name}()", f"from alternatives import {name}", label=name, sub_label=heap, heap=heap)
    for name in sorted({name for pair in PYTHON_PAIRS for name in pair})
    for heap in ("fresh", "native")
]
c = [
    Timer(
        f"{name}();", "prepare();", f"void prepare(void), {name}(void);",
        label=name, sub_label="fresh", language="c", sources=["alternatives.c"],
    )
    for name in sorted({name for pair in C_PAIRS for name in pair})
]
"""


def output(command, folder):
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, check=True).stdout


def without_instrbench(folder):
    """Each function's CPU time, and its count under stock Callgrind with CPython as it is."""
    output(["cc", "-O2", "-shared", "-fPIC", "alternatives.c", "-o", "c.so"], folder)
    times = json.loads(output([sys.executable, "plain.py", "time", "./c.so"], folder))
    callgrind = ["valgrind", "--tool=callgrind", "--dump-before=getppid", "--callgrind-out-file=d"]
    names = json.loads(output([*callgrind, sys.executable, "plain.py", "count", "./c.so"], folder))
    dumps = ((folder / f"d.{2 * number}").read_text() for number in range(1, len(names) + 1))
    counts = (int(text.rpartition("totals:")[2]) for text in dumps)
    return times, dict(zip(names, counts, strict=True))


def with_instrbench(folder):
    output([sys.executable, "-m", "instrbench", "run", "-o", "out.json"], folder)
    return {name: stats.counts() for name, stats in Artifact.load(folder / "out.json").items()}


def ranking(folder):
    shutil.copytree(PAIRS, folder, dirs_exist_ok=True)
    (folder / "bench_pairs.py").write_text(SUITE)
    defined = runpy.run_path(str(PAIRS / "alternatives.py"))
    times, plain = without_instrbench(folder)
    counts = with_instrbench(folder)
    costs = {
        "time": times,
        "plain Callgrind": plain,
        "instrbench": {name: counts[f"{name}[fresh]"] for name in times},
    }
    clear = []
    for old, new in defined["PYTHON_PAIRS"] + defined["C_PAIRS"]:
        ratios = {way: cost[new] / cost[old] for way, cost in costs.items()}
        figure = ", ".join(f"{way} {ratio:.2f}" for way, ratio in ratios.items())
        if not 1 / CLEARLY < ratios["time"] < CLEARLY:
            clear.append({way: (ratios[way] > 1) == (ratios["time"] > 1) for way in ratios})
            figure += "" if clear[-1]["instrbench"] else " (disagrees)"
        yield {"work": f"{old} -> {new}", "figure": figure}
    for way in list(costs)[1:]:
        agreeing = sum(each[way] for each in clear)
        work = f"{way} points as the clock does, where that moves by a quarter"
        yield {"work": work, "figure": f"{agreeing} of {len(clear)} pairs"}
    gaps = {
        name: abs(counts[f"{name}[fresh]"] / counts[f"{name}[native]"] - 1)
        for name in times
        if f"{name}[native]" in counts
    }
    worst, middle = max(gaps, key=gaps.get), statistics.median(gaps.values())
    figure = f"{middle:.1%} in the median of {len(gaps)}, {gaps[worst]:.1%} at most ({worst})"
    yield {"work": "a Python count, from that on CPython's own heap", "figure": figure}


def measure():
    with tempfile.TemporaryDirectory() as folder:
        return list(ranking(Path(folder)))
