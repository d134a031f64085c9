"""Whether the clock blocks no harmless edit, decides every large change, and costs little.

`python benchmarks/clock.py quiet pairs` runs only those parts.
"""

import json
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from existing_suites import SUITE as PYTEST_SUITE
from speed import row

from instrbench import Artifact, diff
from instrbench.frameworks.find import find_benchmarks
from instrbench.frameworks.search import Search
from instrbench.gate import clock
from instrbench.measure.benchmark import RunOptions
from instrbench.measure.run import count_all
from instrbench.measure.timing import Counted
from instrbench.settings import Settings
from instrbench.workflows.baseline import Gate
from instrbench.workflows.clock import add_times

HERE = Path(__file__).parent
COMMIT = "git init -q && git add . && git -c user.name=a -c user.email=a@a commit -qm Start"
COMPARE = [sys.executable, "-m", "instrbench", "compare", "HEAD", "--count-all"]
COMPARE += ["--no-python-functions"]
# Each goes at the top of the Python module. They move its code and its data in the heap.
PYTHON_EDITS = [
    "# A comment.",
    "def unused(x): return [x] * 3",
    "import decimal, fractions",
    "TABLE = {str(n): [n] for n in range(5000)}",
    "BUFFER = bytearray(100_001)",
]
PADDINGS = [16, 32, 48, 64, 80, 112, 1040, 2080, 4144]  # bytes, before the C++ loops
PAIRS_SUITE = """
from alternatives import C_PAIRS, PYTHON_PAIRS
from instrbench import Timer

python = [
    Timer("job()", f"import jobs; job = jobs.JOBS[{pair}]", label=" -> ".join(pair))
    for pair in PYTHON_PAIRS
]
c = [
    Timer(
        "job();", 'prepare(); void (*job)(void) = jobs[atoi(getenv("PAIR"))];',
        "#include <stdlib.h>\\nvoid prepare(void); extern void (*jobs[])(void);",
        label=" -> ".join(pair), language="c", sources=["jobs.c"], environ={"PAIR": str(index)},
    )
    for index, pair in enumerate(C_PAIRS)
]
"""


def edited(parent, python_edit="", padding=0):
    """The benchmarks of a new copy of the harmless suite, with these edits."""
    folder = Path(tempfile.mkdtemp(dir=parent))
    shutil.copytree(HERE / "harmless", folder, dirs_exist_ok=True)
    for source, line in (
        (HERE / "pairs" / "alternatives.py", python_edit),
        (HERE / "harmless" / "kernels.cc", f"#define PADDING {padding}"),
    ):
        (folder / source.name).write_text(f"{line}\n{source.read_text()}")
    return find_benchmarks([folder], Search(folder, Settings()))


def harmless(folder, busy):
    """The base is counted once, and stands for the heads too, so that only the clock can block."""
    base = edited(folder)
    counted = count_all(base, RunOptions())
    assert not [stats.error for stats in counted.values() if stats.error]
    heads = [("python", edited(folder, python_edit=edit)) for edit in PYTHON_EDITS]
    heads += [("c++", edited(folder, padding=padding)) for padding in PADDINGS]
    rows = {"python": [], "c++": []}
    with ExitStack() as stack:
        for _ in os.sched_getaffinity(0) if busy else ():
            spinner = stack.enter_context(subprocess.Popen(["sh", "-c", "while :; do :; done"]))
            stack.callback(spinner.kill)
        for language, head in heads:
            results = {n: s for n, s in counted.items() if s.definition.language == language}
            sides = [Counted(each, results) for each in (base, head)]
            timed = add_times(*sides, Gate(), lambda _: True, RunOptions())
            rows[language] += diff(*map(Artifact, timed)).benchmarks
    for language, found in rows.items():
        assert all(each.time for each in found)
        # An edit that makes a loop faster would be blocked if it were undone.
        decided = [f"{e.name} {e.time.head / e.time.base:.2f}" for e in found if e.time.direction]
        blocks = sum(not each.passed for each in found)
        second = sum(len(each.head_stats.time.samples) > 1 for each in found)
        figure = f"{blocks} blocked and {len(decided) - blocks} improved, of {len(found)}; "
        moved = sum(each.head_stats.time.is_unexplained for each in found)
        figure += "; ".join([f"{second} got a second pair, {moved} put down to layout", *decided])
        yield row(f"harmless edits in {language}, {'cores busy' if busy else 'quiet'}", figure)


def pairs(folder):
    """Change each job of benchmarks/pairs from its first way to its second, and compare."""
    shutil.copytree(HERE / "pairs", folder, dirs_exist_ok=True)
    defined = runpy.run_path(str(folder / "alternatives.py"))
    (folder / "bench_pairs.py").write_text(PAIRS_SUITE)

    def choose(way):
        (folder / "jobs.py").write_text(
            "import alternatives as a\n"
            f"JOBS = {{pair: getattr(a, pair[{way}]) for pair in a.PYTHON_PAIRS}}\n"
        )
        jobs = ", ".join(pair[way] for pair in defined["C_PAIRS"])
        (folder / "jobs.c").write_text(
            f'#include "alternatives.c"\nvoid (*jobs[])(void) = {{{jobs}}};\n'
        )

    choose(0)
    subprocess.run(COMMIT, shell=True, cwd=folder, check=True)
    choose(1)
    done = subprocess.run([*COMPARE, "--format", "json"], cwd=folder, capture_output=True)
    assert done.returncode == 3, done.stdout[:2000] or done.stderr
    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", "alternatives.c", "-o", "c.so"], cwd=folder, check=True
    )
    plain = [sys.executable, "plain.py", "time", "./c.so"]
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    seconds = json.loads(subprocess.check_output(plain, cwd=folder, env=env))
    right, fell, wrong = 0, 0, []
    for found in json.loads(done.stdout)["benchmarks"]:
        old, new = found["name"].split(" -> ")
        ratio, verdict = seconds[new] / seconds[old], found["verdict"]
        if 1 / clock.FACTOR <= ratio <= clock.FACTOR:
            continue
        if verdict == ("regressed" if ratio > 1 else "improved"):
            right += 1
        elif verdict == "suspicious" and ratio < 1:
            fell += 1
        else:
            wrong.append(f"{found['name']} is {verdict} at {ratio:.2f}")
    figure = f"{right} right, {fell} faster but `suspicious`, {len(wrong)} wrong"
    yield row("pairs whose times differ by the factor", "; ".join([figure, *wrong]))


def cost(folder):
    """From the line that announces the timing to the end, against all that came before it."""
    test = folder / "test_suite.py"
    test.write_text(suite := PYTEST_SUITE.format(sizes=5))
    subprocess.run(COMMIT, shell=True, cwd=folder, check=True)
    test.write_text(f"{suite}\nUNUSED = 1\n")
    started = time.monotonic()
    with subprocess.Popen(
        [*COMPARE, "--save", "out"], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        (before,) = (time.monotonic() - started for line in process.stderr if b"Timing" in line)
    after = time.monotonic() - started - before
    assert process.returncode == 0
    figure = f"{after / before:.0%} ({after:.1f} s after {before:.1f} s)"
    yield row("what the clock adds to a `compare` of 30 small pytest benchmarks", figure)


PARTS = {
    "quiet": lambda folder: harmless(folder, busy=False),
    "busy": lambda folder: harmless(folder, busy=True),
    "pairs": pairs,
    "cost": cost,
}


def measure(parts=PARTS):
    for part in parts:
        with tempfile.TemporaryDirectory() as folder:
            yield from PARTS[part](Path(folder))


if __name__ == "__main__":
    for each in measure(sys.argv[1:] or PARTS):
        print(f"{each['work']}: {each['figure']}", flush=True)
