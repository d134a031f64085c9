"""A Google Benchmark binary, against one plain Callgrind run of the same iterations."""

import subprocess
import sys
import tempfile
from pathlib import Path

from speed import median, row

SOURCE = """
#include <benchmark/benchmark.h>
#include <algorithm>
#include <vector>

static void BM_sort(benchmark::State &state)
{
    std::vector<int> input(state.range(0)), sorted;
    for (size_t i = 0; i < input.size(); i++)
        input[i] = i * 7919 % 1009;
    for (auto _ : state) {
        sorted = input;
        std::sort(sorted.begin(), sorted.end());
    }
}
BENCHMARK(BM_sort)->DenseRange(SIZE, SIZE + COUNT - 1);
BENCHMARK_MAIN();
"""
# One iteration, twice. Every version takes a time of 0 for that.
PLAIN = ["./sorting", "--benchmark_min_time=0", "--benchmark_repetitions=2"]
CALLGRIND = ["valgrind", "-q", "--tool=callgrind", "--trace-children=yes"]


RUN = [sys.executable, "-m", "instrbench", "run", "sorting", "-o", "out"]


def build(folder, size, count):
    (folder / "sorting.cc").write_text(SOURCE)
    flags = ["-O2", "-g", f"-DSIZE={size}", f"-DCOUNT={count}"]
    subprocess.run(
        ["c++", *flags, "sorting.cc", "-lbenchmark", "-o", "sorting"], cwd=folder, check=True
    )


def against_plain_callgrind(folder, size):
    build(folder, size, 50)
    plain = median([*CALLGRIND, *PLAIN], folder)
    ours = median(RUN, folder)
    work = f"50 Google Benchmark benchmarks that sort {size:,} ints, against plain Callgrind"
    figure = f"{ours / plain:.2f}x ({ours:.2f} s against {plain:.2f} s)"
    return row(work, figure)


def measure():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        return [against_plain_callgrind(folder, size) for size in (100, 10_000)]
