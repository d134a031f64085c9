"""How long a large HTML report takes to write and to open, and how big it is.

Its 1,000 benchmarks of 500 functions are synthetic. It needs playwright, and Chromium on PATH.
"""

import random
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from instrbench import Artifact, CallgrindStats, TaskSpec, diff
from instrbench.measure.detail import trim
from instrbench.report import render
from instrbench.results.costs import CallCost, Costs, FunctionCost, Symbol

BENCHMARKS, FUNCTIONS, OPENINGS = 1000, 500, 5
SYMBOLS = [Symbol(f"src/file{n % 40}.c", f"function_number_{n}", "app") for n in range(3000)]
QUIET = [
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def result(seed, growth):
    """A random call tree, in which every function is up to `growth` more expensive."""
    rng = random.Random(seed)
    names = rng.sample(SYMBOLS, FUNCTIONS)
    own = [int(1000 * rng.paretovariate(0.7) * (1 + growth * rng.random())) for _ in names]
    inclusive, calls = list(own), {}
    for index in reversed(range(1, FUNCTIONS)):
        parent = rng.randrange(index)
        inclusive[parent] += inclusive[index]
        calls[names[parent], names[index]] = CallCost(1, inclusive[index])
    rows = zip(names, own, inclusive, strict=True)
    costs = Costs(functions={n: FunctionCost((a,), (b,), 1) for n, a, b in rows}, calls=calls)
    return CallgrindStats(TaskSpec("run();", ""), 1, costs=trim(costs, {})[0])


def seconds_to_open(page, path):
    page.goto("about:blank")
    start = time.perf_counter()
    page.goto(path.as_uri())
    page.wait_for_selector(".frame")
    return time.perf_counter() - start


def scaling():
    """Ten times the benchmarks must not take more than ten times as long to write."""
    pairs = [(result(seed, 0), result(seed, 0.1)) for seed in range(20)]
    seconds = []
    for size in (BENCHMARKS, 10 * BENCHMARKS):
        sides = ({f"bench{n}": pairs[n % 20][side] for n in range(size)} for side in (0, 1))
        subject, start = diff(*sides), time.process_time()
        render(subject, "html")
        seconds.append(time.process_time() - start)
    work = f"`diff --format html`, {BENCHMARKS:,} and {10 * BENCHMARKS:,} benchmarks"
    return {"work": work, "figure": "{:.1f} s and {:.1f} s to write".format(*seconds)}


def measure():
    rows = []
    names = [f"bench{n // 4}[n={10 ** (n % 4 + 1)}]" for n in range(BENCHMARKS)]
    base, head = (Artifact({name: result(name, growth) for name in names}) for growth in (0, 0.1))
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page()
        for command, subject in {"show": head, "diff": diff(base, head)}.items():
            path, start = Path(folder, f"{command}.html"), time.process_time()
            path.write_text(render(subject, "html"), encoding="utf-8")
            writing = time.process_time() - start
            opening = statistics.median(seconds_to_open(page, path) for _ in range(OPENINGS))
            megabytes = path.stat().st_size / 1e6
            figure = f"opens in {opening:.1f} s; {megabytes:.1f} MB, {writing:.1f} s to write"
            work = f"`{command} --format html`, {BENCHMARKS:,} x {FUNCTIONS} functions"
            rows.append({"work": work, "figure": figure})
    return [*rows, scaling()]
